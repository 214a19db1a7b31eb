"""Effect modifiers: what makes one dose of a code act more or less than another.

In order: the size of the dose, recent doses of the same code, the subject's own response to earlier
ones, its drift, whether it has a past, its static features, and each co-treatment.
Only clear effects get them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clef.datasets.trajectories import ranges
from clef.effects.curves import Basis, Curve, Links
from clef.features.doses import Doses
from clef.features.histories import Histories

DOSE_SIZE, REPEATED, OWN_RESPONSE = 0, 1, 2  # their columns
LARGEST_LOG_DOSE = 1.2  # past it the response is linear again, so that it never turns back
HALF_LIVES_REMEMBERED = 3.25
DOSES_REMEMBERED = 10  # before each measurement
LARGEST_GAIN = 3
LARGEST_CHANGE = 30  # in typical changes
# A subject's own response counts half once its squared expected changes sum to this many squared
# `noise`s. Where doses explain most of each change, one dose is enough to show it.
NO_EVIDENCE = 0.2
LEAST_NOISE = 0.05  # in typical changes


class Changes(NamedTuple):
    """At each of N measurements, since the one before, in typical changes."""

    owner: np.ndarray
    unit: np.ndarray  # the typical change from that level; 0 at a subject's first measurement
    expected: np.ndarray  # [N, K] by each code's pilot estimate
    unexplained: np.ndarray  # [N, 1]


@dataclass(frozen=True)
class Modifiers:
    """Of the effects on one variable, by K codes."""

    variable: int
    pace: float  # the usual time from a dose to the next measurement
    curves: Sequence[Curve]  # those with a pilot estimate, in the order of their codes
    noise: float  # the mean change that the pilots leave, in typical changes; 0 in older runs

    @classmethod
    def measured(
        cls, variable: int, pace: float, curves: Sequence[Curve], sample: Iterable[Histories]
    ) -> "Modifiers":
        """With the noise of these histories. Larger values count for more, as their effects do."""
        modifiers, left, usual = cls(variable, pace, curves, noise=1.0), 0.0, 0.0
        for histories in sample:
            latest = histories.latest[:, variable]
            if len(measurements := np.unique(latest[latest > 0])):
                _, unit, _, unexplained = modifiers._changes(histories, measurements)
                left, usual = left + unit @ np.abs(unexplained[:, 0]), usual + unit.sum()
        return replace(modifiers, noise=max(left / usual, LEAST_NOISE)) if usual else modifiers

    @staticmethod
    def count(static_count: int, code_count: int) -> int:
        return 5 + static_count + code_count

    @cached_property
    def codes(self) -> np.ndarray:
        return np.array([curve.code for curve in self.curves])

    @cached_property
    def half_lives(self) -> np.ndarray:
        """[K] of a dose's hold on later ones: as long as it takes to act, or to be measured."""
        return np.maximum([curve.onset for curve in self.curves], self.pace)

    @property
    def memory(self) -> float:
        """How long before a dose another can alter its effect."""
        return HALF_LIVES_REMEMBERED * float(self.half_lives.max())

    def of(
        self,
        histories: Histories,
        doses: Doses,
        rows: np.ndarray,
        own: np.ndarray,
        chance: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """[D, M] for doses sorted by owner and time, given their last rows and `own_responses`.

        A dose modifies others by its `chance` [D] of being given.
        """
        slot = self._slots(doses.code)
        statics = histories.statics[histories.owners[rows]]
        size = np.log(np.abs(doses.amount).clip(1e-9)).clip(-LARGEST_LOG_DOSE, LARGEST_LOG_DOSE)
        others, same_code = self._co_treatments(doses, chance), (np.arange(len(slot)), slot)
        repeated, others[same_code] = others[same_code], 0
        return np.column_stack([size, repeated, own[same_code], statics, others])

    def own_responses(self, histories: Histories, rows: np.ndarray) -> np.ndarray:
        """[rows, K, 3] from each subject's changes up to these rows.

        First, how much more than the pilot estimate it has responded to each code. Second, its
        unexplained drift, which stands in until it has had the code. Third, 1 where it has no
        change yet to show either, which is not the same as showing none.
        """
        latest = histories.latest[:, self.variable]
        found = np.tile([0.0, 0, 1], (len(rows), len(self.codes), 1))
        if not (known := latest[rows] > 0).any():
            return found
        first_row = histories.rows.offsets[histories.owners[rows[known].min()]]
        span = latest[first_row : rows[known].max() + 1]
        measurements = np.arange(span[span > 0].min(), span.max() + 1)
        owner, _, expected, unexplained = self._changes(histories, measurements)
        last = latest[rows[known]] - measurements[0]
        first = np.searchsorted(owner, owner[last])

        def so_far(terms: np.ndarray) -> np.ndarray:
            totals = terms.cumsum(0)
            return totals[last] - totals[first]

        # Solved for together, or a poor response to one code would count against the others.
        gram = so_far(expected[:, :, None] * expected[:, None])
        prior = NO_EVIDENCE * (self.noise or 1) ** 2
        gram += prior * np.eye(len(self.codes))
        drift = so_far(unexplained) / np.maximum(last - first, 1)[:, None]
        found[known, :, 0] = np.linalg.solve(gram, so_far(expected * unexplained)[..., None])[
            ..., 0
        ]
        found[known, :, 1] = drift * prior / gram.diagonal(axis1=1, axis2=2)
        found[known, :, 2] = (last == first)[:, None]
        return found.clip(-LARGEST_GAIN, LARGEST_GAIN)

    def columns_of(self, other: int, codes: np.ndarray, modifiers: np.ndarray) -> np.ndarray:
        """[D] where in `modifiers` [D, M] doses of these codes count recent doses of another."""
        first = modifiers.shape[1] - len(self.codes)
        return np.where(codes == other, REPEATED, first + np.searchsorted(self.codes, other))

    def nearness(self, doses: Doses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each dose, another given with it or shortly before, and the amount left of that one."""
        slot = self._slots(doses.code)
        rows = np.flatnonzero(self.codes[slot] == doses.code)
        owner, time, _, amount = given = doses.take(rows)
        timeline = given.timeline(int(owner.max(initial=0)) + 1)
        stops = timeline.search(owner, np.nextafter(time, np.inf))
        dose, other = ranges(timeline.search(owner, time - self.memory), stops)
        age = (time[dose] - time[other]) / self.half_lives[slot[rows[other]]]
        near = amount[other] * 0.5**age * (dose != other) * (age <= HALF_LIVES_REMEMBERED)
        return rows[dose], rows[other], near

    def _slots(self, codes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)

    def _co_treatments(self, doses: Doses, chance: np.ndarray | float) -> np.ndarray:
        """[D, K] the amounts given with each dose or shortly before."""
        dose, other, near = self.nearness(doses._replace(amount=doses.amount * chance))
        cell, count = dose * len(self.codes) + self._slots(doses.code)[other], len(self.codes)
        found = np.bincount(cell, near, len(doses.code) * count).reshape(-1, count)
        return found.clip(-LARGEST_GAIN, LARGEST_GAIN)

    def _changes(self, histories: Histories, measurements: np.ndarray) -> Changes:
        measured_rows, values = histories.measured_at[measurements], histories.values[measurements]
        owner, time = histories.owners[measured_rows], histories.rows.times[measured_rows]
        before = np.roll(values, 1).astype(float)
        expected = self._expected_changes(histories, owner, time, before)
        unexplained = np.diff(values, prepend=0)[:, None] - expected.sum(1, keepdims=True)

        scaling = histories.schema.scaling
        typical = scaling.change[self.variable] * scaling.spread[self.variable]
        follows = np.diff(owner, prepend=-1) == 0
        unit = typical * np.hypot(scaling.knee[self.variable], before)
        # Bounded, or one subject's wild change would show in the running totals of the next.
        expected, unexplained = (
            (change * (follows / unit)[:, None]).clip(-LARGEST_CHANGE, LARGEST_CHANGE)
            for change in (expected, unexplained)
        )
        return Changes(owner, unit * follows, expected, unexplained)

    def _expected_changes(
        self, histories: Histories, owner: np.ndarray, time: np.ndarray, before: np.ndarray
    ) -> np.ndarray:
        """[measurements, K] by the pilot estimates, since the measurement `before`.

        Earlier doses act on the level that it showed. At the level that they met, a tumour that has
        since shrunk would be expected to change by more than its whole size.
        """
        conditions = histories.conditions
        recorded = Doses.recorded(histories).take(
            slice(*conditions.offsets[[owner[0], owner[-1] + 1]])
        )
        doses = recorded.take(np.isin(recorded.code, self.codes))
        rows = histories.last_rows(doses.owner, doses.time)
        levels = histories.values[histories.latest[rows, self.variable]]
        timeline = doses.timeline(owner[-1] + 1)
        stops = timeline.search(owner, time)
        earlier_stops = np.minimum(np.roll(stops, 1), stops)
        starts = np.maximum(timeline.offsets[owner], earlier_stops - DOSES_REMEMBERED)
        # Doses at one time are remembered together, so that their order never matters.
        is_new = (np.diff(doses.time, prepend=np.nan) != 0) | (
            np.diff(doses.owner, prepend=-1) != 0
        )
        first_at_time = np.maximum.accumulate(np.arange(len(is_new)) * is_new)
        starts = np.append(first_at_time, len(is_new))[starts]
        basis = Basis([replace(curve, is_bent=False, gain_count=0) for curve in self.curves])
        pilots = (
            np.repeat(np.eye(len(self.codes)), np.diff(basis.starts), 0) * basis.pilots()[:, None]
        )

        def added(stops: np.ndarray, time: np.ndarray) -> np.ndarray:
            links = Links.of(doses, starts, stops, time)
            # An older run's gains were fitted with each dose at the level that it met.
            met = before[links.row] if self.noise else levels[links.dose]
            each_apart = links._replace(dose=np.arange(len(met)))
            return basis.matrix(each_apart, doses.take(links.dose), met) @ pilots

        return added(stops, time) - added(earlier_stops, np.roll(time, 1))
