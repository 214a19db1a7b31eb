"""The covariance of the estimates: a sandwich, clustered by subject or group.

Shapes: G clusters, P columns, F controls, n variables of the outcome, R mixtures of them.
"""

from dataclasses import dataclass

import numpy as np

from clef.effects.curves import summing
from clef.effects.design import Design
from clef.effects.pairs import OutcomePairs
from clef.effects.regression import Solution

MIXTURES = 8
# Few recipients' residuals miss a heavy tail, so the pooled variance counts as this many more.
POOLED_CLUSTERS = 30


@dataclass(frozen=True)
class Uncertainty:
    covariance: np.ndarray  # [terms, terms]
    scale: np.ndarray  # [terms, n] what each variable multiplies a knot's standard error by
    degrees: np.ndarray  # [terms] of freedom
    noise: np.ndarray  # [gaps, n] the residuals' standard deviation
    variances: np.ndarray  # [gaps] of the standardised residuals


class Sandwich:
    def __init__(self, design: Design, solution: Solution, cluster_count: int) -> None:
        self.design, self.solution = design, solution
        size, count = design.size, len(design.unit)
        # Many variables share one covariance, that of a few random mixtures of them.
        signs = np.random.default_rng(0).choice([-1, 1], (count, 1 if count == 1 else MIXTURES))
        self._mixing = signs / count**0.5
        self._scores = np.zeros((signs.shape[1], cluster_count, size))
        self._information = np.zeros((cluster_count, size))
        self._among_treated = np.zeros((size, 1 + count))  # weights, and squared residuals
        self._among_all = np.zeros((2, len(design.plan.gaps), 1 + count))  # weighted, and not

    def add(self, pairs: OutcomePairs) -> None:
        rows = self.design.rows(pairs)
        controls, cluster = rows.controls, rows.cluster
        residuals = rows.outcome - rows.regressors @ self.solution.joint
        cluster_count = len(self._information)
        for stratum, own in rows.strata():
            adjustment = self.solution.adjustments[stratum]
            residuals[own] -= controls[own] @ adjustment.outcome
            residuals[own] /= np.sqrt(1 - adjustment.leverage)
        for scores, mixed in zip(self._scores, (residuals @ self._mixing).T, strict=True):
            weighted = rows.weight * mixed
            scores += (summing(cluster, cluster_count, weighted) @ rows.instruments).toarray()
            if self.design.thinning > 1:  # so rare a code is hardly expected, and this errs wide
                continue
            by_stratum = [
                (summing(cluster[own], cluster_count, weighted[own]) @ controls[own], stratum)
                for stratum, own in rows.strata()
            ]
            present = np.unique(cluster)
            scores[present] -= np.hstack([sums[present] for sums, _ in by_stratum]) @ np.vstack(
                [self.solution.adjustments[stratum].instruments for _, stratum in by_stratum]
            )

        squares = rows.instruments.power(2)
        self._information += (summing(cluster, cluster_count, rows.weight) @ squares).toarray()
        errors = np.column_stack([np.ones(len(cluster)), residuals**2])
        standardised = np.column_stack([errors[:, 0], errors[:, 1:] * rows.precision[:, None]])
        self._among_treated += squares.T @ (standardised * rows.weight[:, None])
        by_gap = summing(rows.stratum // 2, self._among_all.shape[1], rows.sampling)
        self._among_all += [by_gap @ standardised, by_gap @ errors]

    def uncertainty(self) -> Uncertainty:
        solution, terms = self.solution, self.design.basis.size
        leverage = self._information / solution.information.clip(1e-300)
        clusters = 1 / np.square(leverage).sum(0).clip(1e-9)
        moved = self._scores.reshape(-1, self.design.size) @ solution.influence.T
        covariance = (
            moved.T @ moved / len(self._scores) + solution.prior_error @ solution.prior_error.T
        )
        # A cluster pulls the estimate towards itself, and so hides some of its own residual.
        squares = np.square(self._scores).sum(0) + 1e-300
        hidden = (squares / (1 - leverage.clip(max=0.75))).sum(0) / squares.sum(0)

        standardised, raw = self._among_all
        pooled = standardised[:, 1:].sum(0) / standardised[:, 0].sum()
        treated = (self._among_treated[:, 1:] / self._among_treated[:, :1].clip(1e-300))[:terms]
        trust = (clusters / (clusters + POOLED_CLUSTERS))[:terms, None]
        variance = np.maximum(treated, trust * treated + (1 - trust) * pooled)
        typical = treated.mean(1, keepdims=True)
        scale = np.sqrt(np.divide(variance, typical, where=typical > 0, out=np.ones_like(variance)))
        noise = np.sqrt(raw[:, 1:] / np.where(raw[:, :1] > 0, raw[:, :1], np.nan))
        unit = self.design.unit
        variances = (standardised[:, 1:].mean(1) + 20 * pooled.mean()) / (standardised[:, 0] + 20)
        return Uncertainty(
            covariance,
            scale * np.sqrt(hidden[:terms, None]) * unit,
            (clusters[:terms] - 1).clip(1, 1e6),
            noise * unit,
            variances.clip(1e-6),
        )
