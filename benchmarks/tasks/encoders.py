"""The Clef paper's comparison: each encoder with and without the concept head, by test MAE."""

import os
from itertools import product

import polars as pl

import clef
from harness.rows import Lines, Need, Records, Row, Suite, Table
from harness.workspace import Workspace, single_threaded_pool
from inputs import cohorts
from peers.protocol import MODES

COHORTS = ("simulated-cells", "cells-myoblast", "cells-mesc", "eicu-labs", "mimic-iv-demo")
ENCODERS = ("transformer", "xlstm")
HEADS = {
    "direct head": {"head": "direct"},
    "concept head": {"head": "clef"},
    "concept head with no FFN": {"head": "clef", "ffn": False},
}


def measure(work: Workspace, names: tuple[str, ...] = COHORTS) -> Records:
    datasets = [work.cohort(name) for name in names]
    with single_threaded_pool() as pool:
        cases = product(MODES, ENCODERS, HEADS, datasets)
        for job in [pool.submit(_score, work, *case) for case in cases]:
            yield job.result()


def _score(work: Workspace, mode: str, encoder: str, head: str, dataset: clef.Dataset) -> dict:
    run = work.fit(dataset, f"run-{os.getpid()}", mode=mode, encoder=encoder, **HEADS[head])
    scores = run.evaluate().summary.filter(model="clef").select("mae", "relative_mae")
    case = {"data": dataset.path.name, "mode": mode, "encoder": run.options.encoder, "head": head}
    return case | scores.row(0, named=True)


def show(records: list[dict]) -> Lines:
    models = pl.DataFrame(records).group_by("mode", "encoder", "head", maintain_order=True)
    for (mode, encoder, head), scores in models:
        yield {"Mode": mode, "Model": f"{encoder}, {head}"} | {
            cohorts.TITLES[data]: f"{mae:#.4g} ({relative:.3f})"
            for data, mae, relative in scores.select("data", "mae", "relative_mae").rows()
        }


ROWS = {"encoders": Row(measure, Suite.LONG, Need.REAL_DATA)}
TABLES = {"encoders": Table(ROWS, show)}
