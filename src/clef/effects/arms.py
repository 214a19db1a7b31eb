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
    chance: np.ndarray  # [D] under 1 for a dose that a rule may or may not give

    @classmethod
    def of(cls, recorded: Doses, withheld: np.ndarray, given: Doses) -> "Course":
        course = cls(recorded, np.where(withheld, WITHHELD, KEPT), np.ones(len(withheld)))
        return course.giving(given, np.ones(len(given.code)))

    def giving(self, given: Doses, chance: np.ndarray) -> "Course":
        doses = Doses(*map(np.concatenate, zip(self.doses, given, strict=True)))
        change = np.append(self.change, np.full(len(chance), GIVEN))
        chance, order = np.append(self.chance, chance), np.lexsort((doses.time, doses.owner))
        return Course(doses, change, chance).take(order[(doses.amount * chance)[order] != 0])

    def take(self, rows: np.ndarray) -> "Course":
        return Course(self.doses.take(rows), self.change[rows], self.chance[rows])

    @property
    def changed(self) -> Doses:
        return self.doses.take(self.change != KEPT)


class EffectQueries(NamedTuple):
    owner: np.ndarray  # [Q]
    time: np.ndarray
    group: np.ndarray  # the standard errors are of each group's mean


# From owners [n] and times [n], the values [n, V] that the factual arm is expected to have then.
Levels = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Contrast(NamedTuple):
    """Of some responses, outcome by outcome."""

    change: np.ndarray  # [Q, n] edited less factual
    variance: np.ndarray  # [Q, n] of one subject's own change, about that one
    terms: Iterator[np.ndarray]  # each response's mean terms [G, T]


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

    def compare(self, responses: list[Response], with_variance: bool) -> Contrast:
        # Each dose is repeated for every response to its code, under that response's number.
        basis = Basis([replace(r.curve, code=number) for number, r in enumerate(responses)])
        variables = np.array([response.variables[0] for response in responses])
        coefficients, outcomes = _by_outcome(responses, basis)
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
            chance = course.chance[present]
            if is_modified and present.any():
                modifiers = modified.of(self.histories, doses, rows[present], own[present], chance)
            numbered = doses._replace(code=number[present], amount=doses.amount * chance)
            return _Arm(basis, numbered, levels[present], modifiers, self.since)

        factual, edited = arm(GIVEN), arm(WITHHELD)
        if coefficients.shape[1] == 1 and any(map(depends_on_level, responses)):
            edited = edited._replace(
                levels=edited.levels + _downstream_shift(factual, edited, coefficients)
            )
        change = np.zeros((len(self.queries.time), coefficients.shape[1]))
        group, sizes = self.queries.group, np.bincount(self.queries.group)
        means = np.zeros((len(sizes), basis.size))
        variance, owner, time = np.zeros_like(change), self.queries.owner, self.queries.time
        for part in edited.batches(owner, time, factual):
            terms = edited.terms_at(owner[part], time[part])
            if len(factual.doses.code):
                terms = terms - factual.terms_at(owner[part], time[part])
            change[part] = terms @ coefficients
            cells = group[part].repeat(np.diff(terms.indptr)) * basis.size + terms.indices
            means += np.bincount(cells, terms.data, means.size).reshape(means.shape)
            for slot, response in enumerate(responses * with_variance):
                own_terms = terms[:, basis.columns(slot)]
                variance[part, outcomes[slot]] += response.errors(own_terms) ** 2
                if response.variation:
                    effect = own_terms @ response.coefficients
                    variance[part, outcomes[slot]] += (response.variation * effect) ** 2
        by_response = np.split(means / sizes[:, None], basis.starts[1:-1], axis=1)
        return Contrast(change, variance, iter(by_response))


def depends_on_level(response: Response) -> bool:
    """Whether it is sure enough to be followed as earlier doses move the level that it meets."""
    curve = response.curve
    return bool(curve.gain_count or (curve.spread and response.is_established))


def _by_outcome(responses: list[Response], basis: Basis) -> tuple[np.ndarray, list[slice]]:
    """[P, n] the coefficients, with columns for each outcome in turn, and each one's columns."""
    widths = {int(response.variables[0]): len(response.variables) for response in responses}
    starts = dict(zip(widths, offsets(np.array(list(widths.values()))), strict=False))
    coefficients = np.zeros((basis.size, sum(widths.values())))
    outcomes = []
    for number, response in enumerate(responses):
        start, width = starts[response.variables[0]], len(response.variables)
        outcomes.append(slice(start, start + width))
        coefficients[basis.columns(number), outcomes[-1]] = response.coefficients
    return coefficients, outcomes


class _Arm(NamedTuple):
    basis: Basis
    doses: Doses
    levels: np.ndarray
    modifiers: np.ndarray | None
    since: np.ndarray  # [owners] earlier doses are the same in both arms

    def batches(self, owner: np.ndarray, time: np.ndarray, *others: "_Arm") -> Iterator[slice]:
        """Of these queries, each with a bounded number of links in this arm and the others."""
        spans = [arm._spans(owner, time) for arm in (self, *others)]
        counts = np.sum([np.maximum(stops - starts, 1) for starts, stops in spans], axis=0)
        batch = np.cumsum(counts) // LINKS_A_BATCH
        cuts = [0, *(np.flatnonzero(np.diff(batch)) + 1), len(batch)]
        return map(slice, cuts[:-1], cuts[1:])

    def links(self, owner: np.ndarray, time: np.ndarray) -> Iterator[tuple[slice, Links]]:
        for rows in self.batches(owner, time) if len(self.doses.code) else ():
            yield rows, Links.of(self.doses, *self._spans(owner[rows], time[rows]), time[rows])

    def terms_at(self, owner: np.ndarray, time: np.ndarray) -> "scipy.sparse.csr_array":
        if not len(self.doses.code):
            return scipy.sparse.csr_array((len(time), self.basis.size))
        return self.terms(Links.of(self.doses, *self._spans(owner, time), time))

    def _spans(self, owner: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        timeline = self.doses.timeline(len(self.since))
        return timeline.search(owner, self.since[owner]), timeline.search(owner, time)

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
        apart = Links.apart(links.dose, links.lag)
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
