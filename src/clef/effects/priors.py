"""Ridge penalties, as priors. They steady a code's neighbours and modifiers, and never its size.

Standard deviations are in those of the outcome's residuals. P columns, T of them terms of curves.
"""

import numpy as np

from clef.effects.curves import Basis
from clef.effects.design import Design

LEAST_CURVE_PRIOR, PAST_PRIOR = 0.05, 0.1
SLOPE_PRIOR, GAIN_PRIOR, ROUGHNESS_PRIOR = 0.5, 0.3, 0.2  # as shares of the effect
DESIGN_EFFECT = 1.5  # pairs share origins and targets, so about this many count as one
PENALTY_LEFT = 1e-4  # of its penalty stays on a code's own curve, to settle one that the data can't
COLLINEAR_SHARE, COLLINEAR_PRIOR = 0.9, 10.0


def collinear(basis: Basis, instrument_gram: np.ndarray) -> np.ndarray:
    """[codes] true for one that is nearly always given with some other, from Z'Z [P, P].

    Setting each free in turn would give each the whole effect. They share it, under wide priors.
    """
    together = basis.over_knots(basis.over_knots(instrument_gram).T)
    alone = together.diagonal().clip(1e-300)
    return ((together**2 > COLLINEAR_SHARE * np.outer(alone, alone)).sum(1) > 1) & (alone > 1e-6)


def deviations(
    design: Design, excess: np.ndarray, is_collinear: np.ndarray | None = None
) -> np.ndarray:
    """[P] each as wide as `excess` [T], the part of a squared estimate that is beyond noise."""
    basis, priors = design.basis, np.full(design.size, PAST_PRIOR)

    def widened(least: float, seen: np.ndarray) -> float:
        return float(np.sqrt(seen.max(initial=least**2)))

    for slot, curve in enumerate(basis.curves):
        own, seen, knots = (
            priors[basis.columns(slot)],
            excess[basis.columns(slot)],
            len(curve.knots),
        )
        own[:knots] = size = widened(
            max(LEAST_CURVE_PRIOR, curve.peak / design.unit[0]), seen[:knots]
        )
        if is_collinear is not None and is_collinear[slot]:
            own[:knots] = COLLINEAR_PRIOR
        local = np.full(knots, size)
        if curve.pilot is not None:  # where there is little effect, there is little to modify
            local = np.maximum(np.abs(curve.pilot[0]) / design.unit[0], size / 5)
        slope, bends = slice(knots, curve.bend_start), slice(curve.bend_start, curve.gains_start)
        for terms, share in [(slope, SLOPE_PRIOR), (bends, GAIN_PRIOR)]:
            own[terms] = np.resize(local / size, len(own[terms])) * widened(
                share * size, seen[terms]
            )
        gain = GAIN_PRIOR / design.unit[0]
        own[curve.gains_start :] = np.sqrt(np.maximum(seen[curve.gains_start :], gain**2))
    return priors


def roughness(design: Design) -> np.ndarray:
    """[any, P] how far each close knot lies from the line between its neighbours, over its prior.

    A knot that few were measured at then leans on them. A protocol's visits each stand alone.
    """
    rows = []
    for curve, start in zip(design.basis.curves, design.basis.starts, strict=False):
        if curve.peak and not design.plan.is_protocol:
            # The last knots can be wild, as later doses outnumber the instruments there.
            treated = design.support.treated_at(curve)
            last = np.flatnonzero(treated >= treated.max() / 2)[-1]
            gaps = np.diff(np.log(curve.knots[: last + 1]))
            for knot, share in enumerate(gaps[:-1] / (gaps[:-1] + gaps[1:]), start):
                rows.append(np.zeros(design.size))
                rows[-1][knot : knot + 3] = share - 1, 1, -share
                rows[-1] /= ROUGHNESS_PRIOR * curve.peak / design.unit[0]
    return np.reshape(rows, (-1, design.size))


def unpenalised(
    basis: Basis, matrix: np.ndarray, priors: np.ndarray, is_collinear: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The penalised inverse [P, P], and each code's rows of it [T, P] with its own curve set free.

    A collinear code stays as it is. Any other is adjusted for the rest as far as the data tell
    them apart, yet is not shrunk. One inverse serves all, by the Woodbury identity.
    """
    penalty = DESIGN_EFFECT / priors**2
    inverse = np.linalg.inv(matrix + np.diag(penalty))
    influence = inverse[: basis.size].copy()
    for slot, curve in enumerate(basis.curves):
        if is_collinear[slot]:
            continue
        terms = basis.columns(slot)
        own = slice(terms.start, terms.start + len(curve.knots))
        core = np.diag(1 / (penalty[own] * (1 - PENALTY_LEFT))) - inverse[own, own]
        influence[terms] += inverse[terms, own] @ np.linalg.solve(core, inverse[own])
    return inverse, influence


def prior_errors(
    design: Design,
    influence: np.ndarray,
    priors: np.ndarray,
    rough: np.ndarray,
    is_collinear: np.ndarray,
) -> np.ndarray:
    """[T, any] the bias that each prior leaves, if its truth is one standard deviation from 0."""
    basis = design.basis
    # What is left of a code with no sign of an effect is in the residuals already.
    errors = influence / priors * (priors > deviations(design, np.zeros(basis.size)))
    for slot, curve in enumerate(basis.curves):
        own, start = basis.columns(slot), basis.starts[slot]
        errors[own, own] = influence[own, own] / priors[own]
        errors[own, start : start + len(curve.knots)] *= (
            1 if is_collinear[slot] else PENALTY_LEFT**0.5
        )
    return DESIGN_EFFECT * np.hstack([errors, influence @ rough.T])
