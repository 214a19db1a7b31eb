"""From "no dose was given" to "no dose is given": the correction of a forecast's level.

Told that no dose follows, the forecaster answers for subjects who turned out not to need one.
This moves its answer to that for subjects who go without, whatever they need.

Shapes: N forecasts, J knots in the gap, F features.
"""

from dataclasses import dataclass

import numpy as np

from clef.effects.curves import interpolation

FEATURES = 3
FARTHEST = 3  # a feature's bound, in standard deviations


@dataclass(frozen=True)
class Untreated:
    gaps: np.ndarray  # [1 + J] from 0, where there is nothing to correct
    shifts: np.ndarray  # [V, J * F] in standard deviations of the forecast
    # [V, J] likewise: how much farther the other quantiles move than the median does.
    leans: np.ndarray | None = None

    def moved(
        self,
        variable: int,
        gap: np.ndarray,
        last: np.ndarray,
        median: np.ndarray,
        deviation: np.ndarray,
    ) -> np.ndarray:
        """[N] how far to move forecasts. All but the gap are in levels."""
        return deviation * (terms(self.gaps, gap, last, median, deviation) @ self.shifts[variable])

    def leant(
        self, variable: int, gap: np.ndarray, distances: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        """[quantiles, N] how far to move those at these distances from the median, not past it."""
        if self.leans is None:
            return np.zeros_like(distances)
        lean = deviation * np.interp(gap, self.gaps, np.append(0, self.leans[variable]))
        return lean.clip(-np.abs(distances), np.abs(distances))


def terms(
    gaps: np.ndarray, gap: np.ndarray, last: np.ndarray, median: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """[N, J * F]. Need depends on where the value is expected to be, and on where it is heading."""
    features = np.column_stack([np.ones(len(gap)), median, (median - last) / deviation])
    by_knot = interpolation(gap, gaps)[:, 1:, None] * features.clip(-FARTHEST, FARTHEST)[:, None]
    return by_knot.reshape(len(gap), (len(gaps) - 1) * FEATURES)
