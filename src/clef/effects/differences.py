"""The expected change that giving and withholding doses makes, with its standard error.

Shapes: Q queries in G groups, D doses, V variables.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.sparse on first use, which a forecast is spared

from clef.data.doses import Doses
from clef.data.histories import Histories
from clef.data.trajectories import offsets, offsets_of
from clef.effects.curves import Basis, Links
from clef.effects.fitted import Effects
from clef.effects.lookup import CodeEffects, look_up
from clef.effects.responses import Response, standard_errors

LINKS_A_BATCH, OUTCOMES_A_BATCH = 200_000, 20
GIVEN, KEPT, WITHHELD = 1, 0, -1


class Course(NamedTuple):
    """The doses of both arms, by owner and time. An owner is a history that is being edited."""

    doses: Doses
    change: np.ndarray  # [D] GIVEN, KEPT or WITHHELD

    @classmethod
    def of(cls, recorded: Doses, withheld: np.ndarray, given: Doses) -> "Course":
        doses = Doses(*map(np.concatenate, zip(recorded, given, strict=True)))
        change = np.append(np.where(withheld, WITHHELD, KEPT), np.full(len(given.code), GIVEN))
        order = np.lexsort((doses.time, doses.owner))
        return cls(doses, change).take(order[doses.amount[order] != 0])

    def take(self, rows: np.ndarray) -> "Course":
        return Course(self.doses.take(rows), self.change[rows])

    @property
    def changed(self) -> Doses:
        return self.doses.take(self.change != KEPT)


class Queries(NamedTuple):
    owner: np.ndarray  # [Q]
    time: np.ndarray
    group: np.ndarray  # the standard errors are of each group's mean


class Gap(NamedTuple):
    """Some variables on which a code's effect was needed, and is not known at every lag."""

    code: int
    variables: np.ndarray
    reach: tuple[float, float]


@dataclass(frozen=True)
class Differences:
    mean: np.ndarray  # [Q, V] in the variables' units; NaN where it cannot be estimated
    error: np.ndarray  # [G, V]
    degrees: np.ndarray  # [G, V] of freedom
    is_guess: np.ndarray  # [G]
    codes: list[CodeEffects]  # those that reach some query
    gaps: list[Gap]


# From owners [n] and times [n], the values [n, V] that the factual arm is expected to have then.
Levels = Callable[[np.ndarray, np.ndarray], np.ndarray]


def differences(
    effects: Effects,
    histories: Histories,
    origins: np.ndarray,
    course: Course,
    queries: Queries,
    levels: Levels,
) -> Differences:
    """`origins` [owners] are the last rows of the histories that the arms share."""
    variable_count, group_count = len(histories.schema.variables), queries.group.max() + 1
    mean = np.zeros((len(queries.time), variable_count))
    error, degrees = (
        np.zeros((group_count, variable_count)),
        np.full((group_count, variable_count), 1e6),
    )
    is_guess, codes, gaps = np.zeros(group_count, dtype=bool), [], []
    by_outcome: dict[bytes, list[Response]] = defaultdict(list)
    changed = course.changed
    for code in np.unique(changed.code):
        shortest, longest = _lag_ranges(changed.take(changed.code == code), queries, len(origins))
        if not (reached := longest > 0).any():
            continue
        codes.append(found := look_up(effects, histories.schema, int(code)))
        is_guess[queries.group[reached]] |= found.is_guess
        mean[np.ix_(reached, np.fromiter(found.obstacles, int))] = np.nan
        for response in found.responses:
            by_outcome[response.variables.tobytes()].append(response)
            if (unseen := reached & ~(response.covers(shortest) & response.covers(longest))).any():
                mean[np.ix_(unseen, response.variables)] = np.nan
                gaps.append(
                    Gap(int(code), response.variables, (response.shortest, response.longest))
                )

    arms = _Arms(effects, histories, origins, course, queries, levels)
    for outcomes in _batches(effects, list(by_outcome.values())):
        change, terms = arms.compare([response for outcome in outcomes for response in outcome])
        mean[:, np.concatenate([outcome[0].variables for outcome in outcomes])] += change
        for outcome in outcomes:
            own = outcome[0].variables
            error[:, own], degrees[:, own] = standard_errors(zip(outcome, terms, strict=False))
    return Differences(mean, error, degrees, is_guess, codes, gaps)


def _batches(effects: Effects, outcomes: list[list[Response]]) -> Iterator[list[list[Response]]]:
    """Outcomes to work out together, each as its responses. One with modifiers goes alone."""
    plain = []
    for responses in outcomes:
        if any(response.curve.gain_count for response in responses):
            # The clear effects depend on each other, so doses that are kept may act differently.
            responses = [*responses, *effects.modified[responses[0].variables[0]]]
            yield [list({response.curve.code: response for response in responses}.values())]
        else:
            plain.append(responses)
    for start in range(0, len(plain), OUTCOMES_A_BATCH):
        yield plain[start : start + OUTCOMES_A_BATCH]


def _lag_ranges(doses: Doses, queries: Queries, owner_count: int) -> tuple[np.ndarray, np.ndarray]:
    """[Q] since the latest and the earliest dose before each query; 0 where there is none."""
    timeline = doses.timeline(owner_count)
    first, stop = timeline.offsets[queries.owner], timeline.search(queries.owner, queries.time)
    latest, earliest = (doses.time.take(place, mode="clip") for place in (stop - 1, first))
    return (queries.time - latest) * (stop > first), (queries.time - earliest) * (stop > first)


class _Arms:
    """The factual and the edited arm, from each owner's first change to its last query."""

    def __init__(
        self,
        effects: Effects,
        histories: Histories,
        origins: np.ndarray,
        course: Course,
        queries: Queries,
        levels: Levels,
    ) -> None:
        self.effects, self.histories, self.origins, self.queries = (
            effects,
            histories,
            origins,
            queries,
        )
        self._expected_levels = levels
        changed, (owner, time, code, _) = course.changed, course.doses
        self.since, until = np.full(len(origins), np.inf), np.full(len(origins), -np.inf)
        np.minimum.at(self.since, changed.owner, changed.time)
        np.maximum.at(until, queries.owner, queries.time)
        matters = (
            np.isin(code, effects.modified_codes)
            & np.isin(changed.code, effects.modified_codes).any()
        )
        matters &= time >= self.since[owner] - effects.memory
        self.course = course.take((matters | (course.change != KEPT)) & (time < until[owner]))

    @cached_property
    def levels(self) -> np.ndarray:
        """[D, V] before each dose, in the factual arm. NaN for a variable never measured."""
        histories, (owner, time, _, _) = self.histories, self.course.doses
        rows = self.origins[owner]
        levels = histories.values[histories.latest[rows]].astype(float)
        later = (time > histories.rows.times[rows]) & (time >= self.since[owner])
        if later.any():
            expected = self._expected_levels(owner[later], time[later])
            levels[later] = np.where(np.isnan(levels[later]), np.nan, expected)
        return levels

    def compare(self, responses: list[Response]) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        """[Q, n] edited less factual, outcome by outcome. Then each one's mean terms [G, T]."""
        # Each dose is repeated for every response to its code, under that response's number.
        basis = Basis([replace(r.curve, code=number) for number, r in enumerate(responses)])
        variables = np.array([response.variables[0] for response in responses])
        coefficients = _by_outcome(responses, basis)
        is_modified = any(curve.gain_count for curve in basis.curves)
        matches = self.course.doses.code[:, None] == [response.curve.code for response in responses]
        used, number = np.nonzero(matches & ((self.course.change != KEPT) | is_modified)[:, None])
        course, levels = self.course.take(used), np.zeros(len(used))
        if any(curve.spread for curve in basis.curves):
            levels = self.levels[used, variables[number]]
        if is_modified:
            modified, rows = self.effects.modifiers(variables[0]), self.origins[course.doses.owner]
            own = modified.own_responses(self.histories, rows)

        def arm(absent: int) -> _Arm:
            doses, modifiers = course.doses.take(present := course.change != absent), None
            if is_modified and present.any():
                modifiers = modified.of(self.histories, doses, rows[present], own[present])
            numbered = doses._replace(code=number[present])
            return _Arm(basis, numbered, levels[present], modifiers, self.since)

        factual, edited = arm(GIVEN), arm(WITHHELD)
        if is_modified:
            edited = edited._replace(
                levels=edited.levels + _knock_on(factual, edited, coefficients)
            )
        change = np.zeros((len(self.queries.time), coefficients.shape[1]))
        group, sizes = self.queries.group, np.bincount(self.queries.group)
        means = np.zeros((len(sizes), basis.size))
        for sign, each in [(1, edited), (-1, factual)]:
            for part, links in each.links(self.queries.owner, self.queries.time):
                terms = each.terms(links)
                change[part] += sign * (terms @ coefficients)
                cells = group[part].repeat(np.diff(terms.indptr)) * basis.size + terms.indices
                means += sign * np.bincount(cells, terms.data, means.size).reshape(means.shape)
        return change, iter(np.split(means / sizes[:, None], basis.starts[1:-1], axis=1))


def _by_outcome(responses: list[Response], basis: Basis) -> np.ndarray:
    """[P, n] the coefficients, with columns for each outcome in turn."""
    widths = {int(response.variables[0]): len(response.variables) for response in responses}
    starts = dict(zip(widths, offsets(np.array(list(widths.values()))), strict=False))
    coefficients = np.zeros((basis.size, sum(widths.values())))
    for number, response in enumerate(responses):
        start, width = starts[response.variables[0]], len(response.variables)
        coefficients[basis.columns(number), start : start + width] = response.coefficients
    return coefficients


class _Arm(NamedTuple):
    basis: Basis
    doses: Doses
    levels: np.ndarray
    modifiers: np.ndarray | None
    since: np.ndarray  # [owners] earlier doses are the same in both arms

    def links(self, owner: np.ndarray, time: np.ndarray) -> Iterator[tuple[slice, Links]]:
        if not len(self.doses.code):
            return
        timeline = self.doses.timeline(len(self.since))
        starts, stops = timeline.search(owner, self.since[owner]), timeline.search(owner, time)
        batch = np.cumsum(np.maximum(stops - starts, 0)) // LINKS_A_BATCH
        cuts = [0, *(np.flatnonzero(np.diff(batch)) + 1), len(batch)]
        for rows in map(slice, cuts[:-1], cuts[1:]):
            yield rows, Links.of(self.doses, starts[rows], stops[rows], time[rows])

    def terms(self, links: Links) -> "scipy.sparse.csr_array":
        return self.basis.matrix(links, self.doses, self.levels, self.modifiers)


def _knock_on(factual: _Arm, edited: _Arm, coefficients: np.ndarray) -> np.ndarray:
    """[D] how far the earlier edits have moved the level that each dose of the edited arm meets."""
    owner, time, _, _ = edited.doses
    moved, feedback = np.zeros(len(time)), []
    if not (time > edited.since[owner]).any():
        return moved
    for sign, arm in [(1, edited), (-1, factual)]:
        for rows, links in arm.links(owner, time):
            moved[rows] += sign * (arm.terms(links) @ coefficients)[:, 0]
    # An effect is linear in its level, so each dose passes on a fixed share of what it meets.
    raised = edited._replace(levels=edited.levels + 1)
    for _, links in edited.links(owner, time):
        apart = Links(np.arange(len(links.row)), links.dose, links.lag, len(links.row))
        shares = (raised.terms(apart) @ coefficients - edited.terms(apart) @ coefficients)[:, 0]
        bounds = offsets_of(links.row, links.row_count)
        feedback.append(
            scipy.sparse.csr_array((shares, links.dose, bounds), (links.row_count, len(time)))
        )
    total = passed_on = moved
    while np.abs(passed_on).max() > 1e-9 * np.abs(moved).max():  # ends, as doses act only later
        passed_on = np.concatenate([part @ passed_on for part in feedback])
        total = total + passed_on
    return total
