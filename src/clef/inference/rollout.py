"""Forecasting query by query, each result fed back as history for the next."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clef.datasets.trajectories import Timeline, offsets_of
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.forecast import Forecast, forecast
from clef.inference.request import Request
from clef.training.trained import Trained

# From some queries [n] and their forecasts [n, V], the values to record as measured then.
Feedback = Callable[[np.ndarray, np.ndarray], np.ndarray]


def roll_out(
    trained: Trained, request: Request, start: np.ndarray, feedback: Feedback | None = None
) -> Forecast:
    """Real measurements count up to `start` [N]. By default, forecasts are fed back unchanged."""
    steps, subject, time = request.trajectories.steps, request.subject, request.time
    kept = steps.times <= start[steps.owners]
    owners, times, values = steps.owners[kept], steps.times[kept], request.trajectories.values[kept]
    last_real, real_count = np.full(len(start), -np.inf), len(times)
    np.maximum.at(last_real, owners, times)

    new_time = (np.diff(subject, prepend=-1) != 0) | (np.diff(time, prepend=-np.inf) != 0)
    fed = new_time & (time > last_real[subject])
    count = np.cumsum(fed)
    turns = np.maximum(count - (count - fed)[np.searchsorted(subject, subject)] - 1, 0)

    found = np.empty((len(Forecast._fields), len(time), values.shape[1]))
    for turn in range(turns.max() + 1):
        order = np.lexsort((times, owners))
        timeline = Timeline(offsets_of(owners, len(start)), times[order])
        so_far = replace(request.trajectories, steps=timeline, values=values[order])
        histories = Histories.of(so_far, request.schema, trusted=order >= real_count)
        rows = np.flatnonzero(turns == turn)
        pairs = Pairs(histories.origins(subject[rows], time[rows]), time[rows], time[rows])
        found[:, rows] = latest = forecast(trained, histories, pairs)

        rows, result = rows[fed[rows]], latest.value[fed[rows]]
        if feedback:
            result = feedback(rows, result)
        owners, times = np.append(owners, subject[rows]), np.append(times, time[rows])
        values = np.concatenate([values, result], dtype=np.float32)
    return Forecast(*found)
