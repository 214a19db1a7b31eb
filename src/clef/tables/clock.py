"""Times as users write them, and as the plain numbers that the model counts in."""

from enum import StrEnum

import numpy as np
import polars as pl

MICROSECONDS_PER_HOUR = 3_600_000_000
HOURS_IN = {"minutes": 1 / 60, "hours": 1, "days": 24}  # the units that a source may state


class Clock(StrEnum):
    """Whether times are numbers in the user's own unit, or timestamps counted in hours."""

    NUMBER = "number"
    TIMESTAMP = "timestamp"

    @classmethod
    def of(cls, dtype: pl.DataType) -> "Clock":
        return cls.TIMESTAMP if dtype.is_temporal() else cls.NUMBER

    def to_numbers(self, times: pl.Series) -> pl.Series:
        if self is Clock.NUMBER:
            return times.cast(pl.Float64)
        return pl.Series(times.dt.epoch("us").to_numpy() / MICROSECONDS_PER_HOUR)

    def from_numbers(self, numbers: np.ndarray, dtype: pl.DataType) -> pl.Series:
        if self is Clock.NUMBER:
            return pl.Series(numbers)
        return pl.Series((numbers * MICROSECONDS_PER_HOUR).round().astype(np.int64)).cast(dtype)

    def unit(self, stated: str) -> str:
        """What its numbers count, given what the source states. Empty where nobody knows."""
        return "hours" if self is Clock.TIMESTAMP else stated
