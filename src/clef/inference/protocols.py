"""Running rules on sampled paths: the g-formula, with one forecast and no model of the treatment.

Each subject's paths are drawn once, without the rules. Then the checks are walked in order: each
reads its path's value, and a dose adds its effect to that path from then on. Every figure is a
difference between the same paths with and without the rules, so one that never fires changes
nothing. Subjects are taken a few at a time, and only the sums over their paths are kept.

Shapes: P points, V followed variables, S paths, C checks, D doses, Q queries, E events.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from clef.effects.arms import WITHHELD, Course
from clef.effects.contingent import Contingent, DosesAsked
from clef.effects.dosing import stacked
from clef.effects.lookup import CodeEffects, look_up
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.inference.chances import PATHS, shared_noise
from clef.inference.events import Event
from clef.inference.factual import effect_bounds
from clef.inference.rules import Decisions, TimedRule
from clef.model.copula import Timing
from clef.model.distribution import LOWER, SCORES, UPPER, Distribution, interpolate
from clef.training.trained import Trained

VALUES_AT_ONCE = 1_500_000
EFFECT_TURNS = 2**20  # the effects' noise is that of turns past any of the copula's
_ENDS = (ndtr(SCORES[[LOWER, UPPER]]) * PATHS).astype(int)


class Outcome(NamedTuple):
    """What the rules change, and what they give."""

    change: np.ndarray  # [3, P, V] in the mean, and in each end of the 90% interval
    chances: np.ndarray  # [E, 2, P] changes in each event's chance, then and so far
    fired: np.ndarray  # [C] the chance of each check's dose
    first: np.ndarray  # [C] the chance that it is the first of its rule's
    unlike: np.ndarray  # [C] of a dose at a value at which no training subject had one
    stacked: np.ndarray  # [C] of a dose on top of more than training subjects had
    is_blind: np.ndarray  # [C] it reads a value that an effect which cannot be estimated may move


@dataclass(frozen=True)
class Protocol:
    """A plan's rules, on top of its fixed edits."""

    trained: Trained
    histories: Histories
    rules: Sequence[TimedRule]
    decisions: Decisions
    course: Course  # of the fixed edits
    origins: np.ndarray  # [N] the last real rows
    pairs: Pairs  # [P]
    unruled: Distribution  # [P, V] with the fixed edits alone
    factors: np.ndarray  # [P, V] on any effect: 0 where `only` forbids one
    events: Sequence[Event]
    seed: int

    def run(self) -> Outcome:
        points, checks = self.decisions.points, len(self.decisions.rule)
        found = Outcome(
            np.zeros((3, *self.factors.shape)),
            np.zeros((len(self.events), 2, len(points.times))),
            fired=np.zeros(checks),
            first=np.zeros(checks),
            unlike=np.zeros(checks),
            stacked=np.zeros(checks),
            is_blind=np.zeros(checks, dtype=bool),
        )
        doses = np.bincount(self.doses.owner, minlength=len(points.lengths))
        sizes = points.lengths * len(self.variables) + 2 * doses
        batch = np.cumsum(sizes) * PATHS // VALUES_AT_ONCE
        cuts = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(batch)]
        for start, stop in pairwise(cuts):
            if (walk := _Walk(self, start, stop)).is_ruled.any():
                walk.record(found)
        return found

    @property
    def variables(self) -> np.ndarray:
        return self.unruled.variables

    @cached_property
    def ruled(self) -> list[CodeEffects]:
        codes = sorted({rule.code for rule in self.rules})
        return [look_up(self.trained.effects, self.histories.schema, code) for code in codes]

    @cached_property
    def certain(self) -> Doses:
        return self.course.doses.take(self.course.change != WITHHELD)

    @cached_property
    def _merged(self) -> tuple[Doses, np.ndarray]:
        """The rules' doses, with certain ones that may alter them or be altered. Their checks."""
        effects, certain, points = self.trained.effects, self.certain, self.decisions.points
        first, last = (points.times[ends] for ends in (points.offsets[:-1], points.offsets[1:] - 1))
        modified = [r.curve.code for v in self.variables for r in effects.modified.get(v, ())]
        near = np.isin(certain.code, modified) & (certain.time < last[certain.owner])
        certain = certain.take(near & (certain.time >= first[certain.owner] - effects.memory))
        doses = Doses(*map(np.concatenate, zip(certain, self.decisions.doses, strict=True)))
        order = np.lexsort((doses.time, doses.owner))
        check = np.append(np.full(len(certain.code), -1), self.decisions.check)
        return doses.take(order), check[order]

    @property
    def doses(self) -> Doses:
        return self._merged[0]

    @property
    def check(self) -> np.ndarray:
        """[D] -1 for a certain dose."""
        return self._merged[1]

    @cached_property
    def timing(self) -> Timing:
        return Timing.of(self.histories, self.pairs, self.variables)

    @cached_property
    def room(self) -> np.ndarray:
        """[W, D] for the rules' doses, before a stack is larger than those in training."""
        assert self.trained.dosing
        return self.trained.dosing.room(self.certain, self.doses)

    @cached_property
    def last(self) -> np.ndarray:
        """[N, V] the last real values, or NaN."""
        histories = self.histories
        return histories.values[histories.latest[self.origins[:, None], self.variables]]


class _Walk:
    """Of the subjects from `start` up to `stop`. Points and doses are counted from their first."""

    def __init__(self, protocol: Protocol, start: int, stop: int) -> None:
        self.protocol, self.start, decisions = protocol, start, protocol.decisions
        self.variables, self.schema = protocol.variables, protocol.histories.schema
        self.points = decisions.points.slice(start, stop)
        self.rows = slice(*decisions.points.offsets[[start, stop]])
        self.own = slice(*np.searchsorted(protocol.doses.owner, [start, stop]))
        doses, self.check = protocol.doses.take(self.own), protocol.check[self.own]
        self.doses, self.is_ruled = doses._replace(owner=doses.owner - start), self.check >= 0
        self.last = protocol.last[start:stop]
        self.distribution = protocol.unruled.take(self.rows)

    def record(self, found: Outcome) -> None:
        unruled = self._unruled_paths()
        change, given = np.zeros_like(unruled), np.zeros((len(self.check), PATHS), np.float32)
        contingents = dict(self._contingents())
        for doses in self._turns():
            for rule, own in self._by_rule(doses):
                point = self.protocol.decisions.point[self.check[own]] - self.rows.start
                values = self._recorded(point, unruled[point] + change[point], rule.event)
                given[own] = fires = self._happens(rule.event, point, values)
                found.unlike[self.check[own]] = (fires & self._is_unlike(rule, values)).mean(1)
            for column, contingent in contingents.items():
                paths = unruled[:, column], change[:, column]
                change[:, column] += self._effects(contingent, column, doses, given, *paths)
        self._record_doses(found, given, contingents)
        self._record_queries(found, unruled, self._bounded(unruled, change))

    def _unruled_paths(self) -> np.ndarray:
        """[P, V, S]. Where the subject has just been measured, they are the real values."""
        protocol, quantiles = self.protocol, self.distribution.quantiles.astype(np.float32)
        found = np.empty((*quantiles.shape[1:], PATHS), np.float32)
        for rows, scores in protocol.trained.require_copula("A rule").paths(
            protocol.timing.take(self.rows),
            self.variables,
            shared_noise(protocol.seed),
        ):
            found[rows] = interpolate(quantiles[:, rows, :, None], scores)
        found[self._is_real] = self.last[self.points.owners[self._is_real], :, None]
        return found

    @cached_property
    def _is_real(self) -> np.ndarray:
        origins = self.protocol.origins[self.start + self.points.owners]
        return self.points.times == self.protocol.histories.rows.times[origins]

    @cached_property
    def _dose_point(self) -> np.ndarray:
        """[D] the last point at or before each dose; -1 before the subject's first."""
        after = self.points.search(self.doses.owner, np.nextafter(self.doses.time, np.inf))
        return np.where(after > self.points.offsets[self.doses.owner], after - 1, -1)

    @cached_property
    def _usual_levels(self) -> np.ndarray:
        """[D, V] that the doses meet. NaN for a variable never measured."""
        last, point = self.last[self.doses.owner], self._dose_point
        expected = self.distribution.median_and_interval()[0][point]
        levels = np.where(self._is_real[point, None] | np.isnan(last), last, expected)
        return np.where(point[:, None] >= 0, levels, np.nan)

    def _contingents(self) -> Iterator[tuple[int, Contingent]]:
        protocol, doses = self.protocol, self.doses
        rows = protocol.origins[self.start + doses.owner]
        for column in np.flatnonzero(protocol.factors[self.rows].any(0)).tolist():
            asked = DosesAsked(doses, rows, self._usual_levels[:, column], self.is_ruled)
            yield (
                column,
                Contingent.of(
                    protocol.trained.effects,
                    protocol.histories,
                    int(self.variables[column]),
                    protocol.ruled,
                    asked,
                    self.points,
                ),
            )

    def _turns(self) -> Iterator[np.ndarray]:
        """Every subject's doses at its first time, then at its second, and so on."""
        acting = np.flatnonzero(self._dose_point >= 0)
        owner, time = self.doses.owner[acting], self.doses.time[acting]
        turn = np.cumsum((np.diff(owner, prepend=-1) != 0) | (np.diff(time, prepend=np.nan) != 0))
        turn -= turn[np.searchsorted(owner, owner)]
        order = np.argsort(turn, kind="stable")
        return iter(np.split(acting[order], np.flatnonzero(np.diff(turn[order])) + 1))

    def _by_rule(self, doses: np.ndarray) -> Iterator[tuple[TimedRule, np.ndarray]]:
        doses = doses[self.is_ruled[doses]]
        numbers = self.protocol.decisions.rule[self.check[doses]]
        for number in np.unique(numbers):
            yield self.protocol.rules[number], doses[numbers == number]

    def _effects(
        self,
        contingent: Contingent,
        column: int,
        doses: np.ndarray,
        given: np.ndarray,
        unruled: np.ndarray,
        change: np.ndarray,
    ) -> np.ndarray:
        """[P, S] of one turn's doses: a rule's whole effect, and the change in a certain one's."""
        point, is_ruled = self._dose_point[doses], self.is_ruled[doses]
        usual = self._usual_levels[doses, column, None].astype(np.float32)
        before, moved = unruled[point], change[point]
        after = before + self._bounded(before[:, None], moved[:, None], [column])[:, 0]
        features = contingent.features(doses, np.nan_to_num(after - usual), given)
        # The unruled path has a certain dose's effect already, at the level that it met there.
        features[~is_ruled, 0] = 0
        features[~is_ruled, 1] -= np.nan_to_num(before - usual)[~is_ruled]
        for code in np.unique(self.doses.code[doses[is_ruled]]).tolist():
            own = np.flatnonzero(is_ruled & (self.doses.code[doses] == code))
            response, error = self._effect_noise(code, column)
            features[own] *= _gain(contingent.variation[doses[own[0]]], response)
            features[own, -1] = error
            features[own] *= given[doses[own], None]
        factors = self.protocol.factors[self.rows, column, None].astype(np.float32)
        return factors * contingent.change(doses, features)

    def _effect_noise(self, code: int, column: int) -> np.ndarray:
        """[2, S] normal scores of each path's own response, and of the effect's error."""
        turn = EFFECT_TURNS + [each.code for each in self.protocol.ruled].index(code)
        noise = shared_noise(self.protocol.seed)
        return noise(self.doses.owner, turn, len(self.variables))[0, :2, column]

    def _bounded(
        self, unruled: np.ndarray, change: np.ndarray, columns: list[int] | slice = slice(None)
    ) -> np.ndarray:
        """[n, V, S] as much of the change as leaves a value within its bounds."""
        floor, ceiling = (
            bound[:, None].astype(np.float32)
            for bound in effect_bounds(self.schema, self.variables[columns])
        )
        return change.clip(np.fmin(floor - unruled, 0), np.fmax(ceiling - unruled, 0))

    def _recorded(self, point: np.ndarray, values: np.ndarray, event: Event) -> np.ndarray:
        """[n, S, the event's variables] as a lab would report the values [n, V, S]."""
        columns = np.searchsorted(self.variables, event.variables)
        own = values[:, columns].swapaxes(1, 2)
        low, high = (bound[point][:, None, columns] for bound in self.distribution.bounds)
        rounded = self.schema.support.rounded(own, event.variables).clip(low, high)
        return np.where(self._is_real[point, None, None], own, rounded)

    def _happens(self, event: Event, point: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        columns = np.searchsorted(self.variables, event.variables)
        return event.happens(recorded, self.last[self.points.owners[point]][:, None, columns])

    def _is_unlike(self, rule: TimedRule, values: np.ndarray) -> np.ndarray:
        low, high = self.protocol.trained.recipients.values_treated(
            rule.code, rule.event.variables, self.schema
        )
        return np.any((values < low) | (values > high), axis=2)

    def _record_doses(
        self, found: Outcome, given: np.ndarray, contingents: dict[int, Contingent]
    ) -> None:
        protocol, ruled = self.protocol, np.flatnonzero(self.is_ruled)
        assert protocol.trained.dosing
        doses, check, fires = self.doses.take(ruled), self.check[ruled], given[ruled] > 0
        found.fired[check] = fires.mean(1)
        totals = stacked(
            doses, doses, protocol.trained.dosing.windows, fires * doses.amount[:, None]
        )
        is_stacked = np.zeros_like(fires)
        for total, room in zip(totals, protocol.room[:, self.own][:, ruled], strict=True):
            is_stacked |= total > room[:, None]
        np.maximum.at(found.stacked, check, (is_stacked & fires).mean(1))

        point = protocol.decisions.point - self.rows.start
        may_give = given.any(1).astype(np.float32)
        is_unknown = np.isnan(self.distribution.quantiles[0])
        for column, contingent in contingents.items():
            is_unknown[:, column] |= contingent.unknown @ may_give > 0
        for rule, own in self._by_rule(ruled):
            own = own[np.unique(self.check[own], return_index=True)[1]]
            check, owner = self.check[own], self.doses.owner[own]
            columns = np.searchsorted(self.variables, rule.event.variables)
            found.is_blind[check] = is_unknown[point[check]][:, columns].any(1)
            so_far = _so_far(given[own] > 0, owner).mean(1)
            is_first = np.diff(owner, prepend=-1) != 0
            found.first[check] = np.where(is_first, so_far, np.diff(so_far, prepend=0))

    def _record_queries(self, found: Outcome, unruled: np.ndarray, change: np.ndarray) -> None:
        asked = self.protocol.decisions.query_point
        rows = np.unique(asked[slice(*np.searchsorted(asked, [self.rows.start, self.rows.stop]))])
        point = rows - self.rows.start
        unruled, change = unruled[point], change[point]
        found.change[0, rows] = change.mean(2, dtype=float)
        for sign, values in [(1, unruled + change), (-1, unruled)]:
            ends = np.nan_to_num(np.sort(values, axis=2)[..., _ENDS])
            found.change[1:, rows] += sign * np.moveaxis(ends, 2, 0)
            for chances, event in zip(found.chances, self.protocol.events, strict=True):
                happens = self._happens(event, point, self._recorded(point, values, event))
                chances[0, rows] += sign * happens.mean(1)
                chances[1, rows] += sign * _so_far(happens, self.points.owners[point]).mean(1)


def _gain(variation: float, scores: np.ndarray) -> np.ndarray:
    """Lognormal with a mean of 1, as a subject's response keeps the sign of the average one."""
    gain = np.exp(np.sqrt(np.log1p(variation**2)) * scores)
    return gain / gain.mean()


def _so_far(happens: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """[n, S] whether it has happened at this or an earlier row of the owner."""
    so_far, turn = happens.copy(), np.arange(len(owner)) - np.searchsorted(owner, owner)
    for number in range(1, turn.max(initial=0) + 1):
        rows = np.flatnonzero(turn == number)
        so_far[rows] |= so_far[rows - 1]
    return so_far
