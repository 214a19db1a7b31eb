"""Forecasts with no network: the last value carried forward, and a vector autoregression."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clef.datasets.trajectories import Trajectories
from clef.features.histories import Histories

RIDGE = 1.0
LEVEL_BOUND = 20  # iterating a barely unstable VAR for thousands of steps would overflow


def as_rows(trajectories: Trajectories) -> np.ndarray:
    """[R, V] the values as recorded, wild ones too, on the rows of their `Histories`."""
    return np.insert(trajectories.values, trajectories.steps.offsets[:-1], np.nan, axis=0)


def last_values(recorded: np.ndarray, histories: Histories, origins: np.ndarray) -> np.ndarray:
    """[origins, V], and the training median where a variable has not been measured."""
    filled = recorded.copy()
    filled[histories.rows.offsets[:-1]] = histories.schema.scaling.median
    source = np.where(np.isnan(filled), 0, np.arange(len(filled), dtype=np.int32)[:, None])
    return np.take_along_axis(filled, np.maximum.accumulate(source)[origins], axis=0)


@dataclass(frozen=True)
class Autoregression:
    """VAR(1) on levels, a step at a time, shrunk towards no change."""

    coefficients: np.ndarray  # [V + 1, V] from last levels and 1 to the next change

    @classmethod
    def fit(cls, training: Iterable[Histories]) -> "Autoregression":
        parts = []
        for histories in training:
            rows = np.flatnonzero(
                (np.diff(histories.owners) == 0) & np.isfinite(histories.rows.times[:-1])
            )
            parts.append(
                (histories.levels(rows), histories.levels(rows + 1), histories.measured(rows + 1))
            )
        before, after, measured = map(np.concatenate, zip(*parts, strict=True))
        inputs = np.c_[before, np.ones(len(before))]
        coefficients = np.empty((inputs.shape[1], after.shape[1]))
        # Only measured values are targets. Variables measured together share one solve.
        _, pattern = np.unique(
            [hash(column.tobytes()) for column in measured.T], return_inverse=True
        )
        for columns in (pattern == kind for kind in range(pattern.max() + 1)):
            rows = measured[:, columns.argmax()]
            seen, changes = inputs[rows], (after - before)[np.ix_(rows, columns)]
            gram = seen.T @ seen + RIDGE * inputs.shape[1] * np.eye(inputs.shape[1])
            coefficients[:, columns] = np.linalg.solve(gram, seen.T @ changes)
        return cls(coefficients)

    def predict(self, histories: Histories, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """[origins, V] the values this many steps on."""
        distinct, start = np.unique(origins, return_inverse=True)
        levels = histories.levels(distinct).astype(np.float64)
        found = np.empty((len(origins), levels.shape[1]))
        due = np.split(np.argsort(steps), np.cumsum(np.bincount(steps))[:-1])
        for rows in due[1:]:
            levels += levels @ self.coefficients[:-1] + self.coefficients[-1]
            levels.clip(-LEVEL_BOUND, LEVEL_BOUND, out=levels)
            found[rows] = levels[start[rows]]
        return histories.schema.scaling.to_values(found)
