"""A search's trials in order, and which options mattered."""

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clef.plots.style import BLUE, GREY, INK, VERMILION, chart

SCORE = "validation relative MAE"
MARKS = {"pruned": (GREY, "x"), "complete": (BLUE, "o"), "defaults": (VERMILION, "D")}
LOGARITHMIC = ("learning_rate", "weight_decay")


def plot_history(trials: pl.DataFrame) -> Figure:
    with chart() as (figure, (axes,)):
        whole = trials.filter(pl.col("state") != "pruned")
        best = whole["relative_mae"].cum_min()
        ends = [*whole["trial"], trials["trial"][-1]]
        axes.step(ends, [*best, best[-1]], where="post", color=INK, lw=1, label="best so far")
        _mark_trials(axes, trials, "trial")
        axes.set(title=f"The best of {len(trials)} trials: {best[-1]:.4f}", xlabel="trial")
        axes.set_ylabel(SCORE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside lower center", ncols=4)
    return figure


def plot_importance(trials: pl.DataFrame, shares: dict[str, float]) -> Figure:
    """Each option's share, then the scores against each option."""
    rows = 1 + (len(shares) > 2)
    with chart(rows, 1 + len(shares) // rows, (3.4, 2.7)) as (figure, (bars, *panels)):
        bars.barh(list(shares), list(shares.values()), color=BLUE)
        bars.invert_yaxis()
        bars.set(title="What mattered" if shares else "Too few trials to tell", xlim=(0, 1))
        bars.set_xlabel("share of the differences in score")
        for axes, option in zip(panels, shares, strict=False):
            _mark_trials(axes, trials, option)
            axes.set(
                xlabel=option, ylabel=SCORE, xscale="log" if option in LOGARITHMIC else "linear"
            )
        for axes in panels[len(shares) :]:
            axes.remove()
        if shares:
            figure.legend(
                *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3
            )
    return figure


def _mark_trials(axes: Axes, trials: pl.DataFrame, column: str) -> None:
    for state, (colour, marker) in MARKS.items():
        if len(rows := trials.filter(state=state).drop_nulls("relative_mae")):
            axes.plot(rows[column], rows["relative_mae"], marker, color=colour, label=state)
