"""Programmes: the few ways in which many variables that are all measured at every step co-vary.

With a thousand genes no weight of a single gene sees enough data. So the encoder reads programmes,
conditions act on programmes, and only each gene's concept is its own. K programmes, V variables.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clef.datasets.trajectories import Trajectories
from clef.features.scaling import Scaling

LEAST_MEASURED_SHARE = 0.95
COUNT = 32
REBUILDING = [4, 16]  # how many of the strongest programmes a level is rebuilt from
TRUSTED_STEPS = (250, 2000)  # distinct ones, for no trust and for full trust
QUANTILES = (0.1, 0.3, 0.7, 0.9, 0.5)
OTHER_QUANTILES, MEDIAN, MEAN = slice(0, 4), 4, 5
SAMPLED_CELLS = 24_000_000
FEWEST_STEPS_A_TIME = 30  # for the time to have a typical subject
LARGEST_SCORE = 6  # in standard deviations
LARGEST_LOADING = 100  # in typical changes
VARIABLES_A_SUBJECT = 128  # that training asks about


@dataclass(frozen=True)
class Programmes:
    mean: np.ndarray  # [V] of the levels
    deviation: np.ndarray  # [V]
    highest: np.ndarray  # [V]
    correlations: np.ndarray  # [V, K] of each variable with each principal component
    times: np.ndarray  # [D] at which many subjects were measured, such as a time course's days
    typical: np.ndarray  # [D, V, 6] the levels at each: their QUANTILES, then their mean
    distinct: np.ndarray  # [] how many steps differ: walks reuse cells

    @classmethod
    def fit(cls, training: Iterable[Trajectories], scaling: Scaling) -> "Programmes | None":
        """None for data that is narrow, or has gaps."""
        if len(scaling.median) <= COUNT:
            return None
        times, values = sample_steps(training)
        if np.isfinite(values).mean() < LEAST_MEASURED_SHARE:
            return None
        from sklearn.utils.extmath import randomized_svd

        levels = np.nan_to_num(scaling.to_levels(values)).astype(np.float32)
        are_shared = len(times) >= FEWEST_STEPS_A_TIME * len(np.unique(times))
        shared, typical = by_time(times if are_shared else 0 * times, levels, _statistics)
        mean, deviation = levels.mean(0, dtype=float), levels.std(0, dtype=float)
        highest = levels.max(0).astype(float)
        distinct = np.array(len({hash(step.tobytes()) for step in levels}))
        blank = cls(mean, deviation, highest, np.empty(0), shared, typical.round(4), distinct)
        _, sizes, axes = randomized_svd(
            blank._standardised(levels), min(COUNT, len(levels)), random_state=0
        )
        return replace(
            blank, correlations=(axes.T * sizes / len(levels) ** 0.5).astype(float).round(6)
        )

    @property
    def count(self) -> int:
        return self.correlations.shape[1]

    @property
    def trust(self) -> float:
        """From 0 to 1. With few cells, whatever tells one from another is learnt by heart."""
        return float(np.interp(np.log(self.distinct), np.log(TRUSTED_STEPS), (0, 1)))

    def scores(self, levels: np.ndarray) -> np.ndarray:
        """[S, K] from levels [S, V]. A missing one counts as the mean."""
        return (self._standardised(levels) @ self._reader).astype(np.float32)

    def typical_levels(
        self, times: np.ndarray, row: np.ndarray, variable: np.ndarray
    ) -> np.ndarray:
        """[N, 6] each variable's statistics at `times[row]`, read between the shared times."""
        place = np.interp(times, self.times, np.arange(len(self.times)))[row]
        before, after = (self.typical[f(place).astype(int), variable] for f in (np.floor, np.ceil))
        return before + (after - before) * (place % 1)[:, None]

    def rebuilt(self, scores: np.ndarray, row: np.ndarray, variable: np.ndarray) -> np.ndarray:
        """[N, 2] the levels that the strongest programmes of `scores[row]` imply: less noisy."""
        parts = scores[row, : REBUILDING[-1]] * self._builder[variable]
        sums = np.column_stack([parts[:, :count].sum(1) for count in REBUILDING])
        return self.mean[variable, None] + sums

    def loadings(self, scaling: Scaling) -> np.ndarray:
        """[V, K] what one standard deviation of each programme adds, in typical changes."""
        # A gene that hardly ever changes would otherwise own the gradient of every programme.
        reach = np.minimum(self.deviation / scaling.change, LARGEST_LOADING)
        return (self.correlations * reach[:, None]).astype(np.float32)

    def headroom(self, scaling: Scaling) -> np.ndarray:
        """[V] from each variable's median to its highest value, in typical changes."""
        return np.minimum(self.highest / scaling.change, LARGEST_LOADING).astype(np.float32)

    def _standardised(self, levels: np.ndarray) -> np.ndarray:
        scores = (levels - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)
        return np.nan_to_num(scores, copy=False).clip(-LARGEST_SCORE, LARGEST_SCORE)

    @cached_property
    def _reader(self) -> np.ndarray:
        """Not whitened: faint programmes are mostly noise, by which cells would be memorised."""
        variances = np.square(self.correlations).sum(0) + 1e-12
        return self.correlations / np.sqrt(variances * variances.mean())

    @cached_property
    def _builder(self) -> np.ndarray:
        """[V, 16] from scores back to levels."""
        variances = np.square(self.correlations).sum(0) + 1e-12
        whitening = np.sqrt(variances.mean() / variances)
        return (self.correlations * whitening * self.deviation[:, None])[:, : REBUILDING[-1]]


def _statistics(levels: np.ndarray, axis: int) -> np.ndarray:
    return np.column_stack([*np.quantile(levels, QUANTILES, axis), levels.mean(axis)])


def by_time(
    times: np.ndarray, values: np.ndarray, statistic: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times [D], and a statistic [D, V] of the values [S, V] at each."""
    distinct = np.unique(times)
    return distinct, np.array(
        [statistic(values[times == time].astype(float), axis=0) for time in distinct]
    )


def sample_steps(parts: Iterable[Trajectories]) -> tuple[np.ndarray, np.ndarray]:
    """The times [S] and values [S, V] of the first shards, up to a bounded size."""
    times, values = [], []
    for part in parts:
        times.append(part.steps.times)
        values.append(part.values)
        if sum(held.size for held in values) >= SAMPLED_CELLS:
            break
    return np.concatenate(times), np.concatenate(values)


def thinned(trajectories: Trajectories, seed: int) -> np.ndarray:
    """The values [S, V] with only some variables of each subject, as more would go unused."""
    shape = (len(trajectories), trajectories.values.shape[1])
    kept = np.random.default_rng(seed).random(shape) < VARIABLES_A_SUBJECT / shape[1]
    return np.where(kept[trajectories.steps.owners], trajectories.values, np.nan)
