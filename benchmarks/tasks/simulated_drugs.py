"""Do edits recover known effects under confounding? Default options throughout.

Each figure is a mean over test subjects and horizons. `recovered` is the estimated effect of the
drug on its target over the true one. `null drug` and `untouched` are the effects that should be 0,
as shares of that true effect, each in its own variable's standard deviations. `forecast` is what
simply forecasting with the drug added would have recovered.
"""

from typing import NamedTuple

import polars as pl

import clef
from clef.tables.standard import Tables
from clef_recipes.simulators import icu
from harness.rows import Lines, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from scenarios import CONFOUNDING


class Question(NamedTuple):
    drug: str
    target: str
    null_drug: str
    untouched: str


def cohort(name: str, seed: int) -> tuple[Tables, list[Question]]:
    if name == "icu":
        active = {code: drug.lab for code, drug in icu.DRUGS.items() if drug.peak}
        questions = [Question(*pair, "pantoprazole", "hemoglobin") for pair in active.items()]
        return icu.simulate(seed=seed), questions
    design = CONFOUNDING[name]
    return design.simulate(seed), [Question(*(getattr(design, f) for f in Question._fields))]


def measure(work: Workspace, names: tuple[str, ...] = ("icu", *CONFOUNDING)) -> Records:
    for name in names:
        yield from recovered(work, name)


def recovered(work: Workspace, name: str) -> Records:
    tables, questions = cohort(name, seed=0)
    run = work.fit(work.prepare(tables))
    scores = run.evaluate().counterfactuals
    assert scores is not None and tables.plans is not None
    spreads = tables.events.group_by("variable").agg(spread=pl.col("value").std()).collect()
    effects = (
        scores.effects.join(tables.plans.select("plan", "code").collect(), on="plan")
        .join(spreads, on="variable")
        .group_by("code", "variable")
        .agg((pl.col("true", "estimated") / pl.col("spread")).mean())
    )

    def effect(code: str, variable: str, kind: str = "estimated") -> float:
        return effects.filter(code=code, variable=variable)[kind].item()

    for question in questions:
        drug, target, null_drug, untouched = question
        true = effect(drug, target, "true")
        yield {
            "cohort": name,
            "drug": drug,
            "recovered": effect(drug, target) / true,
            "null drug": abs(effect(null_drug, target) / true),
            "untouched": abs(effect(drug, untouched) / true),
            "forecast": float(by_forecasting(run, tables, question)),
        }


def by_forecasting(run: "clef.Run", tables: Tables, question: Question) -> float:
    """The associational answer: the forecast with the plan among the conditions, less without."""
    assert tables.counterfactuals is not None and tables.plans is not None
    plan = tables.plans.filter(code=question.drug).collect().sort("delay").head(1)
    truth = tables.counterfactuals.filter(variable=question.target).collect()
    truth = truth.filter(pl.col("start") == pl.col("start").min().over("subject_id"))
    starts = truth.select("subject_id", "start").unique()
    events, conditions = (
        t.collect().join(starts, "subject_id") for t in (tables.events, tables.conditions)
    )
    events = events.filter(pl.col("time") <= pl.col("start")).drop("start")
    conditions = conditions.filter(pl.col("time") < pl.col("start")).drop("start")
    doses = starts.join(plan, how="cross").select(
        "subject_id", "code", "value", time=pl.col("start") + pl.col("delay")
    )
    treated, untreated = (truth.filter(plan=name) for name in (plan["plan"][0], "none"))
    means = [
        run.predict(
            events, treated.select("subject_id", "time"), conditions=given, subjects=tables.subjects
        )
        .table.filter(variable=question.target)["value"]
        .to_numpy()
        .mean()
        for given in (pl.concat([conditions, doses], how="diagonal_relaxed"), conditions)
    ]
    return (means[0] - means[1]) / (
        treated["value"].to_numpy().mean() - untreated["value"].to_numpy().mean()
    )


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Cohort": cohorts.TITLES[record["cohort"]],
            "Treatment": record["drug"],
            "`edit`": f"{record['recovered']:.0%}",
            "`predict`": f"{record['forecast']:.0%}",
            "Inactive drug": f"{record['null drug']:.1%}",
            "Unaffected variable": f"{record['untouched']:.1%}",
            "Met": abs(record["recovered"] - 1) <= 0.1,
        }


ROWS = {"simulated-drugs": Row(measure)}
TARGET = Target("Effects in confounded simulations", "Within 10% of the true effect")
TABLES = {"simulated-drugs": Table(ROWS, show, TARGET)}
