"""A time as a user writes it: absolute (`24`, a timestamp) or from the last step (`+24h`)."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from math import isfinite
from numbers import Real

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.tables.clock import MICROSECONDS_PER_HOUR, Clock
from clef.tables.conversions import as_times

TimeLike = float | str | date | timedelta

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
class When:
    amount: float  # on the clock's scale
    relative: bool

    @classmethod
    def parse(cls, time: TimeLike, dtype: pl.DataType) -> "When":
        """Read a time for events whose time column has this type."""
        clock, text = Clock.of(dtype), str(time).strip()
        if isinstance(time, timedelta):
            text = f"{time.total_seconds():+}s"
        refusal = ClefError(f"Can't read the time {str(time)!r}. {_FORMS[clock]}")
        if number := _NUMBER.fullmatch(text.lower()):
            sign, digits, unit = number.groups()
            amount = float(sign + digits)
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
