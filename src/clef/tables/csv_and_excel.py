"""CSV, TSV and Excel files: find the table in the sheet, and keep its cells as text."""

import codecs
import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import blocks, opened
from clef.tables.parallel import in_parallel
from clef.tables.spellings import MISSING
from clef.tables.streaming import MEGABYTES_IN_MEMORY, store_batches

log = logging.getLogger(__name__)

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 50
_BLOCK_BYTES_A_COLUMN = 2_000  # or a block of a very wide table would hold too few rows
_SEPARATORS = ",;\t|"
_SPACED_CELL = r'"(?:[^"]|"")*"|\S+'
_VALUE = re.compile(r"[-+<>]?\.?\d[\d\W]*([T ]\d.*)?")  # a number, a date or a time
_THOUSANDS = r" *-?[1-9]\d{0,2}(\.\d{3})+ *"
_BEFORE_1901 = r"^(1899-12-3[01]|1900-\d\d-\d\d) \d\d:\d\d:\d\d"


def read_csv_or_excel(path: Path, name: str) -> pl.LazyFrame:
    try:
        is_workbook = path.suffix.lower() in WORKBOOKS
        cells = [_workbook_cells(path, name)] if is_workbook else _text_cells(path)
        return store_batches(_data_rows(cells, path), MEGABYTES_IN_MEMORY)
    except UnicodeError as error:
        raise ClefError(
            f"Can't read {path} as text ({error}). Save it as CSV in UTF-8, or as a Parquet, "
            "Excel, SAS, Stata or SPSS file with that format's suffix."
        ) from None
    except csv.Error as error:
        raise ClefError(f"Can't read {path} as CSV: {error}.") from None


def _data_rows(batches: Iterable[pl.DataFrame], path: Path) -> Iterator[pl.DataFrame]:
    """The batches without their empty rows, and without a last row of totals."""
    rest = map(_without_empty_rows, batches)
    last = next(rest)
    for cells in rest:
        if len(cells):
            yield last
            last = cells
    if len(last) and (last[-1, 0] or "").strip().lower() in ("total", "totals", "grand total"):
        log.warning("%s ends with a row of totals, which is not read.", path)
        last = last.head(-1)
    yield last


def _without_empty_rows(cells: pl.DataFrame) -> pl.DataFrame:
    candidates = cells.select(_blank(pl.first()).arg_true()).to_series()
    if candidates.is_empty():
        return cells
    empty = cells[candidates].select(pl.all_horizontal(_blank(pl.all()))).to_series()
    return cells.filter(~pl.int_range(pl.len()).is_in(candidates.filter(empty).implode()))


def _blank(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().fill_null("") == ""


def _workbook_cells(path: Path, name: str) -> pl.DataFrame:
    """The sheet that is named after the table, or else the fullest."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        titles = [title for title in book.sheet_names if title.lower() == name] or book.sheet_names
        sheets = [book.load_sheet(title, header_row=None, dtypes="string") for title in titles]
    except fastexcel.FastExcelError as error:
        raise ClefError(f"Can't read the workbook {path}: {str(error).splitlines()[0]}") from None
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if len(sheets) > 1:
        log.info("Reading the %s from sheet %r of %s", name, sheet.name, path)
    cells = pl.DataFrame([_with_elapsed_times(column) for column in sheet.to_polars()])
    rows = [[cell or "" for cell in row] for row in cells.head(_SAMPLE_ROWS).rows()]
    start = _header_row(rows, path)
    return _named(cells.slice(start + 1), rows[start], path)


def _with_elapsed_times(cells: pl.Series) -> pl.Series:
    """A workbook holds 26:30 as a moment of its calendar's first days: 1900-01-01 02:30:00."""
    is_elapsed = cells.str.contains(_BEFORE_1901)
    if not is_elapsed.any():
        return cells
    moment = pl.when(is_elapsed).then(cells.str.to_datetime("%F %T%.f", strict=False))
    # That calendar has a 29 February 1900, which never was.
    start = pl.datetime(1899, 12, pl.when(moment < pl.datetime(1900, 3, 1)).then(31).otherwise(30))
    elapsed = pl.format("{}:{}", (moment - start).dt.total_hours(), moment.dt.to_string("%M:%S"))
    return pl.select(pl.coalesce(elapsed, cells).alias(cells.name)).to_series()


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("clef.windows-1252", _as_windows_1252)


def _open_as_text(path: Path) -> io.TextIOWrapper:
    import chardet

    with opened(path) as file:
        found = chardet.detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS)["encoding"]
    # chardet names no encoding for ASCII that is padded with NULs, which Python's default reads.
    if not found or found.lower().startswith("utf-16"):
        return io.TextIOWrapper(opened(path), found)
    # Byte by byte, because one bad byte makes chardet take all of a UTF-8 file for Windows-1252.
    return io.TextIOWrapper(opened(path), "utf-8-sig", "clef.windows-1252")


def _text_cells(path: Path) -> Iterator[pl.DataFrame]:
    with _open_as_text(path) as text:
        lines = [line.replace("\0", "") for line in islice(text, _SAMPLE_ROWS)]
        by_spaces = _is_split_by_spaces(lines)
        separator = "\t" if by_spaces else _separator(lines)
        sample = _with_tabs(lines) if by_spaces else lines
        reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        read = [(row, reader.line_num) for row in reader]
        rows = _with_row_names([row for row, _ in read])
        start = _header_row(rows, path)
        header, end = rows[start], read[start][1]
        padded = any(f'{separator} "' in line for line in sample)
        has_thousands_points = separator != "," and _marks_thousands(
            rows[start + 1 :], separator, path
        )

        def parsed(block: str) -> pl.DataFrame:
            if by_spaces:
                block = "\n".join(_with_tabs(block.split("\n")))
            cells = _parsed(block, separator, len(header), path)
            if by_spaces:
                _require_whole_rows(cells[:, : len(header)], path)
            if padded:  # polars keeps quotes that follow a space
                cells = cells.select(pl.all().str.replace(r'^ +"(.*)"$', "$1"))
            if has_thousands_points:
                whole = pl.all().str.replace_all(".", "", literal=True)
                cells = cells.select(
                    pl.when(pl.all().str.contains(f"^{_THOUSANDS}$"))
                    .then(whole)
                    .otherwise(pl.all())
                )
            return _named(cells, header, path)

        body = blocks(text, '"', "".join(lines[end:]), _BLOCK_BYTES_A_COLUMN * len(header))
        yield from in_parallel(parsed, body)


def _marks_thousands(rows: list[list[str]], separator: str, path: Path) -> bool:
    """Whether 1.386 is over a thousand. Its own column may not tell, where the others do."""

    def found(pattern: str) -> str | None:
        return next((cell for row in rows for cell in row if re.fullmatch(pattern, cell)), None)

    if found(r" *-?(0?\.\d+|\d+\.(\d\d?|\d{4,})) *"):
        return False
    has_decimal_comma = found(r" *-?(0,\d+|[\d.]+,(\d\d?|\d{4,})) *") is not None
    if separator == ";" and not has_decimal_comma and (unclear := found(_THOUSANDS)):
        log.warning(
            "%s has semicolons and numbers such as %s, whose point is read as a decimal one. If "
            "it marks thousands, save the file without that mark.",
            path,
            unclear,
        )
    return has_decimal_comma


def _separator(lines: list[str]) -> str:
    sample = "".join(line[:300].rstrip("\n") + "\n" for line in lines)
    if set(sample).isdisjoint(_SEPARATORS.replace(",", "")):
        return ","  # which spares half a second of importing
    from clevercsv import Detector  # csv.Sniffer gives up on titles, and on rows of unequal length

    dialect = Detector().detect(sample, list(_SEPARATORS))
    return (dialect and dialect.delimiter) or ","


def _is_split_by_spaces(lines: list[str]) -> bool:
    """Whether most rows have one number of words, as has a header with no other separator."""
    bare = [re.sub(r'"[^"]*"', "x", line).strip() for line in lines if line.strip()]
    widths = Counter(len(line.split()) for line in bare)
    if not widths or 2 * sum(bool(re.search(r"[;|\t]|\D,|,\D", line)) for line in bare) > len(bare):
        return False
    width, rows = max(widths.items(), key=lambda counted: (counted[1], counted[0]))
    first_full = next(n for n, line in enumerate(bare) if len(line.split()) == width)
    headers = bare[max(first_full - 1, 0) : first_full + 2]  # after a title, or lacking a name
    has_values = any(_VALUE.fullmatch(word) for word in bare[-1].split())
    has_header = any(
        len(line.split()) >= max(width - 1, 2) and set(line).isdisjoint(_SEPARATORS)
        for line in headers
    )
    return width > 1 and 2 * rows >= len(bare) and has_header and has_values


def _with_tabs(lines: list[str]) -> list[str]:
    return pl.Series(lines).str.extract_all(_SPACED_CELL).list.join("\t").to_list()


def _require_whole_rows(cells: pl.DataFrame, path: Path) -> None:
    """Between spaces an empty cell leaves no trace, and those after it would change columns."""
    if (short := cells.filter(~_blank(pl.first()) & pl.last().is_null())).height:
        raise ClefError(
            f"{path} has a row with fewer cells than its header: "
            f"{' '.join(filter(None, short.row(0)))[:200]!r}. Write NA or . for an empty cell."
        )


def _with_row_names(rows: list[list[str]]) -> list[list[str]]:
    """R's `write.table` numbers the rows, in a column that its header leaves out."""
    numbered = len(rows) > 2 and all(
        len(row) == len(rows[0]) + 1 and row[0] == str(number)
        for number, row in enumerate(rows[1:3], 1)
    )
    return [["", *rows[0]], *rows[1:]] if numbered else rows


def _parsed(block: str, separator: str, width: int, path: Path) -> pl.DataFrame:
    # One spare column catches rows that are longer than the header.
    try:
        cells = pl.read_csv(
            block.replace("\0", "").encode(),
            has_header=False,
            separator=separator,
            comment_prefix="```",
            schema={str(index): pl.String for index in range(width + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )
    except pl.exceptions.ComputeError:  # every cell is text, so only a quote can be at fault
        odd = next((line for line in block.split("\n") if line.count('"') % 2), None)
        raise ClefError(
            f"{path} has a stray quote{f', as in {odd[:200]!r}' if odd else ''}. Remove it, or put "
            'the cell in quotes and double its own: "5"" needle".'
        ) from None
    if (overlong := cells.filter(~_blank(pl.last()))).height:
        row = separator.join(cell or "" for cell in overlong.row(0))
        raise ClefError(
            f"{path} has a row with more cells than its header: {row[:200]!r}. Put quotes around "
            f"any cell that contains {separator!r}."
        )
    return cells


def _header_row(rows: list[list[str]], path: Path) -> int:
    """The first row that names every column in common use; titles and notes above it do not.

    The first column may go unnamed, as an index does.
    """
    filled = [{index for index, cell in enumerate(row) if cell.strip()} for row in rows]
    if not any(filled):
        raise ClefError(f"{path} is empty.")
    body = [used for used in filled if len(used) > 1] or [used for used in filled if used]
    common = {i for i in set().union(*body) if 2 * sum(i in used for used in body) > len(body)}
    full = [n for n, used in enumerate(filled) if used and used >= common - {0}]
    start = next(iter(full), filled.index(body[0]))
    for below in full[1:]:
        if not _is_title(rows[start], rows[below], rows[below + 1 :]):
            break
        start = below
    return start


def _is_title(row: list[str], below: list[str], rest: list[list[str]]) -> bool:
    """Whether the row `below` is all names, over rows of values, and makes the better header."""
    ours, theirs = ([cell for cell in map(str.strip, each) if cell] for each in (row, below))
    with_values = sum(map(_has_value, rest))
    if _has_value(theirs) or 2 * with_values <= sum(map(any, rest)) or len(theirs) < len(ours):
        return False
    is_narrower = len(set(ours)) + (not row[0].strip()) < len(set(theirs))
    return is_narrower or (_has_value(ours) and len(set(theirs)) == len(theirs))


def _has_value(row: list[str]) -> bool:
    return any(cell in MISSING or _VALUE.fullmatch(cell) for cell in map(str.strip, row))


def _named(cells: pl.DataFrame, header: list[str], path: Path) -> pl.DataFrame:
    """Columns under the header's names, without the unnamed ones."""
    positions: dict[str, int] = {}
    for index, name in enumerate(map(str.strip, header)):
        if name and positions.setdefault(name, index) != index:
            raise ClefError(f"{path} has two columns named {name!r}. Rename or remove one.")
    named = cells[:, list(positions.values())]
    named.columns = list(positions)
    return named
