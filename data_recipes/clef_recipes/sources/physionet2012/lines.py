"""Parsing the lines of stays' files, many files at a time."""

from codecs import BOM_UTF8
from collections.abc import Sequence

import polars as pl

from clef.errors import ClefError
from clef_recipes.sources.physionet2012.files import StayFile
from clef_recipes.sources.physionet2012.parameters import DESCRIPTORS, VARIABLES

_HEADER = b"Time,Parameter,Value"
_CELLS = ("Time", "Parameter", "Value", "surplus")
# In order, so that a stamp's position is its time in minutes.
_STAMPS = pl.Enum([f"{minute // 60:02}:{minute % 60:02}" for minute in range(48 * 60 + 1)])
_PARAMETERS = pl.Enum([*VARIABLES, *DESCRIPTORS])
_FIX = "Use the challenge's file, as it was downloaded."

_is_named = pl.col("Parameter").is_not_null()
_FAULTS = {
    "has over three cells": pl.col("surplus").is_not_null(),
    "has no time from 00:00 to 48:00": pl.col("time").is_null(),
    "names no parameter of the challenge": _is_named & pl.col("variable").is_null(),
    "has no number as its value": _is_named & ~pl.col("value").is_finite().fill_null(False),
    "does not match the file's name": (pl.col("variable") == "RecordID")
    & (pl.col("value") != pl.col("subject_id")),
}


def parse(files: Sequence[StayFile]) -> pl.DataFrame:
    """`subject_id, time, variable, value`. The variable is null on a line that names none."""
    # One call for many files: a call for each would take most of the time.
    joined = b"\n".join([",".join(_CELLS).encode(), *map(_checked_content, files)])
    cells = pl.read_csv(
        joined,
        infer_schema=False,
        quote_char=None,
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )
    ids = pl.Series([file.record_id for file in files])
    is_header = pl.col("Time").eq_missing("Time")
    lines = (
        cells.with_columns(file=is_header.cum_sum() - 1)
        .filter(~is_header, pl.any_horizontal(pl.col(_CELLS).is_not_null()))
        .with_columns(
            subject_id=pl.lit(ids).gather(pl.col("file")),
            time=pl.col("Time").cast(_STAMPS, strict=False).to_physical().cast(pl.Float64),
            variable=pl.col("Parameter").cast(_PARAMETERS, strict=False),
            value=pl.col("Value").cast(pl.Float64, strict=False),
        )
    )
    for fault, is_faulty in _FAULTS.items():
        for line in lines.filter(is_faulty).head(1).to_dicts():
            text = ",".join(line[cell] or "" for cell in _CELLS).rstrip(",")
            raise ClefError(f"In {files[line['file']].place}, the line {text!r} {fault}. {_FIX}")
    return lines.select("subject_id", "time", "variable", "value")


def _checked_content(file: StayFile) -> bytes:
    """The header must come once, because it marks where each of the joined files begins."""
    content = file.content.removeprefix(BOM_UTF8)
    if content.partition(b"\n")[0].rstrip(b"\r") != _HEADER or b"\nTime" in content:
        raise ClefError(
            f"{file.place} must begin with the line {_HEADER.decode()}, and have it once. {_FIX}"
        )
    return content
