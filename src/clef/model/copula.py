"""How forecasts err together, across variables and times: a Gaussian copula.

A variable's normal score is a sum of four parts: the noise of one measurement, a quick and a slow
fluctuation, and a drift since it was last measured. Each part is Markov, so paths are drawn query
by query. Variables are correlated through a few shared factors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clef.features.batches import Pairs
from clef.features.histories import Histories

FLUCTUATIONS = (2.0, 20.0)  # their time constants, in the variable's usual gaps
PARTS = len(FLUCTUATIONS) + 2

# Independent normals [n or 1, PARTS, width, S], given some subjects [n], the turn and the width.
Noise = Callable[[np.ndarray, int, int], np.ndarray]


class Timing(NamedTuple):
    """Of Q queries on some variables, in the order of subject and time."""

    subject: np.ndarray  # [Q]
    last: np.ndarray  # [Q, V] which measurement each forecast starts from
    since: np.ndarray  # [Q, V] the time since then, in the variable's usual gaps

    @classmethod
    def of(cls, histories: Histories, pairs: Pairs, variables: np.ndarray) -> "Timing":
        rows, subject = histories.rows, histories.owners[pairs.origins]
        last = histories.latest[pairs.origins[:, None], variables]
        first_query = pairs.times[np.searchsorted(subject, subject)]
        began = np.minimum(rows.times.take(rows.offsets[subject] + 1, mode="clip"), first_query)
        began = np.where(rows.lengths[subject] > 0, began, first_query)
        start = np.where(last > 0, rows.times[histories.measured_at[last]], began[:, None])
        since = (pairs.times[:, None] - start) / histories.schema.pace.own[variables]
        return cls(subject, last, since)

    @property
    def firsts(self) -> np.ndarray:
        """Each subject's first query."""
        return np.flatnonzero(np.diff(self.subject, prepend=-1))

    def take(self, rows: np.ndarray | slice) -> "Timing":
        return Timing(*(column[rows] for column in self))

    def correlations(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """[n, PARTS, V] of each part, between pairs of a subject's queries.

        A new measurement of the variable settles all that went before.
        """
        before, after = self.since[earlier], self.since[later]
        apart = np.abs(after - before)
        fading = [np.exp(-apart / constant) for constant in FLUCTUATIONS]
        parts = [apart == 0, *fading, np.sqrt((before + 0.1) / (before + apart + 0.1))]
        return np.stack(parts, axis=1) * (self.last[earlier] == self.last[later])[:, None]


@dataclass(frozen=True)
class Copula:
    shares: np.ndarray  # [PARTS, V] of the variance
    loadings: np.ndarray  # [V, factors]

    def paths(
        self, timing: Timing, variables: np.ndarray, noise: Noise
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Every subject's first query [n] with its normal scores [n, V, S], then every second."""
        mixing = self.mixing(variables)
        weights = np.sqrt(self.shares[:, variables, None]).astype(np.float32)
        subject = np.append(timing.subject, -1)
        rows, turn = timing.firsts, 0
        while len(rows):
            fresh = weights * mixing(noise(subject[rows], turn, mixing.width))
            if not turn:
                state = np.broadcast_to(fresh, (len(rows), *fresh.shape[1:]))
            else:
                kept = timing.correlations(rows - 1, rows)[..., None].astype(np.float32)
                state *= kept
                state += np.sqrt(1 - kept**2) * fresh
            yield rows, state.sum(1)
            goes_on = subject[rows + 1] == subject[rows]
            rows, state, turn = rows[goes_on] + 1, state[goes_on], turn + 1

    def at_one_time(self, variables: np.ndarray) -> np.ndarray:
        """[V, V] turns independent normals into the scores of one query."""
        loadings, weights = self.loadings[variables], np.sqrt(self.shares[:, variables])
        correlations = (loadings @ loadings.T) * (weights.T @ weights)
        np.fill_diagonal(correlations, 1 + 1e-6)
        return np.linalg.cholesky(correlations).astype(np.float32)

    def mixing(self, variables: np.ndarray) -> "Mixing":
        loadings = self.loadings[variables]
        alone = (1 - np.square(loadings).sum(1)).clip(0)
        if len(variables) > 2 * loadings.shape[1]:
            return Mixing(loadings.astype(np.float32), np.sqrt(alone, dtype=np.float32))
        root = np.linalg.cholesky(loadings @ loadings.T + np.diag(alone + 1e-6))
        return Mixing(root.astype(np.float32), np.empty(0, np.float32))


class Mixing(NamedTuple):
    """Turns independent normals [..., width, S] into correlated ones [..., V, S]."""

    shared: np.ndarray  # [V, factors]
    alone: np.ndarray  # [V], or empty where the factors are as many as the variables

    @property
    def width(self) -> int:
        return self.shared.shape[1] + len(self.alone)

    def __call__(self, normals: np.ndarray) -> np.ndarray:
        shared, own = np.split(normals, [self.shared.shape[1]], axis=-2)
        return self.shared @ shared + (self.alone[:, None] * own if len(self.alone) else 0)
