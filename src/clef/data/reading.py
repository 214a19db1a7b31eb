"""The one reader for every table that a user hands to Clef."""

from pathlib import Path

import polars as pl

from clef.data.columns import (
    MISSING,
    as_feature,
    as_ids,
    as_numbers,
    as_text,
    as_times,
    find_column,
    require_column,
)
from clef.errors import ClefError

__all__ = [
    "TableSource",
    "as_feature",
    "as_ids",
    "as_numbers",
    "as_text",
    "as_times",
    "find_column",
    "label_of",
    "read_table",
    "require_column",
]

TableSource = str | Path | pl.DataFrame | pl.LazyFrame


def label_of(source: TableSource, name: str) -> str:
    """How messages refer to a table: by its file, or by its role."""
    return str(source) if isinstance(source, str | Path) else f"the {name} table"


def read_table(source: TableSource, name: str) -> pl.LazyFrame:
    """Open a file or a polars or pandas frame. `name` says what it is for, in messages.

    Cells of a text file stay text, so that `007` and `250.10` survive; the `as_*` functions
    convert a column once its role is known.
    """
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if not isinstance(source, str | Path):
        return pl.from_pandas(source).lazy()
    path = Path(source)
    if not path.is_file():
        raise ClefError(f"There is no {name} file at {path}.")
    if path.suffix == ".parquet":
        return pl.scan_parquet(path, glob=False)
    separator = "\t" if ".tsv" in path.suffixes else ","
    return pl.scan_csv(path, separator=separator, infer_schema=False, null_values=MISSING)
