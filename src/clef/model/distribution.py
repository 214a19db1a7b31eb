"""A forecast's whole distribution, from which every median, mean, interval and chance is read.

It is a quantile function: a few values at evenly spaced normal scores, joined by straight lines.
Whatever lies past a bound is a point mass on it, and values are rounded as the variable is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from clef.features.scaling import TINY
from clef.features.support import Support
from clef.model.spread import INTERVAL_KNOT, KNOTS, SCORE_STEP

SCORES = SCORE_STEP * np.arange(-KNOTS, KNOTS + 1)
LOWER, MEDIAN, UPPER = KNOTS - INTERVAL_KNOT - 1, KNOTS, KNOTS + INTERVAL_KNOT + 1
LAST_SCORE = 4.5  # the outermost lines go on to here, a chance of 3 in a million
CRPS_QUANTILES = 64


def interpolate(quantiles: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The quantile function [knots, ...] at normal scores that broadcast with the rest."""
    place = scores.clip(-LAST_SCORE, LAST_SCORE) / SCORE_STEP + KNOTS
    knot = place.astype(np.int8).clip(0, 2 * KNOTS - 1)
    knot = knot.reshape((1,) * (quantiles.ndim - knot.ndim) + knot.shape)
    before, after = (np.take_along_axis(quantiles, k, 0)[0] for k in (knot, knot + 1))
    return before + (after - before) * (place - knot[0])


# The mean is a sum over scores, a quarter of the way from knot to knot.
_FINE_SCORES = np.arange(-LAST_SCORE, LAST_SCORE, SCORE_STEP / 4)
_FINE_SCORES -= _FINE_SCORES.mean()
_FINE_WEIGHTS = softmax(-(_FINE_SCORES**2) / 2)
_TO_FINE = interpolate(np.eye(len(SCORES))[:, None], _FINE_SCORES[:, None])  # [fine, knots]


def tie(values: np.ndarray) -> np.ndarray:
    """Others this close count as equal, as measurements are stored in single precision."""
    return 1e-6 * np.abs(values) + 2 * TINY


def with_crisis(quantiles: np.ndarray, extreme: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """[knots, n] mixed with a copy of themselves that is centred on each extreme value [n]."""
    shift = extreme - quantiles[MEDIAN]
    side = np.where(shift < 0, -1, 1)
    beyond = ndtr(-side * SCORES[:, None])  # the chance of passing each knot, towards the extreme
    is_crisis = beyond < chance
    within = np.where(is_crisis, beyond / chance, (beyond - chance) / (1 - chance))
    mixed = interpolate(quantiles[:, None], -side * ndtri(within)) + shift * is_crisis
    return np.sort(mixed, axis=0)


@dataclass(frozen=True)
class Distribution:
    """Of some variables at Q queries, in the data's own units."""

    quantiles: np.ndarray  # [knots, Q, V] before bounds and rounding
    last: np.ndarray  # [Q, V] the last values, which show that a bound can be passed
    support: Support
    variables: np.ndarray  # [V]

    def take(self, rows: np.ndarray | slice) -> "Distribution":
        return Distribution(self.quantiles[:, rows], self.last[rows], self.support, self.variables)

    def only(self, variables: Sequence[int] | np.ndarray) -> "Distribution":
        return self.take_columns(np.isin(self.variables, variables))

    def take_columns(self, own: np.ndarray) -> "Distribution":
        quantiles, last = self.quantiles[..., own], self.last[:, own]
        return Distribution(quantiles, last, self.support, self.variables[own])

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = self.support.lowest[self.variables], self.support.highest[self.variables]
        return np.minimum(lowest, self.last), np.maximum(highest, self.last)

    def median_and_interval(self) -> np.ndarray:
        """[3, Q, V]. Only a score's are rounded: for a lab, 3.46 says more than 3.5 does."""
        found = self.quantiles[[MEDIAN, LOWER, UPPER]]
        if (is_score := self.support.is_score[self.variables]).any():
            found[..., is_score] = self.support.rounded(
                found[..., is_score], self.variables[is_score]
            )
        return found.clip(*self.bounds, out=found)

    def mean(self) -> np.ndarray:
        """[Q, V]. Rounding evens out, except in a score's few values and at its bounds."""
        mean = np.einsum("k,kqv->qv", _FINE_WEIGHTS @ _TO_FINE, self.quantiles.clip(*self.bounds))
        if (is_score := self.support.is_score[self.variables]).any():
            scores = self.take_columns(is_score)
            values = scores.as_recorded(np.tensordot(_TO_FINE, scores.quantiles, 1))
            mean[:, is_score] = np.tensordot(_FINE_WEIGHTS, values, 1)
        return mean

    def as_recorded(self, values: np.ndarray) -> np.ndarray:
        return self.support.rounded(values, self.variables).clip(*self.bounds)

    def at(self, scores: np.ndarray) -> np.ndarray:
        """The values [S, Q, V] that would be recorded at normal scores of that shape."""
        return self.as_recorded(interpolate(self.quantiles[:, None], scores))

    def scores_around(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal scores of the chance of a smaller value [Q, V], and of one no larger."""
        resolution, origin = (
            a[self.variables] for a in (self.support.resolution, self.support.origin)
        )
        step, (lowest, highest) = np.where(resolution > 0, resolution, 1), self.bounds

        def score_below(limit: np.ndarray) -> np.ndarray:
            edge = origin + step * (np.floor((limit - origin) / step) + 0.5)
            scores = self._score_of(np.where(resolution > 0, edge, limit))
            return np.where(limit < lowest, -np.inf, np.where(limit > highest, np.inf, scores))

        return score_below(values - tie(values)), score_below(values + tie(values))

    def share_inside_interval(self, values: np.ndarray) -> np.ndarray:
        """1 or 0, or for a value whose point mass an end of the interval cuts, the share inside."""
        below, through = map(ndtr, self.scores_around(values))
        low, high = ndtr(SCORES[[LOWER, UPPER]])
        mass, inside = through - below, through.clip(low, high) - below.clip(low, high)
        is_inside = (low <= below) & (below <= high)
        return np.where(mass > 1e-9, inside / mass.clip(1e-9), is_inside)

    def crps(self, values: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score [Q, V]: for a point forecast, its error."""
        total = np.zeros(values.shape)
        for share in (np.arange(CRPS_QUANTILES) + 0.5) / CRPS_QUANTILES:
            above = values - self.at(np.full((1, 1, 1), ndtri(share)))[0]
            total += above * (share - (above < 0))
        return 2 * total / CRPS_QUANTILES

    def _score_of(self, values: np.ndarray) -> np.ndarray:
        knot = ((self.quantiles <= values).sum(0, keepdims=True) - 1).clip(0, 2 * KNOTS - 1)
        before, after = (np.take_along_axis(self.quantiles, k, 0)[0] for k in (knot, knot + 1))
        share = (values - before) / np.maximum(after - before, TINY)
        return (SCORE_STEP * (knot[0] - KNOTS + share)).clip(-LAST_SCORE, LAST_SCORE)
