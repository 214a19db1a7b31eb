"""Training examples for effects: which conditions lie between each history and its target.

C conditions, joined to the pairs whose gap they lie in by L links. R replicates of the estimate.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from clef.data.batches import floats, integers
from clef.data.exposure import interpolate
from clef.data.histories import LEVEL, Histories
from clef.data.sampling import Examples, make_examples
from clef.data.trajectories import offsets, ranges

# An effect is piecewise linear between these lags, in ticks, and level past the last.
EFFECT_LAGS = np.array([0, 0.5, 1, 2, 3, 4.5, 7, 10, 15, 22, 32])
REPLICATES = 9  # the estimate itself, then eight on random halves of the subjects
LONGEST_JUMP = 32  # in steps
TARGETS_A_STEP = 10


class Links(NamedTuple):
    """Sorted by pair. Each adds a condition's curve, read between two knots, to its pair."""

    offsets: Tensor  # [P + 1]
    condition: Tensor  # [L]
    knot: Tensor  # [L]
    share: Tensor  # [L] of the next knot

    @classmethod
    def of(cls, pair: np.ndarray, condition: np.ndarray, lags: np.ndarray, pairs: int) -> "Links":
        knot, share = interpolate(lags, EFFECT_LAGS)
        bounds = offsets(np.bincount(pair, minlength=pairs))
        return cls(integers(bounds), integers(condition), integers(knot), floats(share))


class Given(NamedTuple):
    step: Tensor  # [C] the last step at or before it: all that was known when it was decided
    code: Tensor  # [C]
    amount: Tensor  # [C]


class EffectExamples(NamedTuple):
    examples: Examples  # these see no condition from the origin on
    given: Given
    prompt: Tensor  # [C] 1 where the condition's own step is one of the origins
    first: Links  # conditions before the step that follows the origin
    later: Links
    expected: Links  # from each pair to its origin step, at the usual lag of its first conditions
    next_gap: Tensor  # [S] in ticks
    decided: Tensor  # [S] 1 where the step is an origin, so that `given` has all that followed it
    bend: Tensor  # [N] tanh(asinh(x / knee)) at the last value: 1 on a log scale, 0 on a linear
    included: Tensor  # [P, R] each pair's weight in each replicate


def draw_effect_examples(
    histories: Histories, origins: np.ndarray, rng: np.random.Generator
) -> EffectExamples:
    rows, conditions, schema = histories.rows, histories.conditions, histories.schema
    starts = np.sort(origins[np.isfinite(rows.times[origins])])
    room = np.minimum(rows.offsets[histories.owners[starts] + 1] - 1 - starts, LONGEST_JUMP)
    far = np.repeat(np.flatnonzero(room > 1), 2)
    jumps = (1 + room[far] ** rng.random(len(far))).astype(np.int64)
    origins, targets = np.append(starts, starts[far]), np.append(starts + 1, starts[far] + jumps)
    now, then, subjects = rows.times[origins], rows.times[targets], histories.owners[origins]
    examples = make_examples(histories, origins, targets, TARGETS_A_STEP * len(starts), rng, now)
    batch = examples.batch

    pair, linked = ranges(conditions.search(subjects, now), conditions.search(subjects, then))
    common = histories.codes[linked] < schema.vocabulary.slot_count
    pair, linked = pair[common], linked[common]
    distinct, one_link, condition = np.unique(linked, return_index=True, return_inverse=True)
    given_at = conditions.times[distinct]
    decided_at = histories.last_rows(subjects[pair[one_link]], given_at)
    # A condition past this batch's origins takes its subject's nearest encoded step.
    nearest = np.searchsorted(starts, decided_at, side="right") - 1
    steps = batch.origin.numpy()
    given = Given(
        integers(steps[nearest]),
        integers(histories.codes[distinct]),
        floats(histories.amounts[distinct]),
    )

    lags = (then[pair] - given_at[condition]) / schema.tick
    first = decided_at[condition] == origins[pair]
    next_gaps = rows.times[origins + 1] - now
    waits = (given_at[condition] - now[pair])[first] / next_gaps[pair[first]]
    usual_lags = (then - now - next_gaps * (waits.mean() if len(waits) else 0)) / schema.tick
    next_gap, decided = np.zeros((2, len(batch.steps.tokens)))
    next_gap[steps], decided[steps] = next_gaps / schema.tick, 1
    return EffectExamples(
        examples,
        given,
        floats(starts[nearest] == decided_at),
        Links.of(pair[first], condition[first], lags[first], len(origins)),
        Links.of(pair[~first], condition[~first], lags[~first], len(origins)),
        Links.of(np.arange(len(origins)), steps, usual_lags, len(origins)),
        floats(next_gap),
        floats(decided),
        floats(np.tanh(schema.scaling.bend(batch.state[:, LEVEL].numpy(), batch.variable.numpy()))),
        floats(_halves(len(rows.lengths))[subjects]),
    )


def _halves(subject_count: int) -> np.ndarray:
    """Fixed for a shard. Estimates on halves vary as much as the whole would between cohorts."""
    weights = 2.0 * np.random.default_rng(subject_count).integers(2, size=(subject_count, REPLICATES))
    weights[:, 0] = 1
    return weights
