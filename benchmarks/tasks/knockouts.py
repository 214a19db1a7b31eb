"""Knock-outs of cells: those that were performed, and the same ones from the wild type alone."""

from typing import TYPE_CHECKING

import numpy as np

import clef_recipes
from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts

if TYPE_CHECKING:
    from anndata import AnnData

CONTROL = "wild type"
QUICK = {"max_steps": 20}  # a what-if on a time course does not use the forecaster
SEEDS = (0, 1, 2)  # the method was developed on seeds from 100


def measure(work: Workspace) -> Records:
    from anndata import read_h5ad

    from inputs.gene_networks import knockout_screen

    yield _scored(work, "Blood progenitors", read_h5ad(cohorts.real_data("cells-knockouts.h5ad")))
    for seed in SEEDS:
        yield _scored(work, f"Random network {seed + 1}", knockout_screen(seed))


def _scored(work: Workspace, name: str, data: "AnnData") -> dict:
    from peers import linear_network

    arms, genes = sorted(set(data.obs["genotype"]) - {CONTROL}), sorted(data.var_names)
    data, days = data[:, genes].copy(), data.obs["day"]
    wild = data[data.obs["genotype"] == CONTROL].copy()
    first, last = (wild[wild.obs["day"] == day].copy() for day in (days.min(), days.max()))
    means = data[days == days.max()].to_df().groupby(data.obs["genotype"], observed=True).mean()
    real = (means.loc[arms] - means.loc[CONTROL]).to_numpy(float)
    own = [genes.index(arm.split()[0]) for arm in arms]

    def changes(cells: "AnnData", plans: list[str]) -> tuple[np.ndarray, object]:
        run = work.fit(clef_recipes.prepare("wot", cells, work.folder / "data"), **QUICK)
        summary = run.edit(first, [days.max()], plans=plans).summary
        return summary["difference"].to_numpy().reshape(real.shape), run

    given, run = changes(data, [f"give {arm}" for arm in arms])
    held_out = run.evaluate().perturbations
    slopes = linear_network.network(wild.X)
    guesses = {
        "Clef": changes(wild, [f"hold {genes[gene]}=0" for gene in own])[0],
        "Linear network": np.array([linear_network.knocked_out(last.X, slopes, g) for g in own]),
        "Only that gene": np.zeros_like(real),
    }
    is_other = ~np.eye(len(genes), dtype=bool)[own]
    return {
        "data": name,
        "arms": len(arms),
        "correlations": [np.corrcoef(*pair)[0, 1] for pair in zip(given, real, strict=True)],
        "slopes": ((given * real).sum(1) / np.square(real).sum(1)).tolist(),
        "held out": held_out.select("correlation", "baseline").mean().row(0),
        "errors": {n: np.sqrt(np.square(g - real)[is_other].mean()) for n, g in guesses.items()},
        "guessed": {
            model: np.corrcoef(guesses[model][is_other], real[is_other])[0, 1]
            for model in ("Clef", "Linear network")
        },
    }


def show_performed(records: list[dict]) -> Lines:
    for record in records:
        lowest, slopes = min(record["correlations"]), record["slopes"]
        yield {
            "Data": record["data"],
            "Knock-outs": record["arms"],
            "Lowest correlation": f"{lowest:.2f}",
            "Slopes": f"{min(slopes):.2f} to {max(slopes):.2f}",
            "Mean correlation on test cells": f"{record['held out'][0]:.2f}",
            "The same, of the others' mean change": f"{record['held out'][1]:.2f}",
            "Met": lowest > 0.9 and min(slopes) >= 0.8 and max(slopes) <= 1.2,
        }


def show_never_performed(records: list[dict]) -> Lines:
    for record in records:
        errors = record["errors"]
        yield {
            "Data": record["data"],
            **{f"RMSE: {model}": f"{error:.3f}" for model, error in errors.items()},
            **{f"Correlation: {model}": f"{r:.2f}" for model, r in record["guessed"].items()},
            "Met": errors["Clef"] == min(errors.values()),
        }


ROWS = {"knockouts": Row(measure, needs=Need.REAL_DATA)}
PERFORMED = Target(
    "Knock-outs that were performed", "Correlation above 0.9, and a slope of 0.8 to 1.2"
)
NEVER = Target("Knock-outs never performed", "Less error on the other genes than both baselines")
TABLES = {
    "knockouts": Table(ROWS, show_performed, PERFORMED),
    "knockouts-never-performed": Table(ROWS, show_never_performed, NEVER),
}
