"""Counterfactual error on the tumour benchmark, with default options, beside the Bayes floor.

Figures are RMSE as a percentage of the death volume, over every day of every test patient.
"""

import polars as pl

from clef.evaluation.counterfactuals import score_counterfactuals
from clef_recipes.simulators import tumour
from harness.rows import Lines, Records, Row, Suite, Table
from harness.workspace import Workspace
from peers import bayes_floor

GAMMAS, SEEDS = (0, 2, 4), range(5)


def measure(work: Workspace) -> Records:
    for gamma in GAMMAS:
        seeds = pl.concat(errors(work, gamma, seed) for seed in SEEDS)
        means = seeds.group_by("task", maintain_order=True).mean()
        yield from means.with_columns(gamma=gamma).to_dicts()


def errors(work: Workspace, gamma: float, seed: int) -> pl.DataFrame:
    tables = tumour.simulate(seed=seed, gamma=gamma)
    ours = work.fit(work.prepare(tables), seed=seed).evaluate().counterfactuals.errors
    floor = score_counterfactuals(bayes_floor.answers(tables)).errors
    rmse = ours.join(floor, "task").select(
        "task", no_change="no_change_rmse", floor="rmse_right", clef="rmse"
    )
    return rmse.with_columns(pl.exclude("task") * 100 / tumour.DEATH_VOLUME)


def show(records: list[dict]) -> Lines:
    for record in sorted(records, key=lambda record: record["task"]):
        yield {
            "Task": record["task"],
            "Confounding (gamma)": record["gamma"],
            "Clef": f"{record['clef']:.3f}",
            "Predicting no change": f"{record['no_change']:.3f}",
            "Bayes floor": f"{record['floor']:.3f}",
        }


ROWS = {"tumour": Row(measure, Suite.LONG)}
TABLES = {"tumour": Table(ROWS, show)}
