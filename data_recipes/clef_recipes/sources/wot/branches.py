"""The transcription factor, if any, whose rise marks the step from one cell to another."""

from dataclasses import dataclass

import numpy as np

from clef.cells.expression import Cells

NO_FACTOR = -1
# In standard deviations of counting noise. From 0, these are rises of 5 counts and of 3.
CLEAR_RISE, FAINT_RISE = 2.0, 1.5


@dataclass(frozen=True)
class Branches:
    logs: np.ndarray  # [C, F]
    counts: np.ndarray | None  # [C, F] in transcripts, roughly; None for scaled values
    least_rise: float
    held_out: np.ndarray  # the factors that only test walks may take
    least_score: float = CLEAR_RISE

    @classmethod
    def of(
        cls, cells: Cells, columns: np.ndarray, least_rise: float, held_out: np.ndarray
    ) -> "Branches":
        values, counts = cells.values(columns), None
        if (positive := cells.stored[cells.stored > 0]).size and cells.stored.min() >= 0:
            # However they were normalised, a cell's smallest values are one transcript.
            single = np.quantile(positive[:: 1 + len(positive) // 1_000_000], 0.01)
            is_logged = cells.is_logged
            counts = np.expm1(values) / np.expm1(single) if is_logged else values / single
        return cls(cells.logs(values), counts, least_rise, held_out)

    def taken(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The factor that rises most from each cell to the next. It rises clearly, and alone."""
        rises = self.logs[after] - self.logs[before]
        if self.counts is not None:
            low, high = self.counts[before], self.counts[after]
            rises[high - low <= self.least_score * np.sqrt(high + low)] = 0
        rises = np.column_stack([np.full(len(rises), self.least_rise, np.float32), rises])
        is_alone = (rises == rises.max(1, keepdims=True)).sum(1) == 1
        return np.where(is_alone, rises.argmax(1) - 1, NO_FACTOR)

    def is_barred(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether any held-out factor rises, even if another rises more. The cells broadcast."""
        barred = np.zeros(np.broadcast_shapes(before.shape, after.shape), dtype=bool)
        for logs in self.logs.T[self.held_out]:
            barred |= logs[after] - logs[before] > self.least_rise
        return barred
