"""Training examples for effects: the doses between each history and its target."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from clef.data.batches import floats, integers
from clef.data.doses import COMPANY_TICKS, Doses, Given, Links, closeness
from clef.data.histories import Histories
from clef.data.sampling import Examples, draw_jumps, make_examples
from clef.data.trajectories import ranges

REPLICATES = 9  # R: the estimate itself, then eight on random halves of the subjects
LONGEST_JUMP = 32  # in steps
TARGETS_A_STEP = 10
SCORED_DRAWS, ORIGINS_A_SCORED_DRAW = 10, 512


class EffectExamples(NamedTuple):
    """O origins. The first O pairs go from each to its next step; the rest jump further."""

    examples: Examples  # these see no condition from the origin on
    start: Tensor  # [P] which origin
    given: Given
    first: Links  # doses before the step that follows the origin
    later: Links
    expected: Links  # from each pair to its origin, at the usual lag of a first dose
    taken: Tensor  # [O, common codes] the amounts given before the next step
    lately: Tensor  # [O, common codes] the closeness of those given before the origin
    bend: Tensor  # [N] tanh(asinh(x / knee)) at the last value: 1 on a log scale, 0 on a linear
    included: Tensor  # [P, R] each pair's weight in each replicate


def draw_effect_examples(
    histories: Histories, origins: np.ndarray, rng: np.random.Generator
) -> EffectExamples | None:
    """None if no origin has a history to adjust for."""
    rows, conditions, schema = histories.rows, histories.conditions, histories.schema
    starts = np.sort(origins[np.isfinite(rows.times[origins])])
    if not len(starts):
        return None
    far_origins, far_targets = draw_jumps(histories, np.repeat(starts, 2), rng, LONGEST_JUMP)
    origins, targets = np.append(starts, far_origins), np.append(starts + 1, far_targets)
    start, subjects = np.searchsorted(starts, origins), histories.owners[origins]
    now, then, next_step = rows.times[origins], rows.times[targets], rows.times[origins + 1]
    examples = make_examples(histories, origins, targets, TARGETS_A_STEP * len(starts), rng, now)

    pair, linked = ranges(conditions.search(subjects, now), conditions.search(subjects, then))
    common = histories.codes[linked] < schema.vocabulary.slot_count
    pair, linked = pair[common], linked[common]
    distinct, dose = np.unique(linked, return_inverse=True)
    given_at = conditions.times[linked]
    lags, first = (then[pair] - given_at) / schema.tick, given_at < next_step[pair]

    taken, prompt = np.zeros((len(starts), schema.vocabulary.slot_count)), pair < len(starts)
    prompt_doses = linked[prompt]
    np.add.at(taken, (pair[prompt], histories.codes[prompt_doses]), histories.amounts[prompt_doses])
    waits = ((given_at - now[pair]) / (next_step - now)[pair])[prompt]
    usual_lags = (then - now - (next_step - now) * waits.sum() / max(len(waits), 1)) / schema.tick
    bend = schema.scaling.bend(examples.anchor.numpy(), examples.batch.variable.numpy())
    return EffectExamples(
        examples,
        integers(start),
        Given.of(Doses.recorded(histories), conditions, distinct, schema),
        Links.of(pair[first], dose[first], lags[first], len(origins)),
        Links.of(pair[~first], dose[~first], lags[~first], len(origins)),
        Links.of(np.arange(len(origins)), start, usual_lags, len(origins)),
        floats(np.abs(taken)),
        floats(_lately(histories, starts)),
        floats(np.tanh(bend)),
        floats(_halves(len(rows.offsets) - 1)[subjects]),
    )


def draw_next_steps(histories: Histories) -> list[EffectExamples]:
    """Fixed draws for scoring, in which only the pairs that hold no later doses count."""
    rng, drawn = np.random.default_rng(0), []
    rows = histories.followed()
    for _ in range(SCORED_DRAWS):
        origins = rng.permutation(rows)[:ORIGINS_A_SCORED_DRAW]
        if examples := draw_effect_examples(histories, origins, rng):
            examples.included[len(examples.taken) :] = 0
            drawn.append(examples)
    return drawn


def _lately(histories: Histories, origins: np.ndarray) -> np.ndarray:
    """[origins, common codes] the company that a dose given at each origin would have."""
    conditions, schema = histories.conditions, histories.schema
    subjects, now = histories.owners[origins], histories.rows.times[origins]
    earliest = conditions.search(subjects, now - COMPANY_TICKS * schema.tick)
    origin, dose = ranges(earliest, conditions.search(subjects, now))
    near = closeness(histories.amounts[dose], (now[origin] - conditions.times[dose]) / schema.tick)
    total = np.zeros((len(origins), schema.vocabulary.slot_count + 1))  # the last holds rare codes
    np.add.at(total, (origin, np.minimum(histories.codes[dose], total.shape[1] - 1)), near)
    return total[:, :-1]


def _halves(subject_count: int) -> np.ndarray:
    """Fixed for a shard. Estimates on halves vary as much as the whole would between cohorts."""
    rng = np.random.default_rng(subject_count)
    weights = 2.0 * rng.integers(2, size=(subject_count, REPLICATES))
    weights[:, 0] = 1
    return weights
