"""Counterfactual error on the tumour benchmark, with default options, beside the Bayes floor.

Figures are RMSE as a percentage of the death volume, over every day of every test patient.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

import clef
from clef.datasets.dataset import write_dataset
from clef_recipes.simulators import tumour
from tumour_floor import floor

GAMMAS, SEEDS = (0, 2, 4), range(5)


def measure(scratch: Path) -> Iterator[dict]:
    for gamma in GAMMAS:
        seeds = pl.concat(errors(gamma, seed, scratch) for seed in SEEDS)
        means = seeds.group_by("task", maintain_order=True).mean()
        yield from means.with_columns(gamma=gamma).to_dicts()


def errors(gamma: float, seed: int, scratch: Path) -> pl.DataFrame:
    tables = tumour.simulate(seed=seed, gamma=gamma)
    dataset = write_dataset(tables, scratch / "data", source="table")
    scores = clef.fit(dataset, out=scratch / "run", seed=seed).evaluate().counterfactuals
    assert scores is not None
    return scores.errors.join(floor(tables), on="task").select(
        "task", "no_change", "floor", clef=100 * pl.col("rmse") / tumour.DEATH_VOLUME
    )
