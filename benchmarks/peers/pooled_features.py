"""Inputs for one model that serves every variable, scaled so that variables look alike.

Shapes: S steps, V variables, N targets, L past measurements of a target's own variable.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from peers.features import Encoding, Features
from peers.protocol import Steps, Targets

WINDOW = 6
FEW_VARIABLES = 64
COMPONENTS = 16
FEW_TIMES = 64  # a time course, whose days each have a typical level


class Inputs(NamedTuple):
    past: np.ndarray  # [N, L] oldest first, in typical changes from the anchor
    observed: np.ndarray  # [N, L] 0 in padding
    age: np.ndarray  # [N, L] at the target's time
    own: np.ndarray  # [N, any] the gap, and the state of the target's variable
    shared: np.ndarray  # [N, any] all variables, static features and conditions


class Pooled:
    """A model learns the change from an `anchor`: the `last` level or the `typical` one."""

    def __init__(self, steps: Steps, anchor: str) -> None:
        self.steps, self.anchor = steps, anchor
        self.features = features = Features(steps, Encoding.fit(steps))
        self.training = steps.within("train")
        following = steps.targets(steps.scored("train", "immediate", warmup=1))
        origin, step, variable = following
        counts = np.maximum(np.bincount(variable, minlength=len(steps.variables)), 1)
        moved = np.abs(features.levels[step, variable] - features.last[origin, variable])
        self.change = _floored(np.bincount(variable, moved, len(counts)) / counts)
        naive = _floored(steps.errors(following, steps.last_values(following)) / counts)
        self.cost = self.change / naive * np.sqrt(counts.mean() / counts)
        self.tick = np.median(steps.time[step] - steps.time[origin])
        since = features.times_since(steps.owner, steps.time) / np.float32(self.tick)
        self.since = np.pad(since, ((0, 0), (0, 1)), constant_values=np.nan)
        self.standard = self._standardised(features.last)
        times, day = np.unique(steps.time, return_inverse=True)
        self.day = day * (len(times) <= FEW_TIMES)

    def inputs(self, targets: Targets) -> Inputs:
        origin, step, variable = targets
        steps, anchor, change = self.steps, self.anchors(targets), self.change[variable]

        def distance(levels: np.ndarray) -> np.ndarray:
            return np.arcsinh((levels - anchor[:, None]) / change[:, None])

        rows = [steps.latest[origin, variable]]
        for _ in range(WINDOW - 1):
            has_earlier = rows[0] > steps.first[origin]
            rows.insert(0, np.where(has_earlier, steps.latest[rows[0] - 1, variable], -1))
        rows = np.stack(rows, axis=1)
        observed = rows >= 0
        past = np.where(observed, distance(self.features.levels[rows, variable[:, None]]), 0)
        age = np.where(observed, steps.time[step, None] - steps.time[rows], 0) / self.tick

        gap = (steps.time[step] - steps.time[origin]) / self.tick
        last, history = (
            self.features.last[origin, variable],
            self.features.history[origin, variable],
        )
        references = [last, last - history[:, 2], self._typical[self.day[origin], variable, 2]]
        own = [
            distance(np.column_stack([*references, self._typical[self.day[step], variable]])),
            np.arcsinh(history[:, 1] / change),
            np.log1p(gap),
            self.day[step] / max(self.day.max(), 1),
            self.standard[origin, variable],
            self._summary[1][origin, variable],
            self._descriptions[variable],
        ]
        since, own_since = self.since[step, :-1], self.since[step, self._code[variable]]
        own += [own_since <= gap, np.exp(-own_since / 2)]
        shared = [self._summary[0][origin], np.exp(-since / 2), since <= gap[:, None]]
        parts = past, observed, np.log1p(age), np.column_stack(own), np.hstack(shared)
        return Inputs(*(np.nan_to_num(part.astype(np.float32), copy=False) for part in parts))

    def anchors(self, targets: Targets) -> np.ndarray:
        if self.anchor == "last":
            return self.features.last[targets.origin, targets.variable]
        return self._typical[self.day[targets.step], targets.variable, 2]

    def changes(self, targets: Targets) -> np.ndarray:
        moved = self.features.levels[targets.step, targets.variable] - self.anchors(targets)
        return moved / self.change[targets.variable]

    def weights(self, targets: Targets) -> np.ndarray:
        """What an error of one typical change adds to relative MAE."""
        variable = targets.variable
        logged = np.array(self.features.encoding.logged)[variable]
        return self.cost[variable] * np.where(logged, self.steps.last_values(targets), 1)

    def values(self, targets: Targets, changes: np.ndarray) -> np.ndarray:
        levels = self.anchors(targets) + changes * self.change[targets.variable]
        return self.features.to_values(levels, targets.variable)

    @cached_property
    def _typical(self) -> np.ndarray:
        """[days, V, 5] training quantiles, with the median in the middle."""
        days = [self.training & (self.day == day) for day in range(self.day.max() + 1)]
        levels = (self.features.levels[day if day.any() else self.training] for day in days)
        shares = [0.1, 0.3, 0.5, 0.7, 0.9]
        return np.float32([np.nanquantile(part, shares, axis=0).T for part in levels])

    @cached_property
    def _summary(self) -> tuple[np.ndarray, np.ndarray]:
        """[S, any] the whole subject, and [S, V] each level as the main components see it."""
        count = min(COMPONENTS, max(len(self.change) // 4, 1))
        components = PCA(count, random_state=0).fit(self.standard[self.training])
        scores = components.transform(self.standard)
        parts = [self._standardised(scores)]
        if len(self.change) <= FEW_VARIABLES:
            parts = [self.standard, np.arcsinh(self.features.history[..., 1] / self.change)]
        statics = self._standardised(self.features.statics[self.steps.owner])
        return np.hstack([*parts, statics]), components.inverse_transform(scores)

    @cached_property
    def _descriptions(self) -> np.ndarray:
        """[V, any] which variable it is or, among many, what it is like."""
        if len(self.change) <= FEW_VARIABLES:
            return np.eye(len(self.change), dtype=np.float32)
        levels = self.features.last[self.training]
        parts = [self.change, levels.mean(0), levels.std(0), (levels == 0).mean(0)]
        return np.arcsinh(np.column_stack(parts))

    @cached_property
    def _code(self) -> np.ndarray:
        """[V] a gene's own column of `since`, where it is a condition too; else the empty last."""
        codes = {code: index for index, code in enumerate(self.features.encoding.codes)}
        return np.array([codes.get(variable, -1) for variable in self.steps.variables])

    def _standardised(self, grid: np.ndarray) -> np.ndarray:
        known = grid[self.training]
        spread = np.nanstd(known, axis=0)
        return np.arcsinh((grid - np.nanmean(known, axis=0)) / np.where(spread > 0, spread, 1))


def _floored(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1).astype(np.float32)
