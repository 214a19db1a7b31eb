"""Days as experiments label them: `4`, `D4`, `day_4`, `E8.5`, `t2`, `48h` or `week 2`."""

import logging

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.tables.conversions import as_numbers

log = logging.getLogger(__name__)

_LABEL = r"^(?<before>[a-z]*)[ _]*(?<number>-?\d+(?:[.,]\d+)?)[ _]*(?<after>[a-z]*)$"
_DAYS_IN = {
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 1 / 1440),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours", "hpf", "hpi"], 1 / 24),
    **dict.fromkeys(["", "d", "day", "days", "dpf", "dpi"], 1.0),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks", "pcw"], 7.0),
}


def as_days(labels: pl.Series, label: str) -> np.ndarray:
    """NaN where a label is empty."""
    parts = labels.cast(pl.String).str.strip_chars().str.to_lowercase().str.extract_groups(_LABEL)
    before, number, after = (part.fill_null("") for part in parts.struct.unnest())
    is_unit = before.is_in(list(_DAYS_IN)) & (after == "")
    unit, prefix = before.zip_with(is_unit, after), before.filter(~is_unit & (before != ""))
    if len(kinds := sorted(set(prefix) - {"d", "day"})) > 1:
        raise ClefError(
            f"The days of {label} start with both {kinds[0].upper()!r} and {kinds[1].upper()!r}, "
            "which may count from different events. Write them as numbers on one scale."
        )
    is_read = (number != "") & unit.is_in(list(_DAYS_IN))
    bare = pl.DataFrame({labels.name: number.zip_with(is_read, labels.cast(pl.String))})
    numbers = bare.select(as_numbers(bare, labels.name, label, allow_few=False)).to_series()
    scale = unit.replace_strict(_DAYS_IN, default=1.0)
    if len(converted := labels.filter(scale != 1)):
        log.info("Times such as %r are converted to days.", converted[-1])
    return (numbers * scale).round(10).fill_null(np.nan).to_numpy()
