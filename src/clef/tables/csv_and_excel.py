"""CSV, TSV and Excel files: find the table in the sheet, and keep its cells as text."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import blocks, opened
from clef.tables.parallel import in_parallel
from clef.tables.streaming import store_batches

log = logging.getLogger(__name__)

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_SAMPLE_BYTES = 1 << 24
_SAMPLE_ROWS = 50
_MEGABYTES_IN_MEMORY = 16
_BLOCK_BYTES_A_COLUMN = 2_000  # or a block of a very wide table would hold too few rows


def read_csv_or_excel(path: Path, name: str) -> pl.LazyFrame:
    try:
        is_workbook = path.suffix.lower() in WORKBOOKS
        cells = [_workbook_cells(path, name)] if is_workbook else _text_cells(path)
        return store_batches(_data_rows(cells, path), _MEGABYTES_IN_MEMORY)
    except UnicodeError as error:
        raise ClefError(f"Can't read {path} as text ({error}). Save it as UTF-8.") from None
    except csv.Error as error:
        raise ClefError(f"Can't read {path} as CSV: {error}.") from None


def _data_rows(batches: Iterable[pl.DataFrame], path: Path) -> Iterator[pl.DataFrame]:
    """The batches without their empty rows. A last row of totals is refused."""
    last = ""
    for cells in batches:
        candidates = cells.select(_blank(pl.first()).arg_true()).to_series()
        if len(candidates):
            empty = cells[candidates].select(pl.all_horizontal(_blank(pl.all()))).to_series()
            cells = cells.filter(~pl.int_range(pl.len()).is_in(candidates.filter(empty).implode()))
        if len(cells):
            last = cells[-1, 0] or ""
        yield cells
    if last.strip().lower() in ("total", "totals", "grand total"):
        raise ClefError(f"{path} ends with a row of totals. Remove it.")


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
    cells = sheet.to_polars()
    rows = [[cell or "" for cell in row] for row in cells.head(_SAMPLE_ROWS).rows()]
    start = _header_row(rows, path)
    return _named(cells.slice(start + 1), rows[start], path)


def _open_as_text(path: Path) -> io.TextIOWrapper:
    import chardet

    with opened(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    # chardet names no encoding for ASCII that is padded with NULs, which Python's default reads.
    return io.TextIOWrapper(opened(path), found["encoding"])


def _text_cells(path: Path) -> Iterator[pl.DataFrame]:
    with _open_as_text(path) as text:
        lines = [line.replace("\0", "") for line in islice(text, _SAMPLE_ROWS)]
        separator = _separator(lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in reader]
        header, end = rows[_header_row([row for row, _ in rows], path)]
        spaced = any(f'{separator} "' in line for line in lines)

        def parsed(block: str) -> pl.DataFrame:
            cells = _parsed(block, separator, len(header), path)
            if spaced:  # polars keeps quotes that follow a space
                cells = cells.select(pl.all().str.replace(r'^ +"(.*)"$', "$1"))
            return _named(cells, header, path)

        body = blocks(text, '"', "".join(lines[end:]), _BLOCK_BYTES_A_COLUMN * len(header))
        yield from in_parallel(parsed, body)


def _separator(lines: list[str]) -> str:
    from clevercsv import Detector  # csv.Sniffer gives up on titles, and on rows of unequal length

    sample = "".join(line[:300].rstrip("\n") + "\n" for line in lines)
    dialect = Detector().detect(sample, list(",;\t|"))
    return (dialect and dialect.delimiter) or ","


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
    headers = (n for n, used in enumerate(filled) if used and used >= common - {0})
    return next(headers, filled.index(body[0]))


def _named(cells: pl.DataFrame, header: list[str], path: Path) -> pl.DataFrame:
    """Columns under the header's names, without the unnamed ones."""
    positions: dict[str, int] = {}
    for index, name in enumerate(map(str.strip, header)):
        if name and positions.setdefault(name, index) != index:
            raise ClefError(f"{path} has two columns named {name!r}. Rename or remove one.")
    named = cells[:, list(positions.values())]
    named.columns = list(positions)
    return named
