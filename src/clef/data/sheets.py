"""CSV, TSV and Excel files: find the table in the sheet, and keep its cells as text."""

import csv
import gzip
import io
import logging
from itertools import islice
from pathlib import Path

import polars as pl

from clef.errors import ClefError

log = logging.getLogger(__name__)

_SAMPLE_BYTES = 1 << 22
_SAMPLE_ROWS = 50
_IN_MEMORY_BYTES = 1 << 25  # a larger file is streamed, and must be UTF-8


def read_sheet(path: Path, name: str) -> pl.LazyFrame:
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")
    cells = _workbook_cells(path, name) if is_workbook else _text_cells(path)
    blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
    cells = cells.filter(~blank)
    if path.stat().st_size <= _IN_MEMORY_BYTES:
        cells = cells.collect().lazy()
        first = (
            cells.select(pl.first().last().str.strip_chars().str.to_lowercase()).collect().item()
        )
        if first in ("total", "totals", "grand total"):
            raise ClefError(f"{path} ends with a row of totals. Remove it.")
    return cells


def _workbook_cells(path: Path, name: str) -> pl.LazyFrame:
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
    return _named(cells.lazy().slice(start + 1), rows[start], path)


def _text_cells(path: Path) -> pl.LazyFrame:
    from bs4 import UnicodeDammit
    from clevercsv import Detector

    streamed = path.stat().st_size > _IN_MEMORY_BYTES
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = b"".join(file.readlines(_SAMPLE_BYTES)) if streamed else file.read()
    if not content:
        raise ClefError(f"{path} is empty.")
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    text = io.StringIO((decoded or "").replace("\0", ""), newline=None)
    lines = list(islice(text, _SAMPLE_ROWS))
    dialect = Detector().detect(
        "".join(line[:300].rstrip("\n") + "\n" for line in lines), list(",;\t|")
    )
    separator = (dialect and dialect.delimiter) or ","

    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows, ends = (
            zip(*((row, reader.line_num) for row in reader), strict=True) if lines else ((), ())
        )
    except csv.Error as error:
        raise ClefError(f"Can't read {path} as CSV: {error}.") from None
    start = _header_row(list(rows), path)
    # One spare column catches rows that are longer than the header.
    width = len(rows[start])
    cells = pl.scan_csv(
        path if streamed else text.getvalue().encode(),
        has_header=False,
        separator=separator,
        skip_lines=ends[start],
        comment_prefix="```",
        schema={str(index): pl.String for index in range(width + 1)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
        glob=False,
    )
    cells = cells if streamed else cells.collect().lazy()
    overlong = cells.filter(pl.nth(width).str.strip_chars() != "").head(1).collect()
    if overlong.height:
        row = separator.join(cell or "" for cell in overlong.row(0))
        raise ClefError(
            f"{path} has a row with more cells than its header: {row[:200]!r}. Put quotes around "
            f"any cell that contains {separator!r}."
        )
    if any(f'{separator} "' in line for line in lines):  # polars keeps quotes that follow a space
        cells = cells.select(pl.all().str.replace(r'^ +"(.*)"$', "$1"))
    return _named(cells, rows[start], path)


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


def _named(cells: pl.LazyFrame, header: list[str], path: Path) -> pl.LazyFrame:
    """Columns under the header's names, without the unnamed ones."""
    positions: dict[str, int] = {}
    for index, name in enumerate(map(str.strip, header)):
        if name and positions.setdefault(name, index) != index:
            raise ClefError(f"{path} has two columns named {name!r}. Rename or remove one.")
    return cells.select(pl.nth(index).alias(name) for name, index in positions.items())
