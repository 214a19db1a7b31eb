"""Steadying the tail of a curve, where its knots are mostly noise.

The longest lags have the fewest pairs, and a course of doses adds up the error of each. So a tail
that the data cannot tell from zero leans on the way that the curve was already fading.

Shapes: J knots, R rates.
"""

from dataclasses import replace

import numpy as np

from clef.effects.responses import Response

CLEAR_Z = 1.96  # an estimate this many standard errors from zero is never moved
FARTHEST_MOVE = 1  # in standard errors, so that the estimate stays well inside its interval
RATES, LAGS_BETWEEN_KNOTS = 60, 9


def steadied(response: Response) -> Response:
    """Of an effect on one variable. The interval stays that of the estimate before the move."""
    if len(knots := response.curve.knots) < 3:  # one for the peak, and one that it holds
        return response
    sizes, errors = response.at(knots)
    is_clear = np.abs(sizes) > CLEAR_Z * errors
    peak = np.argmax(np.abs(sizes) * is_clear)
    # Lags between two knots rest on both, so a clear estimate at any of them holds both.
    between = np.linspace(knots[:-1], knots[1:], LAGS_BETWEEN_KNOTS)
    scores = np.abs(np.divide(*response.at(between.ravel()))).reshape(between.shape)
    holds = (scores > CLEAR_Z).any(0)
    is_held = np.append(True, holds) | np.append(holds, False)
    is_held[:peak] = True
    if is_held.all() or not is_clear.any():
        return response

    moved = np.zeros(len(knots))
    moved[peak:] = _fading(knots[peak:] - knots[peak], sizes[peak:], errors[peak:]) - sizes[peak:]
    moved = moved.clip(-FARTHEST_MOVE * errors, FARTHEST_MOVE * errors) * ~is_held
    coefficients = response.coefficients.copy()
    coefficients[: len(knots), 0] += moved
    return replace(response, coefficients=coefficients, moved=moved)


def _fading(times: np.ndarray, sizes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """[J] the exponential that fits best, from one that lasts to one gone by the second knot."""
    rates = np.append(0, np.geomspace(0.1 / times[-1], 5 / times[1], RATES))
    shapes, scores = np.exp(-rates[:, None] * times) * errors[0] / errors, sizes / errors
    fits = shapes * (shapes @ scores / np.square(shapes).sum(1))[:, None]  # [R, J]
    return fits[np.square(fits - scores).sum(1).argmin()] * errors
