"""OMOP's persons as subjects, and their deaths."""

import polars as pl

from clef.tables.summary import Pipeline, drop_unless
from clef_recipes.sources.omop.cdm import ID, TEXT, TIME, Cdm, Column
from clef_recipes.sources.omop.vocabulary import Vocabulary

PERSON_ID = {"subject_id": Column("person_id", ID, required=True)}
_FEATURES = {"sex": "gender", "race": "race", "ethnicity": "ethnicity"}


def read_persons(cdm: Cdm) -> pl.DataFrame:
    columns = {
        **PERSON_ID,
        **{part: Column(f"{part}_of_birth", ID) for part in ("year", "month", "day")},
        **{f"{key}_concept": Column(f"{name}_concept_id", ID) for key, name in _FEATURES.items()},
        **{key: Column(f"{name}_source_value", TEXT) for key, name in _FEATURES.items()},
    }

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        subject = pl.col("subject_id")
        return rows.pipe(drop_unless, subject.is_not_null(), "no person").pipe(
            drop_unless, subject.is_first_distinct(), "the same person again"
        )

    return cdm.summary.apply_at_once("person", cdm.read("person", columns).collect(), clean)


def births(persons: pl.DataFrame) -> pl.LazyFrame:
    """`subject_id, time`. A birth with only a year is put in the middle of it."""
    parts = pl.col("year"), pl.col("month").fill_null(7), pl.col("day").fill_null(1)
    time = pl.format("{}-{}-{}", *parts).str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
    return persons.lazy().select("subject_id", time=time)


def static_features(persons: pl.DataFrame, vocabulary: Vocabulary) -> pl.LazyFrame:
    features = persons.select(
        pl.coalesce(vocabulary.look_up(f"{key}_concept", "name"), key).str.to_lowercase().alias(key)
        for key in _FEATURES
    ).with_columns(pl.col("sex").replace({"f": "female", "m": "male"}))
    filled = [column for column in features if column.count()]
    return pl.LazyFrame([persons["subject_id"], *filled])


def read_deaths(cdm: Cdm, *pipelines: Pipeline) -> pl.LazyFrame:
    """`subject_id, time`."""

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        dated = rows.with_columns(time=pl.coalesce("time", "date"))
        return dated.pipe(drop_unless, pl.col("time").is_not_null(), "no date")

    times = {"time": Column("death_datetime", TIME), "date": Column("death_date", TIME)}
    return cdm.read("death", PERSON_ID | times, clean, *pipelines, keep=["subject_id", "time"])
