"""Which conditions move which variables: each common code, given in turn to a sample."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from clef.data.clock import Clock
from clef.editing.plans import Give
from clef.report.excerpt import Excerpt, later_by
from clef.report.style import DIVERGING, GREY, HOURS_AS_DAYS, INK, chart, shortened
from clef.run import Run

MOST_CODES, MOST_VARIABLES = 24, 20
LATER_TICKS = 4
LEAST_SIZE = 0.01


@dataclass(frozen=True)
class EffectMap:
    """`code, at, variable, difference, lower, upper, size, clear`.

    `size` is the difference in standard deviations of the variable, and an effect is `clear`
    when its 95% interval leaves out 0 and it is not vanishingly small.
    """

    table: pl.DataFrame
    cautions: list[str]

    @classmethod
    def of(cls, run: Run, sample: Excerpt) -> "EffectMap":
        """Give the usual dose at the last measurement, and look one and a few steps on."""
        schema = run.trained.schema
        reach = schema.reach(run.options.mode)
        gaps = {schema.tick, max(min(LATER_TICKS * schema.tick, reach), schema.tick)}
        at = dict.fromkeys(_roughly(gap, schema.clock) for gap in sorted(gaps))
        plans = {code: Give(code) for code in run.codes["code"][:MOST_CODES]}
        edited = sample.edit(run, list(at), plans=plans)
        scaling = schema.scaling
        deviation = (scaling.to_values(np.array(1.0)) - scaling.to_values(np.array(-1.0))) / 2
        spread = pl.col("variable").replace_strict(schema.variables, deviation)
        table = edited.summary.select(
            pl.col("plan").alias("code"),
            *("at", "variable", "difference", "lower", "upper"),
            size=(pl.col("difference") / spread).fill_nan(0),
        )
        signed = (pl.col("lower") > 0) | (pl.col("upper") < 0)
        table = table.with_columns(clear=signed & (pl.col("size").abs() >= LEAST_SIZE))
        return cls(table, edited.cautions)

    @property
    def clearest(self) -> pl.DataFrame:
        return self.table.filter("clear").sort(pl.col("size").abs(), descending=True).drop("clear")

    def plot(self) -> Figure:
        """Only clear effects take a colour."""
        size = pl.col("size").abs()
        strength = self.table.with_columns(size * pl.col("clear"))
        ranked = strength.sort("size", "variable", descending=[True, False])["variable"]
        variables = ranked.unique(maintain_order=True)[:MOST_VARIABLES].sort()
        codes = self.table["code"].unique(maintain_order=True)
        shown = self.table.filter(pl.col("variable").is_in(variables.implode()))
        limit = max(shown.select((size * pl.col("clear")).max()).item(), 0.05)
        times = shown.partition_by("at", as_dict=True)
        inches = (max(4.0, 0.2 * len(variables) + 1.4), 0.24 * len(codes) + 2.2)
        with chart(1, len(times), inches, sharey=True) as (figure, axes):
            for panel, ((at,), rows) in zip(axes, times.items(), strict=True):
                cells = rows.sort(pl.col("code").cast(pl.Enum(codes)), "variable")
                sizes, clear = (
                    cells[name].to_numpy().reshape(len(codes), -1) for name in ("size", "clear")
                )
                colours = np.where(clear, sizes, np.nan)
                image = panel.pcolormesh(colours, cmap=DIVERGING, vmin=-limit, vmax=limit)
                for (row, column), value in np.ndenumerate(colours):
                    sign = "·" if np.isnan(value) else "+" if value > 0 else "\N{MINUS SIGN}"
                    ink = GREY if np.isnan(value) else "white" if abs(value) > limit / 2 else INK
                    panel.text(column + 0.5, row + 0.5, sign, ha="center", va="center", color=ink)
                names = [shortened(name, 18) for name in variables]
                panel.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90)
                panel.set_yticks(np.arange(len(codes)) + 0.5, [shortened(c, 34) for c in codes])
                panel.set(title=f"At {at}", ylim=(len(codes), 0))
                panel.grid(False)
            figure.colorbar(image, ax=axes, label="Change, in SDs", aspect=30)
        return figure


def _roughly(gap: float, clock: Clock) -> str:
    if clock is Clock.TIMESTAMP and gap >= HOURS_AS_DAYS:
        return f"{float(f'{gap / 24:.2g}'):+g}d"
    return later_by(float(f"{gap:.2g}"), clock)
