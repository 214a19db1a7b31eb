"""The factual and the edited course of doses, and what each adds up to.

Shapes: Q queries in G groups, D doses, V variables, T terms of a response.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.sparse on first use, which a forecast is spared

from clef.datasets.trajectories import offsets, offsets_of
from clef.effects.curves import Basis, Links
from clef.effects.fitted import Effects
from clef.effects.responses import Response
from clef.features.doses import Doses
from clef.features.histories import Histories

LINKS_A_BATCH = 200_000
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


class EffectQueries(NamedTuple):
    owner: np.ndarray  # [Q]
    time: np.ndarray
    group: np.ndarray  # the standard errors are of each group's mean


# From owners [n] and times [n], the values [n, V] that the factual arm is expected to have then.
Levels = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Arms:
    """The factual and the edited arm, from each owner's first change to its last query."""

    effects: Effects
    histories: Histories
    origins: np.ndarray  # [owners] the last row that the arms share
    whole_course: Course
    queries: EffectQueries
    expected_levels: Levels

    @cached_property
    def since(self) -> np.ndarray:
        """[owners] the time of the first change."""
        since, changed = np.full(len(self.origins), np.inf), self.whole_course.changed
        np.minimum.at(since, changed.owner, changed.time)
        return since

    @cached_property
    def course(self) -> Course:
        """The doses that are changed, and those whose effects a change may alter."""
        whole, modified = self.whole_course, self.effects.modified_codes
        owner, time, code, _ = whole.doses
        until = np.full(len(self.origins), -np.inf)
        np.maximum.at(until, self.queries.owner, self.queries.time)
        may_alter = np.isin(code, modified) & np.isin(whole.changed.code, modified).any()
        may_alter &= time >= self.since[owner] - self.effects.memory
        return whole.take((may_alter | (whole.change != KEPT)) & (time < until[owner]))

    @cached_property
    def levels(self) -> np.ndarray:
        """[D, V] before each dose, in the factual arm. NaN for a variable never measured."""
        histories, (owner, time, _, _) = self.histories, self.course.doses
        rows = self.origins[owner]
        levels = histories.values[histories.latest[rows]].astype(float)
        later = (time > histories.rows.times[rows]) & (time >= self.since[owner])
        if later.any():
            expected = self.expected_levels(owner[later], time[later])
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
                levels=edited.levels + _downstream_shift(factual, edited, coefficients)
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


def _downstream_shift(factual: _Arm, edited: _Arm, coefficients: np.ndarray) -> np.ndarray:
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
