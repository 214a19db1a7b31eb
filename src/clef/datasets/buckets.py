"""Rows spread over buckets of whole subjects, each small enough to sort in memory.

polars' partitioned sink keeps only so many files open. With 200 buckets and rows in no order it
wrote 4,385 files, and with 100 buckets `prepare` took 19% longer.
"""

from dataclasses import dataclass
from threading import Lock
from typing import IO

import numpy as np
import polars as pl

from clef.datasets.sorting import Rows, narrowed
from clef.datasets.trajectories import offsets, offsets_of
from clef.errors import ClefError
from clef.tables.clock import Clock
from clef.tables.parallel import in_parallel

_ROWS_A_BATCH = 200_000  # each batch makes a write for every bucket
_FIELDS = [("subject", "u4"), ("time", "f8"), ("item", "u4"), ("value", "f4")]


def assign_buckets(subjects: pl.DataFrame, bucket_rows: int, seed: int) -> pl.DataFrame:
    """Shuffle each split, and cut it into buckets of about `bucket_rows` events and conditions.

    Each subject gains its original `row`, its `bucket`, and its `index` within the bucket.
    """
    order = np.random.default_rng(seed).permutation(len(subjects))
    part = (pl.col("events") + pl.col("conditions")).cum_sum() // bucket_rows
    return (
        subjects.with_row_index("row")[order]
        .sort("split", maintain_order=True)
        .with_columns(bucket=pl.struct("split", part.over("split")).rle_id())
        .with_columns(index=pl.int_range(pl.len(), dtype=pl.UInt32).over("bucket"))
    )


@dataclass(frozen=True)
class Buckets:
    """One scratch file, in which each bucket has a range of rows of its own."""

    file: IO[bytes]
    bounds: np.ndarray  # [B + 1] in rows
    record: np.dtype
    lock: Lock

    @classmethod
    def fill(
        cls, file: IO[bytes], rows: pl.LazyFrame, items: pl.Series, places: pl.DataFrame
    ) -> "Buckets":
        """Store `subject_id, time, item, value` and any `end`. Items are among these `items`.

        `places` is the result of `assign_buckets`, with each subject's number of `rows`.
        """
        bucket_of, index_of = narrowed(places["bucket"].to_numpy()), places["index"].to_numpy()
        bounds = offsets(np.bincount(bucket_of, places["rows"].to_numpy()))
        categories = items.cat.physical().to_numpy()
        item_of = np.zeros(categories.max(initial=0) + 1, np.uint32)
        item_of[categories] = np.arange(len(items))
        clock = Clock.of(rows.collect_schema()["time"])
        has_ends = "end" in rows.collect_schema()
        record = np.dtype(_FIELDS + [("end", "f8")] * has_ends)

        def by_bucket(batch: pl.DataFrame) -> list[np.ndarray]:
            place = batch["place"].to_numpy()
            records = np.empty(len(batch), record)
            records["subject"] = index_of.take(place)
            records["time"] = clock.to_numbers(batch["time"]).to_numpy()
            records["item"] = item_of.take(batch["item"].cat.physical().to_numpy())
            records["value"] = batch["value"].to_numpy()
            if has_ends:
                records["end"] = clock.to_numbers(batch["end"]).to_numpy()
            bucket = bucket_of.take(place)
            ends = offsets_of(bucket, len(bounds) - 1)
            return np.split(records.take(np.argsort(bucket, kind="stable")), ends[1:-1])

        numbered = places.lazy().select("subject_id").with_row_index("place")
        placed = rows.join(numbered, "subject_id", build_side="force_right").drop("subject_id")
        filled = bounds[:-1].tolist()
        for pieces in in_parallel(by_bucket, placed.collect_batches(chunk_size=_ROWS_A_BATCH)):
            for bucket, piece in enumerate(pieces):
                if len(piece):
                    file.seek(filled[bucket] * record.itemsize)
                    file.write(piece.data)
                    filled[bucket] += len(piece)
        if filled != bounds[1:].tolist():
            raise ClefError("The tables changed while they were being read. Try again.")
        return cls(file, bounds, record, Lock())

    def read(self, bucket: int) -> Rows:
        start, stop = self.bounds[bucket : bucket + 2] * self.record.itemsize
        with self.lock:
            self.file.seek(start)
            records = np.frombuffer(self.file.read(stop - start), self.record)
        return Rows(*(records[name].copy() for name in self.record.names or ()))
