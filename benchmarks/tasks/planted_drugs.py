"""Drugs with known curves, planted in the real labs of PhysioNet 2012 and of eICU.

Each lab gets a drug of its own, decided at each of that lab's results and given up to an hour
later. Half are given at random and half by indication, on values that earlier doses have moved.
"""

from itertools import cycle, product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts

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


def measure(work: Workspace) -> Records:
    for source, subjects, seeds in COHORTS:
        found = pl.concat(estimates(work, source, subjects, seed) for seed in range(seeds))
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


def estimates(work: Workspace, source: str, subjects: int, seed: int) -> pl.DataFrame:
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
    # Effects do not depend on the forecaster, so one step of training is enough.
    run = work.fit(work.prepare(pl.concat(rows), conditions=pl.concat(doses)), max_steps=1)
    return pl.concat(
        run.effects(f"drug for {drug.lab}", drug.lab, LAGS.tolist())
        .table.select("estimate", "lower", "upper")
        .with_columns(truth=peak * CURVES[drug.curve](LAGS))
        for drug, peak in zip(drugs, peaks, strict=True)
    )


def real_labs(source: str) -> pl.DataFrame:
    events = pl.read_parquet(cohorts.real_data(source) / "events.parquet")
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


def show(records: list[dict]) -> Lines:
    """Only the total is judged: one cohort has too few truths to measure coverage by."""
    counts = ("truths", "unanswered", "covered", "detectable")
    total = {name: sum(record[name] for record in records) for name in counts}
    total["recovered"] = (
        sum(r["recovered"] * r["detectable"] for r in records) / total["detectable"]
    )
    for record in [*records, total]:
        coverage, is_total = record["covered"] / record["truths"], record is total
        yield {
            "Labs of": "All" if is_total else cohorts.TITLES[record["data"]],
            "Subjects": "" if is_total else f"{record['subjects']:,}",
            "Effects estimated": record["truths"],
            "Not estimated": record["unanswered"],
            "95% interval holds the truth": f"{coverage:.1%}",
            "Large effects": record["detectable"],
            "Estimate over truth, for the large": f"{record['recovered']:.0%}",
            "Met": 0.92 <= coverage <= 0.98 and 0.9 <= record["recovered"] <= 1.1
            if is_total
            else "",
        }


ROWS = {"planted-drugs": Row(measure, needs=Need.REAL_DATA)}
TARGET = Target(
    "Simulated drugs in real labs",
    "92 to 98% of intervals hold the truth, and large effects are within 10% on average",
)
TABLES = {"planted-drugs": Table(ROWS, show, TARGET)}
