"""Queries as users give them: a table of subjects and times, or times for every subject."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef import limits
from clef.datasets.trajectories import offsets, positions
from clef.errors import ClefError
from clef.tables.clock import HOURS_IN, MICROSECONDS_PER_HOUR, Clock
from clef.tables.columns import Columns, require_column
from clef.tables.conversions import as_ids, as_text, as_times
from clef.tables.reading import TableSource
from clef.tables.standard import require_same_clock

TimeLike = float | str | date | timedelta
QuerySource = TableSource | TimeLike | Iterable[TimeLike]

_WORDS = {
    "second": "s",
    "minute": "min",
    "hour": "h",
    "hr": "h",
    "day": "d",
    "week": "w",
    "year": "y",
}
HOURS = {"s": 1 / 3600, "min": 1 / 60, "h": 1, "d": 24, "w": 24 * 7, "y": 24 * 365.25}
_NUMBER = re.compile(r"([+-]?)((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([a-z]*)")
_FORMS = {
    Clock.NUMBER: "This run counts time in numbers: write 24, or +24 from the last measurement.",
    Clock.TIMESTAMP: (
        "This run uses timestamps: write 2024-01-31T08:30, or count from the last measurement "
        f"with a unit, as in +24h ({', '.join(HOURS)})."
    ),
}


@dataclass(frozen=True)
class WrittenTime:
    """Absolute, as `24` or a timestamp, or counted from the last measurement, as `+24h`."""

    amount: float  # on the clock's scale
    relative: bool

    @classmethod
    def parse(cls, time: TimeLike, dtype: pl.DataType, time_unit: str) -> "WrittenTime":
        """Read a time for events whose time column has this type, and this unit if it is known."""
        clock, text = Clock.of(dtype), str(time).strip()
        if isinstance(time, timedelta):
            text = f"{time.total_seconds():+}s"
        refusal = ClefError(f"Can't read the time {str(time)!r}. {_FORMS[clock]}")
        if number := _NUMBER.fullmatch(text.lower()):
            sign, digits, unit = number.groups()
            amount, unit = float(sign + digits), _WORDS.get(unit.removesuffix("s"), unit)
            if clock is Clock.NUMBER and time_unit and unit in HOURS and abs(amount) < 1e9:
                return cls(round(amount * HOURS[unit] / HOURS_IN[time_unit], 10), bool(sign))
            if clock is Clock.NUMBER and not unit and isfinite(amount):
                return cls(amount, sign == "+" and not isinstance(time, Real))
            if (
                clock is Clock.TIMESTAMP
                and sign
                and (unit in HOURS or not amount)
                and abs(amount) < 1e9
            ):
                return cls(amount * HOURS.get(unit, 0), True)
            raise refusal
        frame = pl.DataFrame({"time": [time if isinstance(time, date) else text]})
        try:
            parsed = frame.select(as_times(frame, "time", "the command")).to_series()
        except ClefError:
            raise refusal from None
        if clock is Clock.NUMBER or not isinstance(parsed.dtype, pl.Datetime) or parsed.has_nulls():
            raise refusal
        if bool(parsed.dtype.time_zone) != bool(getattr(dtype, "time_zone", None)):
            raise ClefError(
                f"Of the time {text!r} and the events' times, only one has a time zone. "
                "Write them one way in both."
            )
        return cls(clock.to_numbers(parsed).item(), False)

    def at(self, last: np.ndarray, clock: Clock) -> np.ndarray:
        """For subjects whose last measurements are at these times."""
        return (
            shifted(last, self.amount, clock) if self.relative else np.full(len(last), self.amount)
        )


def shifted(times: np.ndarray, by: float | np.ndarray, clock: Clock) -> np.ndarray:
    """Rounded as timestamps are, so that `+24h` equals that very time written out."""
    if clock is Clock.NUMBER:
        return times + by
    microseconds = np.round(times * MICROSECONDS_PER_HOUR) + np.round(by * MICROSECONDS_PER_HOUR)
    return microseconds / MICROSECONDS_PER_HOUR


@dataclass(frozen=True)
class QueryGroups:
    """G sets of queries that have one label, in the order of their mean times."""

    labels: pl.Series
    of_query: np.ndarray  # [Q]

    @classmethod
    def of(cls, label: pl.Series, time: np.ndarray) -> "QueryGroups":
        labels = label.unique(maintain_order=True)
        group = positions(label, labels)
        order = np.argsort(np.bincount(group, time) / np.bincount(group), kind="stable")
        return cls(labels.gather(order), np.argsort(order)[group])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.of_query)

    def means(self, values: np.ndarray, is_counted: np.ndarray | None = None) -> np.ndarray:
        """[Q, V] to [G, V], over all the queries or some [Q]. NaN for a group with none."""
        if is_counted is not None and not is_counted.all():
            shares = self.means(is_counted[:, None].astype(float))
            sums = self.means(np.where(is_counted[:, None], values, 0))
            return sums / np.where(shares > 0, shares, np.nan)
        order = np.argsort(self.of_query, kind="stable")
        return (
            np.add.reduceat(values[order], offsets(self.sizes)[:-1], dtype=float)
            / self.sizes[:, None]
        )


def is_table(at: Any) -> bool:
    if isinstance(at, str):
        return Path(at).suffix[1:2].isalpha() or Path(at[:200]).is_file()
    return isinstance(at, Path | pl.DataFrame | pl.LazyFrame) or (
        hasattr(at, "iloc") and at.ndim == 2
    )


def read_queries(source: Any, events: pl.LazyFrame, columns: Columns) -> pl.LazyFrame:
    """`subject_id, time, offset`: a row has an absolute time, or an offset as text."""
    table = columns.open(source, "queries")
    frame, label = table.rows.collect(), table.label
    key, time = (require_column(frame, name, label) for name in ("subject_id", "time"))
    frame = frame.select(
        subject_id=as_ids(frame, key, label), time=frame[time], offset=pl.lit(None, pl.String)
    )
    if frame.schema["time"] == pl.String:
        text = as_text(frame, "time", label)
        relative = text.str.contains(r"^\+|^-[\d.]+\s*[a-z]+$")
        frame = frame.with_columns(
            time=pl.when(~relative).then(text), offset=pl.when(relative).then(text)
        )
    if frame["time"].null_count() == frame.height:
        frame = frame.with_columns(time=pl.lit(None, events.collect_schema()["time"]))
    else:
        frame = frame.with_columns(time=as_times(frame, "time", label))
        require_same_clock(frame.lazy(), label, events, "the events")
    if frame.is_empty():
        raise ClefError(f"{label} has no queries. Give it rows of subject_id and time.")
    if (frame["subject_id"].is_null() | frame["time"].is_null() & frame["offset"].is_null()).any():
        raise ClefError(
            f"{label} has a row with no subject_id or no time. Fill it in or remove it."
        )
    return frame.lazy()


def table_times(
    asked: pl.DataFrame, last: np.ndarray, clock: Clock, time_unit: str
) -> tuple[np.ndarray, pl.Series]:
    written = asked["offset"].drop_nulls().unique()
    amounts = [WrittenTime.parse(text, asked.schema["time"], time_unit).amount for text in written]
    offset = np.array([*amounts, 0.0])[positions(asked["offset"], written)]
    relative = asked["offset"].is_not_null().to_numpy()
    time = np.where(
        relative, shifted(last, offset, clock), clock.to_numbers(asked["time"]).to_numpy()
    )
    if np.isinf(time).any():
        raise ClefError("A query's time is infinite. Correct it or remove the row.")

    labels = asked["offset"].fill_null(asked["time"].cast(pl.String).str.replace(r"\.0+$", ""))
    if labels.n_unique() * asked["subject_id"].n_unique() > len(labels):  # each has its own times
        rank = pl.Series(time).rank("ordinal").rename("rank")
        ranked = asked.with_columns(rank).select(pl.col("rank").rank("ordinal").over("subject_id"))
        labels = "query " + ranked.to_series().cast(pl.String)
    return time, labels


def read_times(at: Any) -> list[TimeLike]:
    if isinstance(at, str):
        at = [time for time in at.split(",") if time.strip()]
    listed = list(at) if isinstance(at, Iterable) else [at]
    if not listed:
        raise ClefError("No query times were given. Ask for some, as in --at +6,+24.")
    return listed


def listed_times(
    listed: list[TimeLike], last: np.ndarray, time_type: pl.DataType, time_unit: str
) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Each query's subject, time and label, given each subject's last measurement."""
    clock = Clock.of(time_type)
    times = [WrittenTime.parse(time, time_type, time_unit).at(last, clock) for time in listed]
    which, subject = np.divmod(np.arange(len(listed) * len(last)), len(last))
    return subject, np.concatenate(times), pl.Series([str(t).strip() for t in listed]).gather(which)


def read_lag(time: TimeLike, clock: Clock, time_unit: str, rule: str | None = None) -> float:
    """A time after a dose, or between the checks of a rule, written as `+6` or just `6`."""
    counted = time if isinstance(time, timedelta) else "+" + str(time).strip().removeprefix("+")
    dtype = pl.Datetime("us") if clock is Clock.TIMESTAMP else pl.Float64()
    try:
        lag = WrittenTime.parse(counted, dtype, time_unit)
    except ClefError:
        lag = None
    if not (lag and lag.relative and lag.amount > 0):
        example = "6h,24h,3d" if clock is Clock.TIMESTAMP else "6,24"
        if rule:
            raise ClefError(
                f"In {rule!r}, can't read {str(time)!r} as the time between checks. This run "
                f"counts time in {clock}s: write, for example, 'every {example.split(',')[0]}'."
            )
        raise ClefError(
            f"Can't read {str(time)!r} as a time after a dose. Write, for example, --at {example}."
        )
    return lag.amount


def require_within_limits(queries: int, variables: int) -> None:
    limits.require_within(limits.QUERIES, queries, "--at")
    limits.require_within(limits.RESULT_ROWS, queries * variables, "--at")
