"""G-estimation of several codes' curves on one outcome, from sums that add up over shards.

The instruments Z, the regressors X and the outcome Y are residualised on the controls C, in each
stratum apart.

Shapes: Q pairs, P columns, F controls, S strata, n variables of the outcome.
"""

from dataclasses import dataclass

import numpy as np

from clef.effects import priors
from clef.effects.design import Design
from clef.effects.pairs import ESSENTIAL_CONTROLS, OutcomePairs

# Ridge penalties on the controls, as a number of pairs that show no association.
ESSENTIAL_RIDGE, OTHER_RIDGE = 0.01, 10.0


@dataclass(frozen=True)
class Adjustment:
    """One stratum's regression on the controls."""

    instruments: np.ndarray  # [F, P] the expected ones
    outcome: np.ndarray  # [F, n] the expected one with no dose
    leverage: float  # of the average pair


@dataclass(frozen=True)
class Solution:
    joint: np.ndarray  # [P, n] all under their priors
    estimates: np.ndarray  # [terms, n] each code's with no prior on its own curve
    influence: np.ndarray  # [terms, P] from the moment conditions to the estimates
    prior_error: np.ndarray  # [terms, any] see `priors.prior_errors`
    adjustments: dict[int, Adjustment]
    information: np.ndarray  # [P] the instruments' weighted sums of squares
    unexplained: np.ndarray  # [codes] the share of a dose's variance that the history leaves
    typical: np.ndarray  # [codes, 2, M]


class Regression:
    def __init__(self, design: Design) -> None:
        self.design, size = design, design.size
        self._products = np.zeros((size, 2 * size + len(design.unit)))  # Z'[X, Z, Y]
        self._strata: dict[int, np.ndarray] = {}  # [C, X, Z, Y]'C
        self._counts: dict[int, int] = {}
        self._modifiers: np.ndarray | int = 0

    def add(self, pairs: OutcomePairs) -> None:
        rows = self.design.rows(pairs)
        weighted = (rows.instruments * rows.weight[:, None]).T.tocsr()
        size = self.design.size
        self._products[:, :size] += (weighted @ rows.regressors).toarray()
        self._products[:, size : 2 * size] += (weighted @ rows.instruments).toarray()
        self._products[:, 2 * size :] += weighted @ rows.outcome
        self._modifiers = self._modifiers + rows.modifiers
        for stratum, own in rows.strata():
            left = rows.controls[own] * rows.weight[own, None]
            parts = rows.controls, rows.regressors, rows.instruments, rows.outcome
            width, unit = left.shape[1], rows.outcome.shape[1]
            if stratum not in self._strata:
                self._strata[stratum] = np.zeros((width + 2 * size + unit, width))
            blocks = np.split(self._strata[stratum], [width, width + size, width + 2 * size])
            for block, part in zip(blocks, parts, strict=True):
                block += part[own].T @ left
            self._counts[stratum] = self._counts.get(stratum, 0) + len(left)

    def solve(self) -> Solution:
        basis, size = self.design.basis, self.design.size
        products, squares = self._products.copy(), self._products[:, size:].diagonal()
        centred, fits = squares.copy(), {}
        for stratum, sums in self._strata.items():
            controls, others = np.split(sums, [sums.shape[1]])
            solver, leverage = _ridge(controls, self._counts[stratum])
            fits[stratum] = fitted, _ = solver @ others.T, leverage
            instruments = others[size : 2 * size]
            products -= instruments @ fitted
            centred -= instruments[:, 0] ** 2 / controls[0, 0]

        rough = priors.roughness(self.design)
        matrix = products[:, :size] + priors.DESIGN_EFFECT * rough.T @ rough
        moments, instrument_gram = products[:, 2 * size :], products[:, size : 2 * size]
        is_collinear = priors.collinear(basis, instrument_gram)
        deviations = priors.deviations(self.design, np.zeros(basis.size), is_collinear)
        _, influence = priors.unpenalised(basis, matrix, deviations, is_collinear)
        variances = priors.DESIGN_EFFECT * (influence @ instrument_gram * influence).sum(1)
        excess = np.square(influence @ moments).mean(1) - 4 * variances  # past two standard errors
        deviations = priors.deviations(self.design, excess, is_collinear)
        inverse, influence = priors.unpenalised(basis, matrix, deviations, is_collinear)
        joint = inverse @ moments

        left, whole = basis.over_knots(instrument_gram.diagonal()), basis.over_knots(centred)
        sums = np.asarray(self._modifiers)
        return Solution(
            joint,
            influence @ moments,
            influence,
            priors.prior_errors(self.design, influence, deviations, rough, is_collinear),
            {
                stratum: Adjustment(
                    fitted[:, size : 2 * size],
                    fitted[:, 2 * size :] - fitted[:, :size] @ joint,
                    leverage,
                )
                for stratum, (fitted, leverage) in fits.items()
            },
            squares,
            (left / (whole + 1e-9 * basis.over_knots(squares) + 1e-300)).clip(0, 1),
            (sums[:, 1:] / sums[:, :1].clip(1)).reshape(len(sums), 2, -1),
        )


def _ridge(gram: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """The penalised inverse of C'C from this many pairs, and the average pair's leverage."""
    spread = gram.diagonal() - gram[0] ** 2 / gram[0, 0]
    ridge = np.where(np.arange(len(gram)) < ESSENTIAL_CONTROLS, ESSENTIAL_RIDGE, OTHER_RIDGE)
    # The floor settles a control that never varies.
    penalty = ridge * spread.clip(0) / count + 1e-8 * (gram.diagonal() + gram[0, 0])
    penalty[0] = 0
    scale = np.outer(*2 * [(gram.diagonal() + penalty) ** -0.5])  # controls differ in size
    inverse = np.linalg.inv((gram + np.diag(penalty)) * scale) * scale
    return inverse, min((inverse * gram).sum() / count, 0.75)
