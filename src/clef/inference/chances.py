"""The chance of an event at each query, and at that or any earlier one."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr, ndtri

from clef.inference.events import Comparison, Event
from clef.model.copula import PARTS, Copula, Noise, Timing
from clef.model.distribution import Distribution

PATHS, POINTS = 1024, 8192
SUBJECTS_AT_ONCE = 32  # so that their paths stay in the processor's cache

Limits = dict[Comparison, tuple[np.ndarray, np.ndarray]]  # normal scores [Q, 1] around a threshold


class Chances(NamedTuple):
    """[Q], NaN where the forecast or a last value that the event needs is unknown."""

    chance: np.ndarray
    chance_so_far: np.ndarray


def chances(
    event: Event, distribution: Distribution, timing: Timing, copula: Copula, seed: int
) -> Chances:
    """The distribution and the timing are of the event's variables.

    One comparison's chance is exact. The rest is counted on sampled paths, whose values need
    never be worked out: a threshold on a value is one on its normal score.
    """
    variables = event.variables
    last = np.where(timing.last > 0, distribution.last, np.nan)
    limits, is_unknown = {}, np.isnan(distribution.quantiles).any((0, 2))
    for each in event.comparisons:
        threshold = each.threshold(last[:, variables == each.variable])
        is_unknown |= np.isnan(threshold[:, 0])
        limits[each] = distribution.only([each.variable]).scores_around(threshold)

    chance, firsts = _at_one_time(event, limits, copula, seed), timing.firsts
    chance[is_unknown] = np.nan
    is_new = np.ones(len(chance))
    starts = firsts[::SUBJECTS_AT_ONCE] if len(firsts) < len(chance) else firsts[:0]
    for start, stop in zip(starts, [*starts[1:], len(chance)], strict=False):
        so_far = np.zeros((stop - start, PATHS), dtype=bool)
        paths = copula.paths(timing.take(slice(start, stop)), variables, shared_noise(seed))
        for turn, (rows, scores) in enumerate(paths):
            happens = _happens(event, limits, scores, start + rows)
            before = so_far[rows - 1] & bool(turn)
            so_far[rows], hits = before | happens, np.count_nonzero(happens, axis=1)
            new = np.count_nonzero(happens & ~before, axis=1)
            is_new[start + rows] = np.where(hits, new / hits.clip(1), 1 - before.mean(1))
    return Chances(chance, _accumulated(chance, is_new, firsts))


def shared_noise(seed: int) -> Noise:
    """For `PATHS` paths."""
    return lambda _, turn, width: _normals(seed, turn, PARTS, width, PATHS)


def _at_one_time(event: Event, limits: Limits, copula: Copula, seed: int) -> np.ndarray:
    """[Q]. All queries are counted on the same points, so that a curve over time is smooth."""
    (first, ends), *others = limits.items()
    if not others:
        below, through = (ndtr(scores[:, 0]) for scores in ends)
        shares = {"<": below, "=": through - below, ">": 1 - through}
        return np.sum([shares[sign] for sign in first.sign], axis=0)
    count = len(event.variables)
    scores = copula.at_one_time(event.variables) @ _normals(seed, 0, 1, count, POINTS)[0]
    parts = np.array_split(np.arange(len(ends[0])), len(ends[0]) // SUBJECTS_AT_ONCE + 1)
    hits = [np.count_nonzero(_happens(event, limits, scores, rows), axis=1) for rows in parts]
    return np.concatenate(hits) / POINTS


def _happens(
    event: Event,
    limits: Limits,
    scores: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """[n, S] at the scores [n or 1, V, S] of these queries."""

    def holds(each: Comparison) -> np.ndarray:
        own = scores[:, np.searchsorted(event.variables, each.variable)]
        return each.holds(own, *(limit[rows].astype(np.float32) for limit in limits[each]))

    return event.combine(holds)


def _accumulated(chance: np.ndarray, is_new: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """`is_new` is the share of each chance on paths where the event had not yet happened."""
    so_far, is_first = chance.copy(), np.isin(np.arange(len(chance) + 1), [*firsts, len(chance)])
    rows = firsts
    while len(rows := rows[~is_first[rows + 1]] + 1):
        so_far[rows] = np.clip(so_far[rows - 1] + chance[rows] * is_new[rows], chance[rows], 1)
    return so_far


@lru_cache(64)
def _normals(seed: int, turn: int, parts: int, width: int, count: int) -> np.ndarray:
    """[1, parts, width, count] Sobol points, far more even than random ones. All subjects and arms
    share them.
    """
    rng = np.random.default_rng([seed, turn])
    engine = torch.quasirandom.SobolEngine(parts * width, True, int(rng.integers(2**31)))
    points = rng.permutation(engine.draw(count).numpy()).clip(1e-6, 1 - 1e-6)
    return np.ascontiguousarray(ndtri(points).T.reshape(1, parts, width, count))
