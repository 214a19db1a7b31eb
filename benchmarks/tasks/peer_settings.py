"""Which model and settings each forecasting peer takes: its best candidate on validation."""

from pathlib import Path

import polars as pl

from harness.rows import Lines, Need, Records, Row, Suite, Table, read_results
from harness.workspace import Workspace
from inputs import cohorts

CANDIDATES = Path(__file__).parents[1] / "peers" / "candidates.csv"
# A simulated cohort has no candidates, and takes the settings of a real one.
BORROWED = {"neural": "eicu-labs", "LightGBM": "mimic-iv-demo"}


def measure(work: Workspace) -> Records:
    from peers import forecasters

    for (name,), candidates in pl.read_csv(CANDIDATES).group_by("data", maintain_order=True):
        dataset = work.cohort(name)
        for candidate in candidates.to_dicts():
            scores = forecasters.score(dataset, candidate["mode"], "val", candidate["settings"])
            yield candidate | {"relative_mae": scores["relative_mae"]}


def best_settings(data: str, mode: str, peer: str) -> str:
    if data not in cohorts.REAL:
        data = "cells-mesc" if data == "simulated-cells" else BORROWED[peer]
    best = _best(read_results()["peer-settings"]["records"])
    return best.filter(data=data, mode=mode, peer=peer)["settings"].item()


def show(records: list[dict]) -> Lines:
    for (data, mode), best in _best(records).group_by("data", "mode", maintain_order=True):
        yield {"Data": cohorts.TITLES[data], "Mode": mode} | {
            peer: f"{settings.split()[0]}, best of {tried}"
            for peer, settings, tried in best.select("peer", "settings", "tried").rows()
        }


def _best(records: list[dict]) -> pl.DataFrame:
    candidates = pl.DataFrame(records).group_by("data", "mode", "peer", maintain_order=True)
    return candidates.agg(pl.col("settings").sort_by("relative_mae").first(), tried=pl.len())


ROWS = {"peer-settings": Row(measure, Suite.LONG, Need.REAL_DATA)}
TABLES = {"peer-settings": Table(ROWS, show)}
