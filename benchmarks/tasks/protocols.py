"""Do rules, arms' levels and chosen doses match the truth in simulators?"""

from dataclasses import replace

import numpy as np
import polars as pl

import clef
from clef_recipes.simulators import tumour
from harness.rows import Lines, Need, Records, Row, Suite, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from inputs.protocol_truths import Protocol, Stays, Tumours, once

GLUCOSE_RULE, HIGH, TIMES = "give insulin=2 when glucose>150 every 60", 150, [570, 630, 690, 750]
GAMMA = 2
INSULIN = [
    Protocol("insulin", dose, "glucose", ">", threshold, every)
    for dose, threshold, every in [(4, 250, 6), (4, 180, 6), (8, 180, 6), (6, 140, 4), (8, 120, 3)]
]
POTASSIUM = [
    Protocol("potassium chloride", dose, "potassium", "<", threshold, every)
    for dose, threshold, every in [(20, 3.3, 6), (10, 4, 6), (20, 4, 6), (30, 4, 4), (20, 4.5, 3)]
]
CANCER = [
    Protocol(code, tumour.DOSES[code], "volume", ">", threshold, every)
    for code, threshold, every in [
        ("chemotherapy", 100, 3),
        ("chemotherapy", 20, 3),
        ("radiotherapy", 100, 1),
        ("radiotherapy", 20, 2),
        ("chemotherapy", 20, 1),
    ]
]


def glucose_rule(work: Workspace) -> Records:
    run, _ = work.default_fit(work.prepare(name="glucose", **cohorts.read("glucose-monitor")))
    asked = cohorts.read("glucose-monitor/questions")
    truth = asked.pop("truth").filter(pl.col("time").is_in(TIMES)).sort("time")
    means, highs = (
        truth.with_columns(value).pivot(
            "plan", index="time", values="glucose", aggregate_function="mean"
        )
        for value in (pl.col("glucose"), pl.col("glucose") > HIGH)
    )
    effect = run.edit(at=TIMES, rule=GLUCOSE_RULE, **asked).summary["difference"]
    risk = run.risk(at=TIMES, rule=GLUCOSE_RULE, event=f"glucose>{HIGH}", **asked).summary
    true = means["rule"] - means["nothing"]
    error = (effect - true).abs().sum() / true.abs().sum()
    yield _curves("Effect of the rule (mg/dL)", true, effect) | {"error": error, "limit": 0.2}
    for arm, plan, name in [("factual", "nothing", "no treatment"), ("edited", "rule", "the rule")]:
        chance = risk[f"{arm}_chance"]
        error = {"error": (chance - highs[plan]).abs().max(), "limit": 0.07}
        yield _curves(f"Chance of over {HIGH}, with {name}", highs[plan], chance) | error


def _curves(name: str, true: pl.Series, estimated: pl.Series) -> dict:
    return {"figure": name, "true": true.to_list(), "estimated": estimated.to_list()}


def icu_protocols(work: Workspace) -> Records:
    run, _ = work.default_fit(work.cohort("icu"))
    for protocols, target in [(INSULIN, (100, 150)), (POTASSIUM, (4, 4.5))]:
        stays = Stays.drawn(protocols[0].variable, hours=24, count=400, seed=1)
        yield from compare(run, "ICU", stays, protocols, horizon=24)
        yield choose(run, "ICU", stays, protocols[0], target, lag=4)


def untreated_levels(work: Workspace) -> Records:
    """The factual arm, beside the two forecasts that might be mistaken for it."""
    run, _ = work.default_fit(work.cohort("icu"))
    told = replace(run, trained=replace(run.trained, untreated=None))
    for lab in ("glucose", "lactate", "potassium", "wbc"):
        stays = Stays.drawn(lab, hours=24, count=400, seed=1)
        true, asked = (
            np.median(np.exp(stays.untreated[:, -1]), axis=1),
            {"at": "+24", **stays.tables},
        )
        answers = {
            "factual": run.edit(**asked).table.filter(variable=lab)["factual"],
            "told": told.edit(**asked).table.filter(variable=lab)["factual"],
            "usual": run.predict(**asked).table.filter(variable=lab)["value"],
        }
        misses = {name: values.to_numpy() - true for name, values in answers.items()}
        yield {"lab": lab} | {
            name: [miss.mean(), np.abs(miss).mean()] for name, miss in misses.items()
        }


def tumour_protocols(work: Workspace) -> Records:
    run, _ = work.default_fit(work.prepare(tumour.simulate(gamma=GAMMA), "tumour"))
    patients = Tumours.drawn((10, 500), days=6, count=2000, seed=1, gamma=GAMMA)
    yield from compare(run, "Tumour", patients, CANCER, horizon=6)
    # Near the range, as for most tumours no dose would make any difference to the chance.
    patients = Tumours.drawn((10, 30), days=2, count=2000, seed=1, gamma=GAMMA)
    for protocol in CANCER[1:3]:
        yield choose(run, "Tumour", patients, protocol, (10, 18), lag=2)


def compare(
    run: clef.Run, world: str, truth: Stays | Tumours, protocols: list[Protocol], horizon: int
) -> Records:
    variable, plans = protocols[0].variable, {str(each): str(each) for each in protocols}
    table = run.edit(at=f"+{horizon}", plans=plans, **truth.tables).table.filter(variable=variable)
    untreated = truth.under(once(protocols[0].code, 0, variable))[:, horizon]
    for protocol in [None, *protocols]:
        arm, rows = (
            "edited" if protocol else "factual",
            table.filter(plan=str(protocol or protocols[0])),
        )
        true = truth.under(protocol)[:, horizon] if protocol else untreated
        lower, upper = rows[f"{arm}_lower", f"{arm}_upper"].to_numpy().T[..., None]
        # As `edit` has it: the untreated median, plus the expected change.
        change = (true - untreated).mean()
        yield {
            "world": world,
            "variable": variable,
            "protocol": str(protocol or "no treatment"),
            "true": np.median(untreated, axis=1).mean() + change,
            "estimated": rows[arm].mean(),
            "cover": ((true >= lower) & (true <= upper)).mean(),
        }


def choose(
    run: clef.Run,
    world: str,
    truth: Stays | Tumours,
    like: Protocol,
    ends: tuple[float, float],
    lag: int,
) -> dict:
    target = f"{like.variable}={ends[0]}..{ends[1]}"
    table = run.dose(at=f"+{lag}", code=like.code, target=target, **truth.tables).table
    doses = table["dose"].unique().sort()
    values = (truth.under(once(like.code, dose, like.variable))[:, lag] for dose in doses)
    true = np.column_stack([((each >= ends[0]) & (each <= ends[1])).mean(1) for each in values])
    return {
        "world": world,
        "code": like.code,
        "target": f"{target} at +{lag}",
        "subjects": len(true),
        "best": true.max(1).mean(),
        "chosen": true.ravel()[table["best"].to_numpy()].mean(),
        "one_for_all": true.mean(0).max(),
        "error": np.abs(table["chance"].to_numpy() - true.ravel()).mean(),
    }


def show_glucose(records: list[dict]) -> Lines:
    for record in records:
        digits, is_effect = (1, True) if record["limit"] > 0.1 else (2, False)
        true, estimated = (
            ", ".join(f"{value:.{digits}f}" for value in record[name])
            for name in ("true", "estimated")
        )
        yield {
            "After 1, 2, 3 and 4 hours": record["figure"],
            "True": true,
            "Clef": estimated,
            "Error": f"{record['error']:.0%}" if is_effect else f"{record['error']:.3f} at most",
            "Met": record["error"] <= record["limit"],
        }


def show_levels(records: list[dict]) -> Lines:
    titles = {"factual": "`factual`", "told": "Told that no dose followed", "usual": "Usual care"}
    for record in records:
        yield {"Lab": record["lab"]} | {
            title: "{:+.2g} ({:.2g})".format(*record[name]) for name, title in titles.items()
        }


def show_protocols(records: list[dict]) -> Lines:
    arms = pl.DataFrame([record for record in records if "protocol" in record])
    true, estimated = (pl.col(name).rank().over("variable") for name in ("true", "estimated"))
    for arm in arms.with_columns(is_in_place=true == estimated).to_dicts():
        yield {
            "Simulator": arm["world"],
            "Protocol": f"`{arm['protocol']}`" if "give" in arm["protocol"] else arm["protocol"],
            "True level": f"{arm['true']:.4g}",
            "Clef": f"{arm['estimated']:.4g}",
            "Inside the 90% interval": f"{arm['cover']:.0%}",
            "Met": arm["is_in_place"],
        }


def show_doses(records: list[dict]) -> Lines:
    for record in (record for record in records if "chosen" in record):
        yield {
            "Simulator": record["world"],
            "Dose of": record["code"],
            "Target": f"`{record['target']}`",
            "Each subject's best dose": f"{record['best']:.3f}",
            "Clef's choice": f"{record['chosen']:.3f}",
            "The best one dose for all": f"{record['one_for_all']:.3f}",
            "Mean error of Clef's chances": f"{record['error']:.3f}",
            "Met": bool(record["best"] - record["chosen"] <= 0.05),
        }


SIMULATED = {
    "icu-protocols": Row(icu_protocols),
    "tumour-protocols": Row(tumour_protocols, Suite.LONG),
}
ROWS = {
    "glucose-rule": Row(glucose_rule, needs=Need.REAL_DATA),
    "untreated-levels": Row(untreated_levels),
    **SIMULATED,
}
TABLES = {
    "untreated-levels": Table(["untreated-levels"], show_levels),
    "glucose-rule": Table(
        ["glucose-rule"],
        show_glucose,
        Target("A rule in that simulator", "Its effect within 20%, and chances within 0.07"),
    ),
    "protocols": Table(SIMULATED, show_protocols, Target("Protocols", "Each in its true place")),
    "doses": Table(SIMULATED, show_doses, Target("`dose`", "Within 0.05 of the best chance")),
}
