"""Questions put to histories, as the tensors that the model takes.

Shapes: B windows of at most T steps, S steps in all; O origins (the last row of a history);
P pairs (an origin and a target time); N targets (a pair and a variable); V variables; K codes;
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
    # How long before the time the record of treatment ends. By default nothing else is given.
    unknown: np.ndarray | None = None

    @classmethod
    def under_usual_care(
        cls, histories: Histories, origins: np.ndarray, times: np.ndarray, recorded_to: np.ndarray
    ) -> "Pairs":
        """Treatment is unknown after the origin, or after any later condition before a time."""
        last_entries = histories.last_entries(histories.owners[origins], recorded_to)
        known_to = np.maximum(histories.rows.times[origins], last_entries)
        unknown = _elapsed(known_to, times) * bool(histories.schema.vocabulary.slot_count)
        return cls(origins, times, recorded_to, unknown)

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]


class Steps(NamedTuple):
    tokens: Tensor  # [S, token_width]
    statics: Tensor  # [S, F]
    present: Tensor  # [B, T] false in padding
    time_index: Tensor  # [S]


class Batch(NamedTuple):
    steps: Steps
    exposure: Exposure
    origin_step: Tensor  # [O] the last step at or before each origin
    since_step: Tensor  # [O, token_width] how its token differs from that step's
    origin: Tensor  # [P]
    origin_time_index: Tensor  # [P]
    time_index: Tensor  # [P] of the target
    gap: Tensor  # [P] in the pace's unit
    unknown: Tensor  # [P] the part of the gap whose treatment is unknown, in that unit
    pair: Tensor  # [N]
    variable: Tensor  # [N]
    summary: Tensor  # [N, len(Feature)] of the variable's past
    last_time_index: Tensor  # [N] when the variable was last measured
    population: Tensor  # [N, any] for genes, distances to other cells' levels; otherwise empty


def token_width(schema: Schema) -> int:
    return (2 if schema.representation.has_scores else 4) * len(schema.channels) + CLOCK_WIDTH


def window_starts(histories: Histories, origins: np.ndarray) -> np.ndarray:
    """Windows of steps lie on a fixed grid from a subject's start, so no later one moves them."""
    first, half = histories.step_of[histories.rows.offsets[histories.owners[origins]]], WINDOW // 2
    return first + np.maximum((histories.step_of[origins] - first) // half - 1, 0) * half


def make_batch(histories: Histories, pairs: Pairs, pair: np.ndarray, variable: np.ndarray) -> Batch:
    """Ask about `variable[n]` in `pairs[pair[n]]`, encoding each window once for all its pairs."""
    times, unit, step_of = histories.rows.times, histories.schema.pace.unit, histories.step_of
    origin_rows, origin = np.unique(pairs.origins, return_inverse=True)
    starts, window = np.unique(window_starts(histories, origin_rows), return_inverse=True)
    stops = np.zeros_like(starts)
    np.maximum.at(stops, window, step_of[origin_rows] + 1)
    step_window, chosen = ranges(starts, stops)
    rows, to_batch = histories.step_rows[chosen], offsets(stops - starts)[:-1] - starts

    origins = pairs.origins[pair]
    latest = histories.latest[origins, variable]
    summary = histories.summaries.take(latest, axis=0)
    summary[:, Feature.STALENESS] = _staleness(histories, origins, latest)
    distances, level = np.empty((len(pair), 0)), summary[:, Feature.LEVEL]
    if found := histories.schema.representation.population(histories, pairs, pair, variable, level):
        summary[:, Feature.TO_POPULATION_MEDIAN], distances = found

    # Responses are needed at each origin and last measurement, which may lie between steps.
    windows = np.append(window[origin], window[origin][pair])
    marks = np.append(pairs.origins, histories.measured_at[latest])
    marks = np.maximum(marks, histories.step_rows[starts][windows])
    place, between = step_of[marks] + to_batch[windows], np.flatnonzero(~histories.is_step[marks])
    place[between] = len(rows) + np.arange(len(between))
    timed = np.append(rows, marks[between])
    exposure, time_index = expose(
        histories,
        windows=np.concatenate([step_window, windows[between], window[origin]]),
        subjects=histories.owners[np.append(timed, pairs.origins)],
        times=np.append(times[timed], pairs.times),
        cutoffs=np.append(times[timed], pairs.cutoffs),
    )
    origin_step = step_of[origin_rows] + to_batch[window]
    later = np.flatnonzero(~histories.is_step[origin_rows])
    tokens, newer = np.split(_tokens(histories, np.append(rows, origin_rows[later])), [len(rows)])
    since_step = np.zeros((len(origin_rows), tokens.shape[1]), np.float32)
    since_step[later] = newer - tokens[origin_step[later]]
    steps = Steps(
        floats(tokens),
        floats(histories.statics[histories.owners[rows]]),
        torch.from_numpy(np.arange((stops - starts).max()) < (stops - starts)[:, None]),
        integers(time_index[: len(rows)]),
    )
    return Batch(
        steps,
        exposure,
        integers(origin_step),
        floats(since_step),
        integers(origin),
        integers(time_index[place[: len(origin)]]),
        integers(time_index[len(timed) :]),
        floats(_elapsed(times[pairs.origins], pairs.times) / unit),
        floats(np.zeros(len(origin)) if pairs.unknown is None else pairs.unknown / unit),
        integers(pair),
        integers(variable),
        floats(summary),
        integers(time_index[place[len(origin) :]]),
        floats(distances),
    )


def floats(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))


def integers(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.int64))


def _tokens(histories: Histories, rows: np.ndarray) -> np.ndarray:
    times, unit, step_of = histories.rows.times, histories.schema.pace.unit, histories.step_of
    blank = histories.rows.offsets[histories.owners[rows]]
    previous = histories.step_rows[step_of[np.maximum(rows - 1, blank)]]
    clocks = [
        np.log1p(_elapsed(times[previous], times[rows]) / unit),
        np.log1p(_elapsed(times[np.minimum(blank + 1, rows)], times[rows]) / unit) / 2,
        np.log1p(step_of[rows] - step_of[blank]) / 2,
    ]
    if histories.schema.representation.has_scores:
        scores = histories.scores
        parts = [scores[rows], scores[np.clip(rows - 1, blank + 1, rows)] - scores[rows]]
    else:
        latest = histories.latest[rows]
        parts = [
            np.arcsinh(histories.levels(rows)),
            np.arcsinh(histories.summaries[latest, Feature.TO_PREVIOUS]),
            histories.measured_at[latest] > previous[:, None],
            _staleness(histories, rows[:, None], latest),
        ]
    return np.concatenate([*parts, np.stack(clocks, axis=1)], axis=1, dtype=np.float32)


def _staleness(histories: Histories, rows: np.ndarray, latest: np.ndarray) -> np.ndarray:
    times = histories.rows.times
    since = np.where(latest > 0, times[histories.measured_at[latest]], -np.inf)
    elapsed = _elapsed(since, times[rows]) / histories.schema.pace.unit
    return np.log1p(elapsed.astype(np.float32)) / 2


def _elapsed(since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """0 where there is nothing to count from."""
    return np.subtract(until, since, where=since > -np.inf, out=np.zeros(since.shape))
