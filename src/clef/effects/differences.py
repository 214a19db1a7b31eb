"""The expected change that giving and withholding doses makes, with its standard error.

Shapes: Q queries in G groups, V variables.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clef.effects.arms import GIVEN, Arms, Course, EffectQueries, Levels, depends_on_level
from clef.effects.fitted import Effects
from clef.effects.lookup import CodeEffects, look_up
from clef.effects.responses import Response, standard_errors
from clef.features.doses import Doses
from clef.features.histories import Histories

OUTCOMES_A_BATCH = 20


class Gap(NamedTuple):
    """Some variables on which a code's effect was needed, and is not known at every lag."""

    code: int
    variables: np.ndarray
    reach: tuple[float, float]


@dataclass(frozen=True)
class Differences:
    mean: np.ndarray  # [Q, V] in the variables' units; NaN where it cannot be estimated
    deviation: np.ndarray  # [Q, V] of one subject's own change about that mean
    error: np.ndarray  # [G, V]
    degrees: np.ndarray  # [G, V] of freedom
    steadying: np.ndarray  # [G, V] the mean difference, less the middle of its interval
    is_guess: np.ndarray  # [G]
    codes: list[CodeEffects]  # those that reach some query
    gaps: list[Gap]


def differences(
    effects: Effects,
    histories: Histories,
    origins: np.ndarray,
    course: Course,
    queries: EffectQueries,
    levels: Levels,
    variables: np.ndarray,
    with_deviation: bool,
) -> Differences:
    """`origins` [owners] are the last rows of the histories that the arms share.

    The arrays have a column for each of the `variables`.
    """
    variable_count, group_count = len(histories.schema.variables), queries.group.max() + 1
    mean = np.zeros((len(queries.time), variable_count))
    deviation, error = np.zeros_like(mean), np.zeros((group_count, variable_count))
    degrees, steadying = np.ones_like(error), np.zeros_like(error)
    is_guess, codes, gaps = np.zeros(group_count, dtype=bool), [], []
    by_outcome: dict[bytes, list[Response]] = defaultdict(list)
    changed, is_asked = course.changed, np.isin(np.arange(variable_count), variables)
    for code in np.unique(changed.code):
        shortest, longest = _lag_ranges(changed.take(changed.code == code), queries, len(origins))
        given = course.doses.take((course.change == GIVEN) & (course.doses.code == code))
        lead = float(Doses.usual(code, histories.schema).time[0])
        too_early = _before_first_part(given, lead, queries, len(origins))
        if not (reached := (longest > 0) | too_early).any():
            continue
        codes.append(found := look_up(effects, histories.schema, int(code)))
        is_guess[queries.group[reached]] |= found.is_guess
        mean[np.ix_(reached, np.fromiter(found.obstacles, int))] = np.nan
        for response in found.responses:
            if not is_asked[response.variables].any():
                continue
            by_outcome[response.variables.tobytes()].append(response)
            is_seen = response.covers(shortest) & response.covers(longest) & ~too_early
            if (unseen := reached & ~is_seen).any():
                mean[np.ix_(unseen, response.variables)] = np.nan
                reach = max(response.shortest, lead), response.longest
                gaps.append(Gap(int(code), response.variables, reach))

    arms = Arms(effects, histories, origins, course, queries, levels)
    for outcomes in _batches(effects, list(by_outcome.values())):
        responses = [response for outcome in outcomes for response in outcome]
        change, variance, terms = arms.compare(responses, with_deviation)
        columns = np.concatenate([outcome[0].variables for outcome in outcomes])
        mean[:, columns] += change
        deviation[:, columns] = np.sqrt(variance)
        for outcome in outcomes:
            own, parts = outcome[0].variables, list(zip(outcome, terms, strict=False))
            error[:, own], degrees[:, own] = standard_errors(parts)
            steadying[:, own] = sum(response.steadying(means) for response, means in parts)
    mean, deviation, error, degrees, steadying = (
        array[:, variables] for array in (mean, deviation, error, degrees, steadying)
    )
    return Differences(mean, deviation, error, degrees, steadying, is_guess, codes, gaps)


def _batches(effects: Effects, outcomes: list[list[Response]]) -> Iterator[list[list[Response]]]:
    """Outcomes to work out together, each as its responses. One with feedback goes alone."""
    plain = []
    for responses in outcomes:
        if any(response.curve.gain_count for response in responses):
            # The clear effects depend on each other, so doses that are kept may act differently.
            responses = [*responses, *effects.modified[responses[0].variables[0]]]
            yield [list({response.curve.code: response for response in responses}.values())]
        elif any(map(depends_on_level, responses)):
            yield [responses]
        else:
            plain.append(responses)
    for start in range(0, len(plain), OUTCOMES_A_BATCH):
        yield plain[start : start + OUTCOMES_A_BATCH]


def _before_first_part(
    given: Doses, lead: float, queries: EffectQueries, owner_count: int
) -> np.ndarray:
    """[Q] whether a lasting treatment has begun, but not its first part, `lead` later."""
    first = np.full(owner_count, np.inf)
    np.minimum.at(first, given.owner, given.time)
    wait = first[queries.owner] - queries.time
    return (wait >= 0) & (wait < 0.999 * lead)


def _lag_ranges(
    doses: Doses, queries: EffectQueries, owner_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """[Q] since the latest and the earliest dose before each query; 0 where there is none."""
    timeline = doses.timeline(owner_count)
    first, stop = timeline.offsets[queries.owner], timeline.search(queries.owner, queries.time)
    latest, earliest = (doses.time.take(place, mode="clip") for place in (stop - 1, first))
    return (queries.time - latest) * (stop > first), (queries.time - earliest) * (stop > first)
