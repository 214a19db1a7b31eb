"""Which of the doses in the data is likeliest to bring each subject into a range."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from clef.effects.fitted import Effects
from clef.effects.table import INDICATION_NOTE, effect_table
from clef.effects.verdicts import DETECTED, Verdict
from clef.features.schema import Schema
from clef.inference.request import Request
from clef.inference.targets import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORTHWHILE = 0.01  # a larger dose must add this much to the chance
NONE = "none"
SUSPECT = "it may be confounding by indication"


@dataclass(frozen=True, repr=False)
class DoseChoice:
    """Q queries at K doses, of which the first is 0."""

    request: Request
    code: str
    unit: str | None
    target: Target
    doses: np.ndarray  # [K]
    chances: np.ndarray  # [Q, K]
    is_established: np.ndarray  # [Q] whether the code's effect is, at that lag
    cautions: list[str]

    @cached_property
    def best(self) -> np.ndarray:
        """[Q] the place of the least dose whose chance is about the highest."""
        chances = np.nan_to_num(self.chances, nan=-1)
        is_enough = chances >= chances.max(1, keepdims=True) - WORTHWHILE
        return is_enough.argmax(1) * self.is_established

    @cached_property
    def table(self) -> pl.DataFrame:
        """`subject_id, time, dose, chance, best`. One row of each query is best: 0 means none."""
        return self._by_query.drop("at")

    @cached_property
    def summary(self) -> pl.DataFrame:
        """`at, dose, subjects, chance, best`: the mean chance, and for how many it is best."""
        labels = pl.col("at").cast(pl.Enum(self.request.groups.labels))
        means = self._by_query.group_by("at", "dose").agg(
            subjects=pl.len(),
            chance=pl.col("chance").fill_null(np.nan).mean().fill_nan(None),
            best=pl.sum("best"),
        )
        return means.sort(labels, "dose")

    @cached_property
    def best_doses(self) -> pl.DataFrame:
        """`subject_id, time, dose, answer, chance, chance_with_none`, with a row for each query."""
        answers = pl.Series([self.name_of(dose) for dose in self.doses])
        chance = np.take_along_axis(self.chances, self.best[:, None], 1)[:, 0]
        return self.request.keys.with_columns(
            dose=self.doses[self.best],
            answer=answers.gather(self.best),
            chance=pl.Series(chance, nan_to_null=True),
            chance_with_none=pl.Series(self.chances[:, 0], nan_to_null=True),
        )

    def name_of(self, dose: float) -> str:
        return f"{dose:g} {self.unit or ''}".strip() if dose else NONE

    def plot(self, subject: int | str | None = None) -> "Figure":
        """The chance at each dose, for one subject or for the cohort."""
        from clef.inference.figures import dose_figure

        return dose_figure(
            self.request, self._by_query, subject, self.code, self.unit, self.target.text
        )

    @cached_property
    def _by_query(self) -> pl.DataFrame:
        query, place = np.divmod(np.arange(self.chances.size), len(self.doses))
        return self.request.keys.with_columns(at=self.request.label)[query].with_columns(
            dose=self.doses[place],
            chance=pl.Series(self.chances.ravel(), nan_to_null=True),
            best=place == self.best[query],
        )

    def __repr__(self) -> str:
        return repr(self.table)


def effect_verdicts(
    effects: Effects, schema: Schema, code: int, variable: int, lags: np.ndarray
) -> np.ndarray:
    """[Q] of the usual dose, as `effects` gives them, or SUSPECT where it flags them."""
    found = np.full(len(lags), Verdict.CANNOT_BE_ESTIMATED, dtype=object)
    distinct, place = np.unique(lags[lags > 0], return_inverse=True)
    if len(distinct):
        table = effect_table(effects, schema, [code], [variable], distinct)
        is_flagged = table["note"].eq_missing(INDICATION_NOTE)
        found[lags > 0] = np.where(is_flagged, SUSPECT, table["verdict"])[place]
    return found


def unestablished_cautions(
    request: Request, verdicts: np.ndarray, code: str, variable: str
) -> Iterator[str]:
    if (is_open := ~np.isin(verdicts, DETECTED)).any():
        labels = request.label.filter(is_open).unique(maintain_order=True)
        yield (
            f"The effect of {code!r} on {variable} is not established at "
            f"{', '.join(labels.head(5))}{' and more' * (len(labels) > 5)} "
            f"({', '.join(sorted(set(verdicts[is_open])))}), so the best dose there is none."
        )
