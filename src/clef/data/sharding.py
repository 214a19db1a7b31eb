"""Streaming long tables into shards, with only a few shards' rows in memory at a time."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from clef import limits
from clef.data.clock import Clock
from clef.data.shards import shard_path, shard_rows, write_checked
from clef.data.splits import assign_splits
from clef.data.tables import FLOAT32_MAX, SUMMARY_SCHEMA, Tables, same_id_type, summary_table
from clef.data.trajectories import Trajectories
from clef.errors import ClefError

SHARD_CELLS = 2_000_000
DEFAULT_WARMUP = 4
_MAX_BUCKETS = 128  # scratch files open at once


def write_shards(tables: Tables, folder: Path, warmup: int | None, seed: int) -> dict[str, Any]:
    """Fill `folder` with a dataset's Parquet files, and return the content of its manifest."""
    with TemporaryDirectory(dir=folder) as scratch:
        events, conditions, listed, counts = _spill(tables, Path(scratch))
        spilled = tuple(events.select(pl.col("variable").unique().sort()).collect()["variable"])
        variables = tables.dense.variables if tables.dense else spilled
        steps = events.group_by("subject_id").agg(steps=pl.col("time").n_unique().cast(pl.Int64))
        sizes = steps.sort("subject_id").collect()
        _require_within_limits(sizes, variables)
        subjects = assign_splits(
            sizes.select("subject_id").join(listed, "subject_id", "left"), seed
        )
        order = _shard_numbers(sizes.with_columns(subjects["split"]), len(variables), seed)
        codes = _codes(conditions, order)
        parts = _gather(
            _by_shard(events, "variable", spilled, order, Path(scratch, "measured")),
            _by_shard(conditions, "code", codes["code"].to_list(), order, Path(scratch, "given")),
            [subjects[shard["row"]] for shard in order.partition_by("shard")],
            spilled,
        )
        shards, content = _store(
            map(tables.dense.followed, parts) if tables.dense else parts, folder
        )

    time = tables.events.collect_schema()["time"]
    small = {"subjects": subjects, "codes": codes.select("code", "description", "subjects")}
    small |= {**_truth(tables, subjects), **tables.extras}
    described = [variables, str(time), content, subjects.write_csv(), small["codes"].write_csv()]
    kept_conditions = int(codes["rows"].sum())
    return {
        "variables": variables,
        "clock": Clock.of(time),
        "time_zone": getattr(time, "time_zone", None),
        "warmup": warmup
        or tables.warmup
        or max(1, min(DEFAULT_WARMUP, int(np.median(sizes["steps"])) - 1)),
        "fingerprint": hashlib.sha256(json.dumps(described).encode()).hexdigest(),
        "dose_units": dict(codes.select("code", "unit").drop_nulls().rows()),
        "summary": summary_table([*counts, _losses(listed, sizes, kept_conditions)]).to_dicts(),
        "shards": shards,
        "checksums": {n: write_checked(f, folder / f"{n}.parquet") for n, f in small.items()},
    }


def _spill(
    tables: Tables, scratch: Path
) -> tuple[pl.LazyFrame, pl.LazyFrame, pl.DataFrame, list[pl.DataFrame]]:
    """Run the recipe once. Events and conditions go to disk; subjects and counts are small."""
    events = tables.dense.pointers() if tables.dense else tables.events.lazy()
    events, conditions, subjects = same_id_type(
        events, tables.conditions.lazy(), tables.subjects.lazy()
    )
    optional = {"description": pl.String, "value": pl.Float64, "unit": pl.String}
    absent = {
        n: pl.lit(None, t) for n, t in optional.items() if n not in conditions.collect_schema()
    }
    value = pl.col("value").cast(pl.Float32)
    events = events.filter(pl.col("value").abs() < FLOAT32_MAX)
    spilled = {
        "events": events.select("subject_id", "time", pl.col("variable").cast(pl.String), value),
        "conditions": conditions.with_columns(**absent).select(
            "subject_id", "time", pl.col("code").cast(pl.String), "description", value, "unit"
        ),
    }
    sinks = [
        frame.sink_parquet(scratch / name, compression="lz4", statistics=False, lazy=True)
        for name, frame in spilled.items()
    ]
    _, _, listed, *counts = pl.collect_all([*sinks, subjects, *tables.summary])
    events, conditions = (pl.scan_parquet(scratch / name, glob=False) for name in spilled)
    return events, conditions, listed.unique("subject_id", keep="first"), counts


def _require_within_limits(sizes: pl.DataFrame, variables: tuple[str, ...]) -> None:
    if not variables:
        raise ClefError("The events table has no measurements: no row of it has a value.")
    steps = sizes["steps"].to_numpy()
    limits.require_within(limits.VARIABLES, len(variables), "the events")
    limits.require_within(limits.STEPS, steps.max(), "the events")
    limits.require_within(limits.SUBJECT_VALUES, steps.max() * len(variables), "the events")
    limits.require_within(limits.VALUES, steps.sum() * len(variables), "the events")


def _shard_numbers(sizes: pl.DataFrame, variable_count: int, seed: int) -> pl.DataFrame:
    """The subjects in seeded random order within each split, with `row`, `shard` and `bucket`."""
    shuffled = sizes.with_row_index("row")[np.random.default_rng(seed).permutation(len(sizes))]
    shuffled = shuffled.sort("split", maintain_order=True)
    numbers, number, cells, current = [], -1, 0, None
    for split, steps in shuffled.select("split", "steps").iter_rows():
        cells += steps * variable_count
        if split != current or cells > SHARD_CELLS:
            number, cells, current = number + 1, steps * variable_count, split
        numbers.append(number)
    shard = pl.Series(numbers, dtype=pl.Int32)
    return shuffled.with_columns(shard=shard, bucket=shard // (number // _MAX_BUCKETS + 1))


def _codes(conditions: pl.LazyFrame, order: pl.DataFrame) -> pl.DataFrame:
    """`code, description, unit, rows, subjects`, for the conditions of these subjects."""
    splits = order.lazy().select("subject_id", trained=pl.col("split") == "train")
    kept = conditions.join(splits, "subject_id", build_side="force_right")
    spellings = kept.group_by("code", "description", "unit").agg(rows=pl.len()).collect()
    codes = spellings.group_by("code").agg(
        pl.col("description").sort_by("rows", "description").drop_nulls().last(),
        pl.col("unit").min(),
        pl.col("rows").sum(),
    )
    limits.require_within(limits.CODES, len(codes), "the conditions")
    users = kept.filter("trained").group_by("code").agg(subjects=pl.col("subject_id").n_unique())
    return (
        codes.join(users.collect(), "code", "left")
        .with_columns(
            pl.col("description").fill_null(pl.col("code")),
            pl.col("subjects").fill_null(0).cast(pl.Int64),
        )
        .sort("code")
    )


def _gather(
    events: Iterator[pl.DataFrame],
    conditions: Iterator[pl.DataFrame],
    members: list[pl.DataFrame],
    variables: tuple[str, ...],
) -> Iterator[Trajectories]:
    for subjects, measured, given in zip(members, events, conditions, strict=True):
        given = given.sort("time", "code", "value")  # so that row order can't decide ties in time
        yield Trajectories.from_frames(subjects, measured, given, variables)


def _by_shard(
    rows: pl.LazyFrame, column: str, names: Sequence[str], order: pl.DataFrame, folder: Path
) -> Iterator[pl.DataFrame]:
    """Each shard's rows in turn, with `column` as an Enum of `names`, by way of scratch files."""
    enum = pl.Enum(names)
    places = order.lazy().select("subject_id", "shard", "bucket")
    placed = rows.join(places, "subject_id", build_side="force_right").select(
        "subject_id", "time", "value", "shard", "bucket", pl.col(column).cast(enum).to_physical()
    )
    files = pl.PartitionBy(folder, key="bucket", include_key=False)
    placed.sink_ipc(files, mkdir=True, maintain_order=False, record_batch_size=1 << 14)
    empty = placed.drop("bucket").clear().collect()
    for (bucket,), members in order.group_by("bucket", maintain_order=True):
        stored = sorted((folder / f"bucket={bucket}").glob("*"))
        held = pl.concat(
            [empty, *(pl.read_ipc(file.read_bytes()) for file in stored)], rechunk=True
        )
        held = held.with_columns(pl.Series(column, names, enum).gather(held[column]))
        yield from (held.filter(shard=shard) for shard in members["shard"].unique().sort())


def _store(parts: Iterator[Trajectories], folder: Path) -> tuple[dict[str, list[Any]], str]:
    """Write the shards. Returns their entries in the manifest, and a hash of their content."""
    digest = hashlib.sha256()
    shards: dict[str, list[Any]] = {}
    for part in parts:
        split = part.subjects["split"][0]
        written = shards.setdefault(split, [])
        checksum = write_checked(shard_rows(part), shard_path(folder, split, len(written)))
        written.append({"subjects": len(part), "steps": len(part.values), "checksum": checksum})
        for line in (part.steps, part.conditions):
            digest.update(line.offsets.tobytes() + line.times.tobytes())
        digest.update(part.values.tobytes() + part.doses.tobytes())
        digest.update(part.codes.to_physical().to_numpy().tobytes())
    return shards, digest.hexdigest()


def _truth(tables: Tables, subjects: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A simulation's counterfactuals and plans, where there are any."""
    truth = {}
    if tables.counterfactuals is not None:
        ids = pl.col("subject_id").cast(subjects.schema["subject_id"])
        truth["counterfactuals"] = tables.counterfactuals.lazy().with_columns(ids).collect()
    if tables.plans is not None:
        truth["plans"] = tables.plans.lazy().collect()
    return truth


def _losses(listed: pl.DataFrame, sizes: pl.DataFrame, conditions: int) -> pl.DataFrame:
    lines = [
        ("subjects", "dropped: no measurements", listed.join(sizes, "subject_id", "anti").height),
        ("subjects", "not in the subjects table", sizes.join(listed, "subject_id", "anti").height),
        ("subjects", "only one step, so no target", int((sizes["steps"] == 1).sum())),
        ("subjects", "kept", sizes.height),
        ("conditions", "kept, of subjects with measurements", conditions),
    ]
    return pl.DataFrame(lines, SUMMARY_SCHEMA, orient="row")
