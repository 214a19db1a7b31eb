"""The PhysioNet/CinC Challenge 2012: the first 48 hours of 12,000 intensive-care stays."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from clef.tables.parallel import in_parallel
from clef.tables.standard import Tables, no_conditions
from clef.tables.streaming import store_batches
from clef.tables.summary import Summary
from clef_recipes.sources.physionet2012.files import StayFile, stay_files
from clef_recipes.sources.physionet2012.lines import parse
from clef_recipes.sources.physionet2012.parameters import DESCRIPTORS, ICU_TYPES, SEXES, UNITS
from clef_recipes.splits import splits_in_order

log = logging.getLogger(__name__)

RAW_HELP = "The folder that holds set-a, set-b and set-c, as folders or archives, or one set."
STAYS = 12_000
HELD_OUT, SPLIT_SEED = 0.2, 42  # these define the benchmark's split
FILES_PER_BATCH = 200
UNKNOWN = -1


def recipe(raw: str | Path) -> Tables:
    """Values stay as they were recorded, slips included, as the published benchmarks have them."""
    summary, described = Summary(), list[pl.DataFrame]()

    def read(files: list[StayFile]) -> pl.DataFrame:
        lines = parse(files)
        is_descriptor = pl.col("variable").is_in(DESCRIPTORS).fill_null(False)
        described.append(_subjects(lines.filter(is_descriptor), files))
        return _events(lines.filter(~is_descriptor), summary)

    events = store_batches(in_parallel(read, _batches(stay_files(Path(raw).expanduser()))))
    subjects = pl.concat(described).sort("subject_id")
    if subjects.height != STAYS:
        log.warning(
            "%s has %s stays, and the challenge's three sets have %s. So the split is not the "
            "benchmark's.",
            raw,
            f"{subjects.height:,}",
            f"{STAYS:,}",
        )
    return Tables(
        events,
        no_conditions(events),
        _with_splits(subjects),
        summary=summary.lines(),
        units=UNITS,
        time_unit="minutes",
    )


def _batches(files: Iterator[StayFile]) -> Iterator[list[StayFile]]:
    while batch := list(islice(files, FILES_PER_BATCH)):
        yield batch


def _events(lines: pl.DataFrame, summary: Summary) -> pl.DataFrame:
    named = lines.drop_nulls("variable")
    events = named.group_by("subject_id", "time", "variable").agg(pl.mean("value"))
    counts = {
        "read": lines.height,
        "dropped: no parameter named": lines.height - named.height,
        "merged: repeats at one minute, into their mean": named.height - events.height,
    }
    for outcome, rows in counts.items():
        summary.add("events", outcome, rows)
    return events.cast({"variable": pl.Categorical})


def _subjects(descriptors: pl.DataFrame, files: list[StayFile]) -> pl.DataFrame:
    def known(name: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("variable") == name).first().replace(UNKNOWN, None)

    def named(name: str, levels: dict[int, str]) -> pl.Expr:
        return known(name).replace_strict(levels, default=None, return_dtype=pl.String)

    features = descriptors.group_by("subject_id").agg(
        age=known("Age"),
        sex=named("Gender", SEXES),
        height=known("Height"),
        unit=named("ICUType", ICU_TYPES),
    )
    ids = pl.DataFrame({"subject_id": [file.record_id for file in files]})
    return ids.join(features, "subject_id", "left")


def _with_splits(subjects: pl.DataFrame) -> pl.LazyFrame:
    if subjects.height < 3:  # too few for three splits
        return subjects.lazy()
    splits = splits_in_order(subjects.height, HELD_OUT)
    return subjects.with_columns(split=np.random.default_rng(SPLIT_SEED).permutation(splits)).lazy()
