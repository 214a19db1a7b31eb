"""Factual and edited paths, drawn over the cells' own embedding."""

import polars as pl
from matplotlib.figure import Figure

from clef.plots.style import INK, PALETTE, chart

MOST_POINTS = 20_000
_ARROW = {"arrowstyle": "-|>", "lw": 1.7, "shrinkA": 0, "shrinkB": 0}


def plot_paths(cells: pl.DataFrame, paths: pl.DataFrame, axis_names: tuple[str, str]) -> Figure:
    """`cells` has `x, y, day`. `paths` has `arm, path, x, y`, with each path's points in order."""
    with chart(panel=(7.2, 5.6)) as (figure, (axes,)):
        shown = cells.gather_every(1 + cells.height // MOST_POINTS)
        dots = axes.scatter(
            shown["x"], shown["y"], c=shown["day"], s=12, alpha=0.45, lw=0, rasterized=True
        )
        figure.colorbar(dots, label="day", shrink=0.6)
        for number, arm in enumerate(paths.partition_by("arm")):
            colour = PALETTE[number % len(PALETTE)] if number else INK
            for path in arm.partition_by("path"):
                points = path["x", "y"].to_numpy()
                axes.plot(*points[:-1].T, "o-", color=colour)
                arrow = _ARROW | {"color": colour}
                axes.annotate("", tuple(points[-1]), tuple(points[-2]), arrowprops=arrow)
                axes.update_datalim(points)
            axes.plot([], [], color=colour, label=arm["arm"][0])
        axes.set(
            title="Mean forecast paths from each day's cells",
            xlabel=axis_names[0],
            ylabel=axis_names[1],
        )
        axes.grid(False)
        axes.legend()
    return figure
