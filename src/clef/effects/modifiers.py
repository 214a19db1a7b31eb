"""Effect modifiers: what makes one dose of a code act more or less than another.

In order: the size of the dose, the subject's own response to earlier doses, its drift, its static
features, and each co-treatment. Only codes with a clear effect get them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clef.data.doses import Doses
from clef.data.histories import Histories
from clef.data.trajectories import Timeline, ranges
from clef.effects.curves import Basis, Curve, Links

DOSE_SIZE = 0  # its column
LARGEST_LOG_DOSE = 1.2  # past it the response is linear again, so that it never turns back
CO_TREATMENT_PACES = 3.25
DOSES_REMEMBERED = 24  # for each measurement, when its change is put down to earlier doses
LARGEST_GAIN = 3


@dataclass(frozen=True)
class Modifiers:
    """Of the effects on one variable."""

    variable: int
    pace: float  # the usual time from a dose to the next measurement
    curves: Sequence[Curve]  # those with a pilot estimate, in the order of their codes

    @staticmethod
    def count(static_count: int, code_count: int) -> int:
        return 3 + static_count + code_count

    @cached_property
    def codes(self) -> np.ndarray:
        return np.array([curve.code for curve in self.curves])

    def of(self, histories: Histories, doses: Doses, rows: np.ndarray) -> np.ndarray:
        """[D, M] for doses that are sorted by owner and time, each given after a row [D]."""
        slot = np.searchsorted(self.codes, doses.code).clip(max=len(self.codes) - 1)
        size = np.log(np.abs(doses.amount).clip(1e-9)).clip(-LARGEST_LOG_DOSE, LARGEST_LOG_DOSE)
        own = self._own_responses(histories, histories.latest[rows, self.variable], slot)
        statics = histories.statics[histories.owners[rows]]
        return np.column_stack([size, own, statics, self._co_treatments(doses, slot)])

    def _co_treatments(self, doses: Doses, slot: np.ndarray) -> np.ndarray:
        """[D, codes] the amounts given with each dose or shortly before, halving each pace."""
        found = np.zeros((len(slot), len(self.codes)))
        rows = np.flatnonzero(self.codes[slot] == doses.code)
        owner, time, _, amount = given = doses.take(rows)
        timeline = given.timeline(int(owner.max(initial=0)) + 1)
        stops = timeline.search(owner, np.nextafter(time, np.inf))
        starts = timeline.search(owner, time - CO_TREATMENT_PACES * self.pace)
        dose, other = ranges(np.maximum(starts, stops - DOSES_REMEMBERED), stops)
        near = amount[other] * 0.5 ** ((time[dose] - time[other]) / self.pace) * (dose != other)
        np.add.at(found, (rows[dose], slot[rows[other]]), near)
        return found.clip(-LARGEST_GAIN, LARGEST_GAIN)

    def _own_responses(
        self, histories: Histories, latest: np.ndarray, slot: np.ndarray
    ) -> np.ndarray:
        """[D, 2] from the subject's changes up to each dose's last measurement.

        First, how much more than the pilot estimate it responded to that code. Second, its
        unexplained drift, which stands in until it has had the code.
        """
        measurements = np.unique(histories.latest[:, self.variable])[1:]
        if not len(measurements):
            return np.zeros((len(latest), 2))
        rows, values = histories.measured_at[measurements], histories.values[measurements]
        owner = histories.owners[rows]
        follows = np.diff(owner, prepend=-1) == 0
        expected = self._expected_changes(histories, owner, histories.rows.times[rows], values)
        unexplained = np.diff(values, prepend=0) - expected.sum(1)

        scaling = histories.schema.scaling
        typical = scaling.change[self.variable] * scaling.spread[self.variable]
        before = np.roll(values, 1).astype(float)
        per_change = follows / (typical * np.hypot(scaling.knee[self.variable], before))
        expected, unexplained = expected * per_change[:, None], unexplained * per_change
        last = (latest - measurements[0]).clip(0)
        first = np.searchsorted(owner, owner[last])

        def so_far(terms: np.ndarray) -> np.ndarray:
            totals = np.broadcast_to(terms, expected.shape).cumsum(0)
            return (totals[last, slot] - totals[first, slot]) * (latest > 0)

        # Bounded, or one subject's wild change would show in the running totals of the next.
        expected, unexplained = expected.clip(-30, 30), unexplained.clip(-30, 30)[:, None]
        evidence = so_far(expected**2) + PRIOR
        response = so_far(expected * unexplained) / evidence
        drift = so_far(unexplained) / np.maximum(last - first, 1) * PRIOR / evidence
        return np.column_stack([response, drift]).clip(-LARGEST_GAIN, LARGEST_GAIN)

    def _expected_changes(
        self, histories: Histories, owner: np.ndarray, time: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """[measurements, codes] by the pilot estimates, since the measurement before."""
        recorded = Doses.recorded(histories)
        doses = recorded.take(np.isin(recorded.code, self.codes))
        timeline: Timeline = doses.timeline(len(histories.statics))
        rows = histories.last_rows(doses.owner, doses.time)
        levels = histories.values[histories.latest[rows, self.variable]]
        stops = timeline.search(owner, time)
        starts = np.maximum(timeline.offsets[owner], stops - DOSES_REMEMBERED)
        basis = Basis([replace(curve, gain_count=0) for curve in self.curves])
        by_code = np.repeat(np.eye(len(self.codes)), np.diff(basis.starts), axis=0)
        now = Links.of(doses, starts, stops, time)
        before = Links.of(doses, starts, np.minimum(np.roll(stops, 1), stops), np.roll(time, 1))
        pilots = by_code * basis.pilots()[:, None]
        return (
            basis.matrix(now, doses, levels) @ pilots - basis.matrix(before, doses, levels) @ pilots
        )


PRIOR = 0.2
