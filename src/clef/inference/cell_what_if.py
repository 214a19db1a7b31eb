"""The arms of a what-if on a time course, found by moving each cell along the run's atlas.

An arm's value is the mean of the cells that one may become, as a median of sparse counts is
mostly 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from clef import limits
from clef.cells.atlas import Atlas
from clef.cells.steps import standard_error
from clef.effects.verdicts import margins
from clef.features.histories import Histories
from clef.inference.cell_arms import CellArm, plan_cautions
from clef.inference.cell_futures import CellFutures
from clef.inference.chances import Chances
from clef.inference.forecast import Forecast
from clef.inference.holds import with_levels
from clef.inference.intervals import Interval
from clef.inference.intervene import scale_concepts
from clef.inference.schedule import Schedule
from clef.inference.usage import Usage
from clef.inference.what_if import Arm, WhatIf
from clef.model.copula import Timing

# A new draw falls between the 3rd and the 57th of 59 with a chance of exactly 90%.
INTERVAL_PATHS, INTERVAL_RANKS = 59, (2, 56)
EVENT_PATHS = 1_000


@dataclass(frozen=True)
class CellWhatIf(WhatIf):
    unedited: CellArm = field(kw_only=True)

    @property
    def atlas(self) -> Atlas:
        assert self.trained.atlas
        return self.trained.atlas

    @cached_property
    def usual(self) -> CellFutures:
        return CellFutures.of(self.atlas, self.request, self.start, self.unedited)

    @cached_property
    def factual(self) -> Forecast:
        return self._forecast(self.usual)

    @cached_property
    def timings(self) -> list[Timing]:
        is_read = np.isin(np.arange(len(self.editable)), self._event_genes)
        histories = Histories.of(self.request.trajectories, self.request.schema, only=is_read)
        return [Timing.of(histories, self.pairs, event.variables) for event in self.events]

    def compare(
        self, schedules: Mapping[str, Schedule], rollout: bool
    ) -> tuple[Forecast, dict[str, Arm], list[str]]:
        limits.require_memory(len(self.request.time), len(self.variables), 1 + len(schedules))
        arms = {plan: self._cell_arm(schedule, rollout) for plan, schedule in schedules.items()}
        cautions = [*self.request.cautions, *self.usual.cautions()]
        cautions += [caution for arm in arms.values() for caution in arm.cautions]
        return self.factual, arms, list(dict.fromkeys(cautions))

    def chances(self, arm: Forecast) -> list[Chances]:
        """Of the factual arm. The others come with their own."""
        return self._chances(self.usual, None, False)

    def _cell_arm(self, schedule: Schedule, rollout: bool) -> Arm:
        request, is_edited = self.request, self._is_edited(schedule)
        futures = CellFutures.of(
            self.atlas, request, self.start, self.unedited.edited(schedule, rollout)
        )
        is_moved = len(schedule.course.changed.code) or schedule.holds or rollout
        # A scaled gene is its own factual value times the factor, whatever the others then do.
        factors = schedule.factors_at(request, once=False)[:, self.variables]
        moved = self._forecast(futures) if is_moved else self.factual
        if rollout:
            moved = moved.where(factors == 1, self.factual)
        arm = scale_concepts(request.schema.scaling, moved, factors, self.variables)
        arm = with_levels(arm, schedule.levels_at(request)[:, self.variables].astype(np.float32))
        arm = arm if is_edited.all() else arm.where(is_edited, self.factual)

        is_counted = futures.is_answered & self.usual.is_answered
        centre = request.groups.means(arm.value - self.factual.value, is_counted)
        margin = np.zeros_like(centre)
        for group in range(len(centre) * bool(is_moved)):
            own = is_counted & (request.groups.of_query == group)
            if (edited := own & is_edited.any(1)).any():
                is_guess = schedule.holds or (rollout and schedule.factors)
                whole = (
                    np.nan if is_guess else margin_of(futures, self.usual, edited)[self.variables]
                )
                margin[group] = whole * edited.sum() / own.sum()
        margin *= request.groups.means(factors)
        editable = self.editable[self.variables]
        interval = Interval(*(np.where(editable, centre + side * margin, 0) for side in (-1, 1)))
        cautions = [
            *schedule.cautions,
            *plan_cautions(self.atlas, request, schedule),
            *futures.cautions(),
        ]
        found = self._chances(futures, schedule, rollout)
        return Arm(arm, interval, found, Usage.of(schedule), cautions, is_counted)

    def _forecast(self, futures: CellFutures) -> Forecast:
        mean = futures.expected()[:, self.variables]
        lower, upper = np.full((2, *mean.shape), np.nan, np.float32)
        for queries, cells in futures.sampled(INTERVAL_PATHS, self.variables, self.seed):
            ranked = np.sort(np.ascontiguousarray(cells.swapaxes(1, 2)))
            lower[queries], upper[queries] = (ranked[..., rank] for rank in INTERVAL_RANKS)
        lower, upper = np.minimum(lower, mean), np.maximum(upper, mean)
        last = futures.last_values[:, self.variables]
        return Forecast(mean, lower, upper, mean, last, np.empty((0, *mean.shape), np.float32))

    @property
    def _event_genes(self) -> np.ndarray:
        return np.unique(np.concatenate([event.variables for event in self.events]))

    def _chances(
        self, futures: CellFutures, schedule: Schedule | None, rollout: bool
    ) -> list[Chances]:
        if not self.events:
            return []
        genes, request = self._event_genes, self.request
        limits.require_memory(len(request.time), len(genes), arms=EVENT_PATHS // 4)
        cells = self._paths(futures)
        if schedule:
            usual, factors = (
                self._paths(self.usual),
                schedule.factors_at(request, False)[:, None, genes],
            )
            cells = np.where(rollout & (factors != 1), usual, cells)
            cells = request.schema.scaling.rescale(cells, factors, genes)
            levels = schedule.levels_at(request)[:, None, genes]
            is_edited = self._is_edited(schedule)[:, None, np.searchsorted(self.variables, genes)]
            cells = np.where(is_edited, np.where(np.isnan(levels), cells, levels), usual)
        found, turn = [], np.arange(len(cells)) - np.searchsorted(request.subject, request.subject)
        for event in self.events:
            own = cells[..., np.searchsorted(genes, event.variables)]
            happens = event.happens(own, futures.last_values[:, None, event.variables])
            so_far = np.where(np.isnan(own).any(2), np.nan, happens)
            chance = so_far.mean(1)
            for later in (np.flatnonzero(turn == n) for n in range(1, turn.max() + 1)):
                so_far[later] = np.maximum(so_far[later], so_far[later - 1])
            found.append(Chances(chance, so_far.mean(1)))
        return found

    def _paths(self, futures: CellFutures) -> np.ndarray:
        return futures.paths(EVENT_PATHS, self._event_genes, self.seed)


def margin_of(
    edited: CellFutures,
    usual: CellFutures,
    is_counted: np.ndarray,
    traits: np.ndarray | None = None,
) -> np.ndarray:
    """[V] half the 95% interval of the mean difference over some queries [Q]."""
    atlas, count = usual.atlas, is_counted.sum() or np.nan
    changes = (edited.replicates(is_counted, traits) - usual.replicates(is_counted, traits)) / count
    cells = min(edited.cells_behind(is_counted), usual.cells_behind(is_counted))
    error, degrees = standard_error(
        changes, cells, atlas.deviation if traits is None else traits.std(0)
    )
    return margins(error, np.array(degrees))
