"""Robust scaling of each variable, learnt from the training split.

A value x becomes the level `(asinh(x / knee) - centre) / spread`. Well above its knee asinh is a
logarithm and below it a straight line, so one formula serves skewed, zero and negative values.
"""

from dataclasses import dataclass

import numpy as np

NO_BOUND = 1e38  # JSON has no infinity
TINY = 1e-30
# In levels. A weight hardly changes, yet one that was never measured may be any distance away.
LEAST_CHANGE = 0.1
EVERY = slice(None)
Columns = np.ndarray | slice


@dataclass(frozen=True)
class Scaling:
    """One number a variable in each field."""

    median: np.ndarray
    knee: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    change: np.ndarray  # the typical change in level from one measurement to the next
    slope: np.ndarray  # the typical cosh(asinh(x / knee)): own units a level, for loss weights
    share: np.ndarray  # how often it is measured, against the average variable
    low: np.ndarray  # values outside low..high are suspect
    high: np.ndarray
    floor: np.ndarray  # the least possible value: TINY, 0 or no bound
    shift: np.ndarray  # of the decoder: 0 for a strictly positive variable

    @classmethod
    def fit(cls, samples: list[np.ndarray], counts: np.ndarray) -> "Scaling":
        """Each sample is [2, n]: a variable's values, and the subject's value before (or NaN)."""
        rows = [_fit_variable(*sample.astype(np.float64)) for sample in samples]
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return cls(share=np.maximum(counts / counts.mean(), 0.05), **columns)

    def to_levels(self, values: np.ndarray, columns: Columns = EVERY) -> np.ndarray:
        bent = np.arcsinh(values / self.knee[columns])
        return (bent - self.centre[columns]) / self.spread[columns]

    def to_values(self, levels: np.ndarray, columns: Columns = EVERY) -> np.ndarray:
        return np.maximum(self.unbend(levels, columns), self.floor[columns])

    def unbend(self, levels: np.ndarray, columns: Columns = EVERY) -> np.ndarray:
        """The values at these levels, even below the floor."""
        return np.sinh(self.bend(levels, columns)) * self.knee[columns]

    def bend(self, levels: np.ndarray, columns: Columns = EVERY) -> np.ndarray:
        """asinh(x / knee) at these levels, kept where its inverse is finite."""
        return np.clip(levels * self.spread[columns] + self.centre[columns], -60, 60)

    def is_usual(self, values: np.ndarray, columns: Columns) -> np.ndarray:
        return (values >= self.low[columns]) & (values <= self.high[columns])

    def loss_weights(self, levels: np.ndarray, columns: Columns = EVERY) -> np.ndarray:
        """What an error in level costs in own units here, against the variable's usual cost.

        A little flatter than the truth, which would leave a few large values to own the loss.
        """
        cost = np.cosh(self.bend(levels, columns)) / self.slope[columns]
        return np.clip(cost**0.75, 1e-4, 10)

    def concepts(self, values: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """The change rates [Q, V] that take the last measured values to these, if any does."""
        return (values + self.shift) / np.where(
            anchors == -self.shift, np.nan, anchors + self.shift
        )

    def rescale(
        self, values: np.ndarray, factors: np.ndarray, columns: Columns = EVERY
    ) -> np.ndarray:
        """The values [Q, V] that `c * (last + shift) - shift` gives with c times the factors."""
        shift, floor = self.shift[columns], np.minimum(self.floor[columns], 0)
        scaled = np.maximum(factors * (values + shift) - shift, floor)
        return np.where(factors == 1, values, scaled)


def _fit_variable(values: np.ndarray, previous: np.ndarray) -> dict[str, float]:
    median = float(np.median(values))
    floor = 0.0 if _negatives_are_sentinels(values) else -NO_BOUND
    kept = values[values >= floor]
    knees = _candidate_knees(kept)
    low, high = fences(kept, knees[0], widths=1.5)
    low = max(low, floor)
    paired = (values >= low) & (values <= high) & (previous >= low) & (previous <= high)
    now, before = values[paired], previous[paired]
    knee = max(knees, key=lambda knee: _likelihood_of_changes(now, before, knee))

    tight_low, tight_high = fences(kept, knee, widths=2.0)
    low, high = max(low, tight_low), min(high, tight_high)
    kept = kept[(kept >= low) & (kept <= high)]
    bent = np.arcsinh(kept / knee)
    centre = float(np.median(bent))
    spread = 1.25 * float(np.abs(bent - centre).mean()) or 1e-6
    changes = np.abs(np.arcsinh(now / knee) - np.arcsinh(before / knee))
    change = changes.mean() if len(changes) >= 5 else spread
    slope = np.average(np.hypot(1, before / knee), weights=changes) if changes.any() else 1.0
    magnitude, least = float(np.abs(kept).mean()) or 1.0, float(kept.min())
    if least > 0:
        floor = TINY
    return {
        "median": median,
        "knee": knee,
        "centre": centre,
        "spread": spread,
        "change": max(change / spread, LEAST_CHANGE),
        "slope": float(slope),
        "low": max(low, floor),
        "high": high,
        "floor": floor,
        "shift": 0.0 if least > 0 else magnitude / 10 - 2 * least,
    }


def _negatives_are_sentinels(values: np.ndarray) -> bool:
    """True with no negatives, or a few whole ones, such as -1, that stand apart from the rest."""
    negatives = np.unique(values[values < 0])
    if not len(negatives):
        return True
    return bool(
        len(negatives) <= 3
        and (negatives == negatives.round()).all()
        and len(np.unique(values[values > 0])) >= 10
        and (np.count_nonzero(values == 0) < np.count_nonzero(values < 0) or (values % 1).any())
    )


def _candidate_knees(values: np.ndarray) -> list[float]:
    """From the most logarithmic scale that the values allow to a linear one."""
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return [1.0]
    least, small, middle, large, most = np.quantile(sizes, [0.01, 0.25, 0.5, 0.9, 0.99])
    knees = [small, middle, large, 20 * most]
    return [least / 4, *knees] if np.quantile(values, 0.01) > 0 else knees


def _likelihood_of_changes(now: np.ndarray, before: np.ndarray, knee: float) -> float:
    """Laplace log-likelihood: highest on the scale where changes don't grow with the value."""
    changes = np.abs(np.arcsinh(now / knee) - np.arcsinh(before / knee))
    if not changes.any():
        return 0.0
    return float(-np.log(changes.mean()) - np.log(np.hypot(knee, now)).mean())


def fences(values: np.ndarray, knee: float, widths: float) -> tuple[float, float]:
    """The central 95% of the values, widened on each side by some times its own width."""
    bent = np.arcsinh(values / knee)
    middle = np.median(bent)
    others = bent[bent != middle]  # a variable that is mostly one value has a range all the same
    if not len(others):
        return -NO_BOUND, NO_BOUND
    low, high = np.quantile(others, [0.025, 0.975], method="nearest")
    low, high = min(low, middle), max(high, middle)
    margin = widths * (high - low)
    low, high = knee * np.sinh(np.clip([low - margin, high + margin], -60, 60))
    return float(low), float(high)
