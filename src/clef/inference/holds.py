"""Keeping a variable at a level. Without an atlas, the forecaster says how the others respond."""

from dataclasses import replace

import numpy as np

from clef.inference.forecast import Forecast
from clef.inference.request import Request
from clef.inference.rollout import roll_out
from clef.inference.schedule import Schedule
from clef.training.trained import Trained

STEPS = (2, 8)  # the fewest and the most, from a hold's start to the last query
HELD = (
    "A held variable is fed back to the forecaster as if it had been measured at that level. The "
    "others' response is an association, and a guess at the effect."
)


def with_levels(arm: Forecast, levels: np.ndarray) -> Forecast:
    """At the `levels` [Q, V], wherever those are not NaN."""
    is_held = ~np.isnan(levels)
    return arm.moved(lambda values: np.where(is_held, levels, values)) if is_held.any() else arm


def response_to_holds(
    trained: Trained,
    request: Request,
    start: np.ndarray,
    schedule: Schedule,
    editable: np.ndarray,
    seed: int,
) -> np.ndarray:
    """[Q, V] the change in a rollout of medians that also stops between the queries."""
    began = np.minimum.reduce([hold.start for hold in schedule.holds])
    span = np.zeros(len(began))
    np.maximum.at(span, request.subject, request.time - began[request.subject])
    counts = np.ceil(span / request.schema.tick).clip(*STEPS).astype(int) * (span > 0)
    owner, step = np.nonzero(np.arange(1, STEPS[1]) < counts[:, None])
    stops = began[owner] + span[owner] * (step + 1) / counts[owner]
    points = np.append(request.subject, owner), np.append(request.time, stops).round(9)
    (subject, time), place = np.unique(points, axis=1, return_inverse=True)
    label = request.label.gather(np.zeros(len(time), dtype=int))
    grid = replace(request, subject=subject.astype(int), time=time, label=label)
    levels = schedule.levels_at(grid)
    usual, held = roll_out(
        trained, grid, start, [np.ones_like(levels)], editable, seed, False, levels
    )
    return (held.value - usual.value)[place[: len(request.time)]]
