"""Forecasting query by query along sampled paths, each sample fed back as history for the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from clef.datasets.trajectories import Timeline, Trajectories, offsets_of
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.forecast import Forecast, forecast
from clef.inference.request import Request
from clef.model.distribution import SCORES, interpolate
from clef.training.trained import Trained

PATHS = 32
DRAWS_A_PATH = 16  # from its next forecast, when the paths' forecasts are pooled
VALUES_AT_ONCE = 4_000_000


def roll_out(
    trained: Trained,
    request: Request,
    start: np.ndarray,
    factors: Sequence[np.ndarray],
    editable: np.ndarray,
    seed: int,
    whole: bool,
    levels: np.ndarray | None = None,
) -> list[Forecast]:
    """The factual forecast, then one for each of the factors [Q, V] on what is fed back.

    Real measurements count up to `start` [N]. A variable that is not `editable` is fed its
    factual values in every arm. Any `levels` [Q, V] are fed to the later arms, where not NaN.
    Only the change that those make is wanted, so their rollouts follow the medians.
    """
    subject, steps = request.subject, request.trajectories.steps
    kept = steps.times <= start[steps.owners]
    real = replace(
        request.trajectories, steps=steps.where(kept), values=request.trajectories.values[kept]
    )
    arms = [Forecast.empty(len(subject), len(editable), whole) for _ in range(1 + len(factors))]
    count = PATHS if trained.copula and levels is None else 1
    sizes = real.steps.lengths + DRAWS_A_PATH + np.bincount(subject, minlength=len(start))
    groups = (np.cumsum(sizes) * count * len(editable) // VALUES_AT_ONCE)[subject]
    for rows in np.split(np.arange(len(subject)), np.flatnonzero(np.diff(groups)) + 1):
        subjects, own = np.unique(subject[rows], return_inverse=True)
        paths = _Paths(trained, request, real.take(subjects), own, request.time[rows], seed, count)
        found, factual = paths.follow(whole)
        arms[0].put(rows, found)
        fixed = np.where(editable, np.nan if levels is None else levels[rows], factual)
        for arm, factor in zip(arms[1:], factors, strict=True):
            arm.put(rows, paths.follow(whole, factor[rows], fixed)[0])
    return arms


@dataclass(frozen=True)
class _Paths:
    """S futures of n subjects, at Q queries in the order of subject and time."""

    trained: Trained
    request: Request
    real: Trajectories
    subject: np.ndarray
    time: np.ndarray
    seed: int
    count: int  # one path follows the medians

    @cached_property
    def is_fed(self) -> np.ndarray:
        """[Q] whether the query's values become history."""
        last_real = np.full(len(self.real), -np.inf)
        np.maximum.at(last_real, self.real.steps.owners, self.real.steps.times)
        is_new = (np.diff(self.subject, prepend=-1) != 0) | (np.diff(self.time, prepend=0) != 0)
        return is_new & (self.time > last_real[self.subject])

    @cached_property
    def turns(self) -> np.ndarray:
        """[Q] how many of the subject's queries are fed back before it."""
        count = np.cumsum(self.is_fed)
        before = (count - self.is_fed)[np.searchsorted(self.subject, self.subject)]
        return np.maximum(count - before - 1, 0)

    def follow(
        self, whole: bool, factors: np.ndarray | None = None, fixed: np.ndarray | None = None
    ) -> tuple[Forecast, np.ndarray]:
        """The forecast, and the values [S, Q, V] fed back: the `fixed` ones, unless NaN."""
        schema = self.request.schema
        found = Forecast.empty(len(self.time), len(schema.variables), whole)
        fed = np.full((self.count, *found.value.shape), np.nan)
        noise = self._scores()
        for turn in range(self.turns.max() + 1):
            rows = np.flatnonzero(self.turns == turn)
            count = self.count if turn else 1  # until something is fed back, all paths are one
            each = self._forecast(rows, fed[:count], self.is_fed & (self.turns < turn))
            quantiles = each.quantiles.reshape(len(SCORES), count, len(rows), -1)
            first = each.take(np.arange(len(rows)))
            if count > 1:
                anchor = found.anchor[self._firsts[rows]]
                pooled = first._replace(quantiles=_pooled(quantiles), anchor=anchor)
                first = Forecast.of(pooled.distribution(schema), whole)
            found.put(rows, first._replace(quantiles=first.quantiles[: len(found.quantiles)]))

            values: np.ndarray = each.value.reshape(count, len(rows), -1)
            if self.count > 1:
                scores = np.broadcast_to(next(noise)[:, None], (PATHS, *values.shape[1:]))
                by_path = scores.reshape(PATHS // count, -1, scores.shape[2])
                values = each.distribution(schema).at(by_path).reshape(scores.shape)
            if factors is not None and fixed is not None:
                scaled = schema.scaling.rescale(values, factors[rows])
                values = np.where(np.isnan(fixed[:, rows]), scaled, fixed[:, rows])
            fed[:, rows] = values
        return found, fed

    @cached_property
    def _firsts(self) -> np.ndarray:
        """[Q] the subject's first query that is fed back, whose last values are the real ones."""
        is_first = self.is_fed & (self.turns == 0)
        return np.maximum.accumulate(np.where(is_first, np.arange(len(self.time)), 0))

    def _forecast(self, rows: np.ndarray, fed: np.ndarray, is_past: np.ndarray) -> Forecast:
        """[S * rows, V], each path as a subject of its own."""
        count, subjects = len(fed), len(self.real)
        copies = self.real.take(np.tile(np.arange(subjects), count))
        owner = self.subject + subjects * np.arange(count)[:, None]
        owners = np.append(copies.steps.owners, owner[:, is_past])
        order = np.argsort(owners, kind="stable")
        times = np.append(copies.steps.times, np.tile(self.time[is_past], count))[order]
        values = np.concatenate([copies.values, *fed[:, is_past]], dtype=np.float32)[order]
        so_far = replace(
            copies, steps=Timeline(offsets_of(owners, len(copies)), times), values=values
        )
        histories = Histories.of(so_far, self.request.schema, trusted=order >= len(copies.values))
        times = np.tile(self.time[rows], count)
        pairs = Pairs(histories.origins(owner[:, rows].ravel(), times), times, times)
        return forecast(self.trained, histories, pairs, whole=True)

    def _scores(self) -> Iterator[np.ndarray]:
        """For each turn, [S, V] correlated normal scores in mirrored pairs, evenly spread.

        Among so few paths, a chance likeness to earlier turns would widen or narrow the interval
        by a tenth. So a variable's scores are made orthogonal to its last ones, and to their sum.
        """
        variables = np.arange(len(self.request.schema.variables))
        mixing = self.trained.require_copula("A rollout").mixing(variables)
        rng, earlier = np.random.default_rng(self.seed), np.zeros((len(variables), PATHS // 2, 2))
        while True:
            drawn = mixing(rng.standard_normal((mixing.width, PATHS // 2)))[..., None]
            drawn = (drawn - earlier @ (np.linalg.pinv(earlier, 1e-6) @ drawn))[..., 0]
            scores = ndtri((np.hstack([drawn, -drawn]).argsort(1).argsort(1) + 0.5) / PATHS)
            earlier[..., 0] = scores[:, : PATHS // 2]
            earlier[..., 1] += earlier[..., 0]
            yield scores.T


def _pooled(quantiles: np.ndarray) -> np.ndarray:
    """[knots, n, V] of the even mixture of the paths' distributions [knots, S, n, V]."""
    total = DRAWS_A_PATH * PATHS
    shares = (np.arange(total).reshape(DRAWS_A_PATH, PATHS, 1, 1) + 0.5) / total
    draws = interpolate(quantiles[:, None], ndtri(shares)).reshape(total, *quantiles.shape[2:])
    draws.sort(axis=0)
    places = (ndtr(SCORES) * total - 0.5).clip(0, total - 1)
    return (draws[np.floor(places).astype(int)] + draws[np.ceil(places).astype(int)]) / 2
