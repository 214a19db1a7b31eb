"""The share of a training step spent waiting for data, as a fit's own log records it."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

import clef
import cohorts
from clef.datasets.dataset import write_dataset
from clef.tables.standard import Tables

STEPS = 400


def measure(scratch: Path, copies: int) -> Iterator[dict]:
    dataset = cohorts.prepared(cohorts.labs(), scratch / "data")
    if copies > 1:
        tables = cohorts.resampled(dataset, copies * dataset.subjects.height)
        lazy = (tables[name].lazy() for name in cohorts.TABLES)
        dataset = write_dataset(Tables(*lazy), scratch / "copies", source="table")
    run = clef.fit(dataset, out=scratch / "run", max_steps=STEPS)
    yield {
        "data": cohorts.labs(),
        "subjects": dataset.subjects.height,
        "waiting": pl.read_csv(run.path / "logs" / "forecasts.csv")["waiting"].to_list(),
    }
