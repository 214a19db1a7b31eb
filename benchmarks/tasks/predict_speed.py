"""`predict` against LightGBM with its feature building, from the same tables to the same rows."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import clef
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.timing import CLEF, time_call, time_command, time_module
from harness.workspace import Workspace
from inputs import cohorts
from peers.protocol import Steps

if TYPE_CHECKING:
    from peers.lightgbm_per_variable import Forest

QUERIES_A_SUBJECT = 10
HOURS_AHEAD = 24


def measure(work: Workspace, sizes: tuple[int, ...]) -> Records:
    from peers.lightgbm_per_variable import Forest

    dataset = work.cohort(cohorts.for_timing())
    # Training changes how many trees LightGBM has to walk, but not the size of Clef's network.
    run = work.fit(dataset, max_steps=20)
    forest = Forest.fit(Steps.of_dataset(dataset), "delayed", dataset.warmup)
    forest.write(work.folder / "forest.json")
    for queries in sizes:
        tables = cohorts.resampled(dataset, queries // QUERIES_A_SUBJECT)
        tables["at"] = draw_queries(tables["events"])
        case = {"data": cohorts.for_timing(), "queries": queries}
        yield case | {"through": "Python"} | _in_python(run, forest, tables)
        yield case | {"through": "command line"} | _by_command(work.folder, tables)


def draw_queries(events: pl.DataFrame) -> pl.DataFrame:
    """Times from each subject's first measurement to a day past its last."""
    spans = events.group_by("subject_id").agg(
        start=pl.col("time").min(), end=pl.col("time").max() + HOURS_AHEAD
    )
    spans = spans.sort("subject_id")[np.arange(spans.height).repeat(QUERIES_A_SUBJECT)]
    time = np.random.default_rng(0).uniform(spans["start"] + 0.01, spans["end"])
    return spans.select("subject_id", time=time).sort("subject_id", "time")


def _in_python(run: "clef.Run", forest: "Forest", tables: dict) -> dict:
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
    peer = "peers.lightgbm_per_variable", scratch / "forest.json"
    costs = {
        "clef": time_command(
            CLEF, "predict", scratch / "run", files["events"], *options, "--out", ours
        ),
        "peer": time_module(*peer, *files.values(), theirs),
    }
    rows = (
        pl.read_parquet(file, columns=["subject_id", "time", "variable"]) for file in (ours, theirs)
    )
    assert_frame_equal(*rows, check_row_order=False, check_dtypes=False)
    return costs


def show(records: list[dict]) -> Lines:
    for record in records:
        ours, theirs = record["clef"]["seconds"], record["peer"]["seconds"]
        yield {
            "Queries": f"{record['queries']:,}",
            "Data": cohorts.TITLES[record["data"]],
            "Called from": record["through"],
            "Clef": formats.duration(ours),
            "LightGBM": formats.duration(theirs),
            "Times as fast": formats.speed_up(theirs / ours),
            "Met": theirs / ours >= 2,
        }


ROWS = {
    "predict": Row(partial(measure, sizes=(10_000, 100_000))),
    "predict-large": Row(partial(measure, sizes=(1_000_000,)), Suite.LONG),
}
TABLES = {"predict": Table(ROWS, show, Target("`predict`", "Twice as fast as LightGBM"))}
