"""Where a row prepares its data and fits its runs."""

import json
import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import clef
import clef_recipes
from harness.timing import CLEF, time_command
from inputs import cohorts


@dataclass(frozen=True)
class Workspace:
    folder: Path  # deleted when the row ends
    options: Mapping[str, object] = field(default_factory=dict)  # override those of every fit
    shared: Path | None = None  # outlives the row, for the work that several rows need

    def cohort(self, name: str) -> clef.Dataset:
        """Prepare one of the named cohorts."""
        if name in cohorts.SIMULATED:
            return self.prepare(cohorts.SIMULATED[name](seed=0), name)
        source, raw, options = cohorts.source(name), cohorts.real_data(name), {}
        if name == "cells-myoblast":
            options["sequences"] = cohorts.real_data("human-tfs.fasta")
        return clef_recipes.prepare(source, raw, self.folder / name, **options)

    def prepare(self, events: object, name: str = "data", **tables: object) -> clef.Dataset:
        """From a frame of events with the other tables, or from all that a simulator returns."""
        return clef_recipes.prepare("table", events, self.folder / name, **tables)

    def fit(self, dataset: clef.Dataset, name: str = "run", **options: object) -> "clef.Run":
        options = {"embeddings": cohorts.EMBEDDINGS.get(dataset.path.name), **options}
        return clef.fit(dataset, out=self.folder / name, **{**options, **self.options})

    def time_fit(self, data: Path, **options: object) -> dict[str, float]:
        """The cost of the command `clef fit`, which writes the folder `run`."""
        flags = (_flag(name, value) for name, value in {**options, **self.options}.items())
        return time_command(CLEF, "fit", data, "--out", self.folder / "run", *flags)

    def default_fit(self, dataset: clef.Dataset) -> tuple["clef.Run", dict[str, float]]:
        """A run that all rows share, and the cost of its `clef fit`."""
        name = "".join([dataset.path.name, *(_flag(*option) for option in self.options.items())])
        home = replace(self, folder=(self.shared or self.folder) / f"fit-{name}")
        cost = self.once(home.folder.name, lambda: home.time_fit(dataset.path))
        return clef.Run.load(home.folder / "run"), cost

    def once(self, name: str, measure: Callable[[], Any]) -> Any:
        """Plain data, which is measured only if the shared folder does not have it yet."""
        path = (self.shared or self.folder) / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())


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
