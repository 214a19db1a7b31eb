"""A plan's edits as arrays over the subjects of a request."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from clef.data.doses import Doses
from clef.data.histories import Histories
from clef.editing.plans import Edit, Give, Scale, Withhold
from clef.editing.request import Request, variable_index


class Factor(NamedTuple):
    variable: int
    factor: float
    start: np.ndarray  # [N]


@dataclass(frozen=True)
class Changes:
    given: Doses
    withheld: Doses
    course: Doses  # every dose of the edited world, recorded ones too
    factors: list[Factor]
    start: np.ndarray  # [N] each subject's earliest edit; infinite where there is none
    cautions: list[str]

    @classmethod
    def of(cls, edits: list[Edit], request: Request, histories: Histories) -> "Changes":
        subjects, schema = np.arange(len(request.ids)), histories.schema
        first_query = request.time[np.searchsorted(request.subject, subjects)]
        usual_start = histories.rows.times[histories.origins(subjects, first_query)]
        usual_start = np.where(
            np.isfinite(usual_start), usual_start, np.nextafter(first_query, -np.inf)
        )

        given, factors, cautions = [], [], []
        start, withheld = np.full(len(subjects), np.inf), np.zeros(len(histories.codes), bool)
        owners, times = histories.conditions.owners, histories.conditions.times
        for edit in edits:
            at = usual_start if edit.at is None else request.times_of(edit.at)
            start = np.minimum(start, at)
            if isinstance(edit, Scale):
                column = variable_index(edit.variable, schema.variables, f"The edit '{edit}'")
                factors.append(Factor(column, edit.factor, at))
                continue
            code = schema.vocabulary.find(edit.code)
            if isinstance(edit, Withhold):
                matching = (histories.codes == code) & (times >= at[owners])
                withheld |= matching
                if not matching.any():
                    cautions.append(
                        f"'{edit}' changes nothing: no subject has that code from then on."
                    )
                continue
            cautions.extend(_dose_cautions(edit, schema.vocabulary.table["dose"][code]))
            dose = np.array([np.nan if edit.dose is None else edit.dose])
            _, amount = schema.vocabulary.encode(schema.vocabulary.table["code"][[code]], dose)
            ones = np.ones_like(subjects)
            given.append(Doses(subjects, at, code * ones, amount * ones))
        recorded, added = Doses.recorded(histories), Doses.joined(given)
        course = Doses.joined([recorded.take(~withheld), added.take(added.amount > 0)])
        return cls(added, recorded.take(withheld), course, factors, start, cautions)

    @property
    def doses(self) -> Doses:
        """Those given or withheld."""
        return Doses.joined([self.given, self.withheld])


def new_codes(edits: Iterable[Edit], request: Request) -> pl.DataFrame:
    """`code, description` of the codes to give that the run does not know."""
    vocabulary = request.schema.vocabulary
    named = [
        (e.code, e.description)
        for e in edits
        if isinstance(e, Give) and vocabulary.is_new(e.code, e.description)
    ]
    return pl.DataFrame(named, {"code": pl.String, "description": pl.String}, orient="row")


def _dose_cautions(edit: Give, usual: float | None) -> list[str]:
    if not edit.dose:
        return []
    if usual is None:
        return [f"The training data has no doses of {edit.code!r}, so the dose is ignored."]
    if not 0.2 <= edit.dose / usual <= 5:
        return [f"The dose in '{edit}' is far from the usual one in training, {usual:g}."]
    return []
