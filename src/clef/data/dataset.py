"""A prepared dataset: a folder of trajectory shards with a versioned manifest."""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from clef.data.clock import MICROSECONDS_PER_HOUR, Clock
from clef.data.shards import Shard, read_checked, shard_rows, write_checked
from clef.data.splits import SPLITS, assign_splits
from clef.data.tables import FLOAT32_MAX, SUMMARY_SCHEMA, Tables, same_id_type
from clef.data.trajectories import Trajectories
from clef.errors import ClefError
from clef.outputs import read_manifest, replacing_folder, write_manifest

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SHARD_CELLS = 2_000_000
DEFAULT_WARMUP = 4


@dataclass(frozen=True)
class Dataset:
    path: Path
    source: str
    variables: tuple[str, ...]
    clock: Clock
    time_zone: str | None
    warmup: int
    fingerprint: str
    summary: pl.DataFrame
    _shards: dict[str, list[Shard]]
    _checksums: dict[str, int]

    @classmethod
    def open(cls, path: str | Path) -> "Dataset":
        path = Path(path)
        manifest = read_manifest(path, "dataset", FORMAT_VERSION)
        try:
            return cls(
                path,
                manifest["source"],
                tuple(manifest["variables"]),
                Clock(manifest["clock"]),
                manifest["time_zone"],
                manifest["warmup"],
                manifest["fingerprint"],
                pl.DataFrame(manifest["summary"], SUMMARY_SCHEMA),
                {
                    split: [Shard(_shard_path(path, split, i), **s) for i, s in enumerate(shards)]
                    for split, shards in manifest["shards"].items()
                },
                manifest["checksums"],
            )
        except (KeyError, TypeError, ValueError):
            raise ClefError(
                f"The manifest of {path} is damaged. Run `clef prepare` again."
            ) from None

    @cached_property
    def subjects(self) -> pl.DataFrame:
        """`subject_id, split`, then any `group` and static features, for all splits."""
        return self._table("subjects")

    @cached_property
    def codes(self) -> pl.DataFrame:
        """`code, description, subjects`: every code, and how many training subjects have it."""
        return self._table("codes")

    def shards(self, split: str) -> list[Shard]:
        if split not in SPLITS:
            raise ClefError(f"There is no split {split!r}. Use train, val or test.")
        return list(self._shards.get(split, []))

    def counterfactuals(self) -> pl.DataFrame | None:
        return self._table("counterfactuals") if "counterfactuals" in self._checksums else None

    def plans(self) -> pl.DataFrame | None:
        return self._table("plans") if "plans" in self._checksums else None

    def tables(self, split: str | None = None) -> Tables:
        """One split, or all of them, as long tables in memory."""
        splits = [split] if split else SPLITS
        parts = [self._long(shard.load()) for name in splits for shard in self.shards(name)]
        if not parts:
            raise ClefError(f"{self.path} has no {split} split.")
        events, conditions = (
            pl.concat(frames).lazy().sort("subject_id", maintain_order=True)
            for frames in zip(*parts, strict=True)
        )
        subjects = self.subjects.lazy().filter(pl.col("split").is_in(splits))
        counterfactuals, plans = self.counterfactuals(), self.plans()
        return Tables(
            events,
            conditions,
            subjects,
            None
            if counterfactuals is None
            else counterfactuals.lazy().join(subjects, on="subject_id", how="semi"),
            None if plans is None else plans.lazy(),
        )

    def _table(self, name: str) -> pl.DataFrame:
        return read_checked(self.path / f"{name}.parquet", self._checksums[name])

    def _long(self, part: Trajectories) -> tuple[pl.DataFrame, pl.DataFrame]:
        ids = part.subjects["subject_id"]
        step, column = np.nonzero(~np.isnan(part.values))
        events = {
            "subject_id": ids.gather(part.steps.owners[step]),
            "time": self._times(part.steps.times[step]),
            "variable": pl.Series(self.variables).gather(column),
            "value": _widened(part.values[step, column]),
        }
        conditions = {
            "subject_id": ids.gather(part.conditions.owners),
            "time": self._times(part.conditions.times),
            "code": part.codes,
            "description": part.codes.replace(self.codes["code"], self.codes["description"]),
            "value": _widened(part.doses),
        }
        return pl.DataFrame(events), pl.DataFrame(conditions)

    def _times(self, numbers: np.ndarray) -> pl.Series:
        if self.clock is Clock.NUMBER:
            return pl.Series(numbers)
        microseconds = pl.Series((numbers * MICROSECONDS_PER_HOUR).round(-2).astype(np.int64))
        return microseconds.cast(pl.Datetime("us", self.time_zone))


def _widened(values: np.ndarray) -> pl.Series:
    """Float64 by way of the shortest decimal, so that 2.9 does not return as 2.9000001."""
    return pl.Series(values).fill_nan(None).cast(pl.String).cast(pl.Float64)


def _shard_path(folder: Path, split: str, index: int) -> Path:
    return folder / split / f"{index:05d}.parquet"


def write_dataset(
    tables: Tables, out: str | Path, *, source: str, warmup: int | None = None, seed: int = 0
) -> Dataset:
    """Split and shard the tables into the folder `out`, replacing a dataset that is there."""
    with replacing_folder(out, "dataset") as folder, TemporaryDirectory(dir=folder) as scratch:
        manifest = _write(tables, folder, Path(scratch), warmup, seed)
        write_manifest(folder, "dataset", FORMAT_VERSION, {"source": source, **manifest})
    return Dataset.open(out)


def _write(
    tables: Tables, folder: Path, scratch: Path, warmup: int | None, seed: int
) -> dict[str, Any]:
    events, conditions, listed = same_id_type(
        tables.events.lazy(), tables.conditions.lazy(), tables.subjects.lazy()
    )
    time = events.collect_schema()["time"]
    events = events.filter(pl.col("value").abs() < FLOAT32_MAX)
    for name, dtype in (("description", pl.String), ("value", pl.Float64)):
        if name not in conditions.collect_schema():
            conditions = conditions.with_columns(pl.lit(None, dtype).alias(name))
    _, _, known, *counts = pl.collect_all(
        [
            events.sink_parquet(scratch / "events", compression="lz4", lazy=True),
            conditions.sink_parquet(scratch / "conditions", compression="lz4", lazy=True),
            listed,
            *tables.summary,
        ]
    )
    events = pl.scan_parquet(scratch / "events", glob=False)
    conditions = pl.scan_parquet(scratch / "conditions", glob=False)
    steps = events.group_by("subject_id").agg(steps=pl.col("time").n_unique()).collect()
    if steps.is_empty():
        raise ClefError("The events table has no measurements.")
    steps = steps.sort("subject_id")
    variables = tuple(events.select(pl.col("variable").unique().sort()).collect()["variable"])
    subjects = assign_splits(steps.select("subject_id").join(known, "subject_id", "left"), seed)
    order = _shard_numbers(subjects.select("subject_id", "split", steps["steps"]), variables, seed)

    digest = hashlib.sha256(json.dumps([variables, str(time)]).encode())
    shards: dict[str, list[dict[str, int]]] = {}
    for members, their_events, their_conditions in _by_shard(order, events, conditions, scratch):
        part = Trajectories.from_frames(
            members.select("subject_id").join(subjects, "subject_id", maintain_order="left"),
            their_events,
            their_conditions.sort("code", "value"),
            variables,
        )
        split = members["split"][0]
        written = shards.setdefault(split, [])
        checksum = write_checked(shard_rows(part), _shard_path(folder, split, len(written)))
        written.append({"subjects": len(part), "steps": len(part.values), "checksum": checksum})
        for array in _arrays(part):
            digest.update(array.tobytes())
        digest.update(part.subjects.write_csv().encode())
        digest.update(part.codes.str.join("\n").item().encode())

    small = {"subjects": subjects, "codes": _codes(conditions, order)}
    for name, frame in (("counterfactuals", tables.counterfactuals), ("plans", tables.plans)):
        if frame is not None:
            small[name] = frame.lazy().collect()
    unmeasured = known.join(steps, "subject_id", "anti").height
    dropped = [("subjects", "dropped: no measurements", unmeasured)] if unmeasured else []
    summary = pl.concat([*counts, pl.DataFrame(dropped, SUMMARY_SCHEMA, orient="row")])
    longest = int(np.median(steps["steps"].to_numpy()))
    return {
        "variables": variables,
        "clock": Clock.of(time),
        "time_zone": getattr(time, "time_zone", None),
        "warmup": warmup or max(1, min(DEFAULT_WARMUP, longest // 2)),
        "fingerprint": digest.hexdigest(),
        "summary": summary.to_dicts(),
        "shards": shards,
        "checksums": {n: write_checked(f, folder / f"{n}.parquet") for n, f in small.items()},
    }


def _arrays(part: Trajectories) -> list[np.ndarray]:
    steps, conditions = part.steps, part.conditions
    return [
        steps.offsets,
        steps.times,
        part.values,
        conditions.offsets,
        conditions.times,
        part.doses,
    ]


def _shard_numbers(subjects: pl.DataFrame, variables: tuple[str, ...], seed: int) -> pl.DataFrame:
    shuffled = subjects[np.random.default_rng(seed).permutation(len(subjects))]
    shuffled = shuffled.sort("split", maintain_order=True)
    numbers, number, cells, current = [], -1, 0, None
    for split, steps in shuffled.select("split", "steps").iter_rows():
        cells += steps * len(variables)
        if split != current or cells > SHARD_CELLS:
            number, cells, current = number + 1, steps * len(variables), split
        numbers.append(number)
    return shuffled.with_columns(shard=pl.Series(numbers))


def _by_shard(
    order: pl.DataFrame, events: pl.LazyFrame, conditions: pl.LazyFrame, scratch: Path
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]]:
    for members in order.partition_by("shard"):
        theirs = pl.col("subject_id").is_in(members["subject_id"].implode())
        yield members, events.filter(theirs).collect(), conditions.filter(theirs).collect()


def _codes(conditions: pl.LazyFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    trained = pl.col("subject_id").filter(pl.col("split") == "train").n_unique()
    return (
        conditions.join(subjects.lazy(), "subject_id")
        .group_by("code")
        .agg(pl.col("description").min(), subjects=trained.cast(pl.Int64))
        .with_columns(pl.col("description").fill_null(pl.col("code")))
        .sort("code")
        .collect()
    )
