"""Training examples: random windows, and (history, target) pairs drawn within them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from clef.datasets.trajectories import offsets, ranges
from clef.features.batches import WINDOW, Batch, Pairs, floats, make_batch, window_starts
from clef.features.histories import Histories
from clef.options import Mode

TARGETS_A_STEP = 7  # on dense data a batch asks about a sample of the values
FAR_JUMPS = 1.5  # for each origin, on average
# The shares of pairs whose record of treatment ends at the origin, and at a later condition.
ENDS_AT_ORIGIN, ENDS_LATER = 0.21, 0.14
FEWEST_BATCHES_TO_SORT = 4
NO_HISTORY_WEIGHT = 0.1  # forecasts from nothing are rarely asked for


class Examples(NamedTuple):
    batch: Batch
    level: Tensor  # [N] what was measured; a value on a bound lies a little past it
    unrounded: Tensor  # [N] the same, drawn from among the values that round to it
    weight: Tensor  # [N] evens out how often variables are measured and rows are drawn


def draw_origins(
    histories: Histories, rows: np.ndarray, size: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """One pass over the steps among rows that have a next one, about `size` at a time.

    A row is drawn with its `sampling_rate`. A window's rows share one draw, so that where the
    rate falls with time the window is cut short and costs less.
    """
    rows = rows[histories.is_step[rows]]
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
    histories: Histories, steps: np.ndarray, rng: np.random.Generator, mode: Mode
) -> Examples:
    """Each origin with its next row and, in delayed mode, with later ones near and far."""
    origins = _up_to_next_step(histories, steps, rng, ends_there=True)
    targets, weights = origins + 1, np.ones(len(origins))
    if mode is Mode.DELAYED:
        starts = _up_to_next_step(histories, steps, rng, ends_there=False)
        starts, later = _draw_jumps(
            histories, starts[np.isfinite(histories.rows.times[starts])], rng
        )
        # A jump lands on a row as often as its rarest variable needs, which the weight undoes.
        usual = histories.emphasis_so_far[-1] / len(histories.step_rows)
        weights = np.append(weights, usual / histories.emphasis[later])
        origins, targets = np.append(origins, starts), np.append(targets, later)
    weights /= histories.sampling_rate[origins]
    weights[np.isinf(histories.rows.times[origins])] *= NO_HISTORY_WEIGHT

    pair, variable, value = measured_at(histories, targets)
    weight = weights[pair] * histories.schema.pace.emphasis[variable]
    chance = _chances(weight, TARGETS_A_STEP * max(len(steps), 256))
    kept = np.flatnonzero(rng.random(len(chance)) < chance)
    asked, pair = np.unique(pair[kept], return_inverse=True)
    if not len(asked):
        asked = np.arange(1)
    pairs = _hide_treatment(histories, origins[asked], histories.rows.times[targets[asked]], rng)
    weight = weight[kept] / chance[kept]
    examples = make_examples(
        histories, pairs, pair, variable[kept], value[kept], rng.random(len(kept))
    )
    exposure = examples.batch.exposure._replace(recent=examples.batch.exposure.recent.merged())
    return examples._replace(
        batch=examples.batch._replace(exposure=exposure),
        weight=floats(weight * len(weight) / max(weight.sum(), 1e-30)),
    )


def measured_at(histories: Histories, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Every value of these rows, extreme ones too: its row's place, its variable, and itself."""
    place, variable = np.nonzero(histories.measured(rows))
    value = histories.values[histories.latest[rows[place], variable]]
    extremes = histories.extremes
    extreme_place, index = extremes.at(rows)
    return (
        np.append(place, extreme_place),
        np.append(variable, extremes.variable[index]),
        np.append(value, extremes.value[index]),
    )


def make_examples(
    histories: Histories,
    pairs: Pairs,
    pair: np.ndarray,
    variable: np.ndarray,
    value: np.ndarray,
    place: np.ndarray,
) -> Examples:
    """`place` [N], from 0 to 1, is where each value lay among those that round to it."""
    scaling, support = histories.schema.scaling, histories.schema.support
    # A slip of a millionfold counts as a miss, but as no larger a one than any crisis.
    value = value.clip(support.outer_low[variable], support.outer_high[variable])
    within_rounding = support.resolution[variable] * (place - 0.5)
    level, unrounded = (
        floats(scaling.to_levels(v, variable) + support.past_bounds(value, variable))
        for v in (value, value + within_rounding)
    )
    batch = make_batch(histories, pairs, pair, variable)
    return Examples(batch, level, unrounded, floats(np.ones(len(value))))


def later_rows(histories: Histories, origins: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The row by which each origin is followed by this much emphasis, or the subject's last."""
    so_far = histories.emphasis_so_far
    found = np.searchsorted(so_far, so_far[origins] + amounts)
    return found.clip(origins + 1, _last_rows(histories, origins))


def room_ahead(histories: Histories, origins: np.ndarray, steps: int) -> np.ndarray:
    """The emphasis of the subject's rows in this many steps after each origin."""
    horizon = histories.step_rows.take(histories.step_of[origins] + steps, mode="clip")
    horizon[histories.step_of[origins] + steps >= len(histories.step_rows)] = len(histories.owners)
    so_far = histories.emphasis_so_far
    return so_far[np.minimum(horizon, _last_rows(histories, origins))] - so_far[origins]


def _up_to_next_step(
    histories: Histories, steps: np.ndarray, rng: np.random.Generator, ends_there: bool
) -> np.ndarray:
    """For half of the steps, any row before the next. For the rest, the first or last such row."""
    next_steps = np.append(histories.step_rows, len(histories.owners))[histories.step_of[steps] + 1]
    lengths = np.minimum(next_steps, _last_rows(histories, steps)) - steps
    return steps + np.where(
        rng.random(len(steps)) < 0.5, rng.integers(lengths), (lengths - 1) * ends_there
    )


def _draw_jumps(
    histories: Histories, origins: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Origins and later rows: one each on a log scale of distance, then any pair alike."""
    room = room_ahead(histories, origins, len(histories.owners))
    origins, room = origins[room > 0], room[room > 0]
    if not len(origins):
        return origins, origins
    a_step = histories.emphasis_so_far[-1] / len(histories.step_rows)
    near = np.minimum(room, a_step) * np.maximum(room / a_step, 1) ** rng.random(len(room))
    room = room_ahead(histories, origins, WINDOW)
    jumps = FAR_JUMPS * room / max(room.mean(), 1e-30)
    far = np.repeat(np.arange(len(room)), (jumps + rng.random(len(room))).astype(np.int64))
    origins = np.append(origins, origins[far])
    targets = later_rows(histories, origins, np.append(near, room[far] * rng.random(len(far))))
    has_values = histories.emphasis[targets] > 0
    return origins[has_values], targets[has_values]


def _hide_treatment(
    histories: Histories, origins: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> Pairs:
    """Some records of treatment end, as a live one does: at the origin, or at a later condition."""
    entries, subjects = histories.entries, histories.owners[origins]
    starts, choice = histories.rows.times[origins], rng.random(len(times))
    # The first condition after a random time: ending there says nothing of what follows.
    moments = times - np.nan_to_num(times - starts, posinf=0) * rng.random(len(times))
    following = entries.search(subjects, moments)
    ends = np.append(entries.times, np.inf)[following]
    ends[following == entries.offsets[subjects + 1]] = np.inf
    ends[choice > ENDS_AT_ORIGIN + ENDS_LATER] = np.inf
    ends = np.where(choice < ENDS_AT_ORIGIN, starts, ends)
    is_hidden = (ends < times) & np.isfinite(starts)
    cutoffs = np.where(is_hidden, np.nextafter(ends, np.inf), times)
    pairs = Pairs.under_usual_care(histories, origins, times, cutoffs)
    return pairs._replace(unknown=pairs.unknown * is_hidden)


def _chances(weights: np.ndarray, most: int) -> np.ndarray:
    """Of keeping each target: by its weight, so that about `most` are kept."""
    chances = np.ones(len(weights))
    if len(weights) > most:
        scale = most / weights.sum()
        for _ in range(3):
            scale *= most / np.minimum(scale * weights, 1).sum()
        chances = np.minimum(scale * weights, 1)
    return chances


def scored_rows(histories: Histories, mode: Mode, warmup: int) -> tuple[np.ndarray, np.ndarray]:
    """The scoring protocol: each step past the warm-up, after the row it is forecast from."""
    blank = histories.rows.offsets[histories.owners]
    targets = np.flatnonzero(np.arange(len(blank)) - blank > warmup)
    return targets - 1 if mode is Mode.IMMEDIATE else blank[targets] + warmup, targets


def _last_rows(histories: Histories, rows: np.ndarray) -> np.ndarray:
    return histories.rows.offsets[histories.owners[rows] + 1] - 1
