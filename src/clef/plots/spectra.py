"""Error against the overlap between training and test subjects."""

from collections.abc import Mapping

import polars as pl
from matplotlib.figure import Figure

from clef.plots.style import GREY, chart


def plot_spectrum(splits: pl.DataFrame, areas: Mapping[str, float]) -> Figure:
    """`splits` has `head, overlap, relative_mae`, and `areas` each head's area under its curve."""
    with chart() as (figure, (axes,)):
        for head, area in areas.items():
            rows = splits.filter(head=head).sort("overlap")
            axes.plot(rows["overlap"], rows["relative_mae"], "o-", label=f"{head}: area {area:.3f}")
        axes.axhline(1, color=GREY, linestyle=":", label="last value")
        axes.set(
            title="Error as test subjects differ more from training subjects",
            xlabel="share of test subjects with a neighbour in training",
            ylabel="relative MAE",
            xlim=(1.03, -0.03),
        )
        axes.legend()
    return figure
