"""Times as people and clinical systems write them. An ambiguous spelling is refused, not guessed.

`place` names the column in messages.
"""

import logging
import re
from dataclasses import dataclass, field
from datetime import date
from functools import reduce

import polars as pl

from clef.errors import ClefError
from clef.tables.counts import first_where
from clef.tables.spellings import numbers_from_text, plain_numbers
from clef.tables.streaming import batches_of
from clef.tables.unusable import require_few_unread

log = logging.getLogger(__name__)

SAMPLE_ROWS = 1000
_FIX = "Write all times as numbers, or all like 2024-01-31 08:30."
_YEAR = r"(?:19|2[012])\d\d"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_UNKNOWN = r"(?:un|unk|uk|nk|xx|00|\?\?)"

_NUMBER = r"^[-+\u2212]?[\d,\s]*\.?[\d,]*([eE][-+]?\d+)?$"
_DIGIT_DATE = rf"^{_YEAR}(0\d|1[0-2])([0-2]\d|3[01])(\d\d){{0,3}}(\.\d+)?$"
# As a stopwatch, pandas and Python write it: 26:00, 1 days 02:00:00, 1 day, 2:00:00.
_ELAPSED = (
    r"^(?:(?<days>-?\d+) days?,? )?(?<sign>[-+]?)(?<hours>\d+):(?<minutes>[0-5]\d)"
    r"(?::(?<seconds>[0-5]\d(?:\.\d+)?))?$"
)
PARTIAL_DATE = "(?i)^({})$".format(
    "|".join(
        [
            rf"{_YEAR}([-/]?(0\d|1[0-2]))?",  # 2020, 2020-03, 202003
            rf"({_YEAR}(-\d\d)?--|--\d\d-\d\d).*",  # CDISC's 2020---15, 2020-03--T08 and --03-15
            rf"{_YEAR}[-/]?(\d\d|{_UNKNOWN})[-/]?{_UNKNOWN}",  # 2020-03-UN, 20200300
            rf"({_UNKNOWN}[-/ ]?)?({_MONTH_NAME}[-/ ]?|{_UNKNOWN}[-/ ]?|\d\d?[-/]){_YEAR}",
        ]
    )
)

_ISO = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
_YEAR_FIRST, _YEAR_LAST = "%y-%m-%d", ["%d-%m-%y", "%m-%d-%y"]
_DATES = [
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%B-%Y", "%B-%d-%Y", "%Y-%B-%d"),
    *(_YEAR_FIRST, *_YEAR_LAST, "%d-%B-%y", "%B-%d-%y"),
]
_ZONE = "%#z"
_TIMES_OF_DAY = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p"]
_ENDINGS = ["", *_TIMES_OF_DAY, *(time + _ZONE for time in _TIMES_OF_DAY)]
# Applied in order, these leave a date with dashes, then a space and a time with colons.
_REWRITES = [
    (r"\s{2,}|[\u00a0\u202f]", " "),
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"^(\d{8}(\d\d){0,2})\.0$", "$1"),  # a column of digits that was saved as floats
    (rf"^({_YEAR})(\d\d)(\d\d)", "$1-$2-$3 "),  # HL7, and ISO 8601's basic format
    (r"(?i)^(\d\d?)([a-z]{3})(\d+)", "$1-$2-$3"),  # SAS and Stata
    (r"^(\w+)[-/. ]+(\w+)[/., ]+(\d+)", "$1-$2-$3"),
    (r"^(\w+-\w+-\d+)(?: ?T|, | {2}|:)", "$1 "),
    (r"(?i)\bsept\b", "Sep"),
    (r" (-:.*)?$", ""),  # CDISC's unknown hour
    (r"[ -](\d\d?)\.(\d\d)\.(\d\d)", " $1:$2:$3"),  # Oracle and Db2
    (r" (\d\d)(\d\d)(\d\d)", " $1:$2:$3"),
    (r" (\d\d?)[.h]?(\d\d)($|[-+Z ])", " $1:$2$3"),
    (r"(?i) (\d\d?)($|[-+Z]| ?[ap]m)", " $1:00$2"),
    (r"(:\d\d:\d\d)[,:](\d+)", "$1.$2"),
    (r" 24:00(:00)?($|[-+Z ])", " 23:59:60$2"),  # which is read as the next day's midnight
    (r"(?i)(\d)([ap]m)", "$1 $2"),
    (r" ?(Z|UTC|GMT)$", "+00:00"),
    (r" ([+-]\d\d(:?\d\d)?)$", "$1"),
]


def times_from_text(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    """Numbers, elapsed hours or timestamps, whichever most of the first cells are."""
    if (iso := iso_timestamps(frame, text)) is not None:
        return iso
    digit_dates = has_digit_dates(frame, text)
    if not digit_dates and (plain := plain_numbers(frame, text)) is not None:
        return plain
    # A year such as 2020 may be a number or a partial date, so it is no evidence.
    cells = _sample(frame, pl.when(~text.str.contains(rf"^{_YEAR}$")).then(text))
    is_number, is_elapsed = cells.str.contains(_NUMBER), cells.str.contains(_ELAPSED)
    if digit_dates:
        is_number &= ~cells.str.contains(_DIGIT_DATE)
    is_date = ~is_number & ~is_elapsed & cells.str.contains(r"\d")
    numbers, elapsed, dates = (int(kind.sum()) for kind in (is_number, is_elapsed, is_date))
    if dates >= max(numbers, elapsed, 1):
        return _timestamps(frame, text, place)
    if elapsed > numbers:
        return _elapsed_hours(frame, text, place)
    return numbers_from_text(frame, text, place)


def has_digit_dates(frame: pl.LazyFrame, text: pl.Expr) -> bool:
    """Whether most of the first cells are like 20240131 or 20240131083000."""
    sample = _sample(frame, text)
    return 2 * sample.str.contains(_DIGIT_DATE).sum() > len(sample)


def times_of_day(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    """Durations since midnight, from cells such as 08:30, 8:30 AM and 0830."""
    # A number loses its leading zeros. Its column's longest tells 830 as 08:30 from 00:08:30.
    is_digits = text.str.contains(r"^\d{1,6}$")
    longest = frame.select(text.filter(is_digits).str.len_bytes().max()).collect().item()
    if longest and longest < 3:
        raise ClefError(f"{place} may hold hours or minutes. Write times of day like 08:30.")
    padded = pl.when(is_digits).then(text.str.zfill(6 if (longest or 0) > 4 else 4)).otherwise(text)
    stamps = _rewritten(pl.lit("1970-01-01 ") + padded, _REWRITES)
    read = pl.coalesce(_timestamp(stamps, "%F" + time) for time in _TIMES_OF_DAY)
    require_few_unread(frame, text, read, place, "a time of day", "Write it like 08:30.")
    return read.dt.epoch("us").cast(pl.Duration("us"))


def _sample(frame: pl.LazyFrame, text: pl.Expr) -> pl.Series:
    start = frame.head(SAMPLE_ROWS).select(text).drop_nulls().collect()
    if 2 * len(start) < SAMPLE_ROWS:  # a short table, or one whose first rows are empty
        start = frame.select(text).drop_nulls().head(SAMPLE_ROWS).collect()
    return start.to_series()


def iso_timestamps(frame: pl.LazyFrame, text: pl.Expr) -> pl.Expr | None:
    """The timestamps, if all are in one ISO 8601 format, which a quick scan can confirm."""
    first = _sample(frame, text).first()
    for format in _ISO if first else []:
        if pl.select(_timestamp(pl.lit(first), format)).item() is not None:
            read = _timestamp(text, format)
            unread = text.is_not_null() & read.is_null()
            if all(
                first_where(rows, unread, text) is None for rows in (frame.head(SAMPLE_ROWS), frame)
            ):
                return read
    return None


def _elapsed_hours(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    parts = text.str.extract_groups(_ELAPSED).struct
    days, hours, minutes, seconds = (
        parts.field(name).cast(pl.Float64) for name in ("days", "hours", "minutes", "seconds")
    )
    clock = hours + minutes / 60 + seconds.fill_null(0) / 3600
    read = 24 * days.fill_null(0) + pl.when(parts.field("sign") == "-").then(-clock).otherwise(
        clock
    )
    require_few_unread(frame, text, read, place, "an elapsed time like the others", _FIX)
    if frame.select(read.is_between(0, 24).all()).collect().item():
        fix = "give the date and the time as one column, or name both with --time"
        if dated := [name for name in frame.collect_schema() if _is_date_column(name)]:
            raise ClefError(
                f"{place} holds times of day. If {dated[0]!r} has their dates, {fix}. If they are "
                "elapsed times, write them as numbers."
            )
        log.warning("%s is read as hours elapsed. If it holds times of day, %s.", place, fix)
    return read


def _is_date_column(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)(?!.*birth)(.*(date|datum|dat|dt)|date.*|(.*[ _])?day)", name))


@dataclass
class _Survey:
    """What a column's timestamps have in them, so that only that is tried on every row."""

    rewrites: set[tuple[str, str]] = field(default_factory=set)
    endings: dict[str, str] = field(default_factory=dict)  # each format, with a cell that has it
    days: dict[str, str] = field(default_factory=dict)  # each date with dashes, with such a cell
    partial_date: str | None = None  # the first
    has_garbled_time: bool = False

    def add(self, written: pl.Series) -> None:
        written = written.unique(maintain_order=True)
        is_partial = written.str.contains(PARTIAL_DATE)
        self.partial_date = self.partial_date or next(iter(written.filter(is_partial)), None)
        cells = written = written.filter(~is_partial)
        for rewrite in _REWRITES:
            if cells.str.contains(rewrite[0]).any():
                self.rewrites.add(rewrite)
                cells = cells.str.replace_all(*rewrite)
        parts = cells.str.splitn(" ", 2).struct.rename_fields(["day", "time"]).struct.unnest()
        parts = parts.with_columns(written=written)
        days = parts.unique("day", keep="first", maintain_order=True)
        self.days |= {d: cell for d, cell in days["day", "written"].rows() if d not in self.days}
        times = parts.unique("time", keep="first", maintain_order=True)
        stamp = pl.concat_str(pl.lit("1970-01-01"), "time", separator=" ", ignore_nulls=True)
        for ending in _ENDINGS:
            fits = times.select(_timestamp(stamp, "%F" + ending).is_not_null()).to_series()
            if fits.any():
                self.endings.setdefault(ending, times["written"].filter(fits)[0])
                times = times.filter(~fits)
        self.has_garbled_time |= not times.is_empty()


def _timestamps(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    """Null where a date is partial. A date with no time of day is at midnight."""
    survey = _Survey()
    for batch in batches_of(frame.select(text).drop_nulls()):
        survey.add(batch.to_series())
    if not survey.days:
        return _months(frame, text, place)
    if survey.partial_date:
        log.warning(
            "%s has partial dates like %r. They count as empty.", place, survey.partial_date
        )
        text = pl.when(~text.str.contains(PARTIAL_DATE)).then(text)
    order, zoned = _date_format(survey.days, place), _is_zoned(survey.endings, place)
    tidy = _rewritten(text, [rewrite for rewrite in _REWRITES if rewrite in survey.rewrites])
    readings = [_timestamp(tidy, order + ending) for ending in survey.endings or [""]]
    read = pl.coalesce(each.dt.replace_time_zone("UTC") if zoned else each for each in readings)
    days = pl.select(_timestamp(pl.lit(pl.Series(list(survey.days))), order)).to_series()
    if survey.has_garbled_time or days.has_nulls():
        require_few_unread(frame, text, read, place, "a time like the others", _FIX)
    return read


def _months(frame: pl.LazyFrame, text: pl.Expr, place: str) -> pl.Expr:
    """A column with no whole date may be a monthly series."""
    read = _timestamp(text + "-01", "%F")
    require_few_unread(frame, text, read, place, "a whole date", _FIX)
    log.warning("%s holds months. Each is read as its first day.", place)
    return read


def _is_zoned(endings: dict[str, str], place: str) -> bool:
    zoned = [cell for ending, cell in endings.items() if ending.endswith(_ZONE)]
    plain = [cell for ending, cell in endings.items() if ending in _TIMES_OF_DAY]
    if zoned and plain:
        raise ClefError(
            f"{place} has a time zone in {zoned[0]!r} but none in {plain[0]!r}. Give every time a "
            "zone, or none."
        )
    return bool(zoned)


def _date_format(written: dict[str, str], place: str) -> str:
    """The one order of day, month and year that fits every cell that any order fits."""
    days = pl.DataFrame({"day": list(written), "written": list(written.values())})
    days = days.with_columns(_timestamp(pl.col("day"), f).alias(f) for f in _DATES)
    days = days.with_columns(pl.when(pl.col("day").str.contains(r"^\d\d-")).then(_YEAR_FIRST))
    days = days.filter(pl.any_horizontal(pl.col(_DATES).is_not_null()))
    if days.is_empty():
        return _DATES[0]
    fitting = [format for format in _DATES if not days[format].has_nulls()]
    if not fitting:
        closest = min(_DATES, key=lambda format: days[format].null_count())
        odd = days.filter(pl.col(closest).is_null())["written"][0]
        raise ClefError(f"{place} holds {odd!r}, which is not a time like the others. {_FIX}")
    year_is_inferred = _YEAR_FIRST in fitting and len(fitting) > 1
    if year_is_inferred:
        fitting = [_YEAR_FIRST] if _is_year_first(days, place) else fitting[1:]
    dates, cells = days[fitting[0]], days["written"]
    if len(unclear := cells.filter(dates != days[fitting[-1]])):
        raise ClefError(
            f"{place} holds {unclear[0]!r}, which may have the day or the month first. Write dates "
            "with the year first, like 2024-01-31."
        )
    # A short year is read as one from 1969 to 2068, and records are not from the future.
    if "%y" in fitting[0] and len(late := cells.filter(dates.dt.year() > date.today().year + 1)):
        raise ClefError(
            f"{place} holds {late[0]!r}, whose year may be in either century. Write years with "
            "four digits, like 2024-01-31."
        )
    if year_is_inferred:
        log.warning(
            "%s has two-digit years: %r is read as %s. If that is wrong, write four digits.",
            place,
            cells[0],
            f"{dates[0]:%d %B %Y}",
        )
    return fitting[0]


def _is_year_first(days: pl.DataFrame, place: str) -> bool:
    """For dates such as 22-03-14. Records fall on more days of the month than they span years."""
    parts = days["day"].str.split("-").list
    at_start, at_end = parts.first().n_unique(), parts.last().n_unique()
    cell = days["written"][0]
    if at_end >= 3 * at_start:
        return True
    # With dots or slashes, the year is nearly always last.
    if at_start > at_end or (at_start == at_end and "-" not in cell):
        return False
    raise ClefError(
        f"{place} holds {cell!r}, which may have the year first or last. Write years with four "
        "digits, like 2024-01-31."
    )


def _rewritten(text: pl.Expr, rewrites: list[tuple[str, str]]) -> pl.Expr:
    return reduce(lambda cells, rewrite: cells.str.replace_all(*rewrite), rewrites, text)


def _timestamp(text: pl.Expr, format: str) -> pl.Expr:
    read = text.str.to_datetime(format, time_unit="us", strict=False)
    return pl.when(read.dt.year() > 999).then(read)  # %Y would take the 24 of 01/02/24 as is
