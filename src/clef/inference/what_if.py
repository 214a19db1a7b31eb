"""The arms of a what-if: one factual arm, and each plan's on top of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clef import limits
from clef.effects.arms import Course, EffectQueries
from clef.effects.differences import Differences
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.cautions import (
    OutOfRange,
    effect_cautions,
    level_cautions,
    range_cautions,
    stacking_cautions,
)
from clef.inference.chances import Chances, chances
from clef.inference.events import Event
from clef.inference.factual import factual, is_corrected, shifted
from clef.inference.forecast import Forecast
from clef.inference.holds import HELD, response_to_holds, with_levels
from clef.inference.intervals import Interval
from clef.inference.intervene import Intervention, intervene, scale_concepts
from clef.inference.protocols import Outcome, Protocol
from clef.inference.request import Request
from clef.inference.rollout import roll_out
from clef.inference.rules import Decisions
from clef.inference.schedule import Schedule
from clef.inference.usage import Usage
from clef.model.copula import Timing
from clef.training.trained import Trained


class Arm(NamedTuple):
    forecast: Forecast
    interval: Interval  # of its mean difference from the factual arm
    chances: list[Chances]  # by event
    usage: Usage
    cautions: list[str]
    is_counted: np.ndarray | None = None  # [Q] where means leave out the unanswered queries


@dataclass(frozen=True)
class WhatIf:
    """Of the V `variables`, at a request's Q queries."""

    trained: Trained
    request: Request
    histories: Histories
    start: np.ndarray  # [N] of the earliest edit, after which measurements are ignored
    variables: np.ndarray
    editable: np.ndarray  # [all variables] false for one that `only` keeps at the factual
    events: Sequence[Event] = ()  # whose chances are wanted
    seed: int = 0
    whole: bool = False  # whether to keep whole distributions

    @cached_property
    def origins(self) -> np.ndarray:
        """[N] the last rows that the arms share."""
        return self.histories.last_rows(np.arange(len(self.start)), self.start)

    @cached_property
    def pairs(self) -> Pairs:
        subject, time = self.request.subject, self.request.time
        origins = np.minimum(self.histories.origins(subject, time), self.origins[subject])
        return Pairs(origins, time, time)

    @cached_property
    def factual(self) -> Forecast:
        return factual(self.trained, self.histories, self.pairs, self.variables, self.whole)

    def asking(
        self, events: Sequence[Event], variables: np.ndarray | None, schedules: Iterable[Schedule]
    ) -> "WhatIf":
        """For the chances of these events, and of these variables alone if any are named."""
        read = [rule.event.variables for schedule in schedules for rule in schedule.rules]
        kept = (
            self.variables if variables is None else np.unique(np.concatenate([variables, *read]))
        )
        return replace(self, events=events, variables=kept, whole=bool(events))

    def compare(
        self, schedules: Mapping[str, Schedule], rollout: bool
    ) -> tuple[Forecast, dict[str, Arm], list[str]]:
        """The factual arm, each plan's, and all their cautions."""
        copies = (1 + len(schedules)) * (3 if self.whole else 1)
        limits.require_memory(len(self.request.time), len(self.variables), copies)
        if rollout:
            unedited, *undosed = self._rolled_out(list(schedules.values()))
        else:
            unedited, undosed = self.factual, [self.factual] * len(schedules)
        arms = {
            plan: self._arm(schedule, unedited, own, rollout, f"{plan}: " * (len(schedules) > 1))
            for (plan, schedule), own in zip(schedules.items(), undosed, strict=True)
        }
        out_of_range = OutOfRange.of(self.histories, self.pairs, self.trained.options.mode)
        cautions = [*self.request.cautions, *out_of_range.cautions(self.request.schema)]
        cautions += [caution for arm in arms.values() for caution in arm.cautions]
        return unedited, arms, list(dict.fromkeys(cautions))

    def _rolled_out(self, schedules: Sequence[Schedule]) -> list[Forecast]:
        """The factual arm, then each schedule's with its factors fed back, before any dose.

        A rollout takes no treatment between queries as evidence, so it is moved to the right level.
        """
        scaling = [schedule for schedule in schedules if schedule.factors]
        fed_back = [schedule.factors_at(self.request, once=True) for schedule in scaling]
        asked = self.request, self.start, fed_back, self.editable, self.seed, self.whole
        rolled = roll_out(self.trained, *asked)
        if is_corrected(self.trained):
            change, schema = self.factual.value - rolled[0].value, self.request.schema
            rolled = [shifted(arm, change, 0 * change, schema, self.variables) for arm in rolled]
        others = iter(rolled[1:])
        return [rolled[0], *(next(others) if each.factors else rolled[0] for each in schedules)]

    def chances(self, arm: Forecast) -> list[Chances]:
        if not self.events:
            return []
        copula = self.trained.require_copula("A chance")
        distribution = arm.distribution(self.request.schema, self.variables)
        return [
            chances(event, distribution.only(event.variables), timing, copula, self.seed)
            for event, timing in zip(self.events, self.timings, strict=True)
        ]

    @cached_property
    def timings(self) -> list[Timing]:
        return [Timing.of(self.histories, self.pairs, event.variables) for event in self.events]

    def _arm(
        self, schedule: Schedule, unedited: Forecast, undosed: Forecast, rollout: bool, prefix: str
    ) -> Arm:
        """The `prefix` begins the cautions that would not say which plan they are about."""
        request, columns = self.request, self.variables
        factors = schedule.factors_at(request, once=rollout)[:, columns]
        is_edited = self._is_edited(schedule)

        if schedule.holds:
            asked = self.trained, request, self.start, schedule, self.editable, self.seed
            change = response_to_holds(*asked)[:, columns]
            undosed = shifted(undosed, change, 0 * change, request.schema, columns)
        levels = schedule.levels_at(request)[:, columns]

        def edited(course: Course) -> tuple[Forecast, Differences]:
            treated, effects = self._treated(undosed, course)
            scaled = scale_concepts(request.schema.scaling, treated, factors, columns)
            # Elsewhere the edited arm is a copy of the factual one, so that they are exactly equal.
            return with_levels(scaled, levels).where(is_edited, unedited), effects

        course, (arm, effects) = schedule.course, edited(schedule.course)
        found, usage = self.chances(arm), Usage.of(schedule)
        if schedule.rules:
            decisions = Decisions.of(schedule.rules, request)
            followed, outcome = self._follow(schedule, decisions)
            course = course.giving(decisions.doses, outcome.fired[decisions.check])
            unruled, (arm, effects) = arm, edited(course)
            is_blind = _is_blind(request, decisions, outcome)[:, None] & is_edited
            place = np.searchsorted(columns, followed)
            arm, effects = _with_paths(unruled, arm, effects, place, decisions, outcome, factors)
            arm = arm.moved(lambda values: np.where(is_blind, np.nan, values))
            effects.mean[is_blind] = np.nan
            found = list(
                self._ruled_chances(found, arm, outcome.chances[..., decisions.query_point])
            )
            usage = Usage.of(schedule, decisions, outcome)

        scaled = None
        if schedule.factors:
            rescaled = request.schema.scaling.rescale(undosed.value, factors, columns)
            scaled = np.where(is_edited, rescaled - unedited.value, 0)
        interval = Interval.of(request.groups, scaled, effects, factors, self.editable[columns])
        if schedule.holds:
            is_guess = request.groups.means(is_edited.astype(float)) > 0
            interval = Interval(*(np.where(is_guess, np.nan, end) for end in interval))
        shown = self.editable & np.isin(np.arange(len(self.editable)), columns)
        extrapolations = [
            *range_cautions(request.schema, columns, unedited.value, arm.value, schedule),
            *stacking_cautions(self.trained, request.schema, schedule),
        ]
        cautions = [
            *schedule.cautions,
            *[HELD] * bool(schedule.holds),
            *level_cautions(request.schema, schedule),
            *effect_cautions(self.trained, self.histories, self._doing(course), effects, shown),
            *(prefix + caution for caution in extrapolations),
            *usage.cautions(request.schema),
        ]
        return Arm(arm, interval, found, usage, cautions)

    def _is_edited(self, schedule: Schedule) -> np.ndarray:
        is_later = self.request.time > schedule.start[self.request.subject]
        return self.editable[self.variables] & is_later[:, None]

    def _doing(self, course: Course) -> Intervention:
        request = self.request
        queries = EffectQueries(request.subject, request.time, request.groups.of_query)
        return Intervention(course, queries, self.origins, np.full(len(self.start), np.inf))

    def _treated(self, before: Forecast, course: Course) -> tuple[Forecast, Differences]:
        return intervene(self.trained, self.histories, before, self._doing(course), self.variables)

    def _follow(self, schedule: Schedule, decisions: Decisions) -> tuple[np.ndarray, Outcome]:
        """Paths are drawn of what the rules read or clearly move, and of the events' variables."""
        codes, points = {rule.code for rule in schedule.rules}, decisions.points
        moved = [
            variable
            for variable, responses in self.trained.effects.established.items()
            if variable in self.variables and codes & {r.curve.code for r in responses}
        ]
        events = [*self.events, *(rule.event for rule in schedule.rules)]
        followed = np.unique(np.concatenate([*(e.variables for e in events), moved])).astype(int)
        limits.require_memory(len(points.times), len(followed), arms=9)
        label = self.request.label.gather(np.zeros(len(points.times), dtype=int))
        request = replace(self.request, subject=points.owners, time=points.times, label=label)
        grid = replace(self, request=request, variables=followed, whole=True)
        factors = schedule.factors_at(request, once=False)[:, followed]
        treated, _ = grid._treated(grid.factual, schedule.course)
        unruled = scale_concepts(request.schema.scaling, treated, factors, followed)
        is_edited = grid._is_edited(schedule)
        protocol = Protocol(
            self.trained,
            self.histories,
            schedule.rules,
            decisions,
            schedule.course,
            self.origins,
            grid.pairs,
            unruled.where(is_edited, grid.factual).distribution(request.schema, followed),
            factors * is_edited,
            self.events,
            self.seed,
        )
        return followed, protocol.run()

    def _ruled_chances(
        self, unruled: list[Chances], arm: Forecast, changes: np.ndarray
    ) -> Iterator[Chances]:
        subject = self.request.subject
        for event, before, change in zip(self.events, unruled, changes, strict=True):
            values = arm.value[:, np.searchsorted(self.variables, event.variables)]
            chance, so_far = np.where(np.isnan(values).any(1), np.nan, np.add(before, change))
            chance = chance.clip(0, 1)
            so_far = np.where(np.diff(subject, prepend=-1) == 0, so_far.clip(chance, 1), chance)
            while (falls := (np.diff(so_far) < 0) & (np.diff(subject) == 0)).any():
                so_far[1:][falls] = so_far[:-1][falls]
            yield Chances(chance, so_far)


def _is_blind(request: Request, decisions: Decisions, outcome: Outcome) -> np.ndarray:
    """[Q] whether an earlier check had nothing sound to read."""
    since = np.full(len(request.ids), np.inf)
    np.minimum.at(since, decisions.subject[outcome.is_blind], decisions.time[outcome.is_blind])
    return request.time > since[request.subject]


def _with_paths(
    unruled: Forecast,
    expected: Forecast,
    effects: Differences,
    columns: np.ndarray,
    decisions: Decisions,
    outcome: Outcome,
    factors: np.ndarray,
) -> tuple[Forecast, Differences]:
    """The arm with each dose counted by its chance, but for the variables that paths followed."""
    mean, lower, upper = outcome.change[:, decisions.query_point]
    mean = np.where(np.isnan(expected.value[:, columns]), np.nan, mean)
    arm, value = Forecast(*map(np.copy, expected)), unruled.value[:, columns] + mean
    moved = (value - expected.value[:, columns]) / factors[:, columns].clip(1e-9)
    arm.value[:, columns], arm.mean[:, columns] = value, unruled.mean[:, columns] + mean
    arm.lower[:, columns] = np.minimum(unruled.lower[:, columns] + lower, value)
    arm.upper[:, columns] = np.maximum(unruled.upper[:, columns] + upper, value)
    centre = effects.mean.copy()
    centre[:, columns] += moved
    return arm, replace(effects, mean=centre)
