"""What each plan does, and the evidence for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from clef.effects.lookup import look_up
from clef.effects.verdicts import (
    DETECTED,
    LEVEL,
    NOTABLE_IMBALANCE,
    Verdict,
    margins,
    p_values,
    q_values,
)
from clef.inference.results import Edited
from clef.inference.schedule import Schedule
from clef.lab.runs.scenario import Scenario
from clef.lab.runs.served import ServedRun
from clef.report.excerpt import later_by

MOST_MOVED = 8
MOVED = [*DETECTED, Verdict.GUESS]
UNCHANGED = "unchanged"  # exactly, as before an edit's time


def changes_of(edited: Edited, scenario: Scenario) -> pl.DataFrame:
    """`plan, variable, query, difference, lower, upper, verdict`, in the order of the queries."""
    is_untouched = (pl.col("lower") == 0) & (pl.col("upper") == 0)
    return edited.summary.select(
        *("plan", "variable", "difference", "lower", "upper"),
        query=pl.col("at").replace_strict(scenario.at, range(len(scenario.at))),
        verdict=pl.when(is_untouched).then(pl.lit(UNCHANGED)).otherwise("verdict"),
    )


def finding(
    edited: Edited, changes: pl.DataFrame, scenario: Scenario, letter: str
) -> dict[str, Any]:
    """The variables that a plan moves at any query, and the doses that its rules give."""
    name, is_moved = scenario.names[letter], pl.col("verdict").is_in(MOVED)
    by_variable = (
        changes.filter(plan=name)
        .sort(
            ~is_moved, pl.col("verdict") == UNCHANGED, -pl.col("difference").abs(), nulls_last=True
        )
        .unique("variable", keep="first")
        .sort(pl.col("variable").cast(pl.Enum(edited.most_affected)))
    )
    weights = _prior_weights(scenario.served, edited.schedules[name])
    is_doubted = pl.col("variable").is_in(may_be_chance(changes.filter(plan=name), weights))
    moved, doubted = (by_variable.filter(is_moved, each) for each in (~is_doubted, is_doubted))
    rules = [rule.text for rule in edited.schedules[name].rules]
    doses = edited.usage.summary.filter(pl.col("edit").is_in(rules), plan=name)
    trigger = pl.col("range").str.extract(r"^not \((.*)\)$").alias("trigger")
    return {
        "plan": letter,
        "moved": moved.head(MOST_MOVED).select("variable", "verdict").to_dicts(),
        "more_moved": max(moved.height - MOST_MOVED, 0),
        "doubted": doubted.head(MOST_MOVED).select("variable", "verdict").to_dicts(),
        "more_doubted": max(doubted.height - MOST_MOVED, 0),
        "not_detected": by_variable.filter(verdict=Verdict.NOT_DETECTED).height,
        "not_estimated": by_variable.filter(verdict=Verdict.CANNOT_BE_ESTIMATED).height,
        "doses": doses.with_columns(
            label=pl.col("code").replace(scenario.served.labels)
        ).to_dicts(),
        "ranges": edited.time_in_range.filter(plan=name).with_columns(trigger).to_dicts(),
    }


def _prior_weights(served: ServedRun, schedule: Schedule) -> dict[str, float]:
    """A treatment is likeliest to move what it is given for, in which its recipients stood out."""
    weights: dict[str, float] = {}
    codes = {*schedule.course.changed.code.tolist(), *(rule.code for rule in schedule.rules)}
    for code in codes & set(served.run.trained.effects.codes):
        for response in look_up(served.run.trained.effects, served.schema, code).responses:
            name = served.schema.variables[response.variables[0]]
            weight = np.nan_to_num(response.evidence.imbalance / NOTABLE_IMBALANCE) ** 2
            weights[name] = max(weights.get(name, 1), float(weight))
    return weights


def may_be_chance(changes: pl.DataFrame, weights: Mapping[str, float]) -> list[str]:
    """The variables of one plan whose change does not stand out among all that were tested.

    With 18 variables at 24 times, most plans would otherwise seem to move something. Each
    variable's times are pooled by Simes's test, and false discoveries are held at 5%.
    """
    tested = changes.drop_nulls(["difference", "lower"]).filter(pl.col("verdict") != UNCHANGED)
    if tested.is_empty():
        return []
    many = np.array(np.inf)  # degrees of freedom, which the intervals have allowed for already
    errors = (tested["upper"] - tested["lower"]).to_numpy() / 2 / margins(np.ones(1), many)
    p = pl.col("p")
    pooled = (
        tested.with_columns(p=p_values(tested["difference"].to_numpy(), errors, many))
        .group_by("variable")
        .agg((p * pl.len() / p.rank("max")).min())
    )
    q = q_values(
        pooled["p"].to_numpy(), np.array([weights.get(name, 1) for name in pooled["variable"]])
    )
    return pooled["variable"].filter(pl.Series(q > LEVEL)).to_list()


def evidence_for(scenario: Scenario, variables: list[str], offset: float) -> pl.DataFrame:
    """The rows of `Run.effects` for each plan's codes, as long after each edit as the offset is."""
    served = scenario.served
    rows = [pl.DataFrame(schema={"plan": pl.String, "variable": pl.String})]
    for letter, plan in scenario.planned.items():
        begun = sorted((e.at, e.name) for e in plan if not e.is_of_a_variable and e.at < offset)
        lags = {code: offset - time for time, code in begun}  # of each code's latest edit
        for code, lag in lags.items():
            label = pl.col("code").replace(served.labels)
            found = _evidence(served, code, variables, lag)
            rows.append(found.with_columns(plan=pl.lit(letter), label=label))
    return pl.concat(rows, how="diagonal")


def _evidence(served: ServedRun, code: str, variables: list[str], lag: float) -> pl.DataFrame:
    if not (atlas := served.run.trained.atlas):
        return served.run.effects(code, variables, later_by(lag, served.schema.clock)).table
    # A cell takes a branch on the next day when it can, so the lag since the edit says little.
    basis = "an experiment" if atlas.is_experiment(code) else "a branch, and no experiment"
    note = f"{atlas.evidence.get(code, 0):,} cells, {basis}"
    return pl.DataFrame({"code": code, "variable": variables, "note": note})
