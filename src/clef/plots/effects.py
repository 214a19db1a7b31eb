"""Pictures of a table of effects: a forest plot, curves with their bands, and a map of verdicts."""

from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clef.plots.style import (
    BLUE,
    DIVERGING,
    GREY,
    INK,
    VERMILION,
    Chart,
    chart,
    look,
    shortened,
    with_unit,
)

CURVES_ACROSS = 3
MOST_CODES, MOST_VARIABLES = 24, 20
_COLOURS = {"raises": VERMILION, "lowers": BLUE}
_SIGNS = {"raises": "+", "lowers": "\N{MINUS SIGN}", "not detected": "·", "guess": "?"}


def plot_effects(rows: pl.DataFrame, curves: pl.DataFrame, time_unit: str) -> Figure:
    """A forest plot of `rows`, above a panel for each code and variable of `curves`.

    Both have the columns of `clef effects`. `rows` adds the variable's standard `deviation` and
    any `footnote`.
    """
    by_effect = curves.partition_by("code", "variable")
    across = min(len(by_effect), CURVES_ACROSS)
    down = ceil(len(by_effect) / CURVES_ACROSS)
    heights = [0.27 * rows.height + 1.3, 2.6 * down + 0.01]
    with look():
        figure = Chart(figsize=(11, sum(heights)), layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=heights)
        above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        _draw_forest(above.subplots(), rows, time_unit)
        if across:
            panels = list(below.subplots(down, across, squeeze=False).flat)
            for panel, curve in zip(panels, by_effect, strict=False):
                _draw_curve(panel, curve, time_unit)
            for unused in panels[len(by_effect) :]:
                unused.set_axis_off()
    return figure


def plot_verdicts(rows: pl.DataFrame) -> Figure:
    """A map of `code, variable, verdict, estimate, deviation`. Detected effects are coloured."""
    codes = rows["code"].unique(maintain_order=True)[:MOST_CODES]
    variables = rows["variable"].unique(maintain_order=True)[:MOST_VARIABLES].sort()
    shown = rows.filter(
        pl.col("code").is_in(codes.implode()), pl.col("variable").is_in(variables.implode())
    )
    cells = shown.sort(pl.col("code").cast(pl.Enum(codes)), "variable")
    size = pl.when(pl.col("verdict").is_in(list(_COLOURS))).then(
        pl.col("estimate") / pl.col("deviation")
    )
    sizes = cells.select(size).to_numpy().reshape(len(codes), -1)
    limit = float(np.nan_to_num(np.abs(sizes)).max(initial=0.05))
    inches = (0.3 * len(variables) + 4.5, 0.24 * len(codes) + 2)
    with chart(1, 1, inches) as (figure, [panel]):
        image = panel.pcolormesh(sizes, cmap=DIVERGING, vmin=-limit, vmax=limit)
        for ((row, column), value), verdict in zip(
            np.ndenumerate(sizes), cells["verdict"], strict=True
        ):
            ink = GREY if np.isnan(value) else "white" if abs(value) > limit / 2 else INK
            panel.text(
                column + 0.5,
                row + 0.5,
                _SIGNS.get(verdict, ""),
                ha="center",
                va="center",
                color=ink,
            )
        panel.set_xticks(
            np.arange(len(variables)) + 0.5, [shortened(v, 18) for v in variables], rotation=90
        )
        panel.set_yticks(np.arange(len(codes)) + 0.5, [shortened(code, 34) for code in codes])
        panel.set_ylim(len(codes), 0)
        panel.grid(False)
        figure.colorbar(image, ax=panel, label="Change, in SDs", aspect=30)
    return figure


def _draw_forest(panel: Axes, rows: pl.DataFrame, time_unit: str) -> None:
    names, figures = [], []
    if rows["variable"].n_unique() == 1:
        rows, change = rows.with_columns(deviation=1), _change_label(rows.row(0, named=True))
    else:
        change = "Change, in standard deviations of the variable"
    for place, row in enumerate(rows.iter_rows(named=True)):
        code, variable = shortened(row["code"], 34), shortened(row["variable"], 22)
        lag = f"{row['at']:g} {time_unit}".rstrip()
        names.append(f"{code} \N{RIGHTWARDS ARROW} {variable}, at {lag}")
        crude, estimate, lower, upper = (
            np.nan if row[name] is None else row[name] / row["deviation"]
            for name in ("crude", "estimate", "lower", "upper")
        )
        colour = _COLOURS.get(row["verdict"], GREY)
        panel.plot([lower, upper], [place, place], color=colour)
        panel.plot(estimate, place, "s", color=colour, markersize=5)
        panel.plot(crude, place, "o", color=GREY, mfc="none")
        number = "" if row["estimate"] is None else f"{row['estimate']:+.3g} "
        interval = "" if row["lower"] is None else f"({row['lower']:.3g} to {row['upper']:.3g}) "
        figures.append(f"{number}{interval}{row['verdict']}" + " †" * bool(row["footnote"]))
    panel.axvline(0, color=INK, linewidth=0.8)
    panel.set_yticks(range(len(names)), names)
    panel.secondary_yaxis("right").set_yticks(range(len(names)), figures)
    panel.set(
        ylim=(len(names) - 0.4, -0.6),
        xlabel=change + "".join(f"\n† {text}" for text in rows["footnote"].drop_nulls().unique()),
    )
    panel.set_title("One usual dose:  ■ adjusted, with its 95% interval   ○ crude")


def _draw_curve(panel: Axes, curve: pl.DataFrame, unit: str) -> None:
    row = curve.row(0, named=True)
    lags, estimate, lower, upper = (
        curve.select("at", "estimate", "lower", "upper").cast(pl.Float64).to_numpy().T
    )
    colour = _COLOURS.get(row["verdict"], GREY)
    panel.axhline(0, color=INK, linewidth=0.8)
    panel.plot(lags, estimate, color=colour, marker="s" if len(lags) == 1 else "")
    panel.fill_between(
        lags, lower, upper, color=colour, alpha=0.18, linewidth=0 if len(lags) > 1 else 3
    )
    # The band of a thinly measured end would flatten the rest.
    usual = ~(upper - lower > 3 * np.median(upper - lower))
    low, high = (
        np.nanmin([estimate, lower, 0 * lags], 0)[usual].min(),
        np.nanmax([estimate, upper, 0 * lags], 0)[usual].max(),
    )
    if high > low:
        panel.set_ylim(low - (high - low) / 10, high + (high - low) / 10)
    if lags[-1] > 30 * lags[0]:
        panel.set_xscale("log")
    dose = "" if row["dose"] is None else f" {row['dose']:.5g} {row['unit'] or ''}".rstrip()
    panel.set_title(shortened(row["code"].split("//")[-1], 30) + dose, fontsize=9.5)
    panel.set(xlabel=with_unit("Time since the dose", unit), ylabel=_change_label(row))


def _change_label(row: dict[str, Any]) -> str:
    return with_unit(f"Change in {shortened(row['variable'], 22)}", row["variable_unit"])
