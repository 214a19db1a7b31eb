"""Which first estimates are clear enough to be made again, with closer knots and modifiers."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from clef.effects.analysis_plan import RATIO
from clef.effects.curves import BENDS, Curve, interpolation
from clef.effects.modifiers import OWN_RESPONSE, Modifiers
from clef.effects.responses import Obstacle, Response, standard_errors
from clef.effects.support import LEAST_OVERLAP, Support
from clef.effects.verdicts import p_values

# Knots start this ratio apart. An effect some standard errors from zero gets closer ones, so that
# the misfit between them stays under about half a standard error.
COARSE, CLOSER = 4, {4: 2, 10: RATIO}
# An effect that differs between subjects can be weak on average. In an experiment, with its few
# codes, it is cheap to look for modifiers of any that is detected.
LEAST_Z_IN_A_PROTOCOL = 2
# At the largest knot. Of thousands of null effects, only a handful pass this.
LEAST_Z_ESTABLISHED = 3
MOST_REFINED, MOST_MODIFIED = 40, 8
LEAST_UNEXPLAINED = 0.02  # of the variance of a dose, after all the controls


def obstacle_to(support: Support, response: Response) -> Obstacle | None:
    """Why a curve that was solved for is still no answer, if it is not."""
    if response.curve.gain_count:  # it had none at first, and others' modifiers now count on it
        return None
    if (
        support.overlap(response.curve.code) < LEAST_OVERLAP
        or response.evidence.overlap < LEAST_UNEXPLAINED
    ):
        return Obstacle.NO_COMPARISON
    return Obstacle.FEW_GROUPS if response.degrees.max() <= 1 else None


def is_established(response: Response) -> bool:
    if len(response.variables) > 1:
        return False
    return bool(response.curve.gain_count) or _strength(response) > LEAST_Z_ESTABLISHED


def refined_curves(
    support: Support, responses: list[Response], static_count: int
) -> dict[int, Curve]:
    """By code, the curves to fit again for the clear effects. The clearest get modifiers."""
    strengths = np.array([0 if obstacle_to(support, r) else _strength(r) for r in responses])
    least = LEAST_Z_IN_A_PROTOCOL if support.plan.is_protocol else min(CLOSER)
    clear = np.argsort(-strengths)[: min(np.count_nonzero(strengths > least), MOST_REFINED)]
    modified = clear[: MOST_MODIFIED * (len(support.plan.variables) == 1)]
    refined = {}
    for place in clear:
        first = responses[place].curve
        ratio = min((r for z, r in CLOSER.items() if strengths[place] > z), default=COARSE)
        curve = support.curve(first.code, ratio)
        if place in modified:
            pilot = _pilot(responses[place]) @ interpolation(curve.knots, first.knots).T
            curve = replace(
                curve,
                pilot=pilot,
                is_bent=ratio == RATIO and not support.plan.is_protocol,
                gain_count=Modifiers.count(static_count, len(modified)),
            )
        refined[first.code] = curve
    return refined


def reshaped_curves(responses: list[Response]) -> list[Curve]:
    """All the curves, if any is to be fitted again with its refined shape as its pilot.

    A subject's own response scales the pilot. Where it cancels most of an effect, as in a resistant
    tumour, what remains is the misfit of the pilot's coarse knots.
    """
    varies = [_own_response_strength(response) > max(CLOSER) for response in responses]
    if not any(varies):
        return []
    return [_reshaped(r) if own else r.curve for r, own in zip(responses, varies, strict=True)]


def _reshaped(response: Response) -> Curve:
    """The pilot keeps its size, as own responses are shares of it.

    Nor does it pass its peak, which sets how long a dose is taken to alter later ones.
    """
    curve, shape = response.curve, _pilot(response)
    assert curve.pilot is not None
    weighted = shape[0] / response.at(curve.knots)[1] ** 2
    shape *= (weighted @ curve.pilot[0]) / (weighted @ shape[0])
    return replace(curve, pilot=shape / np.maximum(np.abs(shape[0]) / curve.peak, 1))


def _own_response_strength(response: Response) -> float:
    if not response.curve.gain_count:
        return 0.0
    term = response.curve.gains_start + OWN_RESPONSE
    error = np.sqrt(response.covariance[term, term]) * response.scale.mean()
    return float(response.coefficients[term, 0] / max(error, 1e-150))


def _pilot(response: Response) -> np.ndarray:
    """[2, J] the curve and the slope, faded at knots whose error is as large as the effect."""
    curve, coefficients, typical = response.curve, response.coefficients[:, 0], response.typical[0]
    pilot = np.zeros((2, len(curve.knots)))
    pilot.flat[: curve.bend_start] = coefficients[: curve.bend_start]
    if curve.is_bent:
        bends = coefficients[curve.bend_start : curve.gains_start]
        pilot[0] += typical[:BENDS] @ bends.reshape(BENDS, -1)
    if curve.pilot is not None:
        pilot += curve.pilot * (typical @ coefficients[curve.gains_start :])
    _, errors = response.at(curve.knots)
    clearest = pilot[0, np.argmax(np.abs(pilot[0]) / errors)]
    return pilot / (1 + (errors / clearest) ** 2)


def _strength(response: Response) -> float:
    """The largest z-score of a knot: less than its t, where few clusters give the error."""
    terms = response.usual_terms(response.curve.knots)
    errors, degrees = standard_errors([(response, terms)])
    least = p_values(terms @ response.coefficients, errors, degrees).min()
    return float(-ndtri(max(least, 1e-300) / 2))
