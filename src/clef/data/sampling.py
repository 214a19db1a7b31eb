"""Training examples: random windows, and (history, target) pairs drawn within them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from clef.data.batches import WINDOW, Batch, Pairs, floats, make_batch, window_starts
from clef.data.histories import LEVEL, Histories
from clef.data.trajectories import ranges
from clef.model.conditions import X

from clef.options import Mode

TARGETS_A_STEP = 7  # on dense data a batch asks about a sample of the values


class Examples(NamedTuple):
    batch: Batch
    change: Tensor  # [N] what happened, in typical changes from the last value
    weight: Tensor  # [N] what an error of one typical change costs in relative MAE


def draw_origins(histories: Histories, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One pass over the rows that have a next step: whole windows, about `size` rows a time."""
    rows = np.flatnonzero(np.diff(histories.owners) == 0)
    _, first, lengths = np.unique(
        window_starts(histories, rows), return_index=True, return_counts=True
    )
    order = rng.permutation(len(first))
    batches = max(1, round(len(rows) / size))
    # Like lengths go together, so that a batch is little padding.
    if batches >= 4:
        order = order[np.argsort(lengths[order] * np.exp(X("JIT", 0.3) * rng.standard_normal(len(order))))]
    cuts = np.searchsorted(np.cumsum(lengths[order]), np.arange(1, batches) * len(rows) / batches)
    groups = [group for group in np.split(order, cuts) if len(group)]
    for index in rng.permutation(len(groups)):
        chosen = groups[index]
        yield rows[ranges(first[chosen], first[chosen] + lengths[chosen])[1]]


def draw_jumps(
    histories: Histories, origins: np.ndarray, warmup: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows further apart: from anywhere, and from a history as short as the warm-up."""
    bounds, owners = histories.rows.offsets, histories.owners[origins]
    blank, last = bounds[owners], bounds[owners + 1] - 1
    free = (origins > blank) & (last - origins > 1) & (rng.random(len(origins)) < X("FREE", 1))
    lag = 1 + (last - origins)[free] ** rng.random(np.count_nonzero(free))

    early = blank + rng.integers((warmup + 1) // 2, 2 * warmup + 1, len(origins))
    opening = (origins - blank < WINDOW) & (early < origins)
    later = rng.integers(early[opening] + 1, last[opening] + 1)
    return (
        np.append(origins[free], early[opening]),
        np.append(origins[free] + lag.astype(np.int64), later),
    )


def make_examples(
    histories: Histories,
    origins: np.ndarray,
    targets: np.ndarray,
    most: int,
    rng: np.random.Generator,
    cutoffs: np.ndarray | None = None,
) -> Examples:
    """Ask about up to `most` of the values measured at the target rows."""
    pair, variable = np.nonzero(histories.measured(targets))
    if len(pair) > most:
        kept = np.sort(rng.choice(len(pair), most, replace=False, shuffle=False))
        pair, variable = pair[kept], variable[kept]
    times = histories.rows.times[targets]
    batch = make_batch(histories, Pairs(origins, times, times if cutoffs is None else cutoffs), pair, variable)

    scaling = histories.schema.scaling
    anchor = histories.readings[histories.latest[origins[pair], variable], LEVEL]
    level = histories.readings[histories.latest[targets[pair], variable], LEVEL]
    # From the last value, never the target: a weight that saw the target would bias the median.
    slope = np.cosh(scaling.bend(anchor, variable)) / scaling.slope[variable]
    weight = np.clip(slope ** X("SLOPE", 0.5), 0.05, 10) * scaling.share[variable] ** -X("BAL", 0.5)
    weight *= np.where(np.isfinite(histories.rows.times[origins[pair]]), 1, 0.1)
    change = (level - anchor) / scaling.change[variable]
    return Examples(batch, floats(change), floats(weight))


def draw_examples(
    histories: Histories, origins: np.ndarray, rng: np.random.Generator, mode: Mode, warmup: int
) -> Examples:
    most, targets = TARGETS_A_STEP * max(len(origins), 256), origins + 1
    if mode is Mode.DELAYED:
        far_origins, far_targets = draw_jumps(histories, origins, warmup, rng)
        origins, targets = np.append(origins, far_origins), np.append(targets, far_targets)
    return make_examples(histories, origins, targets, most, rng)


def scored_rows(histories: Histories, mode: Mode, warmup: int) -> tuple[np.ndarray, np.ndarray]:
    """The scoring protocol: each step past the warm-up, after the row it is forecast from."""
    blank = histories.rows.offsets[histories.owners]
    targets = np.flatnonzero(np.arange(len(blank)) - blank > warmup)
    return targets - 1 if mode is Mode.IMMEDIATE else blank[targets] + warmup, targets
