"""Reading several long tables side by side, a group of whole subjects at a time."""

from collections.abc import Iterator, Sequence
from math import ceil

import polars as pl

from clef.tables.streaming import batches_of, store_batches

GROUP_ROWS = 200_000
_MOST_PARTS = 8  # each part costs one scan, so large tables are split in several rounds


def subject_groups(tables: Sequence[pl.LazyFrame], depth: int = 0) -> Iterator[list[pl.DataFrame]]:
    """Every table's rows for one group after another. Only one subject can pass GROUP_ROWS."""
    subject = pl.col("subject_id")
    ids = pl.concat(table.select(subject) for table in tables)
    extent = ids.select(rows=pl.len(), several=subject.min() < subject.max())
    rows, several = extent.collect(engine="streaming").row(0)
    if rows <= GROUP_ROWS or not several:
        yield [table.collect() for table in tables]
        return
    parts = min(_MOST_PARTS, ceil(1.2 * rows / GROUP_ROWS))  # with room for uneven parts
    for part in range(parts):
        chosen = subject.hash(seed=depth) % parts == part
        smaller = [store_batches(batches_of(table.filter(chosen))) for table in tables]
        yield from subject_groups(smaller, depth + 1)
