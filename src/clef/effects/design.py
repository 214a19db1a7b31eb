"""The columns of one regression, and their values for a block of pairs.

The regressors X are all the doses between a pair's origin and its target. The instruments Z are
only the doses in the origin's window, which were decided on a history that the pair knows.

Shapes: Q pairs, P columns, F controls, n variables of the outcome, M modifiers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from clef.datasets.trajectories import offsets_of, ranges
from clef.effects.curves import Basis, Links, summing
from clef.effects.modifiers import Modifiers
from clef.effects.pairs import OutcomePairs
from clef.effects.support import Support

UNTREATED_WINDOWS = 15_000  # of a cohort, are comparison enough for a rare code


class Rows(NamedTuple):
    """Sorted by stratum."""

    instruments: csr_array  # [Q, P]
    regressors: csr_array  # [Q, P]
    controls: np.ndarray  # [Q, F]
    outcome: np.ndarray  # [Q, n] in `Design.unit`s
    sampling: np.ndarray  # [Q] the inverse of the chance of being sampled
    precision: np.ndarray  # [Q] evens out the residuals' variance
    weight: np.ndarray  # [Q] those two, times the pair's share
    stratum: np.ndarray  # [Q]
    cluster: np.ndarray  # [Q]
    modifiers: np.ndarray  # [codes, 1 + 2M] the doses counted, and summed as in `Response.typical`

    def strata(self) -> Iterator[tuple[int, slice]]:
        starts = np.flatnonzero(np.diff(self.stratum, prepend=-1))
        stops = np.append(starts[1:], len(self.stratum))
        return zip(self.stratum[starts].tolist(), map(slice, starts, stops), strict=True)


class SolvedEffects:
    """Some codes' fitted effects, which are taken out before other codes' are estimated."""

    def __init__(self, design: "Design", coefficients: np.ndarray) -> None:
        self._design, self._coefficients = design, coefficients
        self._last: tuple[OutcomePairs, np.ndarray] | None = None

    def residuals(self, pairs: OutcomePairs) -> np.ndarray:
        """[Q, n]. Every panel asks about a block in turn, so the last answer is kept."""
        if not self._last or self._last[0] is not pairs:
            rows = self._design.rows(pairs)
            self._last = pairs, rows.outcome - rows.regressors @ self._coefficients
        return self._last[1]


class Design:
    """Each curve's terms, then two columns a code for having had it lately."""

    def __init__(
        self,
        support: Support,
        basis: Basis,
        modifiers: Modifiers | None = None,
        variances: np.ndarray | None = None,
        given: SolvedEffects | None = None,
    ) -> None:
        """`variances` [gaps] are those of an earlier fit's standardised residuals."""
        self.plan, self.basis, self.modifiers, self.given = support.plan, basis, modifiers, given
        self.support, self.size = support, basis.size + 2 * len(basis.codes)
        # Of the windows with none of these codes, one in so many is used.
        self.thinning = int(self.plan.dose_counts[-1] // UNTREATED_WINDOWS) if given else 1
        self._slots = np.full(len(support.recipients), -1)
        self._slots[basis.codes] = np.arange(len(basis.codes))
        self._intercept, self._slope, variance = support.persistence()
        self.unit = np.sqrt(variance[:2].mean(0))  # [n]
        self._precision = 1 / (variance / self.unit**2).mean(1)
        if variances is not None:
            self._precision /= variances.repeat(2)

    def rows(self, pairs: OutcomePairs) -> Rows:
        records, windows, stratum = pairs.records, pairs.windows, pairs.stratum
        histories = records.histories
        first, last = histories.owners[windows.row[[0, -1]]]
        own = slice(*histories.conditions.offsets[[first, last + 1]])
        modelled = own.start + np.flatnonzero(self._slots[records.doses.code[own]] >= 0)
        doses, dose_rows = records.doses.take(modelled), records.dose_rows[modelled]
        starts, decided, stops, earliest = (
            np.searchsorted(modelled, place)
            for place in (
                records.next_dose[windows.row],
                records.next_dose[windows.end],
                records.next_dose[pairs.series_rows[pairs.target]],
                pairs.first_recent_dose,
            )
        )
        levels = histories.values[histories.latest[dose_rows, self.plan.variables[0]]]

        slots, modifiers = self._slots[doses.code], None
        sums = np.zeros((len(self.basis.codes), 1))
        if self.modifiers:
            responses = self.modifiers.own_responses(histories, np.append(dose_rows, windows.row))
            modifiers = self.modifiers.of(histories, doses, dose_rows, responses[: len(slots)])
            controls = pairs.controls_with(self.modifiers.codes, responses[len(slots) :])
            _, used = ranges(starts, decided)
            level = self.basis.standardised(levels[used], slots[used])[:, None]
            counted = np.hstack([np.ones_like(level), modifiers[used], modifiers[used] * level])
            sums = summing(slots[used], len(sums)) @ counted
        else:
            controls = pairs.controls

        sampling = pairs.weight
        kept: np.ndarray | slice = slice(None)
        if (every := self.thinning) > 1:
            is_treated = (decided > starts)[pairs.origin]
            kept = np.flatnonzero(is_treated | (pairs.origin % every == 0))
            sampling = sampling * np.where(is_treated, 1, every)
        origin, time = pairs.origin[kept], pairs.time[kept]
        lately = self._lately(pairs, slots, earliest, starts)[origin]
        # As an instrument a large dose counts as a usual one, or a few slips would decide all.
        capped = doses._replace(amount=doses.amount.clip(-1, 1))
        instruments, regressors = (
            hstack([self.basis.matrix(links, some, levels, modifiers), lately], format="csr")
            for some, until in [(capped, decided[origin]), (doses, stops[kept])]
            for links in [Links.of(doses, starts[origin], until, time)]
        )
        instruments.sum_duplicates()
        if self.given:
            outcome = self.given.residuals(pairs)
        else:
            expected = self._intercept[stratum] + self._slope[stratum] * pairs.before
            outcome = (pairs.after - expected) / self.unit
        precision = pairs.precision * self._precision[stratum]
        weight = sampling * pairs.share * precision
        by_pair = controls, outcome, sampling, precision, weight, stratum, pairs.cluster
        return Rows._make([instruments, regressors, *(each[kept] for each in by_pair), sums])

    def _lately(
        self, pairs: OutcomePairs, slots: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> csr_array:
        """[windows, 2 * codes] 1 for a code had lately, and that times the window's length."""
        count, times = len(self.basis.codes), pairs.records.histories.rows.times
        window, dose = ranges(starts, stops)
        cells = np.sort(window * count + slots[dose])
        window, slot = np.divmod(cells[np.diff(cells, prepend=-1) > 0], count)
        length = (times[pairs.windows.end] - times[pairs.windows.row]) / self.plan.pace
        entries = np.column_stack([np.ones(len(slot)), np.minimum(length[window], 4) - 1]).ravel()
        columns = (2 * slot[:, None] + [0, 1]).ravel()
        bounds = 2 * offsets_of(window, len(starts))
        return csr_array((entries, columns, bounds), (len(starts), 2 * count))
