"""Which conditions came before each time, and how long before, as sparse sums."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clef.datasets.trajectories import offsets_of, ranges
from clef.features.histories import Histories
from clef.features.vocabulary import Codes


class SparseRows(NamedTuple):
    """A sparse matrix by rows, in the form that `embedding_bag` multiplies by."""

    columns: Tensor
    offsets: Tensor
    weights: Tensor

    @classmethod
    def of(
        cls, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, height: int
    ) -> "SparseRows":
        """Entries [n] or [n, any], sorted by their rows [n]. Repeated ones add up."""
        starts = offsets_of(rows, height) * int(np.prod(columns.shape[1:]))
        parts = columns.ravel(), starts, weights.astype(np.float32).ravel()
        return cls(*map(torch.from_numpy, parts))

    def merged(self) -> "SparseRows":
        """With repeats summed, which pays only where there is a backward pass."""
        from scipy.sparse import csr_array

        columns, starts, weights = (part.numpy() for part in self)
        shape = (len(starts) - 1, int(columns.max(initial=0)) + 1)
        matrix = csr_array((weights, columns, starts), shape=shape, copy=True)
        matrix.sum_duplicates()
        parts = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64), matrix.data
        return SparseRows(*map(torch.from_numpy, parts))

    def times(self, table: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.columns,
            table,
            self.offsets,
            mode="sum",
            per_sample_weights=self.weights.to(table.dtype),
            include_last_offset=True,
        )


class CodeTensors(NamedTuple):
    vectors: Tensor  # [K, E]
    slots: Tensor  # [K]
    subjects: Tensor  # [K]

    @classmethod
    def of(cls, codes: Codes) -> "CodeTensors":
        return cls(*map(torch.from_numpy, (codes.vectors, codes.slots, codes.subjects)))


class Exposure(NamedTuple):
    codes: CodeTensors
    recent: SparseRows  # [U, K * lags] amounts by code and lag
    new: SparseRows  # [U, K] amounts since the window's previous time
    first: Tensor  # [U] the window's first time, which is empty


def interpolate(lags: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knot before each lag, and the share that falls to the knot after it."""
    place = np.interp(lags, knots, np.arange(len(knots)))
    before = np.minimum(place.astype(np.int64), len(knots) - 2)
    return before, place - before


def expose(
    histories: Histories,
    windows: np.ndarray,
    subjects: np.ndarray,
    times: np.ndarray,
    cutoffs: np.ndarray,
) -> tuple[Exposure, np.ndarray]:
    """The exposure at each distinct time, and the index of each given time among those."""
    conditions, pace = histories.conditions, histories.schema.pace
    lag_count = len(pace.lags) - 1
    # Each window opens with a time that nothing precedes; running totals start from it.
    _, one_each = np.unique(windows, return_index=True)
    windows, subjects = (np.append(a[one_each], a) for a in (windows, subjects))
    times, cutoffs = (np.append(np.full(len(one_each), -np.inf), a) for a in (times, cutoffs))
    stops = conditions.search(subjects, cutoffs)

    keys = np.empty(len(times), dtype=np.complex128)  # sorts by real part, then imaginary
    keys.real, keys.imag = windows * (len(conditions.times) + 1) + stops, times
    _, kept, time_index = np.unique(keys, return_index=True, return_inverse=True)
    first = time_index[windows[kept]]
    subjects, times, stops = subjects[kept], times[kept], stops[kept]

    previous = np.maximum(np.arange(len(kept)) - 1, first)
    new_row, new = ranges(stops[previous], stops)
    used = np.unique(histories.codes[new])
    local = np.zeros(histories.schema.vocabulary.table.height, dtype=np.int64)
    local[used] = np.arange(len(used))

    row, recent = ranges(conditions.search(subjects, times - pace.lags[-1] * pace.unit), stops)
    knot, share = interpolate((times[row] - conditions.times[recent]) / pace.unit, pace.lags)
    column, amounts = local[histories.codes[recent]] * lag_count + knot, histories.amounts[recent]
    goes_on = knot < lag_count - 1  # past the last knot a response fades to nothing
    exposure = Exposure(
        CodeTensors.of(histories.schema.vocabulary.codes.take(used)),
        SparseRows.of(
            row,
            np.stack([column, column + goes_on], axis=1),
            np.stack([amounts * (1 - share), amounts * share * goes_on], axis=1),
            len(kept),
        ),
        SparseRows.of(new_row, local[histories.codes[new]], histories.amounts[new], len(kept)),
        torch.from_numpy(first),
    )
    return exposure, time_index[len(one_each) :]
