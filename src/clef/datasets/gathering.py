"""From rows in any order to steps and conditions in time order, whatever that order was.

`owner` is each row's subject, as a number from zero.
"""

import numpy as np
import polars as pl


def number_steps(owner: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step, and a row of each step. Steps are numbered by owner and then by time."""
    # A step's rows are often neighbours, and then only the first of them needs sorting.
    firsts = np.flatnonzero(_changes(owner, time))
    order = _by_owner_and_time(owner[firsts], time[firsts])
    rows = firsts[order]
    opens = _changes(owner[rows], time[rows])
    step = np.empty(len(firsts), np.int64)
    step[order] = np.cumsum(opens) - 1
    return np.repeat(step, np.diff(firsts, append=len(owner))), rows[opens]


def median_grid(
    step: np.ndarray, column: np.ndarray, value: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """[S, V] float32, NaN where nothing was measured. Repeats become their median."""
    grid = np.full(shape[0] * shape[1], np.nan, np.float32)
    cell = step * shape[1] + column
    grid[cell] = value
    overwritten = cell[grid[cell] != value.astype(np.float32, copy=False)]
    if len(overwritten):
        disputed = np.zeros(len(grid), bool)
        disputed[overwritten] = True
        rows = np.flatnonzero(disputed[cell])
        medians = pl.DataFrame({"cell": cell[rows], "value": value[rows]}).group_by("cell").median()
        grid[medians["cell"].to_numpy()] = medians["value"].to_numpy()
    return grid.reshape(shape)


def condition_order(
    owner: np.ndarray, time: np.ndarray, code: np.ndarray, dose: np.ndarray
) -> np.ndarray:
    """The rows by owner, time, code number and float32 dose."""
    order = _by_owner_and_time(owner, time)
    opens = _changes(owner[order], time[order])
    tied = ~opens
    tied[:-1] |= tied[1:]
    rows = order[tied]
    moment_and_code = np.cumsum(opens[tied]) * (int(code.max(initial=0)) + 1) + code[rows]
    # Complex numbers sort by one part and then the other, several times faster than `lexsort`.
    order[tied] = rows[np.argsort(moment_and_code + 1j * dose[rows].view(np.uint32), kind="stable")]
    return order


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """In the smallest type that holds them. numpy sorts 16 bits or fewer in linear time."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def _by_owner_and_time(owner: np.ndarray, time: np.ndarray) -> np.ndarray:
    order = np.argsort(time)
    return order[np.argsort(narrowed(owner)[order], kind="stable")]


def _changes(owner: np.ndarray, time: np.ndarray) -> np.ndarray:
    changes = np.ones(len(owner), bool)
    changes[1:] = (owner[1:] != owner[:-1]) | (time[1:] != time[:-1])
    return changes
