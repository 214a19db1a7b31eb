"""Factual and edited paths, and the shifts between them, drawn over the cells' own embedding."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from clef.plots.style import FAINT, INK, PALETTE, chart, shortened

MOST_POINTS, MOST_PLANS, MOST_CLUSTERS = 20_000, 3, 30
_ARROW = {"arrowstyle": "-|>", "lw": 1.7, "shrinkA": 0, "shrinkB": 0}
_BEHIND_TEXT = {"fc": "white", "ec": "none", "alpha": 0.7, "pad": 1}


def plot_paths(
    cells: pl.DataFrame,
    paths: pl.DataFrame,
    shifts: Mapping[str, pl.DataFrame],
    axis_names: tuple[str, str],
    are_named: bool,
) -> Figure:
    """`cells` has `x, y, day`. `paths` has `arm, path, x, y`, with each path's points in order.

    Each plan's shifts have `x, y, dx, dy, size, cluster`, and the clusters may be named.
    """
    count = 1 + len(shifts)
    with chart((count + 1) // 2, min(count, 2), (6.4, 5.2)) as (figure, (axes, *others)):
        figure.colorbar(
            scatter(axes, cells, "day", axis_names, alpha=0.45), label="day", shrink=0.6
        )
        for number, arm in enumerate(paths.partition_by("arm")):
            colour = PALETTE[(number - 1) % len(PALETTE)] if number else INK
            for path in arm.partition_by("path"):
                points = path["x", "y"].to_numpy()
                axes.plot(*points[:-1].T, "o-", color=colour)
                arrow = _ARROW | {"color": colour}
                axes.annotate("", tuple(points[-1]), tuple(points[-2]), arrowprops=arrow)
                axes.update_datalim(points)
            axes.plot([], [], color=colour, label=shortened(arm["arm"][0], 50))
        axes.set_title("Mean forecast paths from each day's cells")
        axes.legend()
        for panel, (plan, rows) in zip(others, shifts.items(), strict=False):
            dots = scatter(panel, rows, "size", axis_names, cmap="YlOrRd", vmin=0)
            figure.colorbar(dots, label="size of the shift, in log expression", shrink=0.6)
            _draw_shifts(panel, rows.drop_nans(), are_named)
            panel.set_title(f"Shift by the last query: {shortened(plan, 36)}")
        for spare in others[len(shifts) :]:
            spare.remove()
    return figure


def scatter(
    axes: Axes, cells: pl.DataFrame, colour: str, axis_names: tuple[str, str], **look: Any
) -> PathCollection:
    """Cells at `x, y`, coloured by a column. Those with no value are grey."""
    shown = cells.gather_every(1 + cells.height // MOST_POINTS).fill_nan(None)
    blank, known = shown.filter(pl.col(colour).is_null()), shown.drop_nulls(colour)
    common: dict[str, Any] = {"s": 12, "lw": 0, "rasterized": True}
    axes.scatter(blank["x"], blank["y"], color=FAINT, **common)
    axes.set(xlabel=axis_names[0], ylabel=axis_names[1], xticks=[], yticks=[])
    return axes.scatter(known["x"], known["y"], c=known[colour], **common | look)


def _draw_shifts(axes: Axes, rows: pl.DataFrame, are_named: bool) -> None:
    means = (
        rows.drop_nulls("cluster").group_by("cluster").agg(pl.mean("x", "y", "dx", "dy"), pl.len())
    )
    for name, x, y, dx, dy, _ in means.sort("len", "cluster").tail(MOST_CLUSTERS).rows():
        axes.plot(x, y, "o", color=INK, ms=3)
        axes.annotate("", (x + dx, y + dy), (x, y), arrowprops=_ARROW | {"color": INK, "lw": 1.1})
        axes.update_datalim([(x + dx, y + dy)])
        if are_named:
            place: Any = {"xytext": (3, 3), "textcoords": "offset points"}
            axes.annotate(shortened(name, 20), (x, y), size=8, bbox=_BEHIND_TEXT, **place)
    axes.autoscale_view()
