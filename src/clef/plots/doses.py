"""The picture of a dose's chances."""

from collections.abc import Mapping
from math import ceil

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clef.plots.style import BLUE, GREY, VERMILION, chart, shortened
from clef.plots.trajectory import LineStyle, add_legend, query_label

MOST_PANELS = 6
MOST_LINES = 40
_ONE_SUBJECT: LineStyle = {"color": GREY, "alpha": 0.35, "linewidth": 0.7, "label": "one subject"}
_BEST: LineStyle = {"color": VERMILION, "label": "best dose"}


def plot_doses(
    rows: pl.DataFrame, title: str, dose_label: str, target: str, units: Mapping[str, str]
) -> Figure:
    """From `subject_id, at, dose, chance, best`, with a panel for each `at`."""
    queries = rows.partition_by("at")[:MOST_PANELS]
    across, doses = min(len(queries), 3), rows["dose"].unique().sort()
    shown = doses.gather_every(1 + (len(doses) > 8))
    size = (5.6 if across == 1 else 4.0, 3.6)
    with chart(ceil(len(queries) / across), across, size, sharey=True) as (figure, axes):
        for panel, query in zip(axes, queries, strict=False):
            subjects = query.partition_by("subject_id")
            is_cohort = len(subjects) > 1
            subjects = subjects[:: ceil(len(subjects) / MOST_LINES)]
            for own in subjects if is_cohort else ():
                panel.plot(own["dose"], own["chance"], **_ONE_SUBJECT)
            mean = query.group_by("dose").agg(pl.mean("chance")).sort("dose")
            label = "mean of all subjects" if is_cohort else "chance"
            panel.plot(mean["dose"], mean["chance"], "o-", color=BLUE, label=label)
            best, size_of_mark = pl.concat(subjects).filter("best"), 4 if is_cohort else 9
            panel.plot(best["dose"], best["chance"], "D", markersize=size_of_mark, **_BEST)
            panel.set_xticks(shown, [f"{dose:g}" if dose else "none" for dose in shown])
            when = query_label(query["at"], units, f"At {query['at'][0]}")
            panel.set(title=when, xlabel=dose_label, ylim=(-0.02, 1.02))
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        for panel in axes[::across]:
            panel.set_ylabel(f"Chance of {shortened(target, 36)}")
        for unused in axes[len(queries) :]:
            unused.set_axis_off()
        figure.suptitle(title, x=0.01, ha="left")
        add_legend(figure, axes)
    return figure
