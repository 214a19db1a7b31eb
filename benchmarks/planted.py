"""Drugs with known curves, planted in the real labs of PhysioNet 2012 and of eICU.

Each lab gets a drug of its own, decided at each of that lab's results and given up to an hour
later. Half are given at random and half by indication, on values that earlier doses have moved.
Effects come from the estimator that `clef fit` runs, without training a forecaster.
"""

import os
from collections.abc import Iterator
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

import clef_recipes
from clef.effects.evidence import effect_table
from effects_speed import estimated

PHYSIONET_LABS = [
    "BUN",
    "Creatinine",
    "Glucose",
    "HCO3",
    "HCT",
    "K",
    "Mg",
    "Na",
    "Platelets",
    "WBC",
]
# A source, its subjects, and how many seeds.
COHORTS = [
    ("eicu-labs", 150, 4),
    ("physionet-2012", 150, 4),
    ("eicu-labs", 1_000, 2),
    ("physionet-2012", 1_000, 2),
    ("physionet-2012", 10_000, 2),
]
SIZES = (0, 0.15, 0.4, 1, 2)  # at the peak, in the lab's mean absolute changes
LAGS = np.array([6.0, 12, 24])
DETECTABLE = 4  # standard errors
CURVES = {
    "passing": lambda hours: hours / 8 * np.exp(1 - hours / 8),
    "lasting": lambda hours: 1 - np.exp(-hours / 6),
    "fading": lambda hours: np.exp(-hours / 20),
}


class Drug(NamedTuple):
    lab: str
    size: float
    curve: str
    by_indication: bool


def measure(scratch: Path) -> Iterator[dict]:
    for source, subjects, seeds in COHORTS:
        found = pl.concat(trial(scratch, source, subjects, seed) for seed in range(seeds))
        yield {"data": source, "subjects": subjects, **summarised(found)}


def summarised(found: pl.DataFrame) -> dict:
    known = found.drop_nulls("estimate")
    error = (pl.col("upper") - pl.col("lower")) / 4
    detectable = known.filter(pl.col("truth").abs() > DETECTABLE * error)
    return {
        "unanswered": found.height - known.height,
        "truths": known.height,
        "covered": known.select(pl.col("truth").is_between("lower", "upper").sum()).item(),
        "detectable": detectable.height,
        "recovered": (detectable["estimate"] / detectable["truth"]).mean(),
    }


def trial(scratch: Path, source: str, subjects: int, seed: int) -> pl.DataFrame:
    """Each drug's estimates on its own lab, with the `truth`."""
    rng = np.random.default_rng([seed, subjects])
    events = real_labs(source)
    chosen = rng.choice(events["subject_id"].unique().sort(), subjects, replace=False)
    labs = events.filter(pl.col("subject_id").is_in(chosen)).partition_by("variable", as_dict=True)
    kinds = list(product(SIZES, CURVES, (False, True)))
    drugs = [
        Drug(lab, *kinds[i]) for (lab,), i in zip(sorted(labs), cycle(rng.permutation(len(kinds))))
    ]
    rows, doses, peaks = zip(*(plant(labs[drug.lab,], drug, rng) for drug in drugs), strict=True)
    dataset = clef_recipes.prepare(
        "table", pl.concat(rows), scratch / "data", conditions=pl.concat(doses)
    )
    (schema, effects), tables = estimated(dataset), []
    for drug, peak in zip(drugs, peaks, strict=True):
        cell = [schema.vocabulary.find(f"drug for {drug.lab}")], [schema.variables.index(drug.lab)]
        truth = pl.Series("truth", peak * CURVES[drug.curve](LAGS))
        described = {name: pl.lit(value) for name, value in drug._asdict().items()}
        tables.append(
            effect_table(effects, schema, *cell, LAGS)
            .with_columns(truth, **described)
            .cast({"size": float})
        )
    return pl.concat(tables)


def real_labs(source: str) -> pl.DataFrame:
    events = pl.read_parquet(Path(os.environ["CLEF_TEST_DATA"], source, "events.parquet"))
    events = events.cast({"variable": str, "value": float}).filter(pl.col("value") > 0)
    if source == "physionet-2012":
        events = events.filter(pl.col("variable").is_in(PHYSIONET_LABS)).with_columns(
            pl.col("time") / 60
        )
    return events.sort("variable", "subject_id", "time")


def plant(
    rows: pl.DataFrame, drug: Drug, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame, float]:
    """One lab's rows under the drug, its doses, and its peak effect. It raises low values."""
    ids, subject = np.unique(rows["subject_id"], return_inverse=True)
    rank = np.arange(len(subject)) - np.searchsorted(subject, subject)
    times, values = np.full((2, len(ids), rank.max() + 1), np.nan)
    times[subject, rank], values[subject, rank] = rows["time"], rows["value"]
    peak = drug.size * np.nanmean(np.abs(np.diff(values)))
    low, middle, high = np.nanquantile(values, [0.16, 0.5, 0.84])
    given_at = np.full(times.shape, np.nan)
    for step in range(times.shape[1]):
        lags = times[:, [step]] - given_at
        values[:, step] += peak * np.where(lags > 0, CURVES[drug.curve](lags.clip(0)), 0).sum(1)
        concern = 3 * (middle - values[:, step]) / (high - low) * drug.by_indication
        given = rng.random(len(ids)) < expit(concern - 1.2).clip(0.02, 0.9)
        wait = np.fmin(np.diff(times[:, step : step + 2], append=np.nan)[:, 0], 1)
        given_at[given, step] = (times[:, step] + wait * rng.random(len(ids)))[given]
    who, when = np.nonzero(~np.isnan(given_at))
    doses = {"subject_id": ids[who], "time": given_at[who, when], "code": f"drug for {drug.lab}"}
    return rows.with_columns(value=values[subject, rank]), pl.DataFrame(doses), float(peak)
