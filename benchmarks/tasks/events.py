"""The chance of an event on the second day: `risk`, and a LightGBM classifier for each event."""

from functools import partial
from statistics import mean
from urllib.parse import quote_plus

import polars as pl

from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from peers import event_labels
from peers.day_summaries import DaySummaries
from peers.physionet_protocol import NextDay, answered

EVENTS = {
    "physionet-2012": (
        "K<3.5",
        "MAP<65",
        "Temp>38",
        "GCS<=8",
        "Creatinine>=last+0.3",
        "Lactate>2",
        "Platelets<100",
        "HR>100 and SysABP<100",
    ),
    "eicu-labs": (
        "potassium<3.5",
        "hemoglobin<8",
        "glucose>180",
        "creatinine>=last+0.3",
        "sodium<135 or sodium>145",
    ),
}
MODELS = ("Clef", "LightGBM")
BINS = 10
_SO_FAR = {"chance": "Mean `chance_so_far`", "observed": "Observed", "error": "Calibration error"}


def measure(work: Workspace) -> Records:
    for name, events in EVENTS.items():
        dataset = work.cohort(name)
        (run, _), task = work.default_fit(dataset), NextDay.of(dataset)
        theirs, targets = score_classifiers(work, task, name), task.targets("test")
        for event in events:
            labels = event_labels.label(event, targets)
            chances = run.risk(event=[event], **task.question(labels)).table
            ours = answered(labels, chances, "chance", "chance_so_far")
            yield {
                "data": name,
                "event": event,
                "targets": labels.height,
                "share": labels["happened"].mean(),
                "Clef": brier(ours["chance"], ours["happened"]),
                "LightGBM": theirs[event]["test"],
                "so_far": calibration_so_far(ours),
            }


def score_classifiers(work: Workspace, task: NextDay, name: str) -> dict[str, dict[str, float]]:
    """Each event's Brier score, on val and on test."""
    from peers import lightgbm_next_day

    summaries = DaySummaries(task)
    targets = [task.targets(split) for split in ("train", "val", "test")]

    def score(event: str) -> dict[str, float]:
        train, val, test = (event_labels.label(event, rows) for rows in targets)
        classify = lightgbm_next_day.classifier(
            summaries, event_labels.variables_of(event), train, val
        )
        scored = {"val": val, "test": test}
        return {split: brier(classify(rows), rows["happened"]) for split, rows in scored.items()}

    return {
        event: work.once(f"classifier-{name}-{quote_plus(event)}", partial(score, event))
        for event in EVENTS[name]
    }


def brier(chance: pl.Series, happened: pl.Series) -> float:
    return (chance - happened.cast(float)).pow(2).mean()


def calibration_so_far(answers: pl.DataFrame) -> dict[str, float]:
    """The `error` is the mean gap between chance and share, in bins of equal size."""
    pairs = answers.sort("subject_id", "time").select(
        chance="chance_so_far",
        observed=pl.col("happened").cast(float).cum_max().over("subject_id"),
    )
    bins = pairs.group_by(bin=(pl.col("chance").rank("ordinal") - 1) * BINS // pl.len())
    gaps = bins.agg(gap=(pl.col("chance") - pl.col("observed")).sum().abs())
    return pairs.mean().row(0, named=True) | {"error": gaps["gap"].sum() / pairs.height}


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            **_case(record),
            "Measurements": f"{record['targets']:,}",
            "With the event": f"{record['share']:.1%}",
            **{model: f"{record[model]:.4f}" for model in MODELS},
            "Met": "",
        }
    means = {model: mean(record[model] for record in records) for model in MODELS}
    yield {
        **{"Data": "Mean", "Event": "", "Measurements": "", "With the event": ""},
        **{model: f"{score:.4f}" for model, score in means.items()},
        "Met": means["Clef"] <= means["LightGBM"],
    }


def show_so_far(records: list[dict]) -> Lines:
    def shares(some: list[dict]) -> dict[str, str]:
        return {t: f"{mean(r['so_far'][name] for r in some):.1%}" for name, t in _SO_FAR.items()}

    for record in records:
        yield _case(record) | shares([record])
    yield {"Data": "Mean", "Event": ""} | shares(records)


def _case(record: dict) -> dict[str, str]:
    return {"Data": cohorts.TITLES[record["data"]], "Event": f"`{record['event']}`"}


ROWS = {"events": Row(measure, needs=Need.REAL_DATA)}
TABLES = {
    "events": Table(
        ROWS, show, Target("Chances of events", "A mean Brier score no worse than LightGBM's")
    ),
    "events-so-far": Table(ROWS, show_so_far),
}
