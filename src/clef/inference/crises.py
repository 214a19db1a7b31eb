"""Where a forecast must allow for an extreme value that the network has not learnt to follow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.support import CRISIS_RANGE

BORNE_OUT = 0.8  # over a half, so that the median starts from a value that has been repeated
FADING = 6  # the time constant of a crisis, in the variable's usual gaps


class Crises(NamedTuple):
    pair: np.ndarray
    column: np.ndarray  # among the variables asked about
    value: np.ndarray
    chance: np.ndarray  # that the variable is still near that value


def crises(
    histories: Histories, pairs: Pairs, variables: np.ndarray, last: np.ndarray
) -> Iterator[Crises]:
    """Extreme last values [P, V] of a kind that training hardly had, then lone ones since."""
    schema, extremes = histories.schema, histories.extremes
    scaling, support = schema.scaling, schema.support

    def remaining(pair: np.ndarray, variable: np.ndarray, row: np.ndarray) -> np.ndarray:
        gaps = (pairs.times[pair] - histories.rows.times[row]) / schema.pace.own[variable]
        return np.exp(-np.maximum(gaps - 1, 0) / FADING)

    is_extreme = ~scaling.is_usual(last, variables)
    pair, column = np.nonzero(is_extreme & (support.untried[variables] > 0))
    variable = variables[column]
    row = histories.measured_at[histories.latest[pairs.origins[pair], variable]]
    chance = remaining(pair, variable, row) * BORNE_OUT
    chance = chance.clip(CRISIS_RANGE[0]) * support.untried[variable]
    yield Crises(pair, column, last[pair, column], chance)

    pair, index = extremes.latest_at(pairs.origins)
    variable, value = extremes.variable[index], extremes.value[index]
    counts = np.isin(variable, variables) & (support.crisis[variable] > 0)
    counts &= support.is_possible(value, variable)
    pair, index, variable, value = (a[counts] for a in (pair, index, variable, value))
    chance = remaining(pair, variable, extremes.row[index]) * support.crisis[variable]
    yield Crises(pair, np.searchsorted(variables, variable), value, chance.clip(CRISIS_RANGE[0]))
