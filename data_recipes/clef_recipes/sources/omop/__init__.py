"""The OMOP Common Data Model, versions 5.3 and 5.4. A subject is one person."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl

from clef.tables.standard import Tables
from clef.tables.summary import Pipeline, drop_unless, note
from clef_recipes.ages import add_age
from clef_recipes.cli_option import CliOption
from clef_recipes.sources.omop import persons
from clef_recipes.sources.omop.cdm import NUMBER, TIME, Cdm
from clef_recipes.sources.omop.cohort import cohort_tables
from clef_recipes.sources.omop.drugs import add_dose, add_end, by_ingredient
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
    is_date_only,
    read_records,
    stamp_dates,
)
from clef_recipes.sources.omop.variables import choose_variables
from clef_recipes.sources.omop.vocabulary import Vocabulary
from clef_recipes.variable_choice import DEFAULT_VARIABLES, Top

__all__ = ["cohort_tables", "recipe"]

log = logging.getLogger(__name__)

RAW_HELP = "The folder of the CDM's tables."
FOLDER_MARKERS = {"person"}  # names by which `seqcf build` knows its folder
_CONDITION_COLUMNS = ["subject_id", "time", "code", "description"]
# Concepts of a diagnosis's status: plain, primary and secondary.
_ADMISSION_DIAGNOSES, _DISCHARGE_DIAGNOSES = [32890, 32901, 32907], [32896, 32903, 32909]


def recipe(
    raw: str | Path,
    variables: Annotated[
        Sequence[str],
        CliOption(
            "A measurement to forecast, by its name, LOINC code, concept id or source value; "
            "repeat it for more.",
            flag="--variable",
        ),
    ] = (),
    top: Top = DEFAULT_VARIABLES,
    vocabulary: Annotated[
        Path | None,
        CliOption(
            "The folder of CONCEPT, CONCEPT_ANCESTOR and DRUG_STRENGTH.",
            shown_default="beside the other tables",
        ),
    ] = None,
) -> Tables:
    """The three tables. The measurements in `variables`, or the `top` most repeated, are events.

    Deaths and the ends of visits are left out, because they are outcomes.
    """
    cdm = Cdm.open(raw, ["person", "measurement"], vocabulary)
    people = persons.read_persons(cdm)
    layouts = MEASUREMENTS, DRUGS, DIAGNOSES, PROCEDURES, VISITS
    tables = [read_records(cdm, layout) for layout in layouts]
    labs, drugs, diagnoses, procedures, visits = tables
    names = Vocabulary.read(
        cdm, [people, *(records.codings for records in tables)], drugs.codings["concept"]
    )
    persons.read_deaths(cdm, lambda rows: drop_unless(rows, pl.lit(False), "it would leak"))

    chosen = choose_variables(labs, names, variables, top)
    # Where every measurement has only a date, a condition already misses those of its own day.
    stamp: Pipeline = stamp_dates if chosen["timed"].sum() else lambda rows: rows
    events = _events(cdm, labs, chosen, stamp)
    stays = visits.rows.filter(pl.col("end") > pl.col("time")).select(
        "visit", admitted="time", discharged=end_of_day_if_date("end")
    )
    diagnoses = replace(
        diagnoses,
        rows=diagnoses.rows.join(stays.unique("visit"), "visit", "left", build_side="force_right"),
    )
    conditions = [
        _drugs(cdm, drugs, names, stamp),
        _conditions(cdm, diagnoses, names, partial(_stamp_diagnoses, stamp=stamp)),
        _conditions(cdm, procedures, names, stamp),
        _conditions(cdm, visits, names, stamp),
    ]
    subjects = add_age(persons.static_features(people, names), persons.births(people), events)
    return Tables(events, pl.concat(conditions), subjects, summary=cdm.summary.lines())


def _events(cdm: Cdm, labs: Records, chosen: pl.DataFrame, stamp: Pipeline) -> pl.LazyFrame:
    keys = [*CODING, *UNIT_CODING]
    named = chosen.select(
        *keys, "midnight_is_a_date", pl.col("variable", "unit").cast(pl.Categorical)
    )

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.join(named.lazy(), keys, "left")
            .pipe(drop_unless, pl.col("variable").is_not_null(), "not one of the variables")
            .pipe(stamp)
        )

    return labs.refine(cdm, clean, columns=["subject_id", "time", "variable", "value", "unit"])


def _coded(codings: pl.DataFrame, kind: str) -> pl.LazyFrame:
    """Add the `code` and `description` that go with each `name`."""
    code = f"{kind}//" + pl.col("name").str.to_lowercase()
    coded = codings.with_columns(code=code, description="name")
    return coded.with_columns(pl.col("^(code|description|unit)$").cast(pl.Categorical)).lazy()


def _conditions(cdm: Cdm, records: Records, names: Vocabulary, stamp: Pipeline) -> pl.LazyFrame:
    coded = _coded(records.codings.with_columns(name=names.name()), records.layout.kind)
    rows = records.refine(
        cdm, lambda rows: rows.join(coded, CODING).pipe(stamp), columns=_CONDITION_COLUMNS
    )
    return rows.with_columns(
        value=pl.lit(None, NUMBER), unit=pl.lit(None, pl.Categorical), end=pl.lit(None, TIME)
    )


def _drugs(cdm: Cdm, drugs: Records, names: Vocabulary, stamp: Pipeline) -> pl.LazyFrame:
    if drugs.codings.height and names.ingredients.is_empty():
        log.info(
            "Without CONCEPT_ANCESTOR or DRUG_STRENGTH, each drug product has a code of its own, "
            "and its quantity is its dose."
        )
    ingredients = by_ingredient(drugs.codings, names)
    further = int(ingredients.filter("further")["rows"].sum())
    cdm.summary.add(drugs.layout.table, "added: further ingredients of a combination", further)
    coded = _coded(ingredients, drugs.layout.kind)

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        dosed = rows.join(coded, [*CODING, "dose_unit"]).pipe(add_end).pipe(add_dose).pipe(stamp)
        return dosed.with_columns(end=pl.when(pl.col("end") > pl.col("time")).then("end"))

    return drugs.refine(cdm, clean, columns=[*_CONDITION_COLUMNS, "value", "unit", "end"])


def _stamp_diagnoses(rows: pl.LazyFrame, stamp: Pipeline) -> pl.LazyFrame:
    """Billing codes are assigned at discharge, though the CDM dates them at the visit's start."""
    time, status, admitted = pl.col("time"), pl.col("status").fill_null(0), pl.col("admitted")
    at_start = (time == admitted) | (is_date_only() & (time.dt.date() == admitted.dt.date()))
    billed = status.is_in(_DISCHARGE_DIAGNOSES) | (at_start & ~status.is_in(_ADMISSION_DIAGNOSES))
    known = pl.when(billed).then("discharged")
    moved = pl.col("known") > time
    return (
        rows.with_columns(known=known)
        .pipe(stamp)
        .pipe(note, moved, "known only at discharge, so stamped then")
        .with_columns(time=pl.max_horizontal("time", "known"))
    )
