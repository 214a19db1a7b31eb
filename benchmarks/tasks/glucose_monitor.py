"""Does `edit` find what insulin and a meal do in the UVA/Padova simulator of glucose?"""

import polars as pl

from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts


def measure(work: Workspace) -> Records:
    run = work.fit(work.prepare(**cohorts.read("glucose-monitor")))
    asked = cohorts.read("glucose-monitor/questions")
    times, plans = [570, 630, 690, 750], {"insulin": 2, "carbohydrate": 30}
    means = asked["truth"].filter(pl.col("time").is_in(times)).sort("time")
    means = means.pivot("plan", index="time", values="glucose", aggregate_function="mean")
    for code, dose in plans.items():
        edited = run.edit(
            asked["events"],
            times,
            conditions=asked["conditions"],
            subjects=asked["subjects"],
            give=f"{code}@510={dose}",
        )
        true, estimated = means[code] - means["nothing"], edited.summary["difference"]
        error = (estimated - true).abs().sum() / true.abs().sum()
        yield {
            "code": code,
            "true": true.to_list(),
            "estimated": estimated.to_list(),
            "error": error,
        }


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Dose of": record["code"],
            "True effect after 1, 2, 3 and 4 hours": ", ".join(
                f"{value:.1f}" for value in record["true"]
            ),
            "`edit`": ", ".join(f"{value:.1f}" for value in record["estimated"]),
            "Error": f"{record['error']:.0%}",
            "Met": record["error"] <= 0.2,
        }


ROWS = {"glucose-monitor": Row(measure, needs=Need.REAL_DATA)}
TARGET = Target("Effects in an outside simulator of glucose", "Within 20% of the true effect")
TABLES = {"glucose-monitor": Table(ROWS, show, TARGET)}
