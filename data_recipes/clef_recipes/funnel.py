"""Filtering a table step by step while counting what each step drops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import polars as pl

Rows = TypeVar("Rows", pl.DataFrame, pl.LazyFrame)


@dataclass(frozen=True)
class Funnel(Generic[Rows]):
    """The rows left so far, and counts of what became of the others.

    On a lazy frame each count may scan the source again, which suits Parquet. A large CSV goes
    through in batches instead, whose funnels are then merged.
    """

    table: str
    rows: Rows
    lines: tuple[pl.LazyFrame, ...] = ()

    def keep(self, wanted: pl.Expr, otherwise: str) -> "Funnel[Rows]":
        """Keep the rows where `wanted` holds; `otherwise` says why the rest go."""
        return self.narrow(self.rows.filter(wanted), otherwise)

    def narrow(self, rows: Rows, reason: str) -> "Funnel[Rows]":
        sizes = pl.concat([self.rows.select(pl.len()), rows.select(pl.len())])
        lost = pl.col("len").max() - pl.col("len").min()
        return self.then(sizes).note(f"dropped: {reason}", lost).then(rows)

    def add(self, **columns: pl.Expr) -> "Funnel[Rows]":
        return self.then(self.rows.with_columns(**columns))

    def select(self, *columns: str | pl.Expr) -> "Funnel[Rows]":
        return self.then(self.rows.select(columns))

    def then(self, rows: Rows) -> "Funnel[Rows]":
        """Go on with the same rows in another shape."""
        return replace(self, rows=rows)

    def note(self, outcome: str, count: pl.Expr) -> "Funnel[Rows]":
        line = self.rows.select(
            table=pl.lit(self.table), outcome=pl.lit(outcome), rows=count.cast(pl.Int64)
        )
        return replace(self, lines=(*self.lines, line.lazy()))


Sifted = Funnel[pl.DataFrame]


def funnel(table: str, rows: Rows) -> Funnel[Rows]:
    return Funnel(table, rows).note("read", pl.len())


def merged(batches: Sequence[Sifted]) -> Sifted:
    lines = pl.concat(line for batch in batches for line in batch.lines).collect(engine="in-memory")
    totals = lines.group_by("table", "outcome", maintain_order=True).sum()
    return Funnel(batches[0].table, pl.concat(batch.rows for batch in batches), (totals.lazy(),))


def summary_of(*funnels: Funnel) -> tuple[pl.LazyFrame, ...]:
    return tuple(line for each in funnels for line in each.note("kept", pl.len()).lines)
