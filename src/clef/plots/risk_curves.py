"""The risk curves of an emulated trial."""

import textwrap

import polars as pl

from clef.plots.style import BLUE, GREY, INK, VERMILION, Chart, chart


def trial_figure(table: pl.DataFrame, title: str, caution: str | None) -> Chart:
    """Each strategy's risk and their difference, beside the naive ones.

    `table` has `time`, `difference, lower, upper`, and for `treated` and `untreated`: the risk,
    its `_lower` and `_upper` bounds, and its `naive_` form.
    """
    column = {cells.name: cells.to_numpy() for cells in table}
    time, estimated = column["time"], table["difference"].count() > 0
    with chart(columns=2, panel=(4.7, 4.2)) as (figure, [risks, differences]):
        arms = [("treated", BLUE, "start", "ever"), ("untreated", VERMILION, "don't", "never")]
        for arm, colour, strategy, naive in arms:
            if estimated:
                bounds = column[f"{arm}_lower"], column[f"{arm}_upper"]
                risks.fill_between(time, *bounds, color=colour, alpha=0.13, lw=0)
                risks.plot(time, column[arm], color=colour, label=strategy)
            label = f"naive: {naive} treated"
            risks.plot(time, column[f"naive_{arm}"], "--", color=colour, lw=1.1, label=label)
        risks.set(title="Cumulative risk of the outcome", ylim=(0, None))

        differences.axhline(0, color=GREY, lw=0.8)
        if estimated:
            bounds = column["lower"], column["upper"]
            differences.fill_between(
                time, *bounds, color=INK, alpha=0.1, lw=0, label="95% interval"
            )
            differences.plot(time, column["difference"], color=INK, label="difference")
        crude = column["naive_treated"] - column["naive_untreated"]
        differences.plot(time, crude, "--", color=GREY, lw=1.1, label="naive difference")
        differences.set_title("Difference in risk" if estimated else "Cannot be estimated")
        for axes in (risks, differences):
            axes.set(xlabel="days from the index event", xlim=(0, time[-1]))
        figure.suptitle(textwrap.fill(title, 90), weight="bold")
        heading = textwrap.fill(f"Caution: {caution}.", 120) if caution else None
        figure.legend(loc="outside lower center", ncols=4, title=heading)
    return figure
