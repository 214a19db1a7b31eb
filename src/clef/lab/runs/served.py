"""A run as the lab serves it: with a dataset to find subjects in, and names for the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import floor, log10
from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.features.schema import Schema
from clef.lab.runs.directory import Directory
from clef.run import Run

USUAL_STEPS_AHEAD = 6


@dataclass
class ServedRun:
    run: Run
    data: Path | None  # None for the run's own
    units: Mapping[str, str]  # of variables, and of "time"

    @property
    def schema(self) -> Schema:
        return self.run.trained.schema

    @property
    def folder(self) -> Path:
        """As a command names it, from any working folder."""
        return self.run.path.resolve()

    @cached_property
    def directory(self) -> Directory:
        dataset = self.run.dataset(self.data)
        if not set(dataset.variables) & set(self.run.variables):
            raise ClefError(f"{dataset.path} has none of the run's variables. Name other --data.")
        return Directory(dataset, self.schema)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Of the codes that the run was trained on."""
        return code_labels(self.run.codes)

    @property
    def usual_step(self) -> float:
        return round_up(self.schema.pace.unit)

    @property
    def usual_horizon(self) -> float:
        reach = self.schema.reach(self.run.options.mode) or self.usual_step
        return float(f"{min(USUAL_STEPS_AHEAD * self.usual_step, reach):.6g}")


def code_labels(codes: pl.DataFrame) -> dict[str, str]:
    """Each `code` by its `description`, with as much of the code as tells it from the others."""
    code = pl.col("code")
    kind = code.str.extract(r"^(.+?)//")
    name = pl.coalesce("description", code).str.strip_prefix(kind.fill_null("") + "//")
    with_kind = pl.format("{} ({})", name, kind).fill_null(name)
    label = (
        pl.when(name.is_unique())
        .then(name)
        .when(with_kind.is_unique())
        .then(with_kind)
        .otherwise(pl.when(name == code).then(code).otherwise(pl.format("{} ({})", name, code)))
    )
    return dict(codes.unique("code", maintain_order=True).select(code, label=label).rows())


def round_up(number: float) -> float:
    """To a step that reads well in hours and in days."""
    power = 10.0 ** floor(log10(number))
    steps = (12, 24, 48, *(digit * power for digit in (1, 2, 3, 4, 5, 6, 10)))
    return float(f"{min(step for step in steps if step >= number * (1 - 1e-9)):.6g}")
