"""Forecasting query by query, each result fed back as history for the next."""

from dataclasses import replace

import numpy as np

from clef.datasets.trajectories import Timeline, offsets_of
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.forecast import Outlook, forecast
from clef.inference.request import Request
from clef.training.trained import Trained


def roll_out(
    trained: Trained,
    request: Request,
    start: np.ndarray,
    factors: np.ndarray | None = None,
    free: np.ndarray | None = None,
    factual: np.ndarray | None = None,
) -> tuple[Outlook, np.ndarray]:
    """Each query's outlook, before its factors [Q, V], and the last values that it starts from.

    Real measurements count up to `start` [N]. Variables that are not `free` [V] are fed back as
    their `factual` values.
    """
    scaling, steps = request.schema.scaling, request.trajectories.steps
    subject, time = request.subject, request.time
    kept = steps.times <= start[steps.owners]
    owners, times, values = steps.owners[kept], steps.times[kept], request.trajectories.values[kept]
    last_real, real_count = np.full(len(start), -np.inf), len(times)
    np.maximum.at(last_real, owners, times)

    new_time = (np.diff(subject, prepend=-1) != 0) | (np.diff(time, prepend=-np.inf) != 0)
    fed = new_time & (time > last_real[subject])
    count = np.cumsum(fed)
    turns = np.maximum(count - (count - fed)[np.searchsorted(subject, subject)] - 1, 0)

    found = np.empty((4, len(time), len(scaling.median)))
    for turn in range(turns.max() + 1):
        order = np.lexsort((times, owners))
        timeline = Timeline(offsets_of(owners, len(start)), times[order])
        so_far = replace(request.trajectories, steps=timeline, values=values[order])
        histories = Histories.of(so_far, request.schema, trusted=order >= real_count)
        rows = np.flatnonzero(turns == turn)
        pairs = Pairs(histories.origins(subject[rows], time[rows]), time[rows], time[rows])
        found[:, rows] = [*forecast(trained, histories, pairs), histories.anchors(pairs.origins)]

        rows = rows[fed[rows]]
        result = scaling.to_values(found[0, rows])
        if factors is not None and free is not None and factual is not None:
            result = np.where(free, scaling.rescale(result, factors[rows]), factual[rows])
        owners, times = np.append(owners, subject[rows]), np.append(times, time[rows])
        values = np.concatenate([values, result], dtype=np.float32)
    return Outlook(*found[:3]), found[3]
