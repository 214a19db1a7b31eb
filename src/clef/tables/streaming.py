"""Working through a table in batches, so that memory does not follow the size of the input."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryFile, gettempdir

import polars as pl
from polars.io.plugins import register_io_source

from clef.outputs import explaining_full_disk

BATCH_ROWS = 50_000
MEGABYTE = 1 << 20
MEGABYTES_IN_MEMORY = 16  # of a user's file; a larger one goes to a scratch file
_MAKE_ROOM = "Make room there, or set TMPDIR to a folder that has some."
Batches = Callable[[list[str]], Iterable[pl.DataFrame]]


def batches_of(rows: pl.LazyFrame, width: int = 1) -> Iterator[pl.DataFrame]:
    """At least one batch, even of no rows. Rows of `width` values come in shorter batches."""
    batches = iter(rows.collect_batches(chunk_size=_batch_rows(width)))
    first = next(batches, None)
    yield pl.DataFrame(schema=rows.collect_schema()) if first is None else first
    yield from batches


def _batch_rows(width: int) -> int:
    return max(1, BATCH_ROWS // min(max(width, 1), 1000))


def frame_of(batches: Batches, schema: pl.Schema) -> pl.LazyFrame:
    """The reverse of `batches_of`. Each scan calls `batches` with the columns that it needs."""

    def scan(
        columns: list[str] | None, wanted: pl.Expr | None, most: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in batches(columns or schema.names()):
            if most is not None:
                batch, most = batch.head(most), most - batch.height
            yield batch if wanted is None else batch.filter(wanted)
            if most is not None and most <= 0:
                return

    return register_io_source(scan, schema=schema)


def store_batches(batches: Iterable[pl.DataFrame], megabytes: int = 1) -> pl.LazyFrame:
    """Take in one or more batches at once, and return a frame that is cheap to scan many times.

    A table of up to `megabytes` stays in memory, and a larger one goes to Parquet.
    """
    rest, first, size = iter(batches), deque[pl.DataFrame](), 0.0
    for batch in rest:
        first.append(batch)
        if (size := size + batch.estimated_size()) > megabytes * MEGABYTE:
            break
    else:
        return pl.concat(first, rechunk=True).lazy()

    def all_batches(_columns: list[str]) -> Iterator[pl.DataFrame]:
        while first:
            yield first.popleft()
        yield from rest

    schema = first[0].schema
    # The file has no name, so no record outlives the process, even after a kill.
    with (
        explaining_full_disk(f"a scratch file in {gettempdir()}", _MAKE_ROOM),
        TemporaryFile() as file,
    ):
        frame_of(all_batches, schema).sink_parquet(
            file, compression="lz4", statistics=False, row_group_size=_group_rows(len(schema))
        )
        file.seek(0)
        return pl.scan_parquet(file)  # polars keeps the file open for as long as the frame lives


def _group_rows(width: int) -> int:
    """polars reads several row groups ahead, so those of a wide table must be short."""
    return min(BATCH_ROWS, 10 * _batch_rows(width))
