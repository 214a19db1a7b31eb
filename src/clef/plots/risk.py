"""Pictures of chances: over time, and against what happened."""

from math import ceil

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clef.plots.style import BLUE, GREY, chart, shortened
from clef.plots.trajectory import LineStyle, add_legend, plan_styles

MOST_EVENTS = 12
_CHANCES = {"chance": "Chance at that time", "chance_so_far": "Chance by that time"}


def plot_chances(chances: pl.DataFrame, title: str, time_label: str) -> Figure:
    """From `event, plan, x, chance, chance_so_far`, with a null plan for no edit.

    A column `at` labels the places `x`.
    """
    events = chances["event"].unique(maintain_order=True)[:MOST_EVENTS]
    named = plan_styles(chances["plan"].drop_nulls().unique(maintain_order=True))
    styles: dict[str | None, LineStyle] = dict(named.items())
    styles[None] = {"color": BLUE, "marker": "o", "label": "factual" if styles else "usual care"}
    with chart(len(events), 2, (4.4, 2.2 + 0.6 / len(events)), sharex=True, sharey="row") as (
        figure,
        axes,
    ):
        for row, event in enumerate(events):
            for panel, (column, label) in zip(axes[2 * row :], _CHANCES.items(), strict=False):
                for plan, style in styles.items():
                    line = chances.filter(pl.col("plan").eq_missing(plan), event=event).sort("x")
                    size = 5 if line.height <= 15 else 0
                    panel.plot(line["x"].to_numpy(), line[column], markersize=size, **style)
                panel.set_ylabel(label)
                panel.yaxis.set_major_formatter(PercentFormatter(1))
            axes[2 * row].set_title(shortened(event, 48))
            axes[2 * row].set_ylim(0, min(max(1.05 * panel.get_ylim()[1], 0.05), 1.02))
        for panel in axes[-2:]:
            panel.set_xlabel(time_label)
            if "at" in chances:
                places = chances.group_by("at").agg(pl.col("x").mean()).sort("x")
                is_short = (places["at"].str.len_chars() <= 8).all()
                ticks = places.gather_every(ceil(places.height / (6 if is_short else 2)))
                panel.set_xticks(ticks["x"], ticks["at"])
        figure.suptitle(title, x=0.01, ha="left")
        add_legend(figure, axes)
    return figure


def plot_calibration(bins: pl.DataFrame) -> Figure:
    """From `event, chance, observed, lower, upper`: a row for each band of forecast chances."""
    events = bins["event"].unique(maintain_order=True)[:MOST_EVENTS]
    across = min(len(events), 3)
    with chart(ceil(len(events) / across), across, (3.6, 3.5)) as (figure, axes):
        for panel, event in zip(axes, events, strict=False):
            rows = bins.filter(event=event)
            top = min(1.05 * rows.select("chance", "upper").to_numpy().max(), 1.02)
            panel.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
            panel.vlines(rows["chance"], rows["lower"], rows["upper"], color=BLUE, alpha=0.5)
            panel.plot(rows["chance"], rows["observed"], "o-", clip_on=False)
            panel.set(xlim=(0, top), ylim=(0, top), title=shortened(event, 34))
            panel.set(xlabel="Forecast chance", ylabel="Share that happened")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_formatter(PercentFormatter(1))
        for unused in axes[len(events) :]:
            unused.set_axis_off()
        figure.suptitle("Calibration, with 95% intervals", x=0.01, ha="left")
    return figure
