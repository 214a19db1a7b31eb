"""PhysioNet 2012's second day from its first: Clef, last value and LightGBM, on the test split."""

from statistics import mean

import clef
from harness import formats
from harness.rows import Lines, Need, Records, Row, Suite, Table, Target
from harness.workspace import Workspace
from peers.physionet_protocol import NextDay

COHORT = "physionet-2012"
ERRORS = {"mse": "MSE x 1000", "mae": "MAE x 100"}
MODELS = ("Clef", "last value", "LightGBM")
SEEDS = range(5)
LONGEST_FIT = 300  # seconds


def on_our_split(work: Workspace) -> Records:
    dataset = work.cohort(COHORT)
    run, cost = work.default_fit(dataset)
    yield _score(work, run, NextDay.of(dataset), "ours") | {"fit": cost}


def on_random_splits(work: Workspace) -> Records:
    ours = NextDay.of(work.cohort(COHORT))
    for seed in SEEDS:
        task = ours.resplit(seed)
        run = work.fit(work.prepare(task.events, subjects=task.subjects))
        yield _score(work, run, task, f"random {seed}")


def score_peers(work: Workspace, task: NextDay, split: str) -> dict[str, dict]:
    from peers import lightgbm_next_day

    def measure() -> dict[str, dict]:
        return {
            "last value": task.score("test", task.last_value("test")),
            "LightGBM": task.score("test", lightgbm_next_day.forecast(task, "test")),
        }

    return work.once(f"peers-{COHORT}-{split}", measure)


def _score(work: Workspace, run: "clef.Run", task: NextDay, split: str) -> dict:
    forecasts = run.predict(**task.question(task.targets("test"))).table
    return {"split": split, "Clef": task.score("test", forecasts)} | score_peers(work, task, split)


def show(records: list[dict]) -> Lines:
    """The errors are means over the records' splits."""
    for error, title in ERRORS.items():
        scores = {model: mean(record[model][error] for record in records) for model in MODELS}
        yield {
            "Error": title,
            **{model: f"{score:.3f}" for model, score in scores.items()},
            "Clef against LightGBM": f"{scores['Clef'] / scores['LightGBM'] - 1:+.1%}",
            "Met": scores["Clef"] < scores["LightGBM"],
        }


def show_each_split(records: list[dict]) -> Lines:
    for record in records:
        yield {"Split": record["split"]} | {
            f"{title}: {model}": f"{record[model][error]:.3f}"
            for error, title in ERRORS.items()
            for model in MODELS
        }


def show_fit(records: list[dict]) -> Lines:
    for cost in (record["fit"] for record in records):
        [line] = formats.costs([{"work": "`clef fit`, PhysioNet 2012"} | cost])
        yield line | {"Met": cost["seconds"] < LONGEST_FIT}


ROWS = {
    "physionet": Row(on_our_split, needs=Need.REAL_DATA),
    "physionet-splits": Row(on_random_splits, Suite.LONG, Need.REAL_DATA),
}
_GOAL = "A lower MSE and MAE than LightGBM"
TABLES = {
    "physionet": Table(["physionet"], show, Target("PhysioNet 2012", _GOAL)),
    "physionet-splits": Table(
        ["physionet-splits"], show, Target("PhysioNet 2012, over five random splits", _GOAL)
    ),
    "physionet-each-split": Table(["physionet-splits"], show_each_split),
    "physionet-fit": Table(
        ["physionet"], show_fit, Target("`fit` on PhysioNet 2012", "Under 5 minutes on 2 cores")
    ),
}
