"""The chances of fates over an embedding, and factors ranked by how they change one."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clef.plots.cells import scatter
from clef.plots.style import BLUE, FAINT, GREY, INK, VERMILION, chart, shortened

MOST_FATES, MOST_FACTORS = 6, 40


def plot_fates(rows: pl.DataFrame, axis_names: tuple[str, str]) -> Figure:
    """`rows` has `x, y, plan, fate, value`: a chance or, under a plan, its change."""
    panels, is_change = rows.partition_by("plan", "fate"), rows["plan"][0] is not None
    reach = rows["value"].fill_nan(0).abs().to_numpy().max(initial=0.01)
    look = (
        {"cmap": "coolwarm", "vmin": -reach, "vmax": reach} if is_change else {"vmin": 0, "vmax": 1}
    )
    columns = 2 if len(panels) in (2, 4) else min(len(panels), 3)
    with chart(-(-len(panels) // columns), columns, (4.2, 3.7)) as (figure, every):
        for axes, own in zip(every, panels, strict=False):
            dots = scatter(axes, own.sort(pl.col("value").abs()), "value", axis_names, **look)
            under = f"\n{shortened(own['plan'][0], 40)}" if is_change else ""
            axes.set_title(shortened(own["fate"][0], 40) + under)
        label = "change in the chance of the fate" if is_change else "chance of the fate"
        figure.colorbar(dots, ax=every, label=label, shrink=0.7, format=PercentFormatter(1))
        for spare in every[len(panels) :]:
            spare.set_axis_off()
    return figure


def plot_ranking(rows: pl.DataFrame, fate: str, control: float | None) -> Figure:
    """`rows` has `edit, difference, lower, upper, basis, is_control`, the largest first."""
    rows = rows.head(MOST_FACTORS).with_row_index("place")
    kinds = {
        ("experiment", False): (BLUE, "an experiment"),
        ("never performed", False): (VERMILION, "never performed: a guess"),
        ("never performed", True): (GREY, "an unrelated factor"),
    }
    with chart(panel=(7.2, 1.5 + 0.22 * rows.height)) as (figure, (axes,)):
        if control:
            axes.axvspan(-control, control, color=FAINT, lw=0)
        axes.axvline(0, color=INK, lw=0.7)
        for (basis, is_control), (colour, label) in kinds.items():
            if (own := rows.filter(basis=basis, is_control=is_control)).height:
                axes.hlines(own["place"], own["lower"], own["upper"], color=colour)
                axes.plot(own["difference"], own["place"], "o", color=colour, label=label)
        axes.set_yticks(rows["place"], [shortened(edit, 36) for edit in rows["edit"]])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set(
            title=f"What moves cells towards {shortened(fate, 40)}",
            xlabel="Change in the chance of that fate, with its 95% interval",
            ylim=(rows.height - 0.5, -0.5),
        )
        axes.grid(False, axis="y")
        figure.legend(loc="outside lower center", ncols=3)
    return figure
