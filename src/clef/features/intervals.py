"""Treatments that last, such as infusions, as series of small doses.

The interval is cut into parts from its start, and each part is one dose, near its middle. A last
dose at the end, which may be negative, makes the total exact. So no dose foretells the end.
"""

from typing import NamedTuple

import numpy as np

from clef.datasets.trajectories import Timeline, Trajectories, offsets_of, ranges
from clef.features.schema import Schema

# A code's usual interval is cut into half-ticks, but into no fewer or more parts than these.
FEWEST_PARTS, MOST_PARTS = 4, 32
EVEN_PARTS = 128  # later parts lengthen geometrically, so that an end in 2099 costs little
# Near the middle, but off round times, where rounding would order a dose and a measurement.
PLACE_IN_PART = 0.477


class Parts(NamedTuple):
    source: np.ndarray  # the index of the treatment
    time: np.ndarray
    share: np.ndarray  # of its amount


def recorded_doses(
    trajectories: Trajectories, schema: Schema
) -> tuple[Timeline, np.ndarray, np.ndarray, int]:
    """The doses' times, vocabulary rows and amounts, and how many conditions have no such row.

    An amount of 1 is the usual dose: for a rate, the usual rate for the usual duration.
    """
    vocabulary, conditions = schema.vocabulary, trajectories.conditions
    codes, amounts = vocabulary.encode(trajectories.codes, trajectories.doses)
    given, left_out = (codes >= 0) & (amounts != 0), int(np.count_nonzero(codes < 0))
    conditions, codes, amounts = conditions.where(given), codes[given], amounts[given]
    usual = vocabulary.durations[codes]
    if np.isnan(usual).all():  # the run learnt each of these from single doses
        return conditions, codes, amounts, left_out

    starts, doses = conditions.times, trajectories.doses[given]
    ends = np.full(len(starts), np.nan) if trajectories.ends is None else trajectories.ends[given]
    is_level = vocabulary.is_rate[codes] | np.isnan(doses)  # and not a total amount
    is_open = np.isnan(ends) & is_level & vocabulary.usually_lasts[codes]
    ends = np.where(is_open, starts + usual, ends)
    lengths = np.nan_to_num((ends - starts) / usual, nan=1)
    lengths[lengths <= 0] = 1 / MOST_PARTS
    # A long course's total is no slip, so it is encoded by the usual duration's worth.
    courses = np.where(is_level, 1, lengths.clip(1))
    amounts = vocabulary.amounts(codes, doses / courses) * np.where(is_level, lengths, courses)

    parts = in_parts(starts, ends, codes, schema)
    owners = conditions.owners[parts.source]
    order = np.lexsort((parts.time, owners))
    source, time, share = (column[order] for column in parts)
    timeline = Timeline(offsets_of(owners, len(trajectories)), time)
    return timeline, codes[source], (amounts[source] * share).astype(np.float32), left_out


def in_parts(starts: np.ndarray, ends: np.ndarray, codes: np.ndarray, schema: Schema) -> Parts:
    """One with no length, or whose code never had an end in training, stays whole at its start."""
    usual = schema.vocabulary.durations[codes]
    step = np.clip(schema.tick / 2, usual / MOST_PARTS, usual / FEWEST_PARTS)
    steps = np.nan_to_num((ends - starts) / step)
    counts = np.ceil(_parts_in(steps) - PLACE_IN_PART).clip(0).astype(np.int64) + 1
    source, part = ranges(np.zeros_like(counts), counts)
    steps, is_last = steps[source], part == counts[source] - 1
    opens, closes = _steps_in(part), np.where(is_last, steps, _steps_in(part + 1))
    lasts = steps > 0
    middles = starts[source] + _steps_in(part + PLACE_IN_PART) * step[source]
    time = np.where(is_last, ends[source], middles)
    share = np.divide(closes - opens, steps, out=np.ones(len(source)), where=lasts)
    return Parts(source, np.where(lasts, time, starts[source]), share)


def _steps_in(parts: np.ndarray) -> np.ndarray:
    return np.where(parts < EVEN_PARTS, parts, EVEN_PARTS * np.exp(parts / EVEN_PARTS - 1))


def _parts_in(steps: np.ndarray) -> np.ndarray:
    beyond = EVEN_PARTS * (1 + np.log(steps.clip(EVEN_PARTS) / EVEN_PARTS))
    return np.where(steps < EVEN_PARTS, steps, beyond)
