"""G-estimation of several codes' curves on one outcome, from sums that add up over shards.

The instruments Z, the regressors X and the outcome Y are residualised on the controls C, in each
stratum apart.

Shapes: Q pairs, P columns, F controls, S strata, n variables of the outcome.
"""

from dataclasses import dataclass

import numpy as np

from clef.effects.curves import Basis
from clef.effects.design import Design
from clef.effects.pairs import ESSENTIAL_CONTROLS, Pairs

# Ridge penalties on the controls, as a number of pairs that show no association.
ESSENTIAL_RIDGE, OTHER_RIDGE = 0.01, 10.0
# Priors, as standard deviations. Those of curves are in residual standard deviations.
LEAST_CURVE_PRIOR, PAST_PRIOR, GAIN_PRIOR = 0.05, 0.1, 0.3
DESIGN_EFFECT = 3  # pairs share origins and targets, so about this many count as one
FREED = 1e-4  # of its penalty stays on a code's own curve, to settle one that the data can't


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
    prior_error: np.ndarray  # [terms, P] the bias from each prior, if its truth is 1 SD from 0
    adjustments: dict[int, Adjustment]
    information: np.ndarray  # [P] the instruments' weighted sums of squares
    unexplained: np.ndarray  # [codes] the share of a dose's variance that the history leaves
    typical: np.ndarray  # [codes, 2, M]


class Regression:
    def __init__(self, design: Design) -> None:
        self.design, size = design, design.size
        self._products = np.zeros((size, size + len(design.unit)))  # Z'[X, Y]
        self._squares = np.zeros(size)  # the diagonal of Z'Z
        self._strata: dict[int, np.ndarray] = {}  # [C, Z, X, Y]'C
        self._counts: dict[int, int] = {}
        self._modifiers: np.ndarray | int = 0

    def add(self, pairs: Pairs) -> None:
        rows = self.design.rows(pairs)
        weighted = (rows.instruments * rows.weight[:, None]).T.tocsr()
        size = self.design.size
        self._products[:, :size] += (weighted @ rows.regressors).toarray()
        self._products[:, size:] += weighted @ rows.outcome
        self._squares += rows.weight @ rows.instruments.power(2)
        self._modifiers = self._modifiers + rows.modifiers
        for stratum, own in pairs.strata():
            left = rows.controls[own] * rows.weight[own, None]
            parts = rows.controls, rows.instruments, rows.regressors, rows.outcome
            width, unit = left.shape[1], rows.outcome.shape[1]
            if stratum not in self._strata:
                self._strata[stratum] = np.zeros((width + 2 * size + unit, width))
            blocks = np.split(self._strata[stratum], [width, width + size, width + 2 * size])
            for block, part in zip(blocks, parts, strict=True):
                block += part[own].T @ left
            self._counts[stratum] = self._counts.get(stratum, 0) + len(left)

    def solve(self) -> Solution:
        basis, size = self.design.basis, self.design.size
        products, explained, centred = self._products.copy(), np.zeros(size), self._squares.copy()
        fits = {}
        for stratum, transposed in self._strata.items():
            sums, width = transposed.T, transposed.shape[1]
            fitted, leverage = self._on_controls(sums, self._counts[stratum])
            instruments = sums[:, width : width + size]
            products -= instruments.T @ fitted[:, size:]
            explained += (instruments * fitted[:, :size]).sum(0)
            centred -= instruments[0] ** 2 / sums[0, 0]
            fits[stratum] = fitted, leverage

        matrix, moments = products[:, :size], products[:, size:]
        priors = self._priors(None)
        for _ in range(2):
            inverse, influence = _freed(basis, matrix, DESIGN_EFFECT / priors**2)
            used, priors = priors, self._priors((influence @ moments, influence.diagonal()))
        joint = inverse @ moments
        # What is left of a code with no sign of an effect is in the residuals already.
        prior_error = influence * (DESIGN_EFFECT / used * (used > self._priors(None)))
        for slot, curve in enumerate(basis.curves):
            own, start = basis.columns(slot), basis.starts[slot]
            prior_error[own, own] = influence[own, own] * (DESIGN_EFFECT / used[own])
            prior_error[own, start : start + len(curve.knots)] *= FREED**0.5

        def over_curves(sums: np.ndarray) -> np.ndarray:
            starts = zip(basis.starts, basis.curves, strict=False)
            return np.array([sums[start : start + len(c.knots)].sum() for start, c in starts])

        left, whole = over_curves(self._squares - explained), over_curves(centred)
        sums = np.asarray(self._modifiers)
        return Solution(
            joint,
            influence @ moments,
            influence,
            prior_error,
            {
                stratum: Adjustment(
                    fitted[:, :size],
                    fitted[:, 2 * size :] - fitted[:, size : 2 * size] @ joint,
                    leverage,
                )
                for stratum, (fitted, leverage) in fits.items()
            },
            self._squares,
            (left / (whole + 1e-9 * over_curves(self._squares) + 1e-300)).clip(0, 1),
            (sums[:, 1:] / sums[:, :1].clip(1)).reshape(len(sums), 2, -1),
        )

    def _on_controls(self, sums: np.ndarray, count: int) -> tuple[np.ndarray, float]:
        """[F, 2P + n] the coefficients of Z, X and Y, and the average pair's leverage."""
        gram = sums[:, : len(sums)]
        spread = gram.diagonal() - gram[0] ** 2 / gram[0, 0]
        ridge = np.where(np.arange(len(gram)) < ESSENTIAL_CONTROLS, ESSENTIAL_RIDGE, OTHER_RIDGE)
        # The floor settles a control that never varies.
        penalty = ridge * spread.clip(0) / count + 1e-8 * (gram.diagonal() + gram[0, 0])
        penalty[0] = 0
        scale = np.outer(*2 * [(gram.diagonal() + penalty) ** -0.5])  # controls differ in size
        solved = np.linalg.inv((gram + np.diag(penalty)) * scale) * scale @ sums
        return solved[:, len(gram) :], min(np.trace(solved) / count, 0.75)

    def _priors(self, found: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
        """[P] standard deviations, widened by estimates [terms, n] two standard errors from 0."""
        basis = self.design.basis
        priors = np.full(self.design.size, PAST_PRIOR)
        excess = np.zeros(basis.size)
        if found:
            excess = (found[0] ** 2).mean(1) - 4 * DESIGN_EFFECT * np.abs(found[1])
        for slot, curve in enumerate(basis.curves):
            own, seen, count = (
                priors[basis.columns(slot)],
                excess[basis.columns(slot)],
                len(curve.knots),
            )
            own[:count] = size = max(seen[:count].max(), LEAST_CURVE_PRIOR**2) ** 0.5
            # A change of one SD in the last value may well halve or double an effect.
            for terms, least in [
                (slice(count, curve.bend_start), size),
                (slice(curve.bend_start, curve.gains_start), GAIN_PRIOR * size),
            ]:
                own[terms] = max(seen[terms].max(initial=0), least**2) ** 0.5
            gain = GAIN_PRIOR / self.design.unit[0]
            own[curve.gains_start :] = np.maximum(seen[curve.gains_start :], gain**2) ** 0.5
        return priors


def _freed(basis: Basis, matrix: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The penalised inverse [P, P], and each code's rows of it with its own curve set free.

    So a code is adjusted for all the others as far as the data tell them apart, yet is not shrunk.
    One inverse serves all codes, by the Woodbury identity.
    """
    inverse = np.linalg.inv(matrix + np.diag(penalty))
    influence = inverse[: basis.size].copy()
    for slot, curve in enumerate(basis.curves):
        terms = basis.columns(slot)
        own = slice(terms.start, terms.start + len(curve.knots))
        core = np.diag(1 / (penalty[own] * (1 - FREED))) - inverse[own, own]
        influence[terms] += inverse[terms, own] @ np.linalg.solve(core, inverse[own])
    return inverse, influence
