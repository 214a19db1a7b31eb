"""The 95% interval of a plan's mean difference, for each group of queries and each variable."""

from typing import NamedTuple

import numpy as np

from clef.effects.differences import Differences
from clef.effects.verdicts import margins
from clef.inference.queries import QueryGroups


class Interval(NamedTuple):
    """[G, V]. NaN for a guess, and where the effect cannot be estimated."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(
        cls,
        groups: QueryGroups,
        scaled: np.ndarray | None,
        effects: Differences,
        factors: np.ndarray,
        editable: np.ndarray,
    ) -> "Interval":
        """`scaled` [Q, V] is what the factors alone change, if the plan has any.

        Doses bring the uncertainty of their effects. A factor has none, and brings only the spread
        between the subjects.
        """
        centre = groups.means((effects.mean - effects.steadying[groups.of_query]) * factors)
        margin = margins(effects.error, effects.degrees)
        if scaled is not None:
            mean, count = groups.means(scaled), np.maximum(groups.sizes[:, None] - 1, 1)
            error = np.sqrt(groups.means((scaled - mean[groups.of_query]) ** 2) / count)
            centre = centre + mean
            margin = np.hypot(margin * groups.means(factors), margins(error, count))
        margin[effects.is_guess] = np.nan
        return cls(np.where(editable, centre - margin, 0), np.where(editable, centre + margin, 0))
