"""Sorting rows into steps and conditions, with one result whatever order the rows came in.

`subject` is each row's subject, as an index from zero.
"""

from typing import NamedTuple

import numpy as np
import polars as pl


class Rows(NamedTuple):
    """Events or conditions as numbers. `item` is the index of the variable or of the code."""

    subject: np.ndarray
    time: np.ndarray
    item: np.ndarray
    value: np.ndarray
    end: np.ndarray | None = None  # NaN for a single dose


def number_steps(subject: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step, and a row of each step. Steps are numbered by subject and then by time."""
    # A step's rows are often neighbours, and then only the first of them needs sorting.
    firsts = np.flatnonzero(_changes(subject, time))
    order = _by_subject_and_time(subject[firsts], time[firsts])
    rows = firsts[order]
    opens = _changes(subject[rows], time[rows])
    step = np.empty(len(firsts), np.int64)
    step[order] = np.cumsum(opens) - 1
    return np.repeat(step, np.diff(firsts, append=len(subject))), rows[opens]


def median_grid(
    step: np.ndarray, column: np.ndarray, value: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """[S, V] float32, NaN where nothing was measured. Repeats become their median."""
    grid = np.full(shape[0] * shape[1], np.nan, np.float32)
    cell = step * shape[1] + column
    grid[cell] = value
    overwritten = cell[grid[cell] != value.astype(np.float32, copy=False)]
    if len(overwritten):
        repeated = np.zeros(len(grid), bool)
        repeated[overwritten] = True
        rows = np.flatnonzero(repeated[cell])
        medians = pl.DataFrame({"cell": cell[rows], "value": value[rows]}).group_by("cell").median()
        grid[medians["cell"].to_numpy()] = medians["value"].to_numpy()
    return grid.reshape(shape)


def condition_order(
    subject: np.ndarray,
    time: np.ndarray,
    code: np.ndarray,
    dose: np.ndarray,
    end: np.ndarray | None = None,
) -> np.ndarray:
    """The rows by subject, time, code number, float32 dose and any end."""
    if end is not None:
        return np.lexsort((end, dose.view(np.uint32), code, time, subject))
    order = _by_subject_and_time(subject, time)
    opens = _changes(subject[order], time[order])
    tied = ~opens
    tied[:-1] |= tied[1:]
    rows = order[tied]
    time_and_code = np.cumsum(opens[tied]) * (int(code.max(initial=0)) + 1) + code[rows]
    # Complex numbers sort by one part and then the other, several times faster than `lexsort`.
    order[tied] = rows[np.argsort(time_and_code + 1j * dose[rows].view(np.uint32), kind="stable")]
    return order


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """In the smallest type that holds them. numpy sorts 16 bits or fewer in linear time."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def _by_subject_and_time(subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    order = np.argsort(time)
    return order[np.argsort(narrowed(subject)[order], kind="stable")]


def _changes(subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    changes = np.ones(len(subject), bool)
    changes[1:] = (subject[1:] != subject[:-1]) | (time[1:] != time[:-1])
    return changes
