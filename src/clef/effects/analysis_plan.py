"""How each outcome will be studied: from which histories, and at which lags.

It is settled on a sample of the cohort, before any effect is looked at.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clef.datasets.trajectories import ranges
from clef.effects.curves import summing
from clef.effects.records import Cohort, Records
from clef.features.summaries import Feature

RATIO = 2**0.5  # between the finest knots
MOST_VISITS = 24
MOST_PROTOCOL_TIMES = 3
FAR_MORE_OFTEN = 4
PROMPTING_Z = 4.5  # by chance, for under one in a thousand variables against a hundred codes
MOST_OTHER_VARIABLES = 40
MOST_EXPOSURE_CODES = 4
BINS = 32


class Windows(NamedTuple):
    """O origins: histories on which doses were decided. A window lasts until the next origin."""

    row: np.ndarray
    end: np.ndarray  # the row that closes it
    last: np.ndarray  # the outcome's last measurement, as a place in its series


@dataclass(frozen=True)
class AnalysisPlan:
    variables: np.ndarray  # the outcome's
    prompts: np.ndarray  # [V] true for a variable whose measurement opens a window
    others: np.ndarray  # the variables whose last values are adjusted for
    exposure_codes: np.ndarray  # the commonest codes, whose past doses are adjusted for in detail
    dosing_times: np.ndarray  # [2, 2] the range of dosed origins' times, and of their elapsed times
    dose_counts: np.ndarray  # [codes + 1] in the whole cohort, roughly; the last counts windows
    is_protocol: bool  # doses come only at a few set times, as in a trial
    pace: float  # the median time from a dose to the outcome's next measurement
    lags: np.ndarray  # [J] every knot that a curve may have
    level_edges: np.ndarray  # [BINS - 1] quantiles of the last value
    time_edges: np.ndarray  # likewise, of the elapsed time
    typical_size: float  # of the outcome's values
    usual_count: float  # of its measurements in a record

    @classmethod
    def of(cls, cohort: Cohort, variables: np.ndarray, prompting: np.ndarray) -> "AnalysisPlan":
        share, sample = cohort.schema.scaling.share, cohort.sample
        prompts = prompting | (share <= FAR_MORE_OFTEN * share[variables[0]])
        others = np.argsort(-share, kind="stable")
        others = others[prompts[others] & (others != variables[0])][:MOST_OTHER_VARIABLES]
        parts = [_observe(records, variables, prompts) for records in sample]
        levels, times, dosed, codes, first_lags, lags, measurements = map(
            np.concatenate, zip(*parts, strict=True)
        )
        dosing = times[dosed] if dosed.any() else np.array([[-np.inf] * 2, [np.inf] * 2])
        dosing_times = np.array([dosing.min(0), dosing.max(0)])
        at_risk = _within(times, dosing_times)
        is_protocol = (
            dosed.any() and min(len(np.unique(t)) for t in dosing.T) <= MOST_PROTOCOL_TIMES
        )
        pace = float(np.median(first_lags)) if len(first_lags) else cohort.schema.tick
        counts = np.bincount(codes, minlength=cohort.schema.vocabulary.table.height)
        return cls(
            variables,
            prompts,
            others,
            np.argsort(-counts, kind="stable")[
                : min(MOST_EXPOSURE_CODES, np.count_nonzero(counts))
            ],
            dosing_times,
            np.append(counts, at_risk.sum()) / cohort.sampled_share,
            bool(is_protocol),
            pace,
            _knots(lags, pace, cohort.schema.longest_span),
            _edges(levels[at_risk]),
            _edges(times[at_risk, 1]),
            float(np.abs(levels).mean()) if len(levels) else 0.0,
            float(measurements.mean()) if len(measurements) else 1.0,
        )

    @cached_property
    def gaps(self) -> np.ndarray:
        """Each has its own adjustment, for the pairs whose gap is nearest to it."""
        return self.lags if self.is_protocol else self.lags[thinned(self.lags, 2)]

    def windows(self, records: Records, measured_rows: np.ndarray) -> Windows:
        """Those at times when anyone was treated. At other times there is nothing to compare."""
        found = _windows(records, measured_rows, self.prompts)
        at_risk = _within(_times(records, found.row), self.dosing_times)
        return Windows(*(column[at_risk] for column in found))


def prompting_variables(cohort: Cohort) -> np.ndarray:
    """[V] true for a variable whose last value, or its distance from usual, foretells some dose.

    A frequent variable that foretells none can't confound, and is left out.
    """
    schema = cohort.schema
    share, codes = schema.scaling.share, schema.vocabulary.slot_count
    frequent = np.flatnonzero(share > FAR_MORE_OFTEN * share.min())
    sums, squares = np.zeros((2, codes, 2 * len(frequent)))
    for records in cohort.sample:
        latest = records.histories.latest[:, frequent]
        levels = np.where(
            latest > 0, records.histories.summaries[latest, Feature.LEVEL].clip(-4, 4), np.nan
        )
        features, known = np.hstack([levels, np.abs(levels)]), np.tile(latest > 0, 2)
        features = np.nan_to_num(features - np.nansum(features, 0) / known.sum(0).clip(1))
        common = records.doses.code < codes
        # Summed by subject, as a subject's doses are not independent.
        keys, key = np.unique(
            records.doses.owner[common] * codes + records.doses.code[common], return_inverse=True
        )
        by_subject = summing(key, len(keys)) @ features[records.dose_rows[common]]
        by_code = summing(keys % max(codes, 1), codes)
        sums += by_code @ by_subject
        squares += by_code @ by_subject**2
    prompting = np.zeros(len(share), dtype=bool)
    prompting[frequent] = (sums**2 > PROMPTING_Z**2 * squares).any(0).reshape(2, -1).any(0)
    return prompting


def thinned(lags: np.ndarray, ratio: float) -> np.ndarray:
    """The places of the first lag, the last, and others about this ratio apart."""
    kept = [0]
    for place in range(1, len(lags)):
        if lags[place] >= 0.85 * ratio * lags[kept[-1]]:
            kept.append(place)
    if len(kept) > 1 and lags[-1] < ratio**0.5 * lags[kept[-1]]:
        kept.pop()
    return np.unique([*kept, len(lags) - 1])


def nearest(lags: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sqrt(knots[1:] * knots[:-1]), lags)


def _windows(records: Records, measured_rows: np.ndarray, prompts: np.ndarray) -> Windows:
    """Those between two of the outcome's measurements."""
    opens = records.measured @ prompts
    opens[measured_rows] = True
    rows, owners = np.flatnonzero(opens), records.histories.owners
    last = np.searchsorted(measured_rows, rows, "right") - 1
    measured_owners = np.append(owners[measured_rows], -1)
    kept = np.flatnonzero(
        (measured_owners[last] == owners[rows]) & (measured_owners[last + 1] == owners[rows])
    )
    return Windows(rows[kept], rows[kept + 1], last[kept])


def _observe(records: Records, variables: np.ndarray, prompts: np.ndarray) -> list[np.ndarray]:
    """By window: last value, times, and whether it has a dose. Then doses' codes and lags."""
    rows, values = records.series(variables)
    windows, histories = _windows(records, rows, prompts), records.histories
    starts, stops = records.next_dose[windows.row], records.next_dose[windows.end]
    window, dose = ranges(starts, stops)
    following, given_at = windows.last[window] + 1, records.doses.time[dose]
    times, owners = histories.rows.times[rows], histories.owners[rows]
    some = np.arange(0, len(dose), len(dose) // 1000 + 1)
    ends = np.searchsorted(owners, owners[following[some]], "right")
    link, later = ranges(following[some], np.minimum(ends, following[some] + 1000))
    lags = np.append(times[later], times[ends - 1]) - given_at[np.append(some[link], some)]
    return [
        values[windows.last, 0],
        _times(records, windows.row),
        stops > starts,
        records.doses.code[dose],
        times[following] - given_at,
        lags,
        np.unique(owners, return_counts=True)[1],
    ]


def _times(records: Records, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([records.histories.rows.times[rows], records.elapsed[rows]])


def _within(times: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return ((bounds[0] <= times) & (times <= bounds[1])).all(1)


def _knots(lags: np.ndarray, pace: float, longest: float) -> np.ndarray:
    """A protocol's visits; otherwise a geometric series, moved onto lags that occur."""
    steps = np.arange(-6, np.log(max(longest / pace, 1)) / np.log(RATIO) + 1)
    series = pace * RATIO**steps
    if not len(lags):
        return series
    seen = np.unique(np.round(lags / pace, 5).clip(1e-5)) * pace
    if len(seen) <= MOST_VISITS:
        return seen
    return np.unique(np.append(seen[nearest(series, seen)], series[series > RATIO * seen[-1]]))


def _edges(values: np.ndarray) -> np.ndarray:
    """Of bins that hold ten values or more. With few values, edges repeat."""
    bins = np.clip(len(values) // 10, 2, BINS)
    shares = np.round(np.arange(1, BINS) / BINS * bins).clip(1, bins - 1) / bins
    return np.quantile(values, shares) if len(values) else shares
