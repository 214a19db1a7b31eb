"""A plan's edits as arrays over the subjects of a request, and their effect on forecasts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from clef.data.batches import Pairs, floats, integers
from clef.data.exposure import CodeTensors
from clef.data.histories import Histories
from clef.data.trajectories import Timeline, offsets, ranges
from clef.data.treatments import REPLICATES, Given, Links
from clef.editing.forecast import traits
from clef.editing.plans import Edit, Give, Scale, Withhold
from clef.editing.request import Request, variable_index
from clef.training.trained import Trained


class Doses(NamedTuple):
    """Conditions added (sign 1) or taken away (sign -1), in any order."""

    owner: np.ndarray
    time: np.ndarray
    code: np.ndarray  # rows of the vocabulary
    amount: np.ndarray
    sign: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Doses"]) -> "Doses":
        nothing = [np.empty(0, dtype) for dtype in (int, float, int, float, int)]
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Factor(NamedTuple):
    variable: int
    factor: float
    start: np.ndarray  # [N]


@dataclass(frozen=True)
class Changes:
    doses: Doses
    factors: list[Factor]
    start: np.ndarray  # [N] each subject's earliest edit; infinite where there is none
    cautions: list[str]

    @classmethod
    def of(cls, edits: list[Edit], request: Request, histories: Histories) -> "Changes":
        subjects, schema = np.arange(len(request.ids)), histories.schema
        first_query = request.time[np.searchsorted(request.subject, subjects)]
        usual_start = histories.rows.times[histories.origins(subjects, first_query)]
        usual_start = np.where(np.isfinite(usual_start), usual_start, np.nextafter(first_query, -np.inf))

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
                    cautions.append(f"'{edit}' changes nothing: no subject has that code from then on.")
                continue
            cautions.extend(_dose_cautions(edit, schema.vocabulary.table["dose"][code]))
            dose = np.array([np.nan if edit.dose is None else edit.dose])
            _, amount = schema.vocabulary.encode(schema.vocabulary.table["code"][[code]], dose)
            ones = np.ones_like(subjects)
            given.append(Doses(subjects, at, code * ones, amount * ones, ones))
        recorded = Doses(owners, times, histories.codes, histories.amounts, np.full(len(times), -1))
        taken = Doses(*(column[withheld] for column in recorded))
        return cls(Doses.joined([*given, taken]), factors, start, cautions)


def new_codes(edits: Iterable[Edit], request: Request) -> pl.DataFrame:
    """`code, description` of the codes to give that the run does not know."""
    vocabulary = request.schema.vocabulary
    named = [(e.code, e.description) for e in edits if isinstance(e, Give) and vocabulary.is_new(e.code, e.description)]
    return pl.DataFrame(named, {"code": pl.String, "description": pl.String}, orient="row")


@torch.inference_mode()
def effects_of(
    trained: Trained, histories: Histories, pairs: Pairs, asker: np.ndarray, doses: Doses
) -> np.ndarray:
    """[P, R, V] the change in level when each pair gets the doses whose `owner` is its `asker`.

    A dose acts on later times only, with a strength read from the pair's own history.
    """
    schema = histories.schema
    doses = Doses(*(column[np.lexsort((doses.time, doses.owner))] for column in doses))
    timeline = Timeline(offsets(np.bincount(doses.owner, minlength=asker.max() + 1)), doses.time)
    pair, dose = ranges(timeline.offsets[asker], timeline.search(asker, pairs.times))
    if not len(pair):
        return np.zeros((len(asker), REPLICATES, len(schema.variables)), np.float32)
    used, code = np.unique(doses.code[dose], return_inverse=True)
    given = Given(integers(pair), integers(code), floats(doses.amount[dose]))
    lags = (pairs.times[pair] - doses.time[dose]) / schema.tick
    effects = trained.effects(
        traits(trained, histories, pairs.origins),
        CodeTensors.of(schema.vocabulary.codes.take(used)),
        given,
        floats(doses.sign[dose]),
        Links.of(pair, np.arange(len(pair)), lags, len(asker)),
    )
    return effects.numpy() * schema.scaling.change.astype(np.float32)


def _dose_cautions(edit: Give, usual: float | None) -> list[str]:
    if not edit.dose:
        return []
    if usual is None:
        return [f"The training data has no doses of {edit.code!r}, so the dose is ignored."]
    if not 0.2 <= edit.dose / usual <= 5:
        return [f"The dose in '{edit}' is far from the usual one in training, {usual:g}."]
    return []
