"""Filtering a table batch by batch and step by step, while counting what each step drops."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from clef.tables.conversions import Frame
from clef.tables.parallel import in_parallel
from clef.tables.spool import batches_of, spooled
from clef.tables.standard import SUMMARY_SCHEMA
from clef.tables.tallies import ROWS, tallies


@dataclass(frozen=True)
class Funnel:
    """The rows of one batch that are left so far, and counts of what became of the others.

    A row with a count of ROWS stands for that many.
    """

    rows: pl.DataFrame
    counts: tuple[tuple[str, int], ...] = ()

    def keep(self, wanted: pl.Expr, otherwise: str) -> "Funnel":
        """Keep the rows where `wanted` holds; `otherwise` says why the rest go."""
        rows = self.rows.filter(wanted)
        return self.count(f"dropped: {otherwise}", _size(self.rows) - _size(rows)).then(rows)

    def note(self, outcome: str, where: pl.Expr) -> "Funnel":
        """Count the rows where something holds, and keep them all."""
        counted = pl.col(ROWS).filter(where) if ROWS in self.rows.columns else where
        return self.count(outcome, self.rows.select(counted.sum()).item())

    def count(self, outcome: str, rows: int) -> "Funnel":
        return replace(self, counts=(*self.counts, (outcome, rows)))

    def add(self, **columns: pl.Expr) -> "Funnel":
        return self.then(self.rows.with_columns(**columns))

    def select(self, *columns: str | pl.Expr, **named: str | pl.Expr) -> "Funnel":
        return self.then(self.rows.select(*columns, **named))

    def look_up(self, table: pl.DataFrame, *keys: str) -> "Funnel":
        """Add the other columns of a table that has at most one row for each key."""
        return self.then(self.rows.join(table, keys, "left", nulls_equal=True))

    def pipe(self, step: Callable[..., "Funnel"], *arguments: Any) -> "Funnel":
        return step(self, *arguments)

    def then(self, rows: pl.DataFrame) -> "Funnel":
        """Go on with the same rows in another shape."""
        return replace(self, rows=rows)


def _size(rows: pl.DataFrame) -> int:
    return int(rows[ROWS].sum()) if ROWS in rows.columns else len(rows)


Steps = Callable[[Funnel], Funnel]


@dataclass(frozen=True)
class Sifted:
    """What is left of a whole table, which is cheap to scan again, and the counts of its rows."""

    table: str
    rows: pl.LazyFrame
    counts: Mapping[str, int]

    def by_text(self, steps: Steps, *outputs: str) -> "Sifted":
        """Replace the categorical columns by `outputs`, which `steps` work out from them alone.

        A few thousand names repeat over millions of rows, so the steps get each combination
        once, as plain text with its ROWS. They see the whole table at once.
        """
        keys = self.rows.select(pl.col(pl.Categorical)).collect_schema().names()
        [distinct] = tallies(self.rows, keys)
        originals = {f"as read {key}": pl.col(key) for key in keys}
        texts = distinct.with_columns(pl.col(keys).cast(pl.String), **originals)
        done = steps(Funnel(texts))
        results = done.rows.select(*originals, *outputs).cast({pl.String: pl.Categorical})
        numbered = self.rows.rename(dict(zip(keys, originals, strict=True))).join(
            results.lazy().select(*originals).with_row_index("result"),
            list(originals),
            nulls_equal=True,
            build_side="force_right",
        )
        looked_up = (pl.lit(results[name]).gather(pl.col("result")) for name in outputs)
        rows = spooled(batches_of(numbered.drop(originals))).with_columns(looked_up).drop("result")
        return Sifted(self.table, rows, {**self.counts, **dict(done.counts)})

    def count(self, outcome: str, rows: int) -> "Sifted":
        return replace(self, counts={**self.counts, outcome: rows})


def sift(table: str, batches: Iterable[Frame], steps: Steps) -> Sifted:
    """Put one or more batches through `steps`, several at a time."""
    counts: Counter[str] = Counter()

    def run(batch: Frame) -> Funnel:
        rows = batch.collect(engine="in-memory") if isinstance(batch, pl.LazyFrame) else batch
        return steps(Funnel(rows).count("read", len(rows)))

    def kept() -> Iterator[pl.DataFrame]:
        for funnel in in_parallel(run, batches):
            for outcome, rows in funnel.counts:
                counts[outcome] += rows
            yield funnel.rows

    return Sifted(table, spooled(kept()), counts)


def summary_of(*tables: Sifted) -> tuple[pl.LazyFrame, ...]:
    """Rows read, dropped by reason, and kept, as `Tables.summary` holds them."""
    lines = []
    for each in tables:
        dropped = sum(n for outcome, n in each.counts.items() if outcome.startswith("dropped"))
        counts = {**each.counts, "kept": each.counts["read"] - dropped}
        lines += [(each.table, *count) for count in counts.items()]
    return (pl.LazyFrame(lines, SUMMARY_SCHEMA, orient="row"),)
