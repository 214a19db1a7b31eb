"""95% intervals for the difference and the ratio of two adjusted risks.

A risk that rests on few events is skewed, and a symmetric interval around it covers too seldom.
So each risk gets Wilson's interval, at the sample size that its variance implies, and the two are
combined by Zou and Donner's method of variance estimates recovery (MOVER).
"""

import math
from dataclasses import dataclass

from clef.seqcf.models.relative_risk import Z95

Interval = tuple[float, float, float]  # an estimate, and its lower and upper bounds


def blended_variance(observed: float, expected: float) -> float:
    """From the variance of the residuals, and the variance that the outcome model expects.

    The observed one is too small whenever the few heavily weighted patients happen to have no
    event, which is also when the estimate is furthest off. It counts only where it is the larger,
    which guards against a wrong model.
    """
    return max(expected, (observed + expected) / 2)


@dataclass(frozen=True)
class Risk:
    estimate: float  # which an augmented estimator may put just outside 0..1
    variance: float
    effective_size: float

    def interval(self) -> Interval:
        value = min(max(self.estimate, 0.0), 1.0)
        half_an_event = 0.5 / max(self.effective_size, 1.0)
        inner = min(max(value, half_an_event), 1 - half_an_event)
        size = inner * (1 - inner) / self.variance if self.variance else self.effective_size
        pull = Z95**2 / max(size, 1e-9)
        centre = (value + pull / 2) / (1 + pull)
        margin = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
        return value, max(min(centre - margin, value), 0.0), max(centre + margin, value)


@dataclass(frozen=True)
class Contrast:
    first: Risk
    second: Risk
    correlation: float = 0.0

    def difference(self) -> Interval:
        (a, a_low, a_high), (b, b_low, b_high) = self.first.interval(), self.second.interval()
        return (
            a - b,
            a - b - self._combined(a - a_low, b_high - b),
            a - b + self._combined(a_high - a, b - b_low),
        )

    def ratio(self) -> Interval | None:
        """None where the second risk may be 0, so that the ratio has no upper bound."""
        (a, a_low, a_high), (b, b_low, b_high) = self.first.interval(), self.second.interval()
        if b_low < 1e-9:
            return None
        # Each bound is the ratio R at which the interval of `first - R * second` touches 0.
        bounds = []
        for own, other, side in ((a_low, b_high, -1), (a_high, b_low, 1)):
            shared = a * b - self.correlation * abs((own - a) * (other - b))
            square, constant = other * (2 * b - other), own * (2 * a - own)
            root = math.sqrt(max(shared**2 - square * constant, 0.0))
            bounds.append((shared + root) / square if side > 0 else constant / (shared + root or 1))
        return a / b, *bounds  # type: ignore[return-value]

    def _combined(self, one: float, other: float) -> float:
        return math.sqrt(max(one**2 + other**2 - 2 * self.correlation * one * other, 0.0))
