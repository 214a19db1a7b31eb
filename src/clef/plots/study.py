"""The pictures of a cohort study."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text

from clef.errors import ClefError
from clef.plots.style import BLUE, FAINT, GREEN, GREY, INK, ORANGE, PURPLE, VERMILION, chart
from clef.seqcf import summaries
from clef.seqcf.cohort.study import PERIODS, split_feature

if TYPE_CHECKING:
    from clef.seqcf.models.dependency import Graph
    from clef.seqcf.models.risk import Performance
    from clef.seqcf.questions.simulation import Simulation

MOST_ROWS, MOST_CASCADES, MOST_EDGES, MOST_CONCEPTS = 24, 4, 32, 22
_ROLE_FILLS = {
    "immutable": "#F6D9C6",
    "controllable": "#CDE4F2",
    "intervention": "#C9EBDF",
    "unclassified": FAINT,
}
_EDGE_COLOURS = {
    "forced": PURPLE,
    "pathway": GREEN,
    "adjusted": ORANGE,
    "learned": BLUE,
    "persistence": GREY,
}


def persistence_figure(persistence: pl.DataFrame) -> Figure:
    """The paper's Figure 1."""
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
                f"{name}\n{ratio:.1f}\N{MULTIPLICATION SIGN}{'*' if note else ''}"
                for name, ratio, note in pairs
            ],
        )
        axes.set(
            title="Chronic diagnoses persist",
            ylabel="share coded in Last",
            xlabel=summaries.ZERO_CELL if rows["note"].count() else "",
        )
        axes.margins(y=0.12)
        axes.grid(axis="x", visible=False)
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def cascade_figure(steps: pl.DataFrame) -> Figure:
    """The paper's Figure 2, for the first few cascades."""
    chains = steps.partition_by("rank")[:MOST_CASCADES]
    if not chains:
        raise ClefError("There is nothing to draw: no cascade was found. Name one with --path.")
    longest = max(chain.height for chain in chains)
    with chart(panel=(3.3 * longest + 1.4, 0.8 * len(chains) + 1.0)) as (figure, [axes]):
        for row, chain in enumerate(chains):
            names = [*chain["source"], chain["target"][-1]]
            at = np.linspace(0, longest, len(names))
            boxes = [
                _box(
                    axes,
                    x,
                    -row,
                    _two_lines(name),
                    FAINT if name != "outcome" else _ROLE_FILLS["immutable"],
                )
                for x, name in zip(at, names, strict=True)
            ]
            for index, step in enumerate(chain.to_dicts()):
                ends = {
                    "patchA": boxes[index].get_bbox_patch(),
                    "patchB": boxes[index + 1].get_bbox_patch(),
                }
                sure = step["lower"] is not None and not step["lower"] <= 1 <= step["upper"]
                arrow = {
                    "arrowstyle": "-|>",
                    "color": VERMILION if sure else GREY,
                    "lw": 1.6,
                    **ends,
                }
                axes.annotate(
                    "", (at[index + 1], -row), (at[index], -row), arrowprops=arrow, zorder=4
                )
                middle = (at[index] + at[index + 1]) / 2
                axes.text(
                    middle,
                    0.07 - row,
                    f"RR {summaries.ratio(step)}",
                    ha="center",
                    va="bottom",
                    weight="bold",
                    size=9,
                )
                axes.text(
                    middle,
                    -0.07 - row,
                    f"adjusted {summaries.ratio(step, 'adjusted_')}",
                    ha="center",
                    va="top",
                    size=8,
                    color=GREY,
                )
        axes.set(xlim=(-0.22, longest + 0.22), ylim=(0.5 - len(chains), 0.5))
        axes.set_title("Relative risk at each step (grey arrow: the 95% interval includes 1)")
        axes.axis("off")
        if chains[0].height > 1:
            first, middle = chains[0]["source"][0], chains[0]["source"][-1]
            contrast = (
                f"Naive: remove {middle}, as if {first} had not led to it.\n"
                f"Sequential: intervene early, and let the change propagate to {middle}."
            )
            figure.supxlabel(contrast, size=9)
    return figure


def graph_figure(graph: "Graph") -> Figure:
    """A row for each concept and a column for each period, with the strongest edges."""
    nodes = {node.name: node for node in graph.nodes}
    edges, concepts = _strongest_edges(graph)
    total = graph.edges.filter(pl.col("target") != "outcome").height
    shown = [node for node in graph.nodes if node.concept in concepts]
    by_role = sorted(shown, key=lambda node: list(_ROLE_FILLS).index(node.role))
    rows = {concept: -row for row, concept in enumerate(dict.fromkeys(n.concept for n in by_role))}
    periods = sorted({node.period for node in shown})
    with chart(panel=(9.5, 0.42 * len(rows) + 1.9)) as (figure, [axes]):
        for node in shown:
            _box(
                axes,
                periods.index(node.period),
                rows[node.concept],
                node.concept,
                _ROLE_FILLS[node.role],
            )
        for edge in edges:
            source, target = nodes[edge["source"]], nodes[edge["target"]]
            start, end = periods.index(source.period), periods.index(target.period)
            # An edge that skips a period, or stays inside one, bows around the boxes between.
            bow = {0: -0.5, 1: 0.0, 2: -0.07}[end - start]
            arrow = {
                "arrowstyle": "-|>",
                "color": _EDGE_COLOURS[edge["kind"]],
                "alpha": 0.3 if source.concept == target.concept else 0.8,
                "lw": 1.1,
                "shrinkA": 0,
                "shrinkB": 0,
                "connectionstyle": f"arc3,rad={bow}",
            }
            tip = end + (0.13 if end == start else -0.13), rows[target.concept]
            axes.annotate("", tip, (start + 0.13, rows[source.concept]), arrowprops=arrow, zorder=1)
        for column, period in enumerate(periods):
            axes.text(column, 0.9, PERIODS[period].title(), ha="center", weight="bold")
        axes.set(xlim=(-0.25, max(len(periods), 2) - 0.75), ylim=(0.4 - len(rows), 1.4))
        axes.set_title(f"{len(edges):,} of {total:,} edges (those to the outcome aside)")
        axes.axis("off")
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


def _strongest_edges(graph: "Graph") -> tuple[list[dict], set[str]]:
    """Edges between concepts, declared ones first; then each drawn concept's own continuity."""
    nodes = {node.name: node for node in graph.nodes}
    chronic = [node.name for node in graph.nodes if node.role == "immutable"]
    surest = pl.max_horizontal(pl.col("lower"), 1 / pl.col("upper")).fill_null(0)
    ranked = graph.edges.filter(pl.col("target") != "outcome").sort(
        pl.col("target").is_in(chronic), pl.col("kind") == "learned", -surest
    )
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
    skips = 2 if any(node.period == 1 for node in graph.nodes) else 3
    within = [
        edge
        for edge in within
        if nodes[edge["source"]].concept in concepts
        and nodes[edge["target"]].period - nodes[edge["source"]].period < skips
    ]
    return within + between, concepts


def calibration_figure(performance: "Performance") -> Figure:
    bands = pl.DataFrame(performance.calibration)
    observed = bands["observed"].to_numpy()
    error = np.sqrt(observed * (1 - observed) / bands["patients"].to_numpy())
    top = min(1.0, 1.1 * max(*bands["predicted"], *(observed + error)))
    with chart(panel=(4.4, 4.0)) as (figure, [axes]):
        axes.plot([0, top], [0, top], color=GREY, lw=1, ls="--")
        axes.errorbar(bands["predicted"], observed, error, fmt="o", color=BLUE, lw=1)
        axes.set(xlabel="predicted risk", ylabel="observed rate, with its standard error")
        axes.set_title(f"Calibration on {performance.held_out:,} held-out patients")
    return figure


def effects_figure(simulation: "Simulation") -> Figure:
    """Each feature that may change, with the crude difference for contrast."""
    drugs = {key[0] for name in simulation.settings if (key := split_feature(name))}
    # Going on with the same drug is the largest change, and the least telling.
    own = [name for name in simulation.on_path if (split_feature(name) or [name])[0] in drugs]
    rows = simulation.detailed().filter(~pl.col("feature").is_in(own))
    size = pl.when(feature="outcome").then(np.inf).otherwise(pl.col("difference").abs())
    rows = rows.filter(size.rank("ordinal", descending=True) <= MOST_ROWS)
    at, share = -np.arange(rows.height), simulation.changed / simulation.patients
    with chart(panel=(7.0, 0.28 * rows.height + 1.7)) as (figure, [axes]):
        axes.axvline(0, color=INK, lw=0.8)
        axes.hlines(at, rows["lower"], rows["upper"], color=BLUE)
        axes.plot(rows["difference"], at, "o", color=BLUE, label="adjusted, with 95% interval")
        crude = (rows["crude_as_asked"] - rows["crude_others"]) * share
        axes.plot(
            crude, at, "x", color=VERMILION, ms=5, label="if the crude association were the effect"
        )
        axes.set_yticks(at, rows["feature"])
        axes.set(
            xlabel=f"change in rate over {simulation.patients:,} patients", ylim=(-rows.height, 1)
        )
        axes.set_title(textwrap.fill(f"What if we {summaries.question(simulation)}?", 64))
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def plans_figure(plans: pl.DataFrame) -> Figure:
    rows = plans.head(MOST_ROWS)
    if rows.is_empty():
        raise ClefError("There is nothing to draw: no plan lowers the risk.")
    at, expected = -np.arange(rows.height), rows["risk"] - rows["expected_shift"]
    with chart(panel=(8.5, 0.3 * rows.height + 1.6)) as (figure, [axes]):
        axes.hlines(at, expected, rows["risk"], color=GREY, lw=1)
        axes.plot(rows["risk"], at, "o", color=VERMILION, label="as it was")
        axes.plot(expected, at, "o", color=BLUE, label="expected with the plan")
        axes.set_yticks(
            at, [f"{who}: {plan}" for who, plan in rows["patient_id", "plan"].rows()], size=8.5
        )
        axes.set(title="Plans", xlabel="predicted risk", xlim=(0, None), ylim=(-rows.height, 1))
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def _two_lines(name: str) -> str:
    key = split_feature(name)
    return f"{key[0]}\n{PERIODS[key[1]].title()}" if key else name


def _box(axes: Axes, x: float, y: float, text: str, fill: str) -> Text:
    frame = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": "none"}
    return axes.text(x, y, text, ha="center", va="center", size=9, bbox=frame, zorder=3)
