"""Do edits recover known effects under confounding? Default options throughout.

Each figure is a mean over test subjects and horizons. `recovered` is the estimated effect of the
drug on its target over the true one. `null drug` and `untouched` are the effects that should be 0,
as shares of that true effect, each in its own variable's standard deviations. `forecast` is what
simply forecasting with the drug added would have recovered.
"""

from typing import NamedTuple

import polars as pl

import clef
from clef.evaluation.counterfactuals import score_counterfactuals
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
            "forecast": by_forecasting(run, tables, question),
        }


def by_forecasting(run: "clef.Run", tables: Tables, question: Question) -> float:
    """The share of the true effect that `predict` shows when the drug is among the conditions."""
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
    treated = pl.concat([conditions, doses], how="diagonal_relaxed")
    answers = []
    for name, given in [(plan["plan"][0], treated), ("none", conditions)]:
        rows, keys = truth.filter(plan=name), ["subject_id", "time", "variable"]
        forecast = run.predict(events, rows[keys[:2]], conditions=given, subjects=tables.subjects)
        answers.append(rows.join(forecast.table.select(*keys, estimate="value"), keys))
    no_baseline = pl.lit(None, pl.Float64)
    effects = score_counterfactuals(pl.concat(answers).with_columns(no_change=no_baseline)).effects
    return effects["estimated"].item() / effects["true"].item()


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
