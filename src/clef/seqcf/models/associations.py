"""Crude associations between all pairs of features. Shapes: N patients, F features."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from clef.seqcf.cohort.study import GraphRules
from clef.seqcf.cohort.table import Cohort
from clef.seqcf.models.relative_risk import TwoByTwo


@dataclass(frozen=True, eq=False)
class PairCounts:
    """The two-by-two table [F, F] of every exposure (row) and target (column)."""

    exposed_events: np.ndarray
    exposed: np.ndarray
    unexposed_events: np.ndarray
    unexposed: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, at_risk: np.ndarray) -> "PairCounts":
        """`at_risk` [N, F] says which patients count for each target; one row of ones is all."""
        events = values * at_risk
        both = (values.T @ events).astype(float)
        if len(at_risk) == len(values):
            exposed, total = values.T @ at_risk, at_risk.sum(0)
        else:
            exposed, total = values.sum(0)[:, None] * at_risk, len(values)
        return cls(
            both, exposed.astype(float), events.sum(0) - both, (total - exposed).astype(float)
        )

    def table(self, source: int, target: int) -> TwoByTwo:
        return TwoByTwo(*(int(cells[source, target]) for cells in vars(self).values()))

    def risks(self) -> tuple[np.ndarray, np.ndarray]:
        a, n, c, m = vars(self).values()
        return a / np.maximum(n, 1), c / np.maximum(m, 1)

    def passing(self, allowed: np.ndarray, gamma: float, rules: GraphRules) -> np.ndarray:
        """The allowed pairs [F, F] whose relative risk exceeds gamma (the paper's Eq. 3).

        A pair also needs the minimum support, and must pass false-discovery control.
        """
        a, n, c, m = vars(self).values()
        exposed_risk, unexposed_risk = self.risks()
        strong = (exposed_risk > gamma * unexposed_risk) & (a >= rules.min_support)
        if rules.two_sided:
            strong |= (unexposed_risk > gamma * exposed_risk) & (c >= rules.min_support)
        tested = allowed & (np.minimum(np.minimum(n, m), a + c) >= rules.min_support)
        # The likelihood-ratio test keeps its level far into the tail, where Pearson's does not.
        a, n, c, m = a[tested], n[tested], c[tested], m[tested]
        deviance = 2 * (
            _log_likelihood(a, n) + _log_likelihood(c, m) - _log_likelihood(a + c, n + m)
        )
        # Small p-values of pairs under gamma would loosen the threshold for the rest.
        p_values = np.where(strong[tested], chdtrc(1, np.maximum(deviance, 0)), 1.0)
        passed = np.zeros_like(tested)
        passed[tested] = benjamini_hochberg(p_values, rules.false_discovery_rate) & strong[tested]
        return passed


def known_cells(cohort: Cohort, values: np.ndarray) -> np.ndarray:
    """1 in each cell of the features and the outcome [N, F], or 0 where a lab was not measured."""
    known = np.ones_like(values)
    for column, feature in enumerate(cohort.features):
        if measured := cohort.measurement_of(feature):
            known[:, column] = cohort.frame[measured.name].to_numpy()
    return known


def _log_likelihood(events: np.ndarray, total: np.ndarray) -> np.ndarray:
    return xlogy(events, events / total) + xlogy(total - events, 1 - events / total)


def benjamini_hochberg(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Benjamini and Hochberg's step-up rule."""
    # Not SciPy's: importing scipy.stats takes 0.7 s, where `seqcf graph` takes 1.6 s in all.
    ranked = np.sort(p_values)
    passing = ranked[ranked <= rate * np.arange(1, len(ranked) + 1) / len(ranked)]
    return p_values <= passing.max(initial=-1)
