"""The rows of the regression: pairs of an origin and a later measurement of the outcome."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clef.datasets.trajectories import ranges
from clef.effects.analysis_plan import BINS, MOST_VISITS, RATIO, AnalysisPlan, Windows, nearest
from clef.effects.records import Records
from clef.features.summaries import Feature

ORIGINS_KEPT_WHOLE = 20_000  # of a shard
UNTREATED_PER_TREATED = 8
DOSES_A_PAIR = 50  # a gap that holds more is sampled, or cost would grow with a record's square
DOSES_BEFORE_SAMPLING = 10_000  # doses of a code
COST_A_BLOCK = 4_000_000
MOST_SCORES = 16
RECENT_PACES = 3
EXPOSURE_PACES = np.array([0, 1.01, 3.01, 9.01, 27.01, np.inf])
NEAR_JUMPS = 4
NO_CODES = np.empty(0, dtype=np.int64)
ESSENTIAL_CONTROLS = 4  # the first so many are hardly penalised
SPLINE_EDGES = np.array([0, 3, 8, 15, 22, 27, 30])  # of the 31 between bins
OWN_DISTANCES = [Feature.TO_PREVIOUS, Feature.TO_MEAN_OF_4, Feature.TO_OWN_MEAN]


@dataclass(frozen=True)
class OutcomePairs:
    """Q pairs from O origins of whole subjects, sorted by stratum."""

    plan: AnalysisPlan
    records: Records
    windows: Windows
    window_weight: np.ndarray  # [O] the inverse of its chance of being sampled
    series_rows: np.ndarray
    series_values: np.ndarray
    origin: np.ndarray  # [Q]
    target: np.ndarray  # [Q] a place in the series
    stratum: np.ndarray  # [Q] twice the place of its gap, plus 1 after a first measurement
    weight: np.ndarray  # [Q] the inverse of its chance of being sampled

    @cached_property
    def row(self) -> np.ndarray:
        return self.windows.row[self.origin]

    @cached_property
    def time(self) -> np.ndarray:
        return self.records.histories.rows.times[self.series_rows[self.target]]

    @cached_property
    def gap(self) -> np.ndarray:
        return self.time - self.records.histories.rows.times[self.row]

    @property
    def jump(self) -> np.ndarray:
        """[Q] 1 for the outcome's next measurement, 2 for the one after, and so on."""
        return self.target - self.windows.last[self.origin]

    @cached_property
    def cluster(self) -> np.ndarray:
        return self.records.clusters[self.records.histories.owners[self.row]]

    @property
    def before(self) -> np.ndarray:
        """[Q, n] the outcome's last values."""
        return self.series_values[self.windows.last[self.origin]]

    @property
    def after(self) -> np.ndarray:
        return self.series_values[self.target]

    @cached_property
    def precision(self) -> np.ndarray:
        """[Q] larger values are noisier, and count for less.

        Not in a trial, whose answer is the plain mean difference.
        """
        plan = self.plan
        if plan.is_protocol or len(plan.variables) > 1:
            return np.ones(len(self.origin))
        knee = self.records.histories.schema.scaling.knee[plan.variables[0]]
        size = np.maximum(np.abs(self.before[:, 0]), plan.typical_size / 2).astype(float)
        return (knee**2 + plan.typical_size**2) / (knee**2 + size**2)

    @cached_property
    def share(self) -> np.ndarray:
        """[Q] evens out how many pairs each subject has, so that a few don't decide everything.

        Someone measured often has several at each lag, and a long record has many origins.
        """
        if self.plan.is_protocol:
            return np.ones(len(self.origin))
        owners = self.records.histories.owners[self.series_rows]
        earlier = self.windows.last - np.searchsorted(owners, owners[self.windows.last])
        length = np.sqrt(1 + earlier / self.plan.usual_count)[self.origin]
        return 1 / (length * np.minimum(self.jump, NEAR_JUMPS))

    @cached_property
    def first_recent_dose(self) -> np.ndarray:
        """[O] of those shortly before each origin."""
        now = self.records.histories.rows.times[self.windows.row]
        return self._doses_before(now - RECENT_PACES * self.plan.pace)

    @cached_property
    def controls(self) -> np.ndarray:
        return self.controls_with(NO_CODES, None)

    def controls_with(self, modified: np.ndarray, own: np.ndarray | None) -> np.ndarray:
        """[Q, F] what is adjusted for. It begins with a constant, the gap and the last value.

        Whatever modifies an effect is adjusted for too: for the `modified` codes, past doses and
        the origins' `own` responses [O, ...], and their products with the last value.
        """
        plan, records, windows = self.plan, self.records, self.windows
        histories = records.histories
        now = histories.rows.times[windows.row]
        staleness = (now - histories.rows.times[self.series_rows[windows.last]]) / plan.pace
        length = (histories.rows.times[windows.end] - now) / plan.pace
        timing = [np.log(length), np.minimum(length, 4), np.log1p(staleness), staleness == 0]
        level, spline, earlier = self._own_history()
        if not histories.schema.representation.has_scores:
            latest = histories.latest[windows.row][:, plan.others]
            others = histories.summaries[latest, Feature.LEVEL].clip(-5, 5)
        else:
            others = histories.scores[windows.row, :MOST_SCORES]
        recent_doses = records.next_dose[windows.row] - self.first_recent_dose
        by_origin = [
            level,
            *timing,
            *(level * each for each in timing),
            spline,
            spline * timing[-1][:, None],  # a fresh result is what most often prompts a dose
            earlier,
            np.log1p(records.elapsed[windows.row] / plan.pace),
            np.log1p(recent_doses),
            statics := histories.statics[histories.owners[windows.row]],
            others,
            *self._exposures(now, np.setdiff1d(plan.exposure_codes, modified)),
        ]
        if own is not None:
            modifiers = np.column_stack(
                [own.reshape(len(own), -1), *self._exposures(now, modified)]
            )
            by_origin += [modifiers, modifiers * level[:, None], statics * level[:, None]]
        controls = np.column_stack([np.ones((len(level), 3)), *by_origin, level]).take(
            self.origin, 0
        )
        controls[:, 1] = np.log(self.gap / plan.gaps[self.stratum // 2])
        controls[:, 2], controls[:, -1] = controls[:, 1] * controls[:, 3], np.log(self.jump)
        return controls

    def _own_history(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last value [O], standardised; the rest of a spline in it; and earlier values."""
        plan, histories, count = self.plan, self.records.histories, len(self.windows.row)
        if len(plan.variables) > 1:
            return np.zeros(count), np.empty((count, 0)), np.empty((count, 0))
        [variable], scaling = plan.variables, histories.schema.scaling
        latest = histories.latest[self.windows.row, variable]
        last, summaries = histories.values[latest, None], histories.summaries[latest]
        median = scaling.median[variable]
        unit = scaling.spread[variable] * np.hypot(scaling.knee[variable], median)
        beyond = (last - plan.level_edges[SPLINE_EDGES]) / unit
        spline = np.maximum(beyond * np.where(SPLINE_EDGES < BINS // 2, -1, 1), 0)
        earlier = (
            summaries[:, [Feature.LEVEL]] + summaries[:, OWN_DISTANCES] * scaling.change[variable]
        )
        changes = (scaling.to_values(earlier, plan.variables) - last) / unit
        return (last[:, 0] - median) / unit, spline, changes

    def _exposures(self, now: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
        """For each code, the amounts given in each stretch of the past."""
        doses = self.records.doses
        edges = np.column_stack(
            [self._doses_before(now - paces * self.plan.pace) for paces in EXPOSURE_PACES]
        )
        totals = (
            np.append(0, np.cumsum(doses.amount * (doses.code == code), dtype=float))
            for code in codes
        )
        return [-np.diff(total[edges]) for total in totals]

    def _doses_before(self, times: np.ndarray) -> np.ndarray:
        histories = self.records.histories
        return histories.conditions.search(histories.owners[self.windows.row], times)


def pairs_of(plan: AnalysisPlan, records: Records) -> Iterator[OutcomePairs]:
    """The same blocks at every call."""
    rng = np.random.default_rng(0)
    rows, values = records.series(plan.variables)
    windows, owners = plan.windows(records, rows), records.histories.owners
    treated = records.next_dose[windows.end] > records.next_dose[windows.row]
    affordable = max(ORIGINS_KEPT_WHOLE, UNTREATED_PER_TREATED * treated.sum())
    chance = np.where(treated, 1, min(affordable / max((~treated).sum(), 1), 1))
    kept = rng.random(len(chance)) < chance
    windows, window_weight = Windows(*(column[kept] for column in windows)), 1 / chance[kept]
    if not kept.any():
        return

    owner = owners[windows.row]
    room = np.searchsorted(owners[rows], owner, "right") - 1 - windows.last
    origin, jump = _jumps(room, MOST_VISITS if plan.is_protocol else NEAR_JUMPS, rng)
    target = windows.last[origin] + jump
    doses = records.next_dose[rows[target]] - records.next_dose[windows.row[origin]]
    chance = np.maximum(_far_pair_chance(plan, records, windows)[origin], (2 / jump) ** 2).clip(
        max=1
    )
    chance *= np.where(jump > 1, (DOSES_A_PAIR / np.maximum(doses, DOSES_A_PAIR)) ** 1.5, 1)
    kept = rng.random(len(chance)) < chance
    origin, target, weight = origin[kept], target[kept], (window_weight[origin] / chance)[kept]

    times = records.histories.rows.times
    is_first = np.diff(owners[rows], prepend=-1) != 0
    stratum = 2 * nearest(times[rows[target]] - times[windows.row[origin]], plan.gaps)
    stratum += is_first[windows.last[origin]]
    cost = np.bincount(owner[origin], 40 + 2 * doses[kept] + len(plan.variables) / 4)
    block = (np.cumsum(cost) // COST_A_BLOCK)[owner[origin]]
    for part in np.split(np.arange(len(origin)), np.flatnonzero(np.diff(block)) + 1):
        own = slice(origin[part[0]], origin[part[-1]] + 1)
        part = part[np.argsort(stratum[part], kind="stable")]
        yield OutcomePairs(
            plan,
            records,
            Windows(*(column[own] for column in windows)),
            window_weight[own],
            rows,
            values,
            origin[part] - own.start,
            target[part],
            stratum[part],
            weight[part],
        )


def _far_pair_chance(plan: AnalysisPlan, records: Records, windows: Windows) -> np.ndarray:
    """[O] under 1 where a sample of far pairs will do, as all a window's codes have plenty."""
    window, dose = ranges(records.next_dose[windows.row], records.next_dose[windows.end])
    rarest = np.full(len(windows.row), plan.dose_counts[-1] / 4)
    np.minimum.at(rarest, window, plan.dose_counts[records.doses.code[dose]])
    return DOSES_BEFORE_SAMPLING / rarest.clip(1)


def _jumps(room: np.ndarray, near: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each origin's `near` next measurements, then one from each stretch of a geometric series."""
    steps = np.arange(np.log(max(room.max() / near, 1)) / np.log(RATIO) + 1)
    bounds = np.append(np.arange(near), np.round(near * RATIO ** np.append(steps, len(steps))))
    origin, stretch = np.nonzero(bounds[:-1] < room[:, None])
    widths = np.diff(bounds)[stretch]
    jump = (bounds[stretch] + 1 + rng.random(len(origin)) * widths).astype(np.int64)
    return origin[jump <= room[origin]], jump[jump <= room[origin]]
