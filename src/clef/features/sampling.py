"""Training examples: random windows, and (history, target) pairs drawn within them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from clef.datasets.trajectories import offsets, ranges
from clef.features.batches import Batch, Pairs, floats, make_batch, window_starts
from clef.features.histories import Histories
from clef.features.summaries import Feature
from clef.options import Mode

TARGETS_A_STEP = 7  # on dense data a batch asks about a sample of the values
EARLY_JUMPS = 12  # for each trajectory
FEWEST_BATCHES_TO_SORT = 4
NO_HISTORY_WEIGHT = 0.1  # forecasts from nothing are rarely asked for


class Examples(NamedTuple):
    batch: Batch
    level: Tensor  # [N] what was measured
    weight: Tensor  # [N] evens out how often variables are measured and rows are drawn


def draw_origins(
    histories: Histories, rows: np.ndarray, size: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """One pass over rows that have a next step, about `size` at a time, window by window.

    A row is drawn with its `sampling_rate`. A window's rows share one draw, so that where the
    rate falls with time the window is cut short and costs less.
    """
    starts = window_starts(histories, rows)
    drawn = rng.random(len(histories.owners))[starts] < histories.sampling_rate[rows]
    if not drawn.any():
        return
    rows = rows[drawn]
    _, first, lengths = np.unique(starts[drawn], return_index=True, return_counts=True)
    order, batches = rng.permutation(len(first)), max(1, round(len(rows) / size))
    if batches >= FEWEST_BATCHES_TO_SORT:  # like lengths together leave little padding
        order = np.argsort(lengths * rng.lognormal(0, 0.5, len(first)))
    cuts = np.searchsorted(offsets(lengths[order]), np.arange(1, batches) * len(rows) / batches)
    groups = [group for group in np.split(order, cuts) if len(group)]
    for index in rng.permutation(len(groups)):
        chosen = groups[index]
        yield rows[ranges(first[chosen], first[chosen] + lengths[chosen])[1]]


def draw_examples(
    histories: Histories, origins: np.ndarray, rng: np.random.Generator, mode: Mode, warmup: int
) -> Examples:
    """Each origin with its next step and, in delayed mode, jumps from it and from early rows."""
    most, targets = TARGETS_A_STEP * max(len(origins), 256), origins + 1
    if mode is Mode.DELAYED:
        position = origins - histories.rows.offsets[histories.owners[origins]]
        free_origins, free_targets = _draw_jumps(histories, origins[position > 0], rng)
        # Histories about as short as the warm-up get more jumps, to anywhere later.
        early = origins[(position >= (warmup + 1) // 2) & (position <= 2 * warmup)]
        room = _room(histories, early)
        jumps = np.minimum(room, EARLY_JUMPS) / (2 * warmup + 1 - (warmup + 1) // 2)
        early = np.repeat(early, (jumps + rng.random(len(early))).astype(np.int64))
        later = early + rng.integers(1, _room(histories, early) + 1)
        origins = np.concatenate([origins, free_origins, early])
        targets = np.concatenate([targets, free_targets, later])
    examples = make_examples(histories, origins, targets, most, rng)
    exposure = examples.batch.exposure._replace(recent=examples.batch.exposure.recent.merged())
    return examples._replace(batch=examples.batch._replace(exposure=exposure))


def _draw_jumps(
    histories: Histories, origins: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The origins that have a step past the next, and such a step: near ones more often."""
    room = _room(histories, origins)
    origins, room = origins[room > 1], room[room > 1]
    return origins, origins + 1 + (room ** rng.random(len(room))).astype(np.int64)


def make_examples(
    histories: Histories,
    origins: np.ndarray,
    targets: np.ndarray,
    most: int,
    rng: np.random.Generator,
) -> Examples:
    """Ask about up to `most` of the values measured at the target rows."""
    pair, variable = np.nonzero(histories.measured(targets) & (targets > origins)[:, None])
    if len(pair) > most:
        kept = np.sort(rng.choice(len(pair), most, replace=False, shuffle=False))
        pair, variable = pair[kept], variable[kept]
    times = histories.rows.times[targets]
    pairs = Pairs(origins, times, times)
    batch = make_batch(histories, pairs, pair, variable)

    scaling, origins = histories.schema.scaling, origins[pair]
    level = histories.summaries[histories.latest[targets[pair], variable], Feature.LEVEL]
    weight = 1 / (np.sqrt(scaling.share[variable]) * histories.sampling_rate[origins])
    weight[np.isinf(histories.rows.times[origins])] *= NO_HISTORY_WEIGHT
    return Examples(batch, floats(level), floats(weight))


def scored_rows(histories: Histories, mode: Mode, warmup: int) -> tuple[np.ndarray, np.ndarray]:
    """The scoring protocol: each step past the warm-up, after the row it is forecast from."""
    blank = histories.rows.offsets[histories.owners]
    targets = np.flatnonzero(np.arange(len(blank)) - blank > warmup)
    return targets - 1 if mode is Mode.IMMEDIATE else blank[targets] + warmup, targets


def _room(histories: Histories, origins: np.ndarray) -> np.ndarray:
    return histories.rows.offsets[histories.owners[origins] + 1] - 1 - origins
