"""The chance of passing each threshold under each plan, and of a range at each dose."""

import polars as pl

from clef.errors import ClefError
from clef.lab.answers import Answer, repeated
from clef.lab.runs.looks import FACTUAL, looks_of
from clef.lab.runs.questions import DoseQuestion, WhatIf
from clef.lab.runs.scenario import History, Scenario
from clef.lab.runs.served import ServedRun
from clef.report.excerpt import later_by


def chances(served: ServedRun, asked: WhatIf) -> Answer:
    scenario, events = Scenario(served, asked), [each.event for each in asked.thresholds]
    risk = served.run.risk(event=events, **scenario.arguments)

    def curve(event: str, plan: str, arm: str) -> dict[str, list[float]]:
        rows = risk.summary.filter(event=event.strip(), plan=plan)
        columns = pl.col(f"{arm}_chance", f"{arm}_chance_so_far")
        return rows.select(columns.name.map(lambda n: n.removeprefix(f"{arm}_"))).to_dict(
            as_series=False
        )

    thresholds = [
        threshold.model_dump()
        | {
            "curves": {FACTUAL: curve(threshold.event, next(iter(scenario.plans)), "factual")}
            | {key: curve(threshold.event, name, "edited") for key, name in scenario.names.items()}
        }
        for threshold in asked.thresholds
    ]
    return Answer(
        {"offsets": scenario.offsets, "looks": looks_of(served, asked), "thresholds": thresholds},
        scenario.command("risk", "chances", *repeated("--event", events)),
        {"chances.csv": lambda: risk.table},
        risk.plot,
        scenario.history.inputs,
    )


def dose_curve(served: ServedRun, asked: DoseQuestion) -> Answer:
    if asked.low is None and asked.high is None:
        raise ClefError("Give --target at least one end.")
    history, at = History.of(served, asked), later_by(asked.lag, served.schema.clock)
    ends = ("" if end is None else f"{end:.10g}" for end in (asked.low, asked.high))
    target = f"{asked.variable}={'..'.join(ends)}"
    choice = served.run.dose(at=at, code=asked.code, target=target, **history.known.tables)
    doses = choice.table.select("dose", "chance", "best")
    names = pl.Series("name", map(choice.name_of, doses["dose"]))
    options = "--code", asked.code, "--target", target, "--at", at, "--out", "doses.csv"
    return Answer(
        {
            "doses": doses.with_columns(names).to_dicts(),
            "unit": choice.unit,
            "is_established": bool(choice.is_established[0]),
        },
        history.command("dose", *options),
        {"doses.csv": lambda: choice.table},
        choice.plot,
        history.inputs,
    )
