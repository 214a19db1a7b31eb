"""The figures of a cohort study, each drawn from frames."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text

from clef.errors import ClefError
from clef.plots.style import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    VERMILION,
    chart,
    shortened,
    wrapped,
)

MOST_ROWS, MOST_CASCADES, MOST_EDGES, MOST_CONCEPTS = 24, 4, 32, 22
_BOX_LETTERS = 16
_OUTCOME_FILL = "#F6D9C6"
_ROLE_FILLS = {
    "immutable": "#E8A876",
    "controllable": "#7DB8DC",
    "intervention": "#72CBAC",
    "unclassified": "#C3CAD2",
}
_EDGE_COLOURS = {
    "forced": PURPLE,
    "pathway": GREEN,
    "adjusted": ORANGE,
    "learned": BLUE,
    "persistence": GREY,
}


class _Node(NamedTuple):
    name: str
    concept: str
    period: int
    role: str
    title: str  # of the concept


def persistence_figure(persistence: pl.DataFrame, footnote: str) -> Figure:
    """Each chronic code's rate in Last, with and without it in History (the paper's Figure 1).

    `persistence` has `concept, exposed_risk, unexposed_risk, relative_risk, note`. A ratio with
    a note gets a star, which `footnote` explains.
    """
    rows = persistence.drop_nulls("relative_risk").head(MOST_ROWS)
    if rows.is_empty():
        raise ClefError("There is nothing to draw: no chronic concept occurs in History and Last.")
    at = np.arange(rows.height)
    with chart(panel=(max(5.6, 1.3 * rows.height), 3.6)) as (figure, [axes]):
        arms = [("exposed", -0.2, VERMILION, "with it"), ("unexposed", 0.2, BLUE, "without it")]
        for arm, offset, colour, label in arms:
            bars = axes.bar(
                at + offset, rows[f"{arm}_risk"], 0.38, color=colour, label=f"{label} in History"
            )
            axes.bar_label(bars, fmt="%.3f", padding=2, fontsize=8.5)
        pairs = rows.select("concept", "relative_risk", "note").rows()
        axes.set_xticks(
            at,
            [
                f"{wrapped(name, 15)}\n{ratio:.1f}\N{MULTIPLICATION SIGN}{'*' if note else ''}"
                for name, ratio, note in pairs
            ],
        )
        axes.set(
            title="Chronic diagnoses persist",
            ylabel="share coded in Last",
            xlabel=footnote if rows["note"].count() else "",
        )
        axes.margins(y=0.12)
        axes.grid(axis="x", visible=False)
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def cascade_figure(steps: pl.DataFrame) -> Figure:
    """The first few cascades as boxes and arrows (the paper's Figure 2).

    `steps` has `rank, source, target, lower, upper, supported`, and the text to print:
    `source_label`, `target_label`, and the `crude` and `adjusted` ratios.
    """
    chains = steps.partition_by("rank")[:MOST_CASCADES]
    longest = max(chain.height for chain in chains)
    labels = [
        label for chain in chains for label in (*chain["source_label"], *chain["target_label"])
    ]
    lines = max(wrapped(label, _BOX_LETTERS).count("\n") + 1 for label in labels)
    with chart(panel=(3.6 * longest + 1.6, (0.4 + 0.18 * lines) * len(chains) + 1.0)) as (
        figure,
        [axes],
    ):
        for row, chain in enumerate(chains):
            _draw_cascade(axes, chain, -row, longest)
        axes.set(xlim=(-0.22, longest + 0.22), ylim=(0.5 - len(chains), 0.5))
        axes.set_title("Relative risk at each step (grey: interval includes 1, or no support)")
        axes.axis("off")
        if chains[0].height > 1:
            first, middle = chains[0]["source_label"].str.replace("\n", " in ").gather([0, -1])
            contrast = (
                f"Naive: remove {middle}, as if {first} had not led to it.\n"
                f"Sequential: intervene early, and let the change propagate to {middle}."
            )
            figure.supxlabel(wrapped(contrast, 120), size=9)
    return figure


def _draw_cascade(axes: Axes, steps: pl.DataFrame, y: float, width: float) -> None:
    labels = [*steps["source_label"], steps["target_label"][-1]]
    at = np.linspace(0, width, len(labels))
    boxes = [
        _box(axes, x, y, label, _OUTCOME_FILL if label == "outcome" else FAINT).get_bbox_patch()
        for x, label in zip(at, labels, strict=True)
    ]
    for index, step in enumerate(steps.to_dicts()):
        significant = step["supported"] and not step["lower"] <= 1 <= step["upper"]
        arrow = {
            "arrowstyle": "-|>",
            "color": VERMILION if significant else GREY,
            "lw": 1.6,
            "patchA": boxes[index],
            "patchB": boxes[index + 1],
        }
        axes.annotate("", (at[index + 1], y), (at[index], y), arrowprops=arrow, zorder=4)
        x = (at[index] + at[index + 1]) / 2
        crude, adjusted = f"RR {step['crude']}", f"adjusted {step['adjusted']}"
        axes.text(x, y + 0.07, crude, ha="center", va="bottom", weight="bold", size=9)
        axes.text(x, y - 0.07, adjusted, ha="center", va="top", size=8, color=GREY)


def graph_figure(
    features: pl.DataFrame, all_edges: pl.DataFrame, headings: Sequence[str]
) -> Figure:
    """A row for each concept and a column for each period, with the strongest edges.

    `features` has `name, concept, period, role, title`, where `period` is a position in `headings`.
    `all_edges` has `source, target, kind, lower, upper`.
    """
    nodes = {row[0]: _Node(*row) for row in features.select(_Node._fields).rows()}
    edges, concepts = _strongest_edges(nodes, all_edges)
    shown = [node for node in nodes.values() if node.concept in concepts]
    by_role = sorted(shown, key=lambda node: list(_ROLE_FILLS).index(node.role))
    rows = {concept: -row for row, concept in enumerate(dict.fromkeys(n.concept for n in by_role))}
    periods = sorted({node.period for node in shown})
    titles = {node.concept: wrapped(node.title, 36) for node in shown}
    lines = max((title.count("\n") + 1 for title in titles.values()), default=1)
    with chart(panel=(9.5, max(0.32, 0.17 * lines) * len(rows) + 1.6)) as (figure, [axes]):
        for node in shown:
            place = periods.index(node.period), rows[node.concept]
            axes.plot(*place, "o", markersize=11, color=_ROLE_FILLS[node.role], zorder=3)
        axes.set_yticks(list(rows.values()), [titles[concept] for concept in rows])
        for edge in edges:
            source, target = nodes[edge["source"]], nodes[edge["target"]]
            start, end = periods.index(source.period), periods.index(target.period)
            # An edge that skips a period, or stays inside one, bows around the nodes between.
            bow = {0: -0.5, 1: 0.0, 2: -0.07}[end - start]
            arrow = {
                "arrowstyle": "-|>",
                "color": _EDGE_COLOURS[edge["kind"]],
                "alpha": 0.3 if source.concept == target.concept else 0.8,
                "lw": 1.1,
                "shrinkA": 6,
                "shrinkB": 6,
                "connectionstyle": f"arc3,rad={bow}",
            }
            tip, tail = (end, rows[target.concept]), (start, rows[source.concept])
            axes.annotate("", tip, tail, arrowprops=arrow, zorder=2)
        for column, period in enumerate(periods):
            axes.text(column, 0.9, headings[period], ha="center", weight="bold")
        axes.set(xlim=(-0.1, max(len(periods), 2) - 0.8), ylim=(0.4 - len(rows), 1.4))
        axes.set_title(f"{len(edges):,} of {len(all_edges):,} edges between features")
        axes.set(xticks=[], frame_on=False)
        axes.tick_params(length=0)
        kinds, roles = {edge["kind"] for edge in edges}, {node.role for node in shown}
        keys = [
            *(Patch(color=fill, label=role) for role, fill in _ROLE_FILLS.items() if role in roles),
            *(
                Line2D([], [], color=c, label=kind)
                for kind, c in _EDGE_COLOURS.items()
                if kind in kinds
            ),
        ]
        if keys:
            figure.legend(
                handles=keys,
                loc="outside lower center",
                ncols=len(keys),
                columnspacing=1.1,
                handlelength=1.4,
                fontsize=8.5,
            )
    return figure


def _strongest_edges(nodes: dict[str, _Node], edges: pl.DataFrame) -> tuple[list[dict], set[str]]:
    """The edges and concepts to draw.

    Edges between concepts are chosen first, declared ones before learned ones. Then come those
    that join a drawn concept to its own next period.
    """
    chronic = [node.name for node in nodes.values() if node.role == "immutable"]
    strength = pl.max_horizontal(pl.col("lower"), 1 / pl.col("upper")).fill_null(0)
    ranked = edges.sort(pl.col("target").is_in(chronic), pl.col("kind") == "learned", -strength)
    between: list[dict] = []
    within: list[dict] = []
    concepts: set[str] = set()
    for edge in ranked.to_dicts():
        source, target = nodes[edge["source"]], nodes[edge["target"]]
        ends = {source.concept, target.concept}
        if len(ends) == 1:
            within.append(edge)
        elif len(between) < MOST_EDGES and len(concepts | ends) <= MOST_CONCEPTS:
            between.append(edge)
            concepts |= ends
    for edge in within:
        if len(concepts) < MOST_CONCEPTS:
            concepts.add(nodes[edge["source"]].concept)
    too_far = 2 if any(node.period == 1 for node in nodes.values()) else 3
    within = [
        edge
        for edge in within
        if nodes[edge["source"]].concept in concepts
        and nodes[edge["target"]].period - nodes[edge["source"]].period < too_far
    ]
    return within + between, concepts


def calibration_figure(bands: pl.DataFrame) -> Figure:
    """From `patients, predicted, observed`, with a row for each band of predicted risk."""
    observed = bands["observed"].to_numpy()
    error = np.sqrt(observed * (1 - observed) / bands["patients"].to_numpy())
    top = min(1.0, 1.1 * max(*bands["predicted"], *(observed + error)))
    with chart(panel=(4.4, 4.0)) as (figure, [axes]):
        axes.plot([0, top], [0, top], color=GREY, lw=1, ls="--")
        axes.errorbar(bands["predicted"], observed, error, fmt="o", color=BLUE, lw=1)
        axes.set(xlabel="predicted risk", ylabel="observed rate, with its standard error")
        axes.set_title(f"Calibration on {bands['patients'].sum():,} held-out patients")
    return figure


def effects_figure(rows: pl.DataFrame, title: str, patients: int) -> Figure:
    """The largest changes, from `feature, difference, lower, upper, crude_difference, caution`."""
    size = pl.col("difference").abs().fill_null(-1)
    size = pl.when(feature="outcome").then(np.inf).otherwise(size)
    rows = rows.filter(size.rank("ordinal", descending=True) <= MOST_ROWS)
    at = -np.arange(rows.height)
    with chart(panel=(7.0, 0.28 * rows.height + 1.7)) as (figure, [axes]):
        axes.axvline(0, color=INK, lw=0.8)
        axes.hlines(at, rows["lower"].to_numpy(), rows["upper"].to_numpy(), color=BLUE)
        axes.plot(rows["difference"], at, "o", color=BLUE, label="adjusted, with 95% interval")
        crude = rows["crude_difference"]
        axes.plot(
            crude, at, "x", color=VERMILION, ms=5, label="if the crude association were the effect"
        )
        labels = [
            shortened(name, 48)
            + (" (no estimate)" if change is None else " (caution)" if caution else "")
            for name, change, caution in rows["feature", "difference", "caution"].rows()
        ]
        axes.set_yticks(at, labels)
        axes.set(xlabel=f"change in rate over {patients:,} patients", ylim=(-rows.height, 1))
        axes.set_title(textwrap.fill(title, 64))
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def plans_figure(plans: pl.DataFrame) -> Figure:
    """The risk without and with each plan, from `patient_id, plan, risk, expected_shift`."""
    rows = plans.head(MOST_ROWS)
    if rows.is_empty():
        raise ClefError("There is nothing to draw: no plan lowers the risk.")
    at, expected = -np.arange(rows.height), rows["risk"] - rows["expected_shift"]
    with chart(panel=(8.5, 0.3 * rows.height + 1.6)) as (figure, [axes]):
        axes.hlines(at, expected, rows["risk"], color=GREY, lw=1)
        axes.plot(rows["risk"], at, "o", color=VERMILION, label="without the plan")
        axes.plot(expected, at, "o", color=BLUE, label="expected with the plan")
        axes.set_yticks(
            at, [f"{who}: {plan}" for who, plan in rows["patient_id", "plan"].rows()], size=8.5
        )
        axes.set(title="Plans", xlabel="predicted risk", xlim=(0, None), ylim=(-rows.height, 1))
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def _box(axes: Axes, x: float, y: float, text: str, fill: str) -> Text:
    frame = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": "none"}
    text = wrapped(text, _BOX_LETTERS)
    return axes.text(x, y, text, ha="center", va="center", size=9, bbox=frame, zorder=3)
