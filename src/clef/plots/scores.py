"""Pictures of an evaluation."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from clef.plots.style import BLUE, GREY, HOURS_AS_DAYS, ORANGE, chart, shortened

MOST_NAMED = 30  # more variables than this are shown as a distribution
NOMINAL = 0.9
FEWEST_TARGETS = 20  # in a band of horizons, for it to be drawn
_MODELS = {"clef": ("Clef", BLUE, "o"), "VAR": ("VAR", ORANGE, "s")}
_RELATIVE = "MAE relative to the last value (lower is better)"


def plot_evaluation(variables: pl.DataFrame, horizons: pl.DataFrame, time_unit: str) -> Figure:
    """Error and the coverage of the intervals, by variable and by horizon.

    Both frames have `model, targets, relative_mae, coverage`, and `variable` or `horizon`.
    """
    variables = variables.drop_nulls("relative_mae")
    ours = variables.filter(model="clef").sort("relative_mae", descending=True)
    heights = [max(2.6, 0.2 * ours.height + 0.8) if ours.height <= MOST_NAMED else 2.8, 2.6]
    with chart(2, 2, (4.7, sum(heights) / 2 + 0.5), height_ratios=heights) as (figure, axes):
        errors, coverage, far_errors, far_coverage = axes
        horizons = horizons.filter(
            pl.col("targets") >= pl.col("targets").max().clip(upper_bound=FEWEST_TARGETS)
        )
        for model, (label, colour, marker) in _MODELS.items():
            scores = ours.select("variable").join(
                variables.filter(model=model), "variable", maintain_order="left"
            )
            _by_variable(errors, scores, "relative_mae", model)
            rows = horizons.filter(model=model)
            far_errors.plot(
                rows["horizon"], rows["relative_mae"], c=colour, marker=marker, label=label
            )
        _by_variable(coverage, ours, "coverage", "clef")
        rows = horizons.filter(model="clef")
        far_coverage.plot(rows["horizon"], rows["coverage"], "o-")

        reference: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
        errors.axvline(1, **reference)
        far_errors.axhline(1, label="last value, or the nominal 90%", **reference)
        coverage.axvline(NOMINAL, **reference)
        far_coverage.axhline(NOMINAL, **reference)
        covered = "Values inside the 90% interval"
        errors.set(title="Error by variable", xlabel=_RELATIVE)
        coverage.set(title="Calibration by variable", xlabel=covered)
        far_errors.set(title="Error by horizon", ylabel="Relative MAE")
        far_coverage.set(title="Calibration by horizon", ylabel=covered)
        coverage.set_xlim(min(0.7, coverage.get_xlim()[0]), 1.005)
        far_coverage.set_ylim(min(0.7, far_coverage.get_ylim()[0]), 1.005)
        coverage.xaxis.set_major_formatter(PercentFormatter(1, 0))
        far_coverage.yaxis.set_major_formatter(PercentFormatter(1, 0))
        for panel in (far_errors, far_coverage):
            _label_horizons(panel, rows["horizon"], time_unit)
        figure.legend(*far_errors.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def plot_recovery(effects: pl.DataFrame) -> Figure:
    """Each plan's `estimated` mean effect against the `true` one, for each `variable` it moves."""
    sizes = effects.group_by("variable").agg(pl.col("true").abs().max())
    names = sizes.sort("true", "variable", descending=[True, False])["variable"][:8]
    across = min(len(names), 4)
    with chart(-(-len(names) // across), across, (2.5, 2.5)) as (figure, axes):
        for panel, name in zip(axes, names, strict=False):
            rows = effects.filter(variable=name)
            panel.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
            panel.plot(rows["true"], rows["estimated"], "o", markersize=5, alpha=0.8)
            low, high = zip(panel.get_xlim(), panel.get_ylim(), strict=True)
            span = min(low), max(high)
            panel.set(xlim=span, ylim=span, title=shortened(name, 22))
            panel.set(xlabel="True effect", ylabel="Estimated effect")
        for unused in axes[len(names) :]:
            unused.set_axis_off()
    return figure


def _by_variable(panel: Axes, scores: pl.DataFrame, column: str, model: str) -> None:
    _, colour, marker = _MODELS[model]
    values = scores[column].to_numpy()
    if scores.height > MOST_NAMED:
        panel.ecdf(values, color=colour)
        panel.set_ylabel(f"Share of the {scores.height:,} variables at or below")
        return
    rows = np.arange(scores.height)
    panel.plot(values, rows, marker, color=colour, markersize=5)
    panel.set_yticks(rows, [shortened(name, 24) for name in scores["variable"]])
    panel.set_ylim(-0.7, scores.height - 0.3)


def _label_horizons(panel: Axes, horizons: pl.Series, unit: str) -> None:
    panel.set_xscale("log")
    ticks = horizons.gather_every(len(horizons) // 9 + 1)
    shown = ticks
    if unit == "hours" and ticks[len(ticks) // 2] >= HOURS_AS_DAYS:
        shown, unit = ticks / 24, "days"
    panel.set_xticks(ticks, [f"{tick:,.0f}" if tick >= 100 else f"{tick:.3g}" for tick in shown])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlabel(f"Time since the last measurement used, up to ({unit or 'data units'})")
