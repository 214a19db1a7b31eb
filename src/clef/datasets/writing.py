"""Writing a dataset: count the rows, spread them over buckets, and sort each bucket into shards."""

import hashlib
import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.buckets import Buckets, assign_buckets
from clef.datasets.counted_tables import CountedTables
from clef.datasets.dataset import FORMAT_VERSION, Dataset
from clef.datasets.row_counts import MERGED, completed, warn_if_many_merged
from clef.datasets.shards import WrittenShard, cut_shards, shard_path, write_checked, write_shard
from clef.datasets.splits import assign_splits
from clef.datasets.trajectories import Trajectories
from clef.errors import ClefError
from clef.outputs import replacing_folder, write_manifest
from clef.tables.clock import Clock
from clef.tables.dense import Dense
from clef.tables.parallel import in_parallel
from clef.tables.standard import Tables

log = logging.getLogger(__name__)

SHARD_VALUES = 2_000_000
BUCKET_ROWS = 160_000
DEFAULT_WARMUP = 4


def write_dataset(
    tables: Tables, out: str | Path, *, source: str, warmup: int | None = None, seed: int = 0
) -> Dataset:
    """Split and shard the tables into the folder `out`, replacing a dataset that is there."""
    if warmup is not None and warmup < 1:
        raise ClefError(f"The warm-up must be at least 1 step, not {warmup}.")
    with replacing_folder(out, "dataset") as folder:
        manifest = _write_files(tables, folder, warmup, seed)
        write_manifest(folder, "dataset", FORMAT_VERSION, {"source": source, **manifest})
    return Dataset.open(out)


def _write_files(tables: Tables, folder: Path, warmup: int | None, seed: int) -> dict[str, Any]:
    """Fill `folder` with a dataset's Parquet files, and return the content of its manifest."""
    counted = CountedTables.of(tables)
    for caution in counted.cautions:
        log.warning("%s", caution)
    ids, listed = counted.row_counts.select("subject_id"), counted.subjects
    subjects = assign_splits(ids.join(listed, "subject_id", "left"), seed)
    written = _write_shards(counted, subjects, tables.dense, folder, seed)
    codes = _used_codes(counted.codes, written)
    steps = np.concatenate([shard.steps for shard in written])

    time = tables.events.collect_schema()["time"]
    variables = tables.dense.variables if tables.dense else counted.variables.to_list()
    small = {"subjects": subjects, "codes": codes.select("code", "description", "subjects")}
    digests = [shard.digest for shard in written]
    described = [variables, str(time), digests, *(table.write_csv() for table in small.values())]
    small["codes"] = codes.select("code", "description", "subjects", pl.col("^system$"))
    small |= {**_truth_tables(tables, subjects), **tables.extras}
    return {
        "variables": variables,
        "clock": Clock.of(time),
        "time_unit": tables.time_unit,
        "time_zone": getattr(time, "time_zone", None),
        "warmup": warmup or tables.warmup or max(1, min(DEFAULT_WARMUP, int(np.median(steps)) - 1)),
        "fingerprint": hashlib.sha256(json.dumps(described).encode()).hexdigest(),
        "dose_units": {c: counted.dose_units[c] for c in codes["code"] if c in counted.dose_units},
        "units": {name: counted.units[name] for name in variables if name in counted.units},
        "has_named_test": "split" in listed and listed["split"].is_not_null().any(),
        "columns": {role: names for role, names in asdict(tables.columns).items() if names},
        "summary": _summary(tables, counted, written).to_dicts(),
        "shards": _move_into_splits(written, folder),
        "checksums": {n: write_checked(f, folder / f"{n}.parquet") for n, f in small.items()},
    }


def _write_shards(
    counted: CountedTables, subjects: pl.DataFrame, dense: Dense | None, folder: Path, seed: int
) -> list[WrittenShard]:
    places = assign_buckets(counted.row_counts.with_columns(subjects["split"]), BUCKET_ROWS, seed)
    variables, codes = counted.variables, counted.codes["code"]
    most_steps = SHARD_VALUES // len(dense.variables if dense else variables)
    with TemporaryFile(dir=folder) as first, TemporaryFile(dir=folder) as second:
        events = Buckets.fill(first, counted.events, variables, places.rename({"events": "rows"}))
        given = Buckets.fill(
            second, counted.conditions, codes, places.rename({"conditions": "rows"})
        )

        def write(members: pl.DataFrame) -> list[WrittenShard]:
            bucket, written = members["bucket"][0], list[WrittenShard]()
            rows = events.read(bucket), given.read(bucket)
            shards = cut_shards(subjects[members["row"]], *rows, codes, len(variables), most_steps)
            for index, (shard, code_indices) in enumerate(shards):
                filled = _with_matrix_rows(shard, dense) if dense else shard
                written.append(write_shard(filled, code_indices, folder / f"{bucket}-{index}"))
            return written

        return [s for shards in in_parallel(write, places.partition_by("bucket")) for s in shards]


def _with_matrix_rows(shard: Trajectories, dense: Dense) -> Trajectories:
    """A shard that was cut from `dense.row_numbers()`, with the rows themselves."""
    return replace(shard, values=dense.values[shard.values[:, 0].astype(np.int64)])


def _move_into_splits(written: list[WrittenShard], folder: Path) -> dict[str, list[dict[str, int]]]:
    """Move the shards into their splits' folders, and return their entries in the manifest."""
    entries: dict[str, list[dict[str, int]]] = {}
    for shard in written:
        earlier = entries.setdefault(shard.split, [])
        (folder / shard.split).mkdir(exist_ok=True)
        shard.path.rename(shard_path(folder, shard.split, len(earlier)))
        sizes = {"subjects": len(shard.steps), "steps": int(shard.steps.sum())}
        earlier.append({**sizes, "checksum": shard.checksum})
    return entries


def _used_codes(codes: pl.DataFrame, written: list[WrittenShard]) -> pl.DataFrame:
    """The codes of subjects with measurements, with how many training `subjects` have each."""
    used, trained = np.zeros(len(codes), bool), np.zeros(len(codes), np.int64)
    for shard in written:
        used[shard.codes] = True
        trained[shard.codes] += shard.subjects_with_code * (shard.split == "train")
    return codes.cast({"code": pl.String}).with_columns(subjects=trained).filter(used)


def _truth_tables(tables: Tables, subjects: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A simulation's counterfactuals and plans, where there are any."""
    truth = {}
    if tables.counterfactuals is not None:
        ids = pl.col("subject_id").cast(subjects.schema["subject_id"])
        truth["counterfactuals"] = tables.counterfactuals.lazy().with_columns(ids).collect()
    if tables.plans is not None:
        truth["plans"] = tables.plans.lazy().collect()
    return truth


def _summary(tables: Tables, counted: CountedTables, written: list[WrittenShard]) -> pl.DataFrame:
    summary, listed, sizes = tables.counts(), counted.subjects, counted.row_counts
    if not tables.dense:  # a matrix has no rows to merge or drop
        stored = sum(shard.values for shard in written)
        merged = int(sizes["events"].sum()) - stored
        warn_if_many_merged(merged, stored)
        summary = completed(summary, "events", stored, {**counted.event_lines, MERGED: merged})
    given = int(sizes["conditions"].sum())
    summary = completed(summary, "conditions", given, counted.condition_lines)
    lines = {
        "dropped: no measurements": listed.join(sizes, "subject_id", "anti").height,
        "not in the subjects table": sizes.join(listed, "subject_id", "anti").height,
        "only one step, so no target": sum(int((shard.steps == 1).sum()) for shard in written),
    }
    return completed(summary, "subjects", sizes.height, lines)
