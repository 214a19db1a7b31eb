"""Rows parked on disk, so that memory does not follow the size of the input.

Scratch files have no name, so nothing of them outlives the process, even after a kill.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from io import SEEK_END, BytesIO
from tempfile import TemporaryFile, gettempdir
from threading import Lock

import polars as pl
from polars.io.plugins import register_io_source

from clef.errors import ClefError

BATCH_ROWS = 50_000
PIECE_BYTES = 1 << 20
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


def spooled(batches: Iterable[pl.DataFrame], held: int = 1) -> pl.LazyFrame:
    """Take in one or more batches now, and return a frame that is cheap to scan many times.

    A table of up to `held` times PIECE_BYTES stays in memory.
    """
    pieces, first = _in_pieces(batches), deque[pl.DataFrame]()
    for piece in pieces:
        first.append(piece)
        if sum(part.estimated_size() for part in first) > held * PIECE_BYTES:
            break
    else:
        return pl.concat(first).lazy()
    spool = _Spool(first[0].clear())
    while first:
        spool.add(first.popleft())
    for piece in pieces:
        spool.add(piece)
    return frame_of(spool.batches, spool.empty.schema)


def _in_pieces(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches joined until they pass PIECE_BYTES, because each piece has a cost of its own."""
    held: list[pl.DataFrame] = []
    for batch in batches:
        held.append(batch)
        if sum(part.estimated_size() for part in held) > PIECE_BYTES:
            yield pl.concat(held, rechunk=True)
            held.clear()
    if held:
        yield pl.concat(held, rechunk=True)


class _Spool:
    def __init__(self, empty: pl.DataFrame) -> None:
        self.empty = empty  # it also keeps alive the categories, whose numbers alone are stored
        self.file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        # polars would take a name such as * for a pattern.
        self.stored_as = {name: str(index) for index, name in enumerate(empty.columns)}
        self.places: list[tuple[int, int]] = []
        self.lock = Lock()

    def add(self, batch: pl.DataFrame) -> None:
        content = BytesIO()
        numbered = batch.with_columns(pl.col(pl.Categorical).cat.physical())
        numbered.columns = list(self.stored_as.values())
        numbered.write_ipc(
            content, compression="lz4" if pl.String in batch.dtypes else "uncompressed"
        )
        self.places.append((self.file.seek(0, SEEK_END), content.tell()))
        unwritten = content.getbuffer()
        try:
            while unwritten:
                unwritten = unwritten[self.file.write(unwritten) :]
        except OSError as error:
            raise ClefError(
                f"Can't write a scratch file in {gettempdir()}: {error.strerror}. Make room there, "
                "or set TMPDIR to a folder that has some."
            ) from None

    def batches(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        names, types = self.empty.columns, self.empty.schema
        numbered = [name for name in columns if types[name] == pl.Categorical]
        for start, length in self.places:
            with self.lock:
                self.file.seek(start)
                content = self.file.read(length)
            batch = pl.read_ipc(content, columns=[self.stored_as[name] for name in columns])
            batch.columns = [names[int(index)] for index in batch.columns]
            batch = batch.with_columns(batch[name].cat.to(types[name]) for name in numbered)
            # polars reads some dozens of batches ahead, so those of a wide table must be short.
            yield from batch.iter_slices(2 * _batch_rows(batch.dtypes.count(pl.String())))
