"""Questions put to histories, as the tensors that the model takes.

Shapes: B windows of at most T steps, S steps in all; P pairs (a history and a target time);
N targets (a pair and a variable); V variables; K codes;
U distinct times, which a `time_index` points into.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clef.datasets.trajectories import offsets, ranges
from clef.features.exposure import Exposure, expose
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.features.summaries import Feature

WINDOW = 64  # the encoder sees between half of this many steps and all of them
CLOCK_WIDTH = 3


class Pairs(NamedTuple):
    """Each asks about a time, given the history up to a row and the conditions before a cutoff."""

    origins: np.ndarray
    times: np.ndarray
    cutoffs: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(self.origins[rows], self.times[rows], self.cutoffs[rows])


class Steps(NamedTuple):
    tokens: Tensor  # [S, token_width]
    statics: Tensor  # [S, F]
    present: Tensor  # [B, T] false in padding
    time_index: Tensor  # [S]


class Batch(NamedTuple):
    steps: Steps
    exposure: Exposure
    origin: Tensor  # [P] the step that each pair starts from
    time_index: Tensor  # [P] its target time
    gap: Tensor  # [P] in ticks
    pair: Tensor  # [N]
    variable: Tensor  # [N]
    summary: Tensor  # [N, len(Feature)] of the variable's past
    last_time_index: Tensor  # [N] when the variable was last measured
    population: Tensor  # [N, any] for genes, distances to other cells' levels; otherwise empty


def token_width(schema: Schema) -> int:
    return (2 if schema.representation.has_scores else 4) * len(schema.channels) + CLOCK_WIDTH


def window_starts(histories: Histories, origins: np.ndarray) -> np.ndarray:
    """Windows lie on a fixed grid from a subject's start, so no later step can move them."""
    first, half = histories.rows.offsets[histories.owners[origins]], WINDOW // 2
    return first + np.maximum((origins - first) // half - 1, 0) * half


def make_batch(histories: Histories, pairs: Pairs, pair: np.ndarray, variable: np.ndarray) -> Batch:
    """Ask about `variable[n]` in `pairs[pair[n]]`, encoding each window once for all its pairs."""
    times, tick = histories.rows.times, histories.schema.tick
    starts, window = np.unique(window_starts(histories, pairs.origins), return_inverse=True)
    stops = np.zeros_like(starts)
    np.maximum.at(stops, window, pairs.origins + 1)
    step_window, rows = ranges(starts, stops)
    row_to_step = (offsets(stops - starts)[:-1] - starts)[window]

    exposure, time_index = expose(
        histories,
        windows=np.append(step_window, window),
        subjects=histories.owners[np.append(rows, pairs.origins)],
        times=np.append(times[rows], pairs.times),
        cutoffs=np.append(times[rows], pairs.cutoffs),
    )
    steps = Steps(
        floats(_tokens(histories, rows)),
        floats(histories.statics[histories.owners[rows]]),
        torch.from_numpy(np.arange((stops - starts).max()) < (stops - starts)[:, None]),
        integers(time_index[: len(rows)]),
    )

    origins = pairs.origins[pair]
    latest = histories.latest[origins, variable]
    summary = histories.summaries.take(latest, axis=0)
    summary[:, Feature.STALENESS] = _staleness(histories, origins, latest)
    distances, level = np.empty((len(pair), 0)), summary[:, Feature.LEVEL]
    if found := histories.schema.representation.population(histories, pairs, pair, variable, level):
        summary[:, Feature.TO_POPULATION_MEDIAN], distances = found
    last_rows = np.maximum(histories.measured_at[latest], starts[window][pair])
    return Batch(
        steps,
        exposure,
        integers(pairs.origins + row_to_step),
        integers(time_index[len(rows) :]),
        floats(_elapsed(times[pairs.origins], pairs.times) / tick),
        integers(pair),
        integers(variable),
        floats(summary),
        integers(time_index[last_rows + row_to_step[pair]]),
        floats(distances),
    )


def floats(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))


def integers(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.int64))


def _tokens(histories: Histories, rows: np.ndarray) -> np.ndarray:
    times, tick = histories.rows.times, histories.schema.tick
    blank = histories.rows.offsets[histories.owners[rows]]
    clocks = [
        np.log1p(_elapsed(times[np.maximum(rows - 1, blank)], times[rows]) / tick),
        np.log1p(_elapsed(times[np.minimum(blank + 1, rows)], times[rows]) / tick) / 2,
        np.log1p(rows - blank) / 2,
    ]
    if histories.schema.representation.has_scores:
        scores = histories.scores
        parts = [scores[rows], scores[np.clip(rows - 1, blank + 1, rows)] - scores[rows]]
    else:
        latest = histories.latest[rows]
        parts = [
            np.arcsinh(histories.levels(rows)),
            np.arcsinh(histories.summaries[latest, Feature.TO_PREVIOUS]),
            histories.measured(rows),
            _staleness(histories, rows[:, None], latest),
        ]
    return np.concatenate([*parts, np.stack(clocks, axis=1)], axis=1, dtype=np.float32)


def _staleness(histories: Histories, rows: np.ndarray, latest: np.ndarray) -> np.ndarray:
    times = histories.rows.times
    since = np.where(latest > 0, times[histories.measured_at[latest]], -np.inf)
    return np.log1p((_elapsed(since, times[rows]) / histories.schema.tick).astype(np.float32)) / 2


def _elapsed(since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """0 where there is nothing to count from."""
    return np.subtract(until, since, where=since > -np.inf, out=np.zeros(since.shape))
