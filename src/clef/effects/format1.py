"""The effects of a run of format 1, converted approximately.

It stored curves on the scaled axis: a shrunk one, then eight unshrunk ones, each fitted to a random
half of the subjects. Their mean is the estimate, and they vary as much as the whole would between
cohorts. The gains that it also stored centre on 1, and are left out.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from clef.effects.curves import Curve
from clef.effects.fitted import Effects
from clef.effects.responses import Response
from clef.features.schema import Schema

CONVERTED = (
    "This run was fitted by Clef 0.1. Its effects are converted approximately, and can miss true "
    "ones. Fit it again."
)
TICKS = np.array([0, 0.5, 1, 2, 3, 4.5, 7, 10, 15, 22, 32])


# Takes a code and its curves from the run's channels to its variables.
OnVariables = Callable[[int, np.ndarray], np.ndarray]


def converted(
    tensors: Mapping[str, np.ndarray], schema: Schema, on_variables: OnVariables | None
) -> Effects:
    return Effects.of(_responses(tensors, schema, on_variables), is_converted=True)


def _responses(
    tensors: Mapping[str, np.ndarray], schema: Schema, on_variables: OnVariables | None
) -> Iterator[Response]:
    scaling, everything = schema.scaling, np.arange(len(schema.variables))
    # Its curves were level past the last knot.
    knots, reach = (TICKS * schema.tick).clip(1e-6 * schema.tick), (0.0, schema.longest_span)
    middle = scaling.to_levels(scaling.median)
    low, high = scaling.to_values(middle - 1), scaling.to_values(middle + 1)
    for code, halves in enumerate(tensors["effects.responses.own"][:, :, 1:]):
        if not halves.any():  # it was never given after a measurement
            continue
        changes = (on_variables(code, halves) if on_variables else halves) * scaling.change
        at_low, at_median, at_high = (
            scaling.to_values(middle + shift + changes) - scaling.to_values(middle + shift)
            for shift in (-1, 0, 1)
        )
        if on_variables:
            yield _from_halves(Curve(code, knots), everything, reach, at_median)
            continue
        halves = np.concatenate([at_median, (at_high - at_low) / 2])
        for v in everything:
            curve = Curve(code, knots, scaling.median[v], (high - low)[v] / 2 or 1.0)
            yield _from_halves(curve, everything[[v]], reach, halves[:, :, [v]])


def _from_halves(
    curve: Curve, variables: np.ndarray, reach: tuple[float, float], halves: np.ndarray
) -> Response:
    """From coefficients [terms, 8, n]."""
    mean, count, knots = halves.mean(1), halves.shape[1], len(curve.knots)
    spread = halves.std(1, ddof=1)[:knots].clip(1e-30)
    scale = spread if len(variables) > 1 else np.ones_like(spread)  # many share one covariance
    apart = (halves - mean[:, None]) / np.resize(scale, mean.shape)[:, None]
    apart = apart.reshape(len(halves), -1)
    return replace(
        Response.without_evidence(curve, variables, reach, mean),
        covariance=apart @ apart.T / ((count - 1) * len(variables)),
        scale=scale * np.sqrt(1 + 1 / count),  # the mean of eight halves has an error too
        degrees=np.full(knots, count - 1.0),
    )
