"""What the simulators share: arrays in, the standard tables out.

Shapes: N subjects, S times each, V variables, M starts of a plan, H horizons.
A subject's id is its row in the arrays.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.outputs import replacing_folder, write_manifest
from clef.tables.standard import Tables
from clef_recipes.cli_option import CliOption
from clef_recipes.splits import splits_in_order

FORMAT_VERSION = 1
TABLE_NAMES = ("events", "conditions", "subjects", "plans", "counterfactuals")
NO_TREATMENT = "none"

Subjects = Annotated[int, CliOption("How many subjects, over all splits.", metavar="N")]
Seed = Annotated[int, CliOption("Random seed. The same seed gives the same tables.", metavar="S")]
Gamma = Annotated[
    float,
    CliOption(
        "How much more likely sicker patients are to be treated; 0 is a randomised trial.",
        metavar="G",
    ),
]


@dataclass(frozen=True)
class Dose:
    """One row of a plan: a code given some time after the plan's start."""

    code: str
    delay: float = 0.0
    value: float | None = None


@dataclass(frozen=True)
class Starts:
    """The times [M] at which plans branch off the factual record."""

    subjects: np.ndarray
    times: np.ndarray

    def take(self, rows: np.ndarray) -> "Starts":
        return Starts(self.subjects[rows], self.times[rows])

    def outcomes(
        self, plan: str, task: str | None, times: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> pl.DataFrame:
        """Rows of `counterfactuals`, from the times [M, H] and each variable's values [M, H]."""
        horizons = times.shape[1]
        return (
            pl.DataFrame(
                {
                    "subject_id": self.subjects.repeat(horizons),
                    "start": self.times.repeat(horizons).astype(float),
                    "time": times.ravel().astype(float),
                    **{name: grid.ravel() for name, grid in values.items()},
                }
            )
            .unpivot(index=["subject_id", "start", "time"])
            .with_columns(plan=pl.lit(plan), task=pl.lit(task, pl.String))
            .select("subject_id", "start", "plan", "time", "variable", "value", "task")
        )


def write(tables: Tables, out: str | Path) -> dict[str, int]:
    """Save a simulation as a folder for `clef prepare table`, and return each table's rows."""
    rows = {}
    with replacing_folder(out, "simulation") as folder:
        for name in TABLE_NAMES:
            if (table := getattr(tables, name)) is not None:
                table.sink_parquet(path := folder / f"{name}.parquet")
                rows[name] = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
        for name, frame in tables.extras.items():
            frame.write_parquet(folder / f"{name}.parquet")
            rows[name] = frame.height
        write_manifest(folder, "simulation", FORMAT_VERSION, {"rows": rows})
    return rows


def check_options(subjects: int, seed: int, gamma: float = 0.0) -> None:
    if subjects < 3:
        raise ClefError(f"--subjects is {subjects}. Give at least 3, one for each split.")
    if seed < 0:
        raise ClefError(f"--seed is {seed}. Give a whole number from 0 up.")
    if not 0 <= gamma < math.inf:
        raise ClefError(f"--gamma is {gamma}. Give a number from 0, a randomised trial, up.")


def subjects_table(count: int, held_out: float, **features: np.ndarray) -> pl.DataFrame:
    """Subjects in the order train, val, test; val and test each take the share `held_out`."""
    split = splits_in_order(count, held_out)
    return pl.DataFrame({"subject_id": np.arange(count), "split": split, **features})


def in_test(subjects: pl.DataFrame) -> np.ndarray:
    return (subjects["split"] == "test").to_numpy()


def events_table(times: np.ndarray, values: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """One row for each value [N, S] that is not NaN. The times are [S] or [N, S]."""
    return _long_table(times, values, "variable")


def conditions_table(
    times: np.ndarray, doses: Mapping[str, np.ndarray], without_dose: Sequence[str] = ()
) -> pl.DataFrame:
    """One row for each dose [N, S] above zero. Codes `without_dose` get a null value."""
    given = {code: np.where(dose > 0, dose, np.nan) for code, dose in doses.items()}
    recorded = ~pl.col("code").is_in(list(without_dose))
    table = _long_table(times, given, "code").with_columns(value=pl.when(recorded).then("value"))
    return table.select("subject_id", "time", "code", description="code", value="value")


def plans_table(plans: Mapping[str, Sequence[Dose]]) -> pl.DataFrame:
    return pl.DataFrame(
        [(name, d.delay, d.code, d.value) for name, doses in plans.items() for d in doses],
        schema={"plan": pl.String, "delay": pl.Float64, "code": pl.String, "value": pl.Float64},
        orient="row",
    )


def drifting(rng: np.random.Generator, gaps: np.ndarray, memory: float) -> np.ndarray:
    """Stationary unit noise [N, S] whose correlation is exp(-gap / memory) across each gap."""
    kept = np.exp(-gaps / memory)
    path = rng.standard_normal(gaps.shape)
    for step in range(1, gaps.shape[1]):
        share = kept[:, step]
        path[:, step] = share * path[:, step - 1] + np.sqrt(1 - share**2) * path[:, step]
    return path


def _long_table(times: np.ndarray, grids: Mapping[str, np.ndarray], label: str) -> pl.DataFrame:
    stacked = np.stack(list(grids.values()), axis=-1)
    subject, step, column = np.nonzero(~np.isnan(stacked))
    return pl.DataFrame(
        {
            "subject_id": subject,
            "time": np.broadcast_to(times, stacked.shape[:2])[subject, step].astype(float),
            label: pl.Series(list(grids)).gather(column),
            "value": stacked[subject, step, column].astype(float),
        }
    )
