"""OMOP's records for a cohort study, each under every code that a study might know it by."""

from pathlib import Path

import polars as pl

from clef.tables.standard import Tables
from clef_recipes.ages import add_age
from clef_recipes.sources.omop import persons
from clef_recipes.sources.omop.cdm import TEXT, TIME, Cdm, Column
from clef_recipes.sources.omop.records import (
    CODING,
    DIAGNOSES,
    DRUGS,
    MEASUREMENTS,
    PROCEDURES,
    UNIT_CODING,
    VISITS,
    Records,
    end_of_day_if_date,
    read_records,
)
from clef_recipes.sources.omop.vocabulary import Vocabulary


def cohort_tables(raw: str | Path, _labs: tuple[str, ...] = ()) -> Tables:
    """The three tables, with the recorded dates, deaths, discharges and observation periods."""
    cdm = Cdm.open(raw, required=["person"], vocabulary=None)
    people = persons.read_persons(cdm)
    layouts = MEASUREMENTS, DRUGS, DIAGNOSES, PROCEDURES, VISITS
    labs, drugs, *others, visits = tables = [read_records(cdm, layout) for layout in layouts]
    vocabulary = Vocabulary.read(
        cdm, [people, *(records.codings for records in tables)], drugs.codings["concept"]
    )

    units = labs.codings.select(*UNIT_CODING, unit=vocabulary.unit()).unique(UNIT_CODING)
    events = _under_every_code(labs, vocabulary).join(units.lazy(), UNIT_CODING)
    stays = _under_every_code(visits, vocabulary)
    discharges = stays.filter(pl.col("end") > pl.col("time")).with_columns(
        pl.col("code").str.replace("^visit", "discharge"), time="end"
    )
    periods = _observation_periods(cdm)
    last_moment = end_of_day_if_date("time")
    parts = [
        *(_under_every_code(records, vocabulary) for records in (drugs, *others)),
        stays,
        discharges,
        _marked(persons.read_deaths(cdm), "death", last_moment),
        _marked(periods, "observation//start", pl.col("start")),
        _marked(periods, "observation//end", last_moment),
    ]
    conditions = pl.concat(part.select("subject_id", "time", "code", "system") for part in parts)
    first = pl.concat(records.rows.select("subject_id", "time") for records in tables)
    subjects = persons.static_features(people, vocabulary)
    subjects = subjects.join(people.lazy().select("subject_id", year_of_birth="year"), "subject_id")
    return Tables(
        events.select("subject_id", "time", "value", "unit", "system", "operator", variable="code"),
        conditions.with_columns(value=pl.lit(None, pl.Float64)),
        add_age(subjects, persons.births(people), first),
        summary=cdm.summary.lines(),
    )


def _under_every_code(records: Records, vocabulary: Vocabulary) -> pl.LazyFrame:
    """Each row by its name, its standard code, its concept's id and its source code.

    A drug also comes under the name, code and id of each of its ingredients.
    """
    codings, no_system = records.codings, pl.lit(None, TEXT)

    def spellings(rows: pl.DataFrame, concept: str) -> list[pl.DataFrame]:
        own_id = pl.when(pl.col(concept) != 0).then(concept).cast(TEXT)
        code, system, name = (vocabulary.look_up(concept, c) for c in ("code", "system", "name"))
        return [
            rows.select(*CODING, code=code, system=system),
            rows.select(*CODING, code=own_id, system=pl.lit("OMOP")),
            rows.select(*CODING, code=name.str.to_lowercase(), system=no_system),
        ]

    written = pl.col("source").cast(TEXT).str.strip_chars()
    has_source = (written != "") & ((pl.col("concept") == 0) | (records.layout is not VISITS))
    codes = pl.concat(
        [
            *spellings(codings, "concept"),
            *spellings(codings, "source_concept"),
            *spellings(codings.join(vocabulary.ingredients, "concept"), "ingredient"),
            codings.filter(has_source).select(
                *CODING, code=written, system=vocabulary.look_up("source_concept", "system")
            ),
        ]
    )
    codes = codes.drop_nulls("code").unique([*CODING, "code"], keep="first")
    codes = codes.with_columns(code=f"{records.layout.kind}//" + pl.col("code"))
    return records.rows.join(codes.lazy(), CODING, build_side="force_right")


def _observation_periods(cdm: Cdm) -> pl.LazyFrame:
    columns = {
        **persons.PERSON_ID,
        "start": Column("observation_period_start_date", TIME, required=True),
        "time": Column("observation_period_end_date", TIME, required=True),
    }
    return cdm.read("observation_period", columns)


def _marked(rows: pl.LazyFrame, code: str, time: pl.Expr) -> pl.LazyFrame:
    return rows.with_columns(time=time, code=pl.lit(code), system=pl.lit(None, TEXT))
