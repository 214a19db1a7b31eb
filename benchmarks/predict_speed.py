"""`predict` against LightGBM with its feature building, from the same tables to the same rows."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import clef
import cohorts
import lightgbm_peer
from protocol import Steps
from timing import CLEF, time_call, time_command

QUERIES_A_SUBJECT = 10
HOURS_AHEAD = 24


def measure(scratch: Path, *sizes: int) -> Iterator[dict]:
    dataset = cohorts.prepared(cohorts.labs(), scratch / "data")
    # Training changes how many trees LightGBM has to walk, but not the size of Clef's network.
    run = clef.fit(dataset, out=scratch / "run", max_steps=20)
    forest = lightgbm_peer.Forest.fit(Steps.of_dataset(dataset), "delayed", dataset.warmup)
    forest.write(scratch / "forest.json")
    for queries in sizes:
        tables = cohorts.resampled(dataset, queries // QUERIES_A_SUBJECT)
        tables["at"] = draw_queries(tables["events"])
        case = {"data": cohorts.labs(), "queries": queries}
        yield case | {"through": "Python"} | _in_python(run, forest, tables)
        yield case | {"through": "command line"} | _by_command(scratch, tables)


def draw_queries(events: pl.DataFrame) -> pl.DataFrame:
    """Times from each subject's first measurement to a day past its last."""
    spans = events.group_by("subject_id").agg(
        start=pl.col("time").min(), end=pl.col("time").max() + HOURS_AHEAD
    )
    spans = spans.sort("subject_id")[np.arange(spans.height).repeat(QUERIES_A_SUBJECT)]
    time = np.random.default_rng(0).uniform(spans["start"] + 0.01, spans["end"])
    return spans.select("subject_id", time=time).sort("subject_id", "time")


def _in_python(run: clef.Run, forest: lightgbm_peer.Forest, tables: dict) -> dict:
    repeats = 2 if tables["at"].height <= 100_000 else 1  # the first call warms both up
    return {
        "clef": time_call(lambda: run.predict(**tables).table, repeats),
        "peer": time_call(lambda: forest.predict(**tables), repeats),
    }


def _by_command(scratch: Path, tables: dict[str, pl.DataFrame]) -> dict:
    files = {name: scratch / f"{name}.parquet" for name in tables}
    for name, table in tables.items():
        table.write_parquet(files[name])
    ours, theirs = scratch / "clef.parquet", scratch / "lightgbm.parquet"
    options = [f"--{name}={file}" for name, file in files.items() if name != "events"]
    peer = sys.executable, lightgbm_peer.__file__, scratch / "forest.json"
    costs = {
        "clef": time_command(
            CLEF, "predict", scratch / "run", files["events"], *options, "--out", ours
        ),
        "peer": time_command(*peer, *files.values(), theirs),
    }
    rows = (
        pl.read_parquet(file, columns=["subject_id", "time", "variable"]) for file in (ours, theirs)
    )
    assert_frame_equal(*rows, check_row_order=False, check_dtypes=False)
    return costs
