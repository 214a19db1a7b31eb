"""Protocols on a regular grid, beside pygformula."""

import numpy as np
import polars as pl

import clef
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.timing import time_call
from harness.workspace import Workspace
from inputs import glucose_grid as grid
from peers import g_formula

SUBJECTS, RESAMPLES, SEEDS = 1000, 20, range(20)
THRESHOLDS = (np.inf, 220, 180, 150, 120, 90)  # the first is no treatment


def measure(work: Workspace) -> Records:
    for seed in SEEDS:
        glucose, doses = grid.usual_care(SUBJECTS, seed)
        tables = grid.tables(glucose, doses)
        run, fit = work.default_fit(work.prepare(name=f"grid-{seed}", **tables))
        first = tables["events"].filter(time=0)
        record = {
            "true": [grid.true_mean(glucose[:, 0], threshold) for threshold in THRESHOLDS],
            "clef": clef_means(run, first),
            "peer": g_formula.means(glucose, doses, THRESHOLDS, resamples=0),
        }
        yield record | (costs(run, first, glucose, doses) | {"fit": fit} if not seed else {})


def clef_means(run: clef.Run, first: pl.DataFrame) -> list[float]:
    """`factual` is a median, so the means are read from the arms."""
    plans = [f"give insulin when glucose>{limit} every {grid.STEP}" for limit in THRESHOLDS[1:]]
    edited = run.edit(first, at=int(grid.HOURS[-1]), plans=plans)
    assert edited.summary["lower"].is_finite().all()
    return [float(arm.mean.mean()) for arm in (edited.factual, *edited.arms.values())]


def costs(run: clef.Run, first: pl.DataFrame, glucose: np.ndarray, doses: np.ndarray) -> dict:
    return {
        "answer": time_call(lambda: clef_means(run, first)),
        "bootstrap": time_call(lambda: g_formula.means(glucose, doses, THRESHOLDS, RESAMPLES)),
    }


def show(records: list[dict]) -> Lines:
    true, *answers = (np.array([r[name] for r in records]) for name in ("true", "clef", "peer"))
    misses = [answer - true for answer in answers]
    errors = {
        "Error of each arm's mean (mg/dL)": [np.abs(miss).mean(1) for miss in misses],
        "Error of each rule's effect": [np.abs(m[:, 1:] - m[:, :1]).mean(1) for m in misses],
    }
    for figure, (ours, peer) in errors.items():
        yield {
            "Figure": figure,
            "Clef": f"{ours.mean():.2f}",
            "pygformula": f"{peer.mean():.2f}",
            "Seeds in which Clef is closer": f"{(ours < peer).sum()} of {len(ours)}",
            "Met": bool(ours.mean() <= peer.mean()),
        }
    answer, fit, peer = (records[0][name]["cpu_seconds"] for name in ("answer", "fit", "bootstrap"))
    for figure, ours, is_met in [
        ("CPU time of the answer, with intervals", answer, 10 * answer <= peer),
        ("The same, with `clef fit`", answer + fit, ""),
    ]:
        times = {"Clef": formats.duration(ours), "pygformula": formats.duration(peer)}
        yield {"Figure": figure} | times | {"Met": is_met}


ROWS = {"g-formula": Row(measure, Suite.LONG)}
TARGET = Target("Protocols on a grid", "As accurate as pygformula, and 10 times as fast")
TABLES = {"g-formula": Table(ROWS, show, TARGET)}
