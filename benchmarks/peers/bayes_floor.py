"""The least error that any model could reach on the tumour benchmark.

The forecaster knows the true equations and the prior, and weighs draws of a patient's hidden
rates by how well they explain that patient's history. Finite draws leave it slightly too high.
Shapes: N patients, D days, K draws.
"""

import numpy as np
import polars as pl
from scipy.special import softmax

from clef.tables.standard import Tables
from clef_recipes.simulators.tumour import (
    CHEMOTHERAPY,
    DAYS,
    NOISE,
    RADIOTHERAPY,
    Tumours,
)

PRIOR_DRAWS, POSTERIOR_DRAWS = 4_000, 32


def answers(tables: Tables, seed: int = 0) -> pl.DataFrame:
    """The true counterfactuals of each task, with this forecaster's `estimate` and `no_change`."""
    patients = tables.subjects.filter(split="test").with_row_index("row").collect()
    volume = _by_day(tables.events, patients)
    drug, gray = (
        _by_day(tables.conditions.filter(code=code), patients)
        for code in (CHEMOTHERAPY, RADIOTHERAPY)
    )
    leftover = np.zeros_like(drug)
    for day in range(1, DAYS):
        leftover[:, day] = (leftover[:, day - 1] + drug[:, day - 1]) / 2
    rng = np.random.default_rng(seed)
    types = patients["patient_type"].str.slice(-1).cast(int).to_numpy()
    prior = Tumours.draw(rng, np.repeat([1, 2, 3], PRIOR_DRAWS))
    # In order of alpha, evenly spaced picks cover the posterior better than random ones.
    by_type = np.lexsort((prior.alpha, np.arange(3).repeat(PRIOR_DRAWS))).reshape(3, -1)
    picks = np.stack(
        [
            draws[_posterior(prior.take(draws), volume[i], leftover[i] + drug[i], gray[i])]
            for i, draws in enumerate(by_type[types - 1])
        ]
    )

    plans = tables.plans.collect()
    asked = tables.counterfactuals.drop_nulls("task").collect().join(patients, "subject_id")
    answered = []
    for (name, _), rows in asked.group_by("plan", "task"):
        at = rows["row"].to_numpy(), rows["start"].cast(int).to_numpy()
        doses = {(code, delay): dose for _, delay, code, dose in plans.filter(plan=name).rows()}
        tumours, size, level = prior.take(picks[at]), volume[at][:, None], leftover[at][:, None]
        for delay in range(int(rows["time"][0] - rows["start"][0])):
            level = level + doses.get((CHEMOTHERAPY, delay), 0)
            size = tumours.grow(size, level, doses.get((RADIOTHERAPY, delay), 0), 0)
            level = level / 2
        answered.append(rows.with_columns(estimate=size.mean(axis=1), no_change=volume[at]))
    return pl.concat(answered)


def _by_day(table: pl.LazyFrame, patients: pl.DataFrame) -> np.ndarray:
    rows = table.collect().join(patients, "subject_id")
    grid = np.zeros((patients.height, DAYS))
    grid[rows["row"].to_numpy(), rows["time"].cast(int).to_numpy()] = rows["value"]
    return grid


def _posterior(
    prior: Tumours, volume: np.ndarray, drug: np.ndarray, gray: np.ndarray
) -> np.ndarray:
    """Which prior draws [D, K] stand for one patient's posterior on each day."""
    days = np.count_nonzero(volume[1:])
    today = volume[:days, None]
    expected = prior.grow(today, drug[:days, None], gray[:days, None], 0)
    surprise = ((volume[1 : days + 1, None] - expected) / (NOISE * today)) ** 2 / 2
    evidence = -np.vstack([np.zeros_like(prior.rho), surprise]).cumsum(axis=0)
    quantiles = (np.arange(POSTERIOR_DRAWS) + 0.5) / POSTERIOR_DRAWS
    picks = np.zeros((DAYS, POSTERIOR_DRAWS), dtype=int)
    for day, shares in enumerate(softmax(evidence, axis=1).cumsum(axis=1)):
        picks[day] = shares.searchsorted(quantiles)
    return picks
