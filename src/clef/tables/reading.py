"""The one reader for every table that a user hands to Clef."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.tables.blocks import UNREADABLE
from clef.tables.conversions import exactly
from clef.tables.csv_and_excel import WORKBOOKS, read_csv_or_excel
from clef.tables.statistical_files import STATISTICAL_FILES, read_statistical_file

TableSource = str | Path | pl.DataFrame | pl.LazyFrame

_TEXT = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")
_PARQUET = (".parquet", ".pq")
_ARROW = (".feather", ".arrow")
# For finding a table in a folder. A file that is named outright may have any suffix.
READABLE_SUFFIXES = (*_PARQUET, *_TEXT, *WORKBOOKS, *_ARROW, *STATISTICAL_FILES)

_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def label_of(source: TableSource, name: str) -> str:
    """How messages refer to a table: by its file, or by its role."""
    return str(source) if isinstance(source, str | Path) else f"the {name} table"


def read_table(source: TableSource, name: str) -> pl.LazyFrame:
    """Open a file or a polars or pandas frame. `name` says what it is for, in messages.

    Cells of a text file stay text, so that `007` and `250.10` survive; the `as_*` functions
    convert a column once its role is known.
    """
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.lazy()
    elif isinstance(source, str | Path):
        frame = _read_file(Path(source).expanduser(), name)
    elif type(source).__module__.startswith("pandas") and hasattr(source, "columns"):
        frame = _from_pandas(source, name)
    else:
        raise ClefError(
            f"The {name} table must be a path, or a polars or pandas frame, not a "
            f"{type(source).__name__}."
        )
    names = frame.collect_schema().names()
    named = [column for column in names if not _ROW_NUMBERS.fullmatch(column)]
    return frame if named == names else frame.select(map(exactly, named))


def _read_file(path: Path, name: str) -> pl.LazyFrame:
    if path.is_dir():
        raise ClefError(f"{path} is a folder. Name the {name} file itself.")
    if not path.exists():
        raise ClefError(f"There is no {name} file at {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix in STATISTICAL_FILES:
            return read_statistical_file(path)
        if suffix not in (*_PARQUET, *_ARROW):
            return read_csv_or_excel(path, name)
        frame = (pl.scan_ipc if suffix in _ARROW else pl.scan_parquet)(path, glob=False)
        frame.collect_schema()
    except UNREADABLE as error:
        raise ClefError(f"Can't read {path}: {str(error).splitlines()[0]}") from None
    return frame


def _from_pandas(frame: Any, name: str) -> pl.LazyFrame:
    try:
        named_index = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
        return pl.from_pandas(frame.reset_index() if named_index else frame).lazy()
    except (TypeError, ValueError) as error:
        raise ClefError(f"Give each column of the {name} table one type: {error}") from None
