"""How close `seqcf simulate` comes to the truth, and how often its 95% intervals hold it.

The error is relative to the true difference. Every option of the study is at its default.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from clef import seqcf
from clef_recipes.simulators import longcovid
from harness.rows import Lines, Records, Row, Suite, Table
from harness.workspace import Workspace
from inputs import cohorts
from inputs import structural_models as worlds

TITLES = {
    "longcovid": "Long COVID: confounding by indication",
    "additive": "Ten weak confounders, and no past period",
    "nonlinear": "Interactions, and risk at both extremes of age",
    "masked": "An effect that differs by subgroup",
    "feedback": "Confounding that varies in time",
    "crowded": "150 confounders",
}


class Question(NamedTuple):
    simulation: str
    draw: Callable[[int, int], pl.DataFrame]  # a cohort, from its size and a seed
    study: "seqcf.Study | None"
    plan: dict[str, list[str]]  # keywords of `simulate`
    truth: dict[str, float]  # the difference in the lab, in what follows it and in the outcome


def questions() -> Iterator[Question]:
    effects = longcovid.true_effect({"Insulin_history": 1}, subjects=400_000, seed=10**6)
    differences = dict(effects["feature", "difference"].rows())
    truth = {name: differences[name] for name in ("Glucose_H_last", "N17_last", "outcome")}
    yield Question("longcovid", cohorts.long_covid, None, {"give": ["Insulin"]}, truth)
    for name, world in worlds.WORLDS.items():
        plan, settings = {"give": ["Drug"]}, {"Drug_history": 1}
        if name == "feedback":
            plan, settings = {"withhold": ["Drug"]}, {"Drug_history": 0, "Drug_past": 0}
        draw = partial(worlds.cohort, world)
        yield Question(name, draw, worlds.STUDY, plan, worlds.truth(world, settings))


def measure(work: Workspace, patients: int = 20_000, seeds: int = 20) -> Records:
    for simulation, draw, study, plan, truth in questions():
        fitted = (seqcf.fit(draw(patients, seed), study) for seed in range(seeds))
        answers = pl.concat(each.simulate(**plan).table for each in fitted)
        for feature, true in truth.items():
            rows = answers.filter(feature=feature)
            error = (rows["difference"] / true - 1).abs()
            yield {
                "simulation": simulation,
                "error": error.mean(),
                "within_a_fifth": (error < 0.2).mean(),
                "right_sign": (rows["difference"] * true > 0).mean(),
                "covered": ((rows["lower"] <= true) & (rows["upper"] >= true)).mean(),
            }


def show(records: list[dict]) -> Lines:
    columns = {
        "error": "Mean error",
        "within_a_fifth": "Cohorts within 20%",
        "right_sign": "Right sign",
        "covered": "95% interval holds the truth",
    }
    shares = pl.DataFrame(records)
    for (simulation,), rows in shares.group_by("simulation", maintain_order=True):
        yield {"Simulation": TITLES[simulation]} | {
            heading: ", ".join(f"{share:.0%}" for share in rows[name])
            for name, heading in columns.items()
        }
    yield {"Simulation": "All"} | {h: f"{shares[name].mean():.0%}" for name, h in columns.items()}


ROWS = {"seqcf-accuracy": Row(measure, Suite.LONG)}
TABLES = {"seqcf-accuracy": Table(ROWS, show)}
