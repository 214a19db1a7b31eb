"""Numbers, times and codes as people write them. An ambiguous spelling is refused, not guessed.

`place` names the column in messages.
"""

import re

import polars as pl

from clef.errors import ClefError
from clef.tables.streaming import batches_of

MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "#N/A", "<NA>", "\\N", "."]

_NUMBER = re.compile(r"[-+\u2212]?[\d,\s]*\.?[\d,]*([eE][-+]?\d+)?")
_DECIMAL_POINT = r"^[-+]?([1-9]\d{0,2}(,\d{3})+(\.\d+)?|[^,]*)$"
_DECIMAL_COMMA = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+(,\d+)?|[^.]*)$"
_ISO = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
_COMPACT, _COMPACT_DATE = re.compile(r"(19|2[012])\d{6}"), "%Y%m%d"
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
# Case can tell codes apart, as it does Read codes such as C10E and XaJYg, but not words.
_CODE = pl.col("code")
_IS_WORDS = _CODE.str.contains(r"\p{L}{3}") & ~_CODE.str.contains(r"\p{Ll}\p{Lu}")
_FOLDED = _CODE.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")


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
    if sample is None:
        return _float(text)
    for format in [_COMPACT_DATE] if _COMPACT.fullmatch(sample) else _ISO:
        if _timestamp(pl.lit(sample), format).pipe(pl.select).item() is not None:
            read = _timestamp(text, format)
            if _first_unread(frame, text, read) is None:
                return read
    if _NUMBER.fullmatch(sample):
        return numbers_from_text(frame, text, place)
    return _spelled_out(frame, text, sample, place)


def _spelled_out(frame: pl.LazyFrame, text: pl.Expr, sample: str, place: str) -> pl.Expr:
    """Timestamps in the one order of day, month and year that fits them all."""
    zoned = pl.select(_tidy(pl.lit(sample)).str.contains(_ZONE)).item()
    fitting: dict[str, list[str]] = {date: [] for date in _DATES}  # with the formats found in use
    for batch in batches_of(frame.select(written=text).drop_nulls()):
        cells = batch.unique(maintain_order=True).with_columns(cell=_tidy(pl.col("written")))
        if len(odd := cells.filter(pl.col("cell").str.contains(_ZONE) != zoned)["written"]):
            one, other = (sample, odd[0]) if zoned else (odd[0], sample)
            raise ClefError(
                f"{place} has a time zone in {one!r} but none in {other!r}. Give every time a "
                "zone, or none."
            )
        attempts = {date: _read_as(cells, date, "%#z" * zoned) for date in fitting}
        fitting = {d: fitting[d] + used for d, (used, left) in attempts.items() if left.is_empty()}
        if not fitting:
            closest = min((left for _, left in attempts.values()), key=len)
            raise ClefError(
                f"{place} holds {closest['written'][0]!r}, which is not a time like the others. "
                "Write all times as numbers, or all like 2024-01-31 08:30."
            )
    readings = [
        pl.coalesce(_timestamp(_tidy(text), format) for format in dict.fromkeys(formats))
        for formats in fitting.values()
    ]
    if len(readings) > 1 and (unclear := _first(frame, readings[0] != readings[-1], text)):
        raise ClefError(
            f"{place} holds {unclear!r}, which may have the day or the month first. Write dates "
            "with the year first, like 2024-01-31."
        )
    return readings[0]


def _tidy(text: pl.Expr) -> pl.Expr:
    return (
        text.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r"^(\w+)[-/. ]+(\w+)[-/., ]+(\d+),?", "$1-$2-$3")
        .str.replace(r" ?(Z|UTC|GMT)$", "+00:00")
        .str.replace(r" ([+-]\d\d(:?\d\d)?)$", "$1")
    )


def _read_as(cells: pl.DataFrame, date: str, zone: str) -> tuple[list[str], pl.DataFrame]:
    """The formats in use that have this order of date, and the cells that none of them reads."""
    used, formats = [], [date + time + zone for time in _TIMES]
    while not cells.is_empty():
        read = cells.head(1).select(_timestamp(pl.col("cell"), f).alias(f) for f in formats)
        if (format := next((f for f in formats if read[f].count()), None)) is None:
            break
        used.append(format)
        cells = cells.filter(_timestamp(pl.col("cell"), format).is_null())
    return used, cells


def _timestamp(text: pl.Expr, format: str) -> pl.Expr:
    read = text.str.to_datetime(format, time_unit="us", strict=False)
    return pl.when(read.dt.year() > 999).then(read)  # %Y would take the 24 of 01/02/24 as is


def _float(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def _first_unread(frame: pl.LazyFrame, text: pl.Expr, read: pl.Expr) -> str | None:
    return _first(frame, text.is_not_null() & read.is_null(), text)


def _first(frame: pl.LazyFrame, where: pl.Expr, text: pl.Expr) -> str | None:
    # Not `filter` and `head`, whose empty batches would each keep their text in memory.
    return frame.select(text.filter(where).first()).collect().item()


def respellings(codes: pl.Series, preferred: pl.Series) -> dict[str, str]:
    """For codes such as `Insulin`, the first spelling among the preferred, such as `insulin`."""
    ours, theirs = (
        each.cast(pl.String).to_frame("code").filter(_IS_WORDS).with_columns(folded=_FOLDED)
        for each in (codes, preferred)
    )
    usual = theirs.unique("folded", keep="first").rename({"code": "usual"})
    pairs = ours.join(usual, "folded").filter(pl.col("usual") != _CODE)
    return dict(pairs["code", "usual"].rows())


def spelled_as(conditions: pl.DataFrame, known: pl.Series) -> pl.DataFrame:
    """The conditions, with unknown codes respelled where that makes them known."""
    codes = conditions["code"].unique()
    unknown = codes.filter(~codes.is_in(known.implode()))
    if unknown.is_empty():
        return conditions
    return conditions.with_columns(_CODE.replace(respellings(unknown, known)))
