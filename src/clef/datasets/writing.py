"""Streaming long tables into shards: count the rows, deal them into buckets, sort each bucket."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.buckets import Buckets, Rows
from clef.datasets.census import Census
from clef.datasets.gathering import condition_order, median_grid, number_steps
from clef.datasets.shards import shard_path, shard_rows, write_checked
from clef.datasets.splits import assign_splits
from clef.datasets.trajectories import Timeline, Trajectories, offsets_of
from clef.tables.clock import Clock
from clef.tables.dense import Dense
from clef.tables.parallel import in_parallel
from clef.tables.standard import SUMMARY_SCHEMA, Tables, summary_table

SHARD_CELLS = 2_000_000
BUCKET_ROWS = 160_000
DEFAULT_WARMUP = 4


@dataclass(frozen=True)
class _Written:
    """What the manifest needs to know of a shard."""

    path: Path
    split: str
    checksum: int
    digest: str  # of the content, whatever library wrote the file
    steps: np.ndarray  # for each subject
    codes: np.ndarray  # the numbers of those that occur
    users: np.ndarray  # for each of them, how many subjects have it


def write_shards(tables: Tables, folder: Path, warmup: int | None, seed: int) -> dict[str, Any]:
    """Fill `folder` with a dataset's Parquet files, and return the content of its manifest."""
    census = Census.of(tables)
    ids = census.sizes.select("subject_id")
    subjects = assign_splits(ids.join(census.listed, "subject_id", "left"), seed)
    written = _write_buckets(census, subjects, tables.dense, folder, seed)
    codes = _used_codes(census.codes, written)
    steps = np.concatenate([shard.steps for shard in written])

    time = tables.events.collect_schema()["time"]
    variables = tables.dense.variables if tables.dense else census.variables.to_list()
    small = {"subjects": subjects, "codes": codes.select("code", "description", "subjects")}
    digests = [shard.digest for shard in written]
    described = [variables, str(time), digests, *(table.write_csv() for table in small.values())]
    small |= {**_truth(tables, subjects), **tables.extras}
    return {
        "variables": variables,
        "clock": Clock.of(time),
        "time_zone": getattr(time, "time_zone", None),
        "warmup": warmup or tables.warmup or max(1, min(DEFAULT_WARMUP, int(np.median(steps)) - 1)),
        "fingerprint": hashlib.sha256(json.dumps(described).encode()).hexdigest(),
        "dose_units": dict(codes.select("code", "unit").drop_nulls().rows()),
        "has_named_test": "split" in census.listed and census.listed["split"].is_not_null().any(),
        "columns": {role: names for role, names in asdict(tables.columns).items() if names},
        "summary": summary_table([tables.counts(), _losses(census, steps)]).to_dicts(),
        "shards": _numbered(written, folder),
        "checksums": {n: write_checked(f, folder / f"{n}.parquet") for n, f in small.items()},
    }


def _write_buckets(
    census: Census, subjects: pl.DataFrame, dense: Dense | None, folder: Path, seed: int
) -> list[_Written]:
    places = _places(census.sizes.with_columns(subjects["split"]), seed)
    codes = census.codes["code"]
    with TemporaryFile(dir=folder) as first, TemporaryFile(dir=folder) as second:
        events = Buckets.fill(
            first, census.events, census.variables, places.rename({"events": "rows"})
        )
        given = Buckets.fill(
            second, census.conditions, codes, places.rename({"conditions": "rows"})
        )

        def write(members: pl.DataFrame) -> list[_Written]:
            bucket = members["bucket"][0]
            rows = events.read(bucket), given.read(bucket)
            shards = _shards(subjects[members["row"]], *rows, census, dense)
            return [_write(*shard, folder / f"{bucket}-{n}") for n, shard in enumerate(shards)]

        return [s for shards in in_parallel(write, places.partition_by("bucket")) for s in shards]


def _places(sizes: pl.DataFrame, seed: int) -> pl.DataFrame:
    """The subjects in seeded random order within each split, with `row`, `bucket` and `owner`."""
    shuffled = sizes.with_row_index("row")[np.random.default_rng(seed).permutation(len(sizes))]
    part = (pl.col("events") + pl.col("conditions")).cum_sum() // BUCKET_ROWS
    return (
        shuffled.sort("split", maintain_order=True)
        .with_columns(bucket=pl.struct("split", part.over("split")).rle_id())
        .with_columns(owner=pl.int_range(pl.len(), dtype=pl.UInt32).over("bucket"))
    )


def _shards(
    subjects: pl.DataFrame, events: Rows, given: Rows, census: Census, dense: Dense | None
) -> Iterator[tuple[Trajectories, np.ndarray]]:
    """A bucket's subjects, in as few shards as hold them, each with the numbers of its codes."""
    step, firsts = number_steps(events.owner, events.time)
    steps = Timeline(offsets_of(events.owner[firsts], len(subjects)), events.time[firsts])
    order = condition_order(*given)
    conditions = Timeline(offsets_of(given.owner, len(subjects)), given.time[order])
    most_steps = SHARD_CELLS // len(dense.variables if dense else census.variables)
    start = 0
    while start < len(subjects):
        low = steps.offsets[start]
        stop = max(start + 1, int(steps.offsets.searchsorted(low + most_steps, "right")) - 1)
        high = steps.offsets[stop]
        own = slice(None) if stop - start == len(subjects) else (step >= low) & (step < high)
        shape = (high - low, len(census.variables))
        rows = order[conditions.offsets[start] : conditions.offsets[stop]]
        shard = Trajectories(
            subjects[start:stop],
            _between(steps, start, stop),
            median_grid(step[own] - low, events.item[own], events.value[own], shape),
            _between(conditions, start, stop),
            census.codes["code"].gather(code := given.item[rows]),
            given.value[rows],
        )
        yield dense.followed(shard) if dense else shard, code
        start = stop


def _between(line: Timeline, start: int, stop: int) -> Timeline:
    bounds = line.offsets[start : stop + 1]
    return Timeline(bounds - bounds[0], line.times[bounds[0] : bounds[-1]])


def _write(shard: Trajectories, code: np.ndarray, path: Path) -> _Written:
    digest = hashlib.sha256()
    lines = [
        part for line in (shard.steps, shard.conditions) for part in (line.offsets, line.times)
    ]
    for array in (*lines, shard.values, code, shard.doses):
        digest.update(np.ascontiguousarray(array).data)
    pairs = np.sort(code.astype(np.int64) * len(shard) + shard.conditions.owners)
    codes, users = np.unique(
        pairs[np.diff(pairs, prepend=-1) > 0] // len(shard), return_counts=True
    )
    checksum = write_checked(shard_rows(shard), path)
    split = shard.subjects["split"][0]
    return _Written(path, split, checksum, digest.hexdigest(), shard.steps.lengths, codes, users)


def _numbered(written: list[_Written], folder: Path) -> dict[str, list[dict[str, int]]]:
    """Move the shards to their places, and return their entries in the manifest."""
    entries: dict[str, list[dict[str, int]]] = {}
    for shard in written:
        earlier = entries.setdefault(shard.split, [])
        (folder / shard.split).mkdir(exist_ok=True)
        shard.path.rename(shard_path(folder, shard.split, len(earlier)))
        sizes = {"subjects": len(shard.steps), "steps": int(shard.steps.sum())}
        earlier.append({**sizes, "checksum": shard.checksum})
    return entries


def _used_codes(codes: pl.DataFrame, written: list[_Written]) -> pl.DataFrame:
    """The codes of subjects with measurements, with how many training `subjects` have each."""
    used, trained = np.zeros(len(codes), bool), np.zeros(len(codes), np.int64)
    for shard in written:
        used[shard.codes] = True
        trained[shard.codes] += shard.users * (shard.split == "train")
    return codes.cast({"code": pl.String}).with_columns(subjects=trained).filter(used)


def _truth(tables: Tables, subjects: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A simulation's counterfactuals and plans, where there are any."""
    truth = {}
    if tables.counterfactuals is not None:
        ids = pl.col("subject_id").cast(subjects.schema["subject_id"])
        truth["counterfactuals"] = tables.counterfactuals.lazy().with_columns(ids).collect()
    if tables.plans is not None:
        truth["plans"] = tables.plans.lazy().collect()
    return truth


def _losses(census: Census, steps: np.ndarray) -> pl.DataFrame:
    listed, sizes = census.listed, census.sizes
    lines = [
        ("subjects", "dropped: no measurements", listed.join(sizes, "subject_id", "anti").height),
        ("subjects", "not in the subjects table", sizes.join(listed, "subject_id", "anti").height),
        ("subjects", "only one step, so no target", int((steps == 1).sum())),
        ("subjects", "kept", sizes.height),
        ("conditions", "then dropped: no measurements", census.unmeasured),
    ]
    return pl.DataFrame(lines, SUMMARY_SCHEMA, orient="row")
