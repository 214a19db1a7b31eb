"""The distinct values of a long table, and how many rows have each."""

from collections.abc import Sequence

import polars as pl

ROWS = "rows"


def count_by(table: pl.LazyFrame, columns: Sequence[str]) -> pl.DataFrame:
    """The distinct combinations of these columns, each with its number of ROWS."""
    return table.group_by(columns).len(ROWS).cast({ROWS: pl.Int64}).collect()


def distinct(table: pl.LazyFrame, column: str) -> pl.Series:
    return table.select(pl.selectors.by_name(column)).unique().collect().to_series()


def first_where(table: pl.LazyFrame, where: pl.Expr, text: pl.Expr) -> str | None:
    # Not `filter` and `head`, whose empty batches would each keep their text in memory.
    return table.select(text.filter(where).first()).collect().item()
