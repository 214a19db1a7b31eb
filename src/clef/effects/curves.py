"""The model of a dose's effect, as columns of a linear regression.

    effect = amount * (curve(lag) + slope(lag) * level + bends(lag) . leading modifiers
                       + pilot(lag, level) * (gains . modifiers))

`curve`, `slope` and `bends` are piecewise linear between knots, and `level` is the variable's last
value, standardised among recipients. `pilot` is a first estimate of the effect, held fixed so that
the model stays linear.

Shapes: J knots, T terms of a curve, P terms of all curves, D doses, M modifiers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.sparse on first use, which a forecast is spared

from clef.datasets.trajectories import offsets, offsets_of, ranges
from clef.features.doses import Doses

BENDS = 2  # the first so many modifiers may change an effect's timing, as well as its size


@dataclass(frozen=True)
class Curve:
    """A code's terms on one outcome: J of the curve, of any slope, of each bend; then M gains."""

    code: int
    knots: np.ndarray  # [J] lags
    centre: float = 0.0  # of the recipients' last values
    spread: float = 0.0  # likewise; 0 for a curve with no slope
    pilot: np.ndarray | None = None  # [2, J] its curve and slope
    is_bent: bool = False
    gain_count: int = 0

    @property
    def bend_start(self) -> int:
        return len(self.knots) * (2 if self.spread else 1)

    @property
    def gains_start(self) -> int:
        return self.bend_start + len(self.knots) * BENDS * self.is_bent

    @property
    def peak(self) -> float:
        """The size of the pilot estimate, or 0 with none."""
        return 0.0 if self.pilot is None else float(np.abs(self.pilot[0]).max())

    @property
    def onset(self) -> float:
        """The first knot at which the pilot estimate is past half of its peak."""
        assert self.pilot is not None
        return float(self.knots[np.argmax(np.abs(self.pilot[0]) >= self.peak / 2)])

    @property
    def size(self) -> int:
        return self.gains_start + self.gain_count


class Links(NamedTuple):
    """Each adds a dose, some lag after it was given, to a row. They are sorted by row."""

    row: np.ndarray
    dose: np.ndarray
    lag: np.ndarray
    row_count: int

    @classmethod
    def of(cls, doses: Doses, starts: np.ndarray, stops: np.ndarray, times: np.ndarray) -> "Links":
        """From each row, at its time, to the doses `[start, stop)`."""
        row, dose = ranges(starts, stops)
        return cls(row, dose, times[row] - doses.time[dose], len(times))

    @classmethod
    def apart(cls, dose: np.ndarray, lag: np.ndarray) -> "Links":
        """Each with a row of its own."""
        return cls(np.arange(len(dose)), dose, lag, len(dose))

    def where(self, kept: np.ndarray) -> "Links":
        return Links(self.row[kept], self.dose[kept], self.lag[kept], self.row_count)


class Basis:
    """Several codes' curves side by side, in the order of their codes."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        self.curves = curves = sorted(curves, key=lambda curve: curve.code)
        self.codes = np.array([curve.code for curve in curves])
        self.starts = offsets(np.array([curve.size for curve in curves]))
        self.size = int(self.starts[-1])
        counts = np.array([len(curve.knots) for curve in curves])
        self._bounds = offsets(counts)
        self._knots = np.concatenate([curve.knots for curve in curves])
        self._centres, spreads = np.array([(c.centre, c.spread) for c in curves]).T
        self._per_level = np.divide(1, spreads, where=spreads > 0, out=np.zeros(len(curves)))
        # From a knot's term of the curve to its terms of the slope and first bend; 0 for none.
        self._to_slope = np.where(spreads > 0, counts, 0)
        self._to_bend = np.array([curve.bend_start * curve.is_bent for curve in curves])
        self._is_piloted = np.array([curve.pilot is not None for curve in curves])

    def columns(self, slot: int) -> slice:
        return slice(self.starts[slot], self.starts[slot + 1])

    def matrix(
        self, links: Links, doses: Doses, levels: np.ndarray, modifiers: np.ndarray | None = None
    ) -> "scipy.sparse.csr_array":
        """[rows, P], given each dose's last value [D] (or NaN) and its modifiers [D, M].

        Every dose's code must have a curve here.
        """
        slots = np.searchsorted(self.codes, doses.code)
        parts = [(0 * slots, 1.0), (self._to_slope[slots], self.standardised(levels, slots))]
        if modifiers is not None and self._to_bend.any():
            is_bent, counts = self._to_bend[slots] > 0, np.diff(self._bounds)[slots]
            for index, modifier in enumerate(modifiers.T[:BENDS]):
                parts.append((self._to_bend[slots] + index * counts * is_bent, modifier * is_bent))
        # [D, parts], each spread over the two knots on either side of a link's lag
        shifts = np.column_stack([shift for shift, _ in parts]).astype(np.int32)
        factors = np.column_stack([doses.amount * factor for _, factor in parts])
        slot = slots[links.dose]
        knot, share = self._between(slot, links.lag)
        before = shifts.take(links.dose, 0) + (knot + (self.starts - self._bounds)[slot])[:, None]
        columns = np.hstack([before, before + (share > 0)[:, None]])
        factors = factors.take(links.dose, 0)
        entries = np.hstack([factors * (1 - share)[:, None], factors * share[:, None]])
        terms = _by_rows(entries, columns, links.row, (links.row_count, self.size))
        if modifiers is None or not self._is_piloted.any():
            return terms
        gained = self._is_piloted[slot]
        pilot = (entries[gained] * self.pilots()[columns[gained]]).sum(1)
        shape = (links.row_count, len(slots))
        by_dose = _by_rows(pilot[:, None], links.dose[gained, None], links.row[gained], shape)
        dose, count = np.flatnonzero(self._is_piloted[slots]), modifiers.shape[1]
        gains = self.starts[slots[dose] + 1, None] - count + np.arange(count)
        return terms + by_dose @ _by_rows(modifiers[dose], gains, dose, (len(slots), self.size))

    def standardised(self, levels: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """A level that was never measured counts as the average recipient's."""
        return np.where(np.isnan(levels), 0, levels - self._centres[slots]) * self._per_level[slots]

    def over_knots(self, by_column: np.ndarray) -> np.ndarray:
        """[P or more, ...] to [codes, ...]: the sum over each curve's own knots."""
        starts = zip(self.starts, self.curves, strict=False)
        return np.array([by_column[start : start + len(c.knots)].sum(0) for start, c in starts])

    def pilots(self) -> np.ndarray:
        """[P] the coefficients that give the pilot estimates."""
        coefficients = np.zeros(self.size)
        for curve, start in zip(self.curves, self.starts, strict=False):
            if curve.pilot is not None:
                count = curve.bend_start
                coefficients[start : start + count] = curve.pilot.ravel()[:count]
        return coefficients

    def _between(self, slot: np.ndarray, lag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The knot before each lag, and the share that falls to the next. Curves end level."""
        first, last = self._knots[self._bounds[:-1]], self._knots[self._bounds[1:] - 1]
        apart = 2 * last.max() * np.arange(len(last))  # lays the curves end to end
        axis = self._knots + np.repeat(apart, np.diff(self._bounds))
        place = np.interp(
            lag.clip(first[slot], last[slot]) + apart[slot], axis, np.arange(len(axis))
        )
        knot = place.astype(np.int64)
        return knot, place - knot


def interpolation(lags: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[lags, J] what each knot counts for at these lags."""
    place = np.interp(lags, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(place[:, None] - np.arange(len(knots))), 0)


def summing(
    rows: np.ndarray, row_count: int, weights: np.ndarray | None = None
) -> "scipy.sparse.csr_array":
    """[row_count, n] the matrix that adds each of n items, times its weight, to its row."""
    weights = np.ones(len(rows)) if weights is None else weights
    return scipy.sparse.csr_array(
        (weights, rows, np.arange(len(rows) + 1)), (len(rows), row_count)
    ).T


def _by_rows(
    entries: np.ndarray, columns: np.ndarray, rows: np.ndarray, shape: tuple[int, int]
) -> "scipy.sparse.csr_array":
    """From entries [n, any] whose rows [n] are sorted. Repeated ones add up."""
    starts = offsets_of(rows, shape[0]) * entries.shape[1]
    return scipy.sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape)
