"""What `risk` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from clef.inference.chances import Chances
from clef.inference.events import Event
from clef.inference.request import Request
from clef.inference.usage import PlanUsage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Risk:
    request: Request
    events: Sequence[Event]
    factual: Sequence[Chances]  # by event
    arms: Mapping[str, Sequence[Chances]]  # by plan; none without edits
    usage: PlanUsage
    cautions: list[str]
    is_of_cells: bool  # whose means are of those with an answer

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, time, event, chance, chance_so_far`.

        With edits each chance comes as `factual_...` and `edited_...`, and with several plans a
        last column `plan` names each.
        """
        table = self._by_query.drop("at")
        return table.drop("plan") if len(self.arms) == 1 else table

    @cached_property
    def summary(self) -> pl.DataFrame:
        """`event, at, subjects`, then the means of `table`'s chances. With edits, `plan` leads."""
        keys, chance = ["plan"] * bool(self.arms) + ["event", "at"], pl.col("^.*chance.*$")
        rows = self._by_query.with_columns(pl.col("at").cast(pl.Enum(self.request.groups.labels)))
        # Subjects with no last value are left out, but an unknown effect leaves no mean.
        known = rows.drop_nulls("factual_chance" if self.arms else "chance")
        known = known.drop_nulls() if self.is_of_cells else known
        means = known.group_by(keys, maintain_order=True).agg(
            pl.col("subject_id").n_unique().alias("subjects"),
            chance.fill_null(np.nan).mean().fill_nan(None),
        )
        texts = pl.col("event").cast(pl.Enum([event.text for event in self.events]))
        order = [pl.col("plan").cast(pl.Enum(list(self.arms)))] * bool(self.arms)
        return means.sort(*order, texts, "at").with_columns(pl.col("at").cast(pl.String))

    def plot(self, subject: int | str | None = None) -> "Figure":
        """Each event's chances over time, for one subject or as means over the cohort."""
        from clef.inference.figures import risk_figure

        return risk_figure(self.request, self._by_query, subject)

    @cached_property
    def _by_query(self) -> pl.DataFrame:
        request, texts = self.request, pl.Series("event", [event.text for event in self.events])
        query, event = np.divmod(np.arange(len(request.time) * len(texts)), len(texts))
        keys = request.keys.with_columns(at=request.label)[query].hstack([texts.gather(event)])
        if not self.arms:
            return keys.hstack(_columns(self.factual, ""))
        factual = _columns(self.factual, "factual_")
        return pl.concat(
            keys.hstack([*factual, *_columns(arm, "edited_")]).with_columns(plan=pl.lit(plan))
            for plan, arm in self.arms.items()
        )

    def __repr__(self) -> str:
        return repr(self.table)


def _columns(by_event: Sequence[Chances], prefix: str) -> list[pl.Series]:
    stacked = np.stack(by_event, axis=2)
    return [
        pl.Series(prefix + name, values.ravel(), nan_to_null=True)
        for name, values in zip(Chances._fields, stacked, strict=True)
    ]
