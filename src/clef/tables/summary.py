"""Running pipelines on a table, and counting the rows that they drop.

A pipeline is a function from lazy frame to lazy frame. It drops a row by writing the reason in
the column `dropped`, which arrives null. The row is removed when that pipeline ends, so a step
that must not see dropped rows, such as a window or a self-join, starts another pipeline.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from threading import Lock

import polars as pl

from clef.tables.parallel import in_parallel
from clef.tables.standard import SUMMARY_SCHEMA
from clef.tables.streaming import batches_of, store_batches

Pipeline = Callable[[pl.LazyFrame], pl.LazyFrame]

DROPPED = "dropped"
_LINE = "summary line: "  # begins the name of a Boolean column that the summary adds up


def drop_unless(rows: pl.LazyFrame, wanted: pl.Expr, reason: str) -> pl.LazyFrame:
    """Mark the rows where `wanted` is false or null as dropped. A row keeps its first reason."""
    unwanted = pl.when(wanted).then(None).otherwise(pl.lit(reason))
    place = pl.lit(False).alias(f"{_LINE}dropped: {reason}")  # keeps lines in the order of steps
    return rows.with_columns(pl.coalesce(DROPPED, unwanted), place)


def note(rows: pl.LazyFrame, where: pl.Expr, remark: str) -> pl.LazyFrame:
    """Count the rows where something holds in the summary, without dropping them."""
    return rows.with_columns((pl.col(DROPPED).is_null() & where).alias(_LINE + remark))


class Summary:
    """Applies pipelines to tables, and counts each table's rows: read, dropped and kept."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._lock = Lock()

    def apply(
        self,
        table: str,
        rows: pl.LazyFrame | Iterable[pl.LazyFrame | pl.DataFrame],
        *pipelines: Pipeline,
        columns: Sequence[str] | None = None,
    ) -> pl.LazyFrame:
        """The `columns` of the rows that the pipelines keep, in a frame that is cheap to rescan.

        The pipelines see one batch of rows at a time, so memory does not grow with the table.
        """

        def kept(batch: pl.LazyFrame | pl.DataFrame) -> pl.DataFrame:
            read = batch.lazy().collect(engine="in-memory")
            self.add(table, "read", read.height)
            return self.apply_at_once(table, read, *pipelines, columns=columns)

        batches = batches_of(rows) if isinstance(rows, pl.LazyFrame) else rows
        return store_batches(in_parallel(kept, batches))

    def apply_at_once(
        self,
        table: str,
        rows: pl.DataFrame,
        *pipelines: Pipeline,
        columns: Sequence[str] | None = None,
        weight: str | None = None,
    ) -> pl.DataFrame:
        """Apply pipelines to rows in memory that are already counted as read.

        `weight` names a column that says how many of the table's rows each row stands for.
        """
        lines = pl.selectors.starts_with(_LINE)
        for position, pipeline in enumerate(pipelines, 1):
            plan = pipeline(rows.lazy().with_columns(pl.lit(None, pl.String).alias(DROPPED)))
            rows = plan.collect(engine="in-memory")
            if DROPPED not in rows.columns:
                raise ValueError(f"A pipeline of {table} must keep the column {DROPPED!r}.")
            self._count(table, rows, weight)
            is_kept = rows[DROPPED].is_null()
            rows = rows.drop(DROPPED, lines)
            if columns and position == len(pipelines):
                rows = rows[list(columns)]  # before filtering, which copies every column
            rows = rows if is_kept.all() else rows.filter(is_kept)
        return rows[list(columns)] if columns else rows

    def add(self, table: str, outcome: str, rows: int) -> None:
        """Add to a line of the summary. An outcome `dropped: ...` lowers the count of kept rows."""
        with self._lock:
            self._counts[table][outcome] += rows

    def count(self, table: str, outcome: str) -> int:
        return self._counts[table][outcome]

    def lines(self) -> tuple[pl.LazyFrame, ...]:
        """The summary, as `Tables.summary` holds it."""
        lines = []
        for table, counts in self._counts.items():
            dropped = sum(n for outcome, n in counts.items() if outcome.startswith("dropped"))
            lines += [(table, *count) for count in counts.items()]
            lines.append((table, "kept", counts["read"] - dropped))
        return (pl.LazyFrame(lines, SUMMARY_SCHEMA, orient="row"),)

    def _count(self, table: str, rows: pl.DataFrame, weight: str | None) -> None:
        for name in rows.columns:
            if name.startswith(_LINE):
                counted = rows[weight].filter(rows[name]) if weight else rows[name]
                self.add(table, name.removeprefix(_LINE), int(counted.sum()))
        if rows[DROPPED].count():
            size = pl.sum(weight) if weight else pl.len()
            reasons = rows.lazy().drop_nulls(DROPPED).group_by(DROPPED).agg(size).sort(DROPPED)
            for reason, count in reasons.collect(engine="in-memory").rows():
                self.add(table, f"dropped: {reason}", count)
