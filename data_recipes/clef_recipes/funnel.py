"""Filtering a table step by step while counting what each step drops."""

from dataclasses import dataclass, replace

import polars as pl


@dataclass(frozen=True)
class Funnel:
    """The rows left so far, and lazy counts of what became of the others."""

    table: str
    rows: pl.LazyFrame
    lines: tuple[pl.LazyFrame, ...] = ()

    @classmethod
    def of(cls, table: str, rows: pl.LazyFrame) -> "Funnel":
        return cls(table, rows).note("read", pl.len())

    def keep(self, wanted: pl.Expr, otherwise: str) -> "Funnel":
        """Keep the rows where `wanted` holds; `otherwise` says why the rest go."""
        noted = self.note(f"dropped: {otherwise}", pl.len() - wanted.sum())
        return replace(noted, rows=self.rows.filter(wanted))

    def narrow(self, rows: pl.LazyFrame, reason: str) -> "Funnel":
        """Go on with fewer rows, such as those left by a join."""
        sizes = pl.concat([frame.select(pl.len()) for frame in (self.rows, rows)])
        lost = pl.col("len").max() - pl.col("len").min()
        return replace(replace(self, rows=sizes).note(f"dropped: {reason}", lost), rows=rows)

    def add(self, **columns: pl.Expr) -> "Funnel":
        return replace(self, rows=self.rows.with_columns(**columns))

    def then(self, rows: pl.LazyFrame) -> "Funnel":
        """Go on with the same rows in another shape."""
        return replace(self, rows=rows)

    def note(self, outcome: str, count: pl.Expr) -> "Funnel":
        line = self.rows.select(
            table=pl.lit(self.table), outcome=pl.lit(outcome), rows=count.cast(pl.Int64)
        )
        return replace(self, lines=(*self.lines, line))


def summary_of(*funnels: Funnel) -> tuple[pl.LazyFrame, ...]:
    return tuple(line for funnel in funnels for line in funnel.note("kept", pl.len()).lines)
