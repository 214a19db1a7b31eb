"""Numbers and timestamps as people write them. An ambiguous spelling is refused, not guessed.

`place` names the column in messages.
"""

import re

import polars as pl

from clef.errors import ClefError

MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "#N/A", "<NA>", "\\N", "."]

_NUMBER = re.compile(r"[-+\u2212]?[\d,\s]*\.?[\d,]*([eE][-+]?\d+)?")
_DECIMAL_POINT = r"^[-+]?([1-9]\d{0,2}(,\d{3})+(\.\d+)?|[^,]*)$"
_DECIMAL_COMMA = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+(,\d+)?|[^.]*)$"
_ISO = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
_DATES = [
    "%Y-%m-%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B-%d-%Y",
]
_TIMES = [" %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p"]
_ZONE = r":\d\d(\.\d+)? ?[+-]\d\d(:?\d\d)?$"


def numbers_from_text(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    """Plain numbers, or those with a decimal comma or thousands marks, if the column agrees."""
    if _first_unread(frame, text, _float(text)) is None:
        return _float(text)
    tidy = text.str.normalize("NFKC").str.replace("\u2212", "-")
    tidy = tidy.str.replace_all(r"[ '](\d{3})\b", "$1")
    point = pl.when(tidy.str.contains(_DECIMAL_POINT)).then(tidy.str.replace_all(",", ""))
    comma = pl.when(tidy.str.contains(_DECIMAL_COMMA)).then(
        tidy.str.replace_all(".", "", literal=True).str.replace(",", ".")
    )
    readings = [_float(point), _float(comma)]
    faults = [_first_unread(frame, text, reading) for reading in readings]
    fitting = [reading for reading, fault in zip(readings, faults, strict=True) if fault is None]
    if not fitting:
        if (wrong := _first_unread(frame, text, pl.coalesce(readings))) is None:
            raise ClefError(
                f"{place} mixes decimal marks: it has {faults[0]!r} and {faults[1]!r}. Use one."
            )
        raise ClefError(
            f"{place} holds {wrong!r}, which is not a number. Correct it, or leave the cell empty."
        )
    if (unclear := _first(frame, fitting[0] != fitting[-1], text)) is not None:
        raise ClefError(
            f"{place} holds {unclear!r}, where the comma may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands mark."
        )
    return fitting[0]


def times_from_text(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    """Numbers or timestamps, whichever the first cell is."""
    sample = _first(frame, text.is_not_null(), text)
    if sample is None or _NUMBER.fullmatch(sample):
        return numbers_from_text(frame, text, place)

    for format in _ISO:
        if _timestamp(pl.lit(sample), format).pipe(pl.select).item() is not None:
            read = text.str.to_datetime(format, time_unit="us", strict=False)
            if _first_unread(frame, text, read) is None:
                return read
    cells = frame.select(text=text).drop_nulls().unique(maintain_order=True).collect()["text"]
    return text.replace_strict(cells, _spelled_out(cells, place), default=None)


def _spelled_out(texts: pl.Series, place: str) -> pl.Series:
    """Timestamps in the one order of day, month and year that fits them all."""
    tidy = (
        texts.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r"^(\w+)[-/. ]+(\w+)[-/., ]+(\d+),?", "$1-$2-$3")
        .str.replace(r" ?(Z|UTC|GMT)$", "+00:00")
        .str.replace(r" ([+-]\d\d(:?\d\d)?)$", "$1")
    )
    zoned = tidy.str.contains(_ZONE)
    if zoned.any() and not zoned.all():
        raise ClefError(
            f"{place} has a time zone in {texts.filter(zoned)[0]!r} but none in "
            f"{texts.filter(~zoned)[0]!r}. Give every time a zone, or none."
        )
    attempts = [_read_as(tidy, date, "%#z" if zoned.any() else "") for date in _DATES]
    fitting = [read for read in attempts if not read.has_nulls()]
    if not fitting:
        closest = min(attempts, key=pl.Series.null_count)
        raise ClefError(
            f"{place} holds {texts.filter(closest.is_null())[0]!r}, which is not a time "
            "like the others. Write all times as numbers, or all like 2024-01-31 08:30."
        )
    differ = fitting[0] != fitting[-1]
    if differ.any():
        raise ClefError(
            f"{place} holds {texts.filter(differ)[0]!r}, which may have the day or the "
            "month first. Write dates with the year first, like 2024-01-31."
        )
    return fitting[0]


def _read_as(cells: pl.Series, date: str, zone: str) -> pl.Series:
    """The cells with this order of date and any time of day, up to the first that has neither."""
    table = cells.to_frame("cell")
    formats = [date + time + zone for time in _TIMES]
    read = pl.Series([None], dtype=pl.Datetime("us", "UTC" if zone else None))
    read = read.new_from_index(0, len(cells))
    while read.has_nulls():
        unread = table.filter(read.is_null()).head(1)
        fits = (
            f for f in formats if unread.select(_timestamp(pl.col("cell"), f)).item() is not None
        )
        if (format := next(fits, None)) is None:
            break
        read = read.fill_null(table.select(_timestamp(pl.col("cell"), format)).to_series())
    return read


def _timestamp(text: pl.Expr, format: str) -> pl.Expr:
    read = text.str.to_datetime(format, time_unit="us", strict=False)
    return pl.when(read.dt.year() > 999).then(read)  # %Y would take the 24 of 01/02/24 as is


def _float(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def _first_unread(frame: pl.LazyFrame, text: pl.Expr, read: pl.Expr) -> str | None:
    return _first(frame, text.is_not_null() & read.is_null(), text)


def _first(frame: pl.LazyFrame, where: pl.Expr, text: pl.Expr) -> str | None:
    found = frame.filter(where).select(text).head(1).collect()
    return found.item() if found.height else None
