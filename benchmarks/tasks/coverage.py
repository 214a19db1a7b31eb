"""How often the 90% intervals hold the truth, on the real cohorts with 200 test subjects."""

from collections.abc import Iterator

import polars as pl

import clef
from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from peers.physionet_protocol import DAYS, NextDay, answered

NOMINAL, AT_EXTREMES = (0.87, 0.93), (0.85, 1.0)
ROLLED_SUBJECTS, ROLLED_TIMES = 300, 6
SINGLE_PRECISION = 1e-6


def measure(work: Workspace) -> Records:
    for name in DAYS:
        dataset = work.cohort(name)
        run, _ = work.default_fit(dataset)
        for case in (*_evaluated(run, dataset), *_second_day(run, NextDay.of(dataset))):
            yield {"data": name} | case


def _evaluated(run: "clef.Run", dataset: clef.Dataset) -> Iterator[dict]:
    scores = run.evaluate(data=dataset)
    cases = {"treatment known": scores.summary, "usual care": scores.usual_care}
    for name, summary in cases.items():
        if summary is not None:
            targets, share = summary.select("targets", "coverage_with_ties").row(0)
            case = {"forecasts": f"`evaluate`, {name}", "goal": NOMINAL}
            yield case | {"targets": targets, "least": share, "most": share}


def _second_day(run: "clef.Run", task: NextDay) -> Iterator[dict]:
    targets = task.targets("test")
    forecasts = answered(targets, run.predict(**task.question(targets)).table, "lower", "upper")
    tenth = last_tenth(forecasts)
    cases = {
        "Second day, usual care": (forecasts, NOMINAL),
        "Second day, rolled out": (_rolled_out(run, task, targets), NOMINAL),
        "Second day, last value in the lowest tenth": (forecasts.filter(tenth == 1), AT_EXTREMES),
        "Second day, last value in the highest tenth": (forecasts.filter(tenth == 10), AT_EXTREMES),
    }
    for name, (rows, goal) in cases.items():
        yield {"forecasts": name, "goal": goal} | cover(rows)


def _rolled_out(run: "clef.Run", task: NextDay, targets: pl.DataFrame) -> pl.DataFrame:
    times = targets.select("subject_id", "time").unique(maintain_order=True)
    ids = times.select("subject_id").unique(maintain_order=True)
    ids = ids.sample(min(ROLLED_SUBJECTS, ids.height), seed=0)
    shuffled = (
        times.join(ids, "subject_id", "semi")
        .sort(pl.all())
        .sample(fraction=1, shuffle=True, seed=0)
    )
    drawn = shuffled.group_by("subject_id").head(ROLLED_TIMES)
    targets = targets.join(drawn, drawn.columns, "semi")
    question = task.question(targets)
    if task.conditions is not None:  # `edit` gives the listed conditions and no others
        question["conditions"] = task.conditions.join(ids, "subject_id", "semi")
    table = run.edit(**question, rollout=True).table
    ends = table.rename({"factual_lower": "lower", "factual_upper": "upper"})
    return answered(targets, ends, "lower", "upper")


def last_tenth(targets: pl.DataFrame) -> pl.Series:
    """1 to 10: where the subject's last value ranks among the subjects', for each variable."""
    keys, last = ["variable", "subject_id"], pl.col("last")
    tenth = 1 + (10 * (last.rank("ordinal") - 1) // last.count()).over("variable")
    ranked = targets.unique(keys).sort(keys).select(*keys, tenth=tenth)
    return targets.join(ranked, keys, "left", maintain_order="left")["tenth"]


def cover(forecasts: pl.DataFrame) -> dict[str, float]:
    """The share of `truth` strictly inside its interval, and the share inside or on an end."""
    truth = pl.col("truth")
    near = SINGLE_PRECISION * truth.abs()
    margin = pl.min_horizontal(truth - pl.col("lower"), pl.col("upper") - truth)
    shares = {"least": (margin > near).mean(), "most": (margin >= -near).mean()}
    return forecasts.select(targets=pl.len(), **shares).row(0, named=True)


def show(records: list[dict]) -> Lines:
    for record in records:
        least, most, (lowest, highest) = record["least"], record["most"], record["goal"]
        yield {
            "Data": cohorts.TITLES[record["data"]],
            "Forecasts": record["forecasts"],
            "Values": f"{record['targets']:,}",
            "Inside the 90% interval": " to ".join(dict.fromkeys([f"{least:.1%}", f"{most:.1%}"])),
            "Met": most >= lowest and least <= highest,
        }


ROWS = {"coverage": Row(measure, needs=Need.REAL_DATA)}
TABLES = {
    "coverage": Table(
        ROWS,
        show,
        Target("90% intervals", "87 to 93% of values inside, and 85% after an extreme last value"),
    )
}
