"""Trajectories in memory: ragged arrays, subject after subject, each in time order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clef.datasets.sorting import median_grid, number_steps
from clef.tables.clock import Clock

FEW_ITEMS = 2000  # below this a dict answers sooner than polars can plan a query
_END = pl.col("end")
USABLE_END = pl.when(pl.col("time") <= _END, _END.to_physical().is_finite()).then(_END)


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the ranges `[start, stop)` end to end: each element's range, and the element."""
    lengths = np.maximum(stops - starts, 0)
    index = np.repeat(np.arange(len(lengths)), lengths)
    return index, np.arange(len(index)) + (starts - offsets(lengths)[:-1])[index]


def offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def offsets_of(groups: np.ndarray, group_count: int) -> np.ndarray:
    """Where each group's rows start, once rows are sorted by group."""
    return offsets(np.bincount(groups, minlength=group_count))


@dataclass(frozen=True)
class Timeline:
    """Sorted times for each subject; subject `i` has `times[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    times: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def owners(self) -> np.ndarray:
        """The index of each entry's subject."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def search(self, subjects: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The index of each subject's first entry at or after the given time."""
        low, high = self.offsets[subjects], self.offsets[subjects + 1]
        for _ in range(int((high - low).max(initial=0)).bit_length()):
            middle = (low + high) // 2
            before = (low < high) & (self.times.take(middle, mode="clip") < times)
            low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
        return low

    def where(self, kept: np.ndarray) -> "Timeline":
        return Timeline(offsets(kept)[self.offsets], self.times[kept])

    def slice(self, start: int, stop: int) -> "Timeline":
        """The timeline of the subjects from `start` up to `stop`."""
        bounds = self.offsets[start : stop + 1]
        return Timeline(bounds - bounds[0], self.times[bounds[0] : bounds[-1]])

    def take(self, subjects: np.ndarray) -> tuple["Timeline", np.ndarray]:
        """These subjects' timeline, and the rows that it came from."""
        _, rows = ranges(self.offsets[subjects], self.offsets[subjects + 1])
        return Timeline(offsets(self.lengths[subjects]), self.times[rows]), rows


@dataclass(frozen=True)
class Trajectories:
    """N subjects with S steps of V variables and C conditions in all."""

    subjects: pl.DataFrame  # [N] subject_id, then any of split, group and static features
    steps: Timeline
    values: np.ndarray  # [S, V] float32, NaN where not measured
    conditions: Timeline
    codes: pl.Series  # [C] text
    doses: np.ndarray  # [C] float32, NaN where none was recorded
    ends: np.ndarray | None = None  # [C] NaN where a condition has no end

    def __len__(self) -> int:
        return self.subjects.height

    def take(self, subjects: np.ndarray) -> "Trajectories":
        steps, step_rows = self.steps.take(subjects)
        conditions, condition_rows = self.conditions.take(subjects)
        return Trajectories(
            self.subjects[subjects],
            steps,
            self.values[step_rows],
            conditions,
            self.codes.gather(condition_rows),
            self.doses[condition_rows],
            None if self.ends is None else self.ends[condition_rows],
        )

    @classmethod
    def from_frames(
        cls,
        subjects: pl.DataFrame,
        events: pl.DataFrame,
        conditions: pl.DataFrame,
        variables: tuple[str, ...],
    ) -> "Trajectories":
        """Gather the rows of these subjects and variables from checked tables.

        Repeated measurements at one time become their median, whatever the row order.
        `conditions` may have an `end`.
        """
        ids = subjects["subject_id"]
        clock = Clock.of(events.schema["time"])
        subject = positions(events["subject_id"], ids)
        column = positions(events["variable"], pl.Series(variables, dtype=pl.String))
        kept = (subject >= 0) & (column >= 0)
        subject, column = subject[kept], column[kept]
        time = clock.to_numbers(events["time"]).to_numpy()[kept]

        step, firsts = number_steps(subject, time)
        measured = events["value"].to_numpy()[kept]
        values = median_grid(step, column, measured, (len(firsts), len(variables)))
        steps = Timeline(offsets_of(subject[firsts], len(ids)), time[firsts])

        treated = positions(conditions["subject_id"], ids)
        given_at = clock.to_numbers(conditions["time"]).to_numpy()
        order = np.lexsort((given_at, treated))[np.count_nonzero(treated < 0) :]
        ends = None
        if "end" in conditions:
            ends = clock.to_numbers(conditions.select(USABLE_END)["end"]).to_numpy()[order]
        return cls(
            subjects,
            steps,
            values,
            Timeline(offsets_of(treated[order], len(ids)), given_at[order]),
            conditions["code"].gather(order),
            conditions["value"].cast(pl.Float32).to_numpy()[order],
            ends,
        )


def positions(items: pl.Series, known: pl.Series) -> np.ndarray:
    """Each item's index among the known ones, or -1."""
    if known.is_empty() or items.is_empty():
        return np.full(len(items), -1)
    if len(items) + len(known) < FEW_ITEMS:
        places = {item: place for place, item in enumerate(known.to_list())}
        return np.array([places.get(item, -1) for item in items.to_list()], dtype=np.int64)
    index = pl.Series(np.arange(len(known)))
    return items.replace_strict(known, index, default=-1, return_dtype=pl.Int64).to_numpy()
