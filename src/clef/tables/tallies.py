"""The distinct values of a long table, and how many rows have each."""

from collections.abc import Sequence

import polars as pl

ROWS = "rows"


def tallies(table: pl.LazyFrame, *keys: Sequence[str]) -> list[pl.DataFrame]:
    """For each list of columns: their distinct combinations, with their number of ROWS."""
    return [table.group_by(key).len(ROWS).cast({ROWS: pl.Int64}).collect() for key in keys]


def distinct(table: pl.LazyFrame, column: str) -> pl.Series:
    return table.select(pl.selectors.by_name(column)).unique().collect().to_series()
