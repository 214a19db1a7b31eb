"""What the recorded doses added to later measurements, by the established effects on a variable."""

from typing import NamedTuple

import numpy as np

from clef.effects.curves import Basis, Links
from clef.effects.fitted import Effects
from clef.features.doses import Doses
from clef.features.histories import Histories


class Blips(NamedTuple):
    """Of N measurements, and the K codes with an established effect."""

    effects: np.ndarray  # [N, K]
    errors: np.ndarray  # [N, K] standard errors
    last_decision: np.ndarray  # [N] the last row that any of the doses was decided on, or -1


def evidence_until(effects: Effects, histories: Histories, origins: np.ndarray) -> np.ndarray:
    """[N] the cutoff that tells a forecast of no established dose from each origin on.

    Other conditions at that very time are evidence, unless they came with such a dose.
    """
    doses, began = Doses.recorded(histories), histories.rows.times[origins]
    doses = doses.take(np.isin(doses.code, effects.established_codes))
    timeline, owner = doses.timeline(len(histories.statics)), histories.owners[origins]
    after = np.nextafter(began, np.inf)
    return np.where(timeline.search(owner, after) > timeline.search(owner, began), began, after)


def blips(
    effects: Effects,
    variable: int,
    histories: Histories,
    owner: np.ndarray,
    since: np.ndarray,
    until: np.ndarray,
) -> Blips:
    """Of each owner's doses from one time [N], on its value at another."""
    responses, doses = effects.established[variable], Doses.recorded(histories)
    basis = Basis([response.curve for response in responses])
    doses = doses.take(np.isin(doses.code, basis.codes) & np.isin(doses.owner, owner))
    if not len(doses.code):
        nothing = np.zeros((len(owner), len(responses)))
        return Blips(nothing, nothing, np.full(len(owner), -1))
    rows, timeline = histories.last_rows(doses.owner, doses.time), doses.timeline(owner.max() + 1)
    starts, stops, found = timeline.search(owner, since), timeline.search(owner, until), None
    if variable in effects.modified:
        modifiers = effects.modifiers(variable)
        found = modifiers.of(histories, doses, rows, modifiers.own_responses(histories, rows))
    levels = histories.values[histories.latest[rows, variable]]
    terms = basis.matrix(Links.of(doses, starts, stops, until), doses, levels, found)
    parts = [(each, terms[:, basis.columns(slot)]) for slot, each in enumerate(responses)]
    return Blips(
        np.hstack([own @ response.coefficients for response, own in parts]),
        np.hstack([response.errors(own) for response, own in parts]),
        np.where(stops > starts, rows[stops - 1], -1),
    )
