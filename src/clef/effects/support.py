"""A first pass: who had each code, at which lags they were measured, and who can be compared.

Shapes: K codes, J lags of the plan, S strata, n variables of the outcome.
"""

import numpy as np
from scipy.sparse import coo_array

from clef.datasets.trajectories import ranges
from clef.effects.analysis_plan import BINS, RATIO, AnalysisPlan, nearest, thinned
from clef.effects.curves import Curve, Links, interpolation, summing
from clef.effects.pairs import OutcomePairs
from clef.effects.records import count_subjects

LEAST_OVERLAP = 0.1  # a strict threshold on the last value leaves under this, in its one mixed bin
FEWEST_RECIPIENTS, FEWEST_UNTREATED = 5, 3  # for a curve
FEWEST_AT_A_KNOT = (3, 5)  # half of the recipients, within these bounds
MANY_RECIPIENTS = 30  # for a slope


class Support:
    def __init__(self, plan: AnalysisPlan, code_count: int) -> None:
        self.plan = plan
        lags, outcomes = len(plan.lags), len(plan.variables)
        self.recipients = np.zeros(code_count)
        self.treated = np.zeros((code_count, lags))  # subjects measured at about each lag
        self.shortest, self.longest = np.full(code_count, np.inf), np.zeros(code_count)
        # Windows by bin of the last value and of the elapsed time. The last code is any window.
        self.windows = np.zeros((code_count + 1, 2, BINS))
        self.levels = np.zeros((code_count + 1, 3))  # sums of the last value's powers
        # A count and the later values: of the treated by lag and by gap, and of everyone by gap.
        self._treated_values = np.zeros((2, code_count * lags, 1 + outcomes))
        self._values = np.zeros((lags, 1 + outcomes))
        # Of 1, the last value and the later one, multiplied two by two: see `persistence`.
        self._products = np.zeros((6, 2 * len(plan.gaps), outcomes))

    def add(self, pairs: OutcomePairs) -> None:
        self._add_windows(pairs)
        records, lags = pairs.records, self.plan.lags
        starts, stops = (records.next_dose[row[pairs.origin]] for row in pairs.windows[:2])
        links = Links.of(records.doses, starts, stops, pairs.time)
        cell = records.doses.code[links.dose] * len(lags) + nearest(links.lag, lags)
        self.treated += count_subjects(cell, records.doses.owner[links.dose], self.treated.shape)

        before, after = pairs.before.astype(float), pairs.after.astype(float)
        counted = np.column_stack([np.ones(len(after)), after]) * pairs.weight[:, None]
        gap = nearest(pairs.gap, lags)
        self._values += summing(gap, len(lags)) @ counted
        # A window with several doses of a code counts once.
        _, once = np.unique(links.row * len(self.treated) + cell // len(lags), return_index=True)
        row, cell = links.row[once], cell[once]
        for total, cells in zip(
            self._treated_values, [cell, cell - cell % len(lags) + gap[row]], strict=True
        ):
            total += coo_array((np.ones(len(row)), (cells, row)), (len(total), len(gap))) @ counted

        by_stratum = summing(pairs.stratum, self._products.shape[1], pairs.weight * pairs.precision)
        terms = [np.ones((len(before), 1)), before, after, before**2, before * after, after**2]
        for total, term in zip(self._products, terms, strict=True):
            total += by_stratum @ term

    def persistence(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[S, n] each: the line that predicts a value from the last one, and its error variance."""
        count, *sums = self._products
        before, after, squares, products, later_squares = sums / count.clip(1e-9)
        variance, covariance = squares - before**2, products - before * after
        slope = (covariance / variance.clip(1e-30)).clip(0, 1) * (variance > 1e-9 * squares)
        error = later_squares - after**2 - 2 * slope * covariance + slope**2 * variance
        pooled = (error * count).sum(0) / count.sum(0).clip(1e-9)
        # A thin stratum's variance leans on the others'.
        error = (error * count + 20 * pooled) / (count + 20)
        # Treatment can make later values alike, but never makes the untreated ones surer.
        error = np.maximum.accumulate(error.reshape(-1, 2, error.shape[1])).reshape(error.shape)
        return (
            after - slope * before,
            slope,
            np.maximum(error, 1e-12 * later_squares.max(0) + 1e-30),
        )

    @property
    def codes(self) -> list[int]:
        """Those with any recipient, the commonest first."""
        commonest = np.argsort(-self.recipients, kind="stable")
        return commonest[: np.count_nonzero(self.recipients)].tolist()

    def supported(self, code: int) -> np.ndarray:
        """The places of the lags at which enough recipients were measured."""
        treated = self.treated[code] * (self.recipients[code] >= FEWEST_RECIPIENTS)
        if not treated.any():
            return np.empty(0, dtype=np.int64)
        neighbours = np.minimum(np.append(0, treated[:-1]), np.append(treated[1:], 0))
        fewest = np.clip(self.recipients[code] / 2, *FEWEST_AT_A_KNOT)
        return np.flatnonzero(treated >= np.maximum(fewest, neighbours / 10))

    def curve(self, code: int, ratio: float) -> Curve:
        """With knots about this ratio apart, or at each of a protocol's visits."""
        lags = self.plan.lags[self.supported(code)]
        if not self.plan.is_protocol:
            lags = lags[thinned(lags, ratio)]
        centre, spread = self._level(code)
        is_sloped = (
            self.recipients[code] >= MANY_RECIPIENTS
            and len(self.plan.variables) == 1
            and spread > 1e-6 * abs(centre)
        )
        return Curve(code, lags, centre, spread * is_sloped)

    def treated_at(self, curve: Curve) -> np.ndarray:
        """[knots] how many recipients were measured at about each."""
        return self.treated[curve.code, np.searchsorted(self.plan.lags, curve.knots)]

    def reach(self, code: int) -> tuple[float, float]:
        """The lags that the code's curve answers for: a little either side of its knots."""
        places, lags = self.supported(code), self.plan.lags
        shortest = lags[places[0]] if places[0] else min(self.shortest[code], lags[0])
        if shortest < lags[0] / 2:  # times are continuous, and run right up to the dose
            shortest = 0.0
        longest = min(self.longest[code], RATIO * lags[places[-1]])
        return shortest / 2, max(longest, lags[places[-1]])

    def crude(self, code: int, knots: np.ndarray) -> np.ndarray:
        """[knots, n] the mean among the treated at each lag, less that among the untreated."""
        lags = self.plan.lags
        treated, by_gap = self._treated_values[:, code * len(lags) : (code + 1) * len(lags)]
        means = []
        for sums in (treated, self._values - by_gap):
            if not (seen := sums[:, 0] > 0.5).any():
                return np.full((len(knots), sums.shape[1] - 1), np.nan)
            means.append(interpolation(knots, lags[seen]) @ (sums[seen, 1:] / sums[seen, :1]))
        return means[0] - means[1]

    def overlap(self, code: int) -> float:
        """1 where the last value and the time say nothing of who is treated, 0 if they say all."""
        treated, everyone = self.windows[code], self.windows[-1]
        mixed = (treated * (1 - treated / everyone.clip(1e-9))).sum(1).min()
        share = treated[0].sum() / everyone[0].sum()
        if self.untreated(code) < FEWEST_UNTREATED:
            return 0.0
        return float(mixed / (treated[0].sum() * (1 - share)))

    def untreated(self, code: int) -> float:
        return float(self.windows[-1, 0].sum() - self.windows[code, 0].sum())

    def imbalance(self, code: int) -> float:
        """How many standard deviations higher the last value was before a dose than otherwise."""
        count, total, _ = self.levels[-1] - self.levels[code]
        spread = self._level(-1)[1]
        is_known = spread > 0 and count > 0 and len(self.plan.variables) == 1
        return (self._level(code)[0] - total / count) / spread if is_known else np.nan

    def _level(self, code: int) -> tuple[float, float]:
        _, mean, square = self.levels[code] / self.levels[code, 0]
        return float(mean), float(np.sqrt(max(square - mean**2, 0)))

    def _add_windows(self, pairs: OutcomePairs) -> None:
        records, windows, plan = pairs.records, pairs.windows, self.plan
        window, dose = ranges(records.next_dose[windows.row], records.next_dose[windows.end])
        owner, given_at, code, _ = records.doses.take(dose)
        self.recipients += count_subjects(code, owner, self.recipients.shape)
        times, owners = (
            a[pairs.series_rows] for a in (records.histories.rows.times, records.histories.owners)
        )
        np.minimum.at(self.shortest, code, times[windows.last[window] + 1] - given_at)
        np.maximum.at(
            self.longest, code, times[np.searchsorted(owners, owner, "right") - 1] - given_at
        )

        count, any_code = len(windows.row), len(self.recipients)
        code, window = np.divmod(np.unique(code * count + window), count)
        code, window = (
            np.append(code, np.full(count, any_code)),
            np.append(window, np.arange(count)),
        )
        level = pairs.series_values[windows.last[window], 0].astype(float)
        weight = pairs.window_weight[window]
        self.levels += summing(code, any_code + 1, weight) @ np.vander(level, 3, increasing=True)
        bins = [
            np.searchsorted(plan.level_edges, level) * (len(plan.variables) == 1),
            np.searchsorted(plan.time_edges, records.elapsed[windows.row[window]]),
        ]
        for kind, place in enumerate(bins):
            np.add.at(self.windows[:, kind], (code, place), weight)
