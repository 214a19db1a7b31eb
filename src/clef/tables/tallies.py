"""Counting a long table's distinct values in memory that follows their number.

polars' own grouping sets aside the rows of all but its busiest groups, so its memory follows
the rows when they come in no order.
"""

from collections.abc import Sequence

import polars as pl

from clef.tables.spool import batches_of

ROWS = "rows"


def tallies(table: pl.LazyFrame, *keys: Sequence[str]) -> list[pl.DataFrame]:
    """In one pass, for each list of columns: their distinct combinations, with their ROWS."""
    parts: list[list[pl.DataFrame]] = [[] for _ in keys]
    for batch in batches_of(
        table.select(dict.fromkeys(name for key in keys for name in key).keys())
    ):
        for key, held in zip(keys, parts, strict=True):
            held.append(batch.group_by(key).len(ROWS).cast({ROWS: pl.Int64}))
            if sum(map(len, held[1:])) > max(len(held[0]), len(batch)):
                held[:] = [_total(held, key)]
    return [_total(held, key) for key, held in zip(keys, parts, strict=True)]


def distinct(table: pl.LazyFrame, column: str) -> pl.Series:
    [counted] = tallies(table.select(value=pl.selectors.by_name(column)), ["value"])
    return counted["value"].rename(column)


def _total(parts: list[pl.DataFrame], key: Sequence[str]) -> pl.DataFrame:
    return parts[0] if len(parts) == 1 else pl.concat(parts).group_by(key).sum()
