"""The 95% interval of a plan's mean difference, for each group of queries and each variable."""

from typing import NamedTuple

import numpy as np

from clef.effects.differences import Differences
from clef.effects.verdicts import margins
from clef.inference.request import Groups


class Interval(NamedTuple):
    """[G, V]. NaN for a guess, and where the effect cannot be estimated."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(
        cls,
        groups: Groups,
        scaled: np.ndarray | None,
        dosed: Differences,
        factors: np.ndarray,
        free: np.ndarray,
    ) -> "Interval":
        """`scaled` [Q, V] is what the factors alone change, if the plan has any.

        Doses bring the uncertainty of their effects. A factor has none, and brings only the spread
        between the subjects.
        """
        centre, margin = groups.means(dosed.mean * factors), margins(dosed.error, dosed.degrees)
        if scaled is not None:
            mean, count = groups.means(scaled), np.maximum(groups.sizes[:, None] - 1, 1)
            error = np.sqrt(groups.means((scaled - mean[groups.of_query]) ** 2) / count)
            centre = centre + mean
            margin = np.hypot(margin * groups.means(factors), margins(error, count))
        margin[dosed.is_guess] = np.nan
        return cls(np.where(free, centre - margin, 0), np.where(free, centre + margin, 0))
