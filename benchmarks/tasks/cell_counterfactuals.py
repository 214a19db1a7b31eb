"""Zero-shot counterfactuals of simulated cells: MAE along a branch that was never trained on."""

from dataclasses import replace

import polars as pl

from clef_recipes.simulators import cells
from harness.rows import Lines, Records, Row, Suite, Table
from harness.workspace import Workspace

HEADS = {"clef": "concept head", "direct": "direct head"}
GRID = ({}, {"dropout": 0.1}, {"dropout": 0.1, "learning_rate": 0.01})


def measure(work: Workspace, **size: int) -> Records:
    tables = cells.simulate(**size)
    dataset = work.prepare(tables)
    scores = work.fit(dataset).evaluate()
    true, estimated = scores.counterfactuals.effects.select("true", "estimated")
    yield _record("Last value", scores.zero_shot, "last value")
    yield _record("`edit`", scores.zero_shot, "edit") | {
        "slope": true.dot(estimated) / true.dot(true)
    }
    yield _record("`predict`", scores.zero_shot)

    shuffled = tables.extras["embeddings"].with_columns(pl.col("vector").shuffle(seed=0))
    run = work.fit(work.prepare(replace(tables, extras={"embeddings": shuffled}), "shuffled"))
    yield _record("`predict`, shuffled embeddings", run.evaluate().zero_shot)

    for head, title in HEADS.items():
        runs = [work.fit(dataset, f"run-{i}", head=head, **tried) for i, tried in enumerate(GRID)]
        best = min(runs, key=lambda run: run.evaluate("val").relative_mae)
        yield _record(f"`predict`, tuned {title}", best.evaluate().zero_shot)


def _record(model: str, zero_shot: pl.DataFrame, column: str = "predict") -> dict:
    rows = zero_shot.select("task", "mode", column).rows()
    errors = {
        f"unseen factor, {mode}" if "unseen" in task else mode: mae for task, mode, mae in rows
    }
    return {"model": model, "mae": errors}


def show(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Model": record["model"],
            **{case.capitalize(): f"{mae:.3f}" for case, mae in record["mae"].items()},
            "Slope of estimated on true effects": f"{record['slope']:.2f}"
            if "slope" in record
            else "",
        }


ROWS = {"cell-counterfactuals": Row(measure, Suite.LONG)}
TABLES = {"cell-counterfactuals": Table(ROWS, show)}
