"""SAS, Stata and SPSS files, with their dates, value labels and missing values."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from clef.errors import ClefError
from clef.tables.conversions import exactly
from clef.tables.streaming import MEGABYTES_IN_MEMORY, store_batches

_CELLS_A_BATCH = 2_000_000  # pyreadstat holds each as a Python object
_SECOND, _DAY = 10**6, 86_400 * 10**6
_MISSING_LABEL = re.compile(
    r"(?i)missing|unknown|refused|n/?a|(do not|don'?t) know"
    r"|not (done|measured|recorded|known|applicable|available)"
)
_FLAG_IS_OFF = re.compile(r"(?i)(no|not|none|false|absent|never|negative|alive|untreated)\b")


@dataclass(frozen=True)
class _Program:
    """Times are stored as numbers, and only a column's display format says that it holds them.

    pyreadstat's own conversion misses formats such as `%tdDD/NN/CCYY`, and wraps 26:00 to 02:00.
    """

    name: str
    epoch: datetime
    microseconds: dict[str, int]  # in one unit of a date or timestamp, by pattern of its format
    seconds_elapsed: str | None = None  # the pattern of the formats of times of day and durations


_SAS = _Program(
    "SAS",
    datetime(1960, 1, 1),
    {
        r"DATETIME|DATEAMPM|MDYAMPM|NLDATM|EURDFDT|DT(DATE|MONYY|WKDATX|YEAR|YYQC)"
        r"|(B|E|IS)8601(D[NTXZ]|LX)": _SECOND,
        r"(DATE|JULIAN|MONYY|YYMON|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQR?)[BCDNPS]?)[\d.]*$"
        r"|(WEEK|WORD)DAT[EX]|NLDATE|EURDFD[DE]|(B|E|IS)8601DA": _DAY,
    },
    r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIME)[\d.]*$|(B|E|IS)8601(T[MZ]|LZ)",
)
_STATA = _Program("Stata", datetime(1960, 1, 1), {r"%-?t[cC]": 1000, r"%-?t?d": _DAY})
_SPSS = _Program(
    "SPSS", datetime(1582, 10, 14), {r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": _SECOND}, r"[DM]?TIME"
)
_READERS = {
    ".sas7bdat": (_SAS, "read_sas7bdat"),
    ".xpt": (_SAS, "read_xport"),
    ".dta": (_STATA, "read_dta"),
    ".sav": (_SPSS, "read_sav"),
    ".zsav": (_SPSS, "read_sav"),
    ".por": (_SPSS, "read_por"),
}
STATISTICAL_FILES = tuple(_READERS)


def read_statistical_file(path: Path) -> pl.LazyFrame:
    import pyreadstat

    program, reader = _READERS[path.suffix.lower()]
    read = getattr(pyreadstat, reader)
    try:
        try:
            return _table(read, path, program)
        except UnicodeError:  # .xpt and older files don't state their encoding
            return _table(read, path, program, encoding="WINDOWS-1252")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ClefError(
            f"Can't read {path} as a {program.name} file: {error}. Save it again, or as CSV."
        ) from None


def _table(read: Callable[..., Any], path: Path, program: _Program, **options: str) -> pl.LazyFrame:
    _, about = read(path, metadataonly=True, output_format="dict", **options)
    stored = about.readstat_variable_types
    schema = {name: pl.String if stored[name] == "string" else pl.Float64 for name in stored}
    columns = [
        _decoded(exactly(name), stored[name], about.original_variable_types[name] or "", program)
        for name in stored
    ]

    def batches(rows: int) -> Iterator[pl.DataFrame]:
        for offset in count(0, rows):
            cells, _ = read(
                path,
                row_offset=offset,
                row_limit=rows,
                disable_datetime_conversion=True,
                output_format="dict",
                **options,
            )
            batch, cells = pl.DataFrame(cells, schema, strict=False), None
            yield batch.select(columns)
            if batch.height < rows:
                return

    table = store_batches(batches(max(1, _CELLS_A_BATCH // len(schema))), MEGABYTES_IN_MEMORY)
    types = table.collect_schema()
    return table.with_columns(
        _labelled(table, name, labels, about.variable_measure.get(name) == "ordinal")
        for name, labels in about.variable_value_labels.items()
        if types[name].is_numeric()
    )


def _decoded(cells: pl.Expr, stored_as: str, display_format: str, program: _Program) -> pl.Expr:
    if stored_as == "string":
        return pl.when(cells != "").then(cells)
    for pattern, microseconds in program.microseconds.items():
        if re.match(pattern, display_format, re.IGNORECASE):
            # Rounded to milliseconds, as a double can't count microseconds since 1582.
            elapsed = (cells * (microseconds // 1000)).round().cast(pl.Int64, strict=False) * 1000
            return elapsed.cast(pl.Duration("us")) + program.epoch
    if program.seconds_elapsed and re.match(program.seconds_elapsed, display_format, re.IGNORECASE):
        return (cells * _SECOND).round().cast(pl.Duration("us"), strict=False)
    if stored_as == "float":  # 7.4, not 7.400000095
        return cells.cast(pl.Float32).cast(pl.String).cast(pl.Float64)
    return cells.cast(pl.Int64) if stored_as.startswith("int") else cells


def _labelled(table: pl.LazyFrame, name: str, labels: dict[Any, str], is_ordinal: bool) -> pl.Expr:
    """The labels of a category, in which every number has one. Flags and scores stay numbers."""
    labels = {float(code): text for code, text in labels.items() if not isinstance(code, str)}
    missing = [code for code, text in labels.items() if _MISSING_LABEL.fullmatch(text.strip())]
    levels = set(labels) - set(missing)
    codes = exactly(name).cast(pl.Float64)
    is_flag = levels == {0, 1} and _FLAG_IS_OFF.match(labels[0])
    all_labelled = table.select(codes.is_in(list(labels)).all()).collect().item()
    # As a number, the no of 1 = Yes and 2 = No would be a dose of 2.
    is_answer = len(levels) == 2 and any(_FLAG_IS_OFF.match(labels[level]) for level in levels)
    if levels and all_labelled and not is_flag and (is_answer or not is_ordinal):
        return codes.replace_strict(labels, default=None, return_dtype=pl.String)
    return pl.when(~codes.is_in(missing)).then(exactly(name))
