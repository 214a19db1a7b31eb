"""Where a row prepares its data and fits its runs."""

import logging
import os
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path

import polars as pl

import clef
import clef_recipes
from clef.datasets.dataset import write_dataset
from clef.tables.standard import Tables
from harness.timing import CLEF, time_command
from inputs import cohorts


@dataclass(frozen=True)
class Workspace:
    folder: Path  # deleted when the row ends
    options: Mapping[str, object] = field(default_factory=dict)  # override those of every fit

    def cohort(self, name: str) -> clef.Dataset:
        """Prepare one of the named cohorts."""
        if name in cohorts.SIMULATED:
            return self.simulated(cohorts.SIMULATED[name](seed=0), name)
        source, raw, options = cohorts.REAL[name], cohorts.real_data(name), {}
        if name == "cells-myoblast":
            options["sequences"] = cohorts.real_data("human-tfs.fasta")
        return clef_recipes.prepare(source, raw, self.folder / name, **options)

    def simulated(self, tables: Tables, name: str = "data") -> clef.Dataset:
        """Prepare a simulator's tables, with their true counterfactuals."""
        return write_dataset(tables, self.folder / name, source="table")

    def prepare(self, events: pl.DataFrame, name: str = "data", **tables: object) -> clef.Dataset:
        return clef_recipes.prepare("table", events, self.folder / name, **tables)

    def fit(self, dataset: clef.Dataset, name: str = "run", **options: object) -> "clef.Run":
        return clef.fit(dataset, out=self.folder / name, **self.fit_options(dataset, options))

    def time_fit(self, data: Path, **options: object) -> dict[str, float]:
        """The cost of the command `clef fit`, which writes the folder `run`."""
        flags = (_flag(name, value) for name, value in {**options, **self.options}.items())
        return time_command(CLEF, "fit", data, "--out", self.folder / "run", *flags)

    def fit_options(self, dataset: clef.Dataset, options: Mapping[str, object]) -> dict:
        return {"embeddings": cohorts.EMBEDDINGS.get(dataset.path.name), **options, **self.options}


def single_threaded_pool() -> ProcessPoolExecutor:
    """As many processes as the row has threads, with one thread each."""
    workers = int(os.environ["OMP_NUM_THREADS"])
    limits = "OMP_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT"
    os.environ.update(dict.fromkeys(limits, "1"))
    return ProcessPoolExecutor(workers, get_context("spawn"), logging.disable, [logging.WARNING])


def _flag(name: str, value: object) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value}"
