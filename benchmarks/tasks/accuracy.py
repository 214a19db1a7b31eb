"""Relative MAE on the test split: Clef with default options, and each peer on the same targets."""

from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import clef
from harness.rows import Lines, Need, Records, Row, Suite, Table, Target
from harness.workspace import Workspace, single_threaded_pool
from inputs import cohorts
from peers.protocol import MODES
from scenarios import FORECASTING
from tasks.peer_settings import best_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REAL = ("eicu-labs", "mimic-iv-demo", "cells-mesc", "cells-myoblast")
STAND_INS = ("icu", "simulated-cells")
PEERS = ("LightGBM", "neural")
MODELS = ("Clef", "last value", "VAR", *PEERS)


def measure(work: Workspace, names: tuple[str, ...]) -> Records:
    datasets = {name: work.cohort(name) for name in names}
    with single_threaded_pool() as pool:
        ours = {
            (name, mode): pool.submit(_score_clef, work, datasets[name], mode)
            for name, mode in product(names, MODES)
        }
        theirs = {
            (name, mode, peer): pool.submit(_score_peer, datasets[name], mode, peer)
            for name, mode, peer in product(names, MODES, PEERS)
        }
        for (name, mode), job in ours.items():
            record = job.result()
            record["models"] |= {peer: theirs[name, mode, peer].result() for peer in PEERS}
            if len({scores["targets"] for scores in record["models"].values()}) > 1:
                raise AssertionError(f"The models were scored on different targets: {record}")
            yield {"data": name, "mode": mode} | record


def _score_clef(work: Workspace, dataset: clef.Dataset, mode: str) -> dict:
    """Clef's scores, and those of the baselines that `evaluate` shows beside it."""
    scores = work.fit(dataset, f"{dataset.path.name}-{mode}", mode=mode).evaluate()
    summary = scores.summary.select("model", "relative_mae", "mae", "targets", "coverage")
    models = summary.rows_by_key("model", named=True, unique=True)
    record = {"models": {"Clef": models.pop("clef")} | models}
    if scores.genes is not None:
        record["genes"] = scores.genes.select("genes", "model", "mae", "rmse").to_dicts()
    return record


def _score_peer(dataset: clef.Dataset, mode: str, peer: str) -> dict:
    from peers import forecasters

    settings = best_settings(dataset.path.name, mode, peer)
    return forecasters.score(dataset, mode, "test", settings) | {"settings": settings}


def show(records: list[dict]) -> Lines:
    for record in records:
        models = record["models"]
        scores = {name: round(models[name]["relative_mae"], 3) for name in MODELS if name in models}
        lowest = min(scores.values())
        yield {
            **_case(record),
            **{m: f"**{s:.3f}**" if s == lowest else f"{s:.3f}" for m, s in scores.items()},
            "Inside Clef's 90% interval": f"{models['Clef']['coverage']:.0%}",
        }


def show_judged(records: list[dict]) -> Lines:
    for record, line in zip(records, show(records), strict=True):
        scores = {name: model["relative_mae"] for name, model in record["models"].items()}
        yield line | {"Met": min(MODELS, key=scores.get) == "Clef"}


def show_genes(records: list[dict]) -> Lines:
    columns = {
        "MAE: Clef": ("all", "clef", "mae"),
        "MAE: last value": ("all", "last value", "mae"),
        "MAE: day's median": ("all", "day's median", "mae"),
        "Other genes' MAE: Clef": ("without the factor's own", "clef", "mae"),
        "Other genes' MAE: day's median": ("without the factor's own", "day's median", "mae"),
        "RMSE: Clef": ("all", "clef", "rmse"),
        "RMSE: day's mean": ("all", "day's mean", "rmse"),
    }
    for record in records:
        errors = {(row["genes"], row["model"]): row for row in record["genes"]}
        yield _case(record) | {
            heading: f"{errors[genes, model][error]:.3f}" if (genes, model) in errors else ""
            for heading, (genes, model, error) in columns.items()
        }


def plot(records: list[dict]) -> "Figure":
    from clef.plots import style

    looks = {
        "VAR": (style.GREY, "x"),
        "LightGBM": (style.GREEN, "s"),
        "neural": (style.VERMILION, "^"),
        "Clef": (style.BLUE, "o"),
    }
    names = [", ".join(_case(record).values()) for record in records]
    with style.chart(panel=(7.5, 1.2 + 0.32 * len(names))) as (figure, [axes]):
        axes.axvline(1, color=style.INK, linewidth=1, label="last value")
        for model, (colour, marker) in looks.items():
            scores = [record["models"][model]["relative_mae"] for record in records]
            axes.plot(scores, names, marker, color=colour, markersize=6, alpha=0.85, label=model)
        # A diverging VAR would squeeze the close contests into one spot.
        axes.set(xlabel="relative MAE on the test split", xlim=(None, min(axes.get_xlim()[1], 1.2)))
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=len(looks) + 1)
    return figure


def _case(record: dict) -> dict[str, str]:
    return {"Data": cohorts.TITLES[record["data"]], "Mode": record["mode"]}


ROWS = {
    **{name: Row(partial(measure, names=(name,)), needs=Need.REAL_DATA) for name in REAL},
    **{name: Row(partial(measure, names=(name,)), Suite.STAND_IN) for name in STAND_INS},
    "scenarios": Row(partial(measure, names=tuple(FORECASTING)), Suite.LONG),
}
TABLES = {
    "accuracy": Table(
        REAL + STAND_INS, show_judged, Target("Forecasts", "A lower error than every peer"), plot
    ),
    "genes": Table(["cells-mesc", "cells-myoblast"], show_genes),
    "scenarios": Table(["scenarios"], show),
}
