"""MIMIC-IV.

A subject is one hospital admission, and its group is the patient. Times are hours from
admission, because MIMIC shifts each patient's dates and only gaps mean anything.
"""

from datetime import timedelta
from pathlib import Path

import polars as pl

from clef.tables.standard import Tables
from clef.tables.summary import Pipeline, drop_unless, note
from clef_recipes.hospital.conditions import (
    TEXT,
    coded_conditions,
    concat_conditions,
    sex,
    stay_event,
    with_units,
)
from clef_recipes.hospital.database import Database, count_later_stays
from clef_recipes.hospital.panel import Labs, units_of
from clef_recipes.hospital.vitals import VITAL_UNITS, Vitals
from clef_recipes.registry import Demo
from clef_recipes.sources.mimic.drugs import doses_and_infusions
from clef_recipes.sources.mimic.measurements import find_labs, read_labs, read_vitals
from clef_recipes.sources.mimic.stays import (
    IDS,
    TIME,
    hours,
    place_in_stay,
    rename_ids,
)

DEMO = Demo(
    "https://physionet.org/files/mimic-iv-demo/2.2/",
    (
        *("hosp/patients", "hosp/admissions", "hosp/labevents", "hosp/d_labitems", "hosp/emar"),
        *("hosp/prescriptions", "hosp/diagnoses_icd", "hosp/d_icd_diagnoses"),
        *("hosp/procedures_icd", "hosp/d_icd_procedures", "icu/inputevents", "icu/d_items"),
    ),
)
VITALS_TABLES = ("icu/chartevents",)
BLOCK_BYTES = 12 << 20  # few rows of a block are kept, and each block has a fixed cost
_ICD = {"icd_code": TEXT, "icd_version": TEXT}
_BILLED = ("subject_id", "time", *_ICD)
FOLDER_MARKERS = {"hosp", "admissions"}  # names by which `seqcf build` knows its folder


def recipe(
    raw: str | Path, labs: Labs = (), outcomes: bool = False, vitals: Vitals = False
) -> Tables:
    """The three tables. `labs` holds names from the panel, or `d_labitems` labels or itemids.

    `outcomes` adds `discharge//hospital`, `death//hospital` and `death//after discharge` to the
    conditions, for cohort studies. Forecasting leaves them out, because labs are sometimes filed
    after them.
    """
    database = Database.open(raw, "MIMIC-IV", ("patients", "admissions", "labevents"), BLOCK_BYTES)
    if vitals:
        database.require_any(VITALS_TABLES, "--vitals")
    stays = _admissions(database).sort("dischtime", "subject_id")
    panel = find_labs(database, labs)
    events = [read_labs(database, stays, panel)]
    if vitals:
        events.append(read_vitals(database, stays, with_glucose="glucose" in panel))
    conditions = concat_conditions(
        *_stay_events(stays, outcomes),
        *doses_and_infusions(database, stays),
        _diagnoses(database, stays),
        _procedures(database, stays),
    )
    return Tables(
        pl.concat(events),
        conditions,
        stays.lazy().select(
            "subject_id", pl.col("patient").cast(pl.String).alias("group"), "age", "sex"
        ),
        summary=database.summary.lines(),
        units=units_of(panel) | (VITAL_UNITS if vitals else {}),
        time_unit="hours",
    )


def cohort_tables(raw: Path, labs: tuple[str, ...]) -> Tables:
    """The tables for `seqcf build`: with outcomes, and a subject for all of a patient's stays."""
    tables = recipe(raw, labs, outcomes=True)
    stays = tables.subjects.join(stay_starts(raw), on="subject_id").collect().lazy()
    patient = pl.col("group").cast(pl.Int64)
    time = pl.col("start") + pl.duration(seconds=(pl.col("time") * 3600).round())

    def by_patient(rows: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
        joined = rows.join(stays, on="subject_id", build_side="force_right")
        return joined.select(*columns, "value", "unit", subject_id=patient, time=time)

    first_stays = stays.sort("start").unique("group", keep="first")
    return Tables(
        by_patient(with_units(tables), "variable"),
        by_patient(tables.conditions, "code", "system"),
        first_stays.select("age", "sex", subject_id=patient),
        units=tables.units,
    )


def stay_starts(raw: str | Path) -> pl.LazyFrame:
    """`subject_id, start`: each admission's time zero, to put a patient's stays on one clock."""
    database = Database.open(raw, "MIMIC-IV", required=("patients", "admissions"))
    return _admissions(database).lazy().select("subject_id", start="admittime")


def _admissions(database: Database) -> pl.DataFrame:
    anchors = {"anchor_age": pl.Float64, "anchor_year": pl.Int32}
    patients = database.distinct(
        "patients",
        {"subject_id": pl.Int64, "gender": pl.String, "dod": TIME, **anchors},
        defaults={"dod": None},
    )
    age = pl.col("anchor_age") + pl.col("admittime").dt.year() - pl.col("anchor_year")
    timed = pl.col("admittime").is_not_null() & pl.col("dischtime").is_not_null()

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.join(patients.lazy(), "subject_id", "left")
            .pipe(rename_ids)
            .pipe(drop_unless, timed, "no time")
            .with_columns(age=age, sex=sex("gender"))
        )

    times = dict.fromkeys(["admittime", "dischtime", "deathtime"], TIME)
    schema = {**IDS, "hospital_expire_flag": pl.Int8, **times}
    stays = database.read("admissions", schema, clean).collect()
    count_later_stays(stays, "patient", database.summary, "admissions")
    return stays


def _stay_events(stays: pl.DataFrame, outcomes: bool) -> list[pl.LazyFrame]:
    events = [stay_event(stays, "admission", "hospital", pl.lit(0.0))]
    if outcomes:
        died = stays.filter(pl.col("hospital_expire_flag") == 1)
        death = hours(pl.coalesce("deathtime", "dischtime"))
        events.append(stay_event(stays, "discharge", "hospital", hours(pl.col("dischtime"))))
        events.append(stay_event(died, "death", "hospital", death))
        events.append(_deaths_after_discharge(stays))
    return events


def _deaths_after_discharge(stays: pl.DataFrame) -> pl.LazyFrame:
    """From `dod`, a date, which MIMIC-IV has for up to a year after a patient's last discharge."""
    survived = ~pl.col("hospital_expire_flag").eq_missing(1).any().over("patient")
    last = stays.filter(survived, pl.col("dod").is_not_null()).unique("patient", keep="last")
    time = hours(pl.max_horizontal("dod", "dischtime"))
    deaths = stay_event(last, "death", "after discharge", time)
    return deaths.with_columns(description=pl.lit("death after discharge", TEXT))


def _diagnoses(database: Database, stays: pl.DataFrame) -> pl.LazyFrame:
    def stamp(rows: pl.LazyFrame) -> pl.LazyFrame:
        placed = rows.pipe(place_in_stay, stays, pl.col("dischtime"))
        return placed.pipe(note, pl.lit(True), "stamped at discharge")

    rows = database.read("diagnoses_icd", {**IDS, **_ICD}, stamp, columns=_BILLED)
    describe = _icd_titles(database, "d_icd_diagnoses", _dotted_diagnosis(), ("ICD9CM", "ICD10CM"))
    return coded_conditions(rows, "diagnosis", database.summary, "diagnoses_icd", describe)


def _procedures(database: Database, stays: pl.DataFrame) -> pl.LazyFrame:
    """A procedure has only a date, so it counts from the end of that day."""
    end_of_day = pl.min_horizontal(pl.col("chartdate") + timedelta(days=1), "dischtime")

    def stamp(rows: pl.LazyFrame) -> pl.LazyFrame:
        placed = rows.pipe(place_in_stay, stays, end_of_day)
        return placed.pipe(note, pl.lit(True), "stamped at the end of the day")

    schema = {**IDS, **_ICD, "chartdate": TIME}
    rows = database.read("procedures_icd", schema, stamp, columns=_BILLED)
    describe = _icd_titles(
        database, "d_icd_procedures", _dotted_procedure(), ("ICD9Proc", "ICD10PCS")
    )
    return coded_conditions(rows, "procedure", database.summary, "procedures_icd", describe)


def _icd_titles(
    database: Database, dictionary: str, name: pl.Expr, systems: tuple[str, str]
) -> Pipeline:
    """The pipeline that adds each code's `name`, `system`, and title as the `description`."""
    system = pl.col("icd_version").replace_strict(["9", "10"], systems, default=None)
    code = pl.col("icd_code").str.strip_chars()
    titles = database.distinct(dictionary, dict.fromkeys([*_ICD, "long_title"], pl.String))
    return lambda texts: (
        texts.with_columns(code)
        .pipe(drop_unless, pl.col("icd_code") != "", "no code")
        .join(titles.lazy().with_columns(code), list(_ICD), "left")
        .with_columns(name=name, system=system, description="long_title")
    )


def _dotted_diagnosis() -> pl.Expr:
    """As eICU writes them: E119 is E11.9, and ICD-9's external cause E8490 is E849.0."""
    code = pl.col("icd_code")
    external = (pl.col("icd_version") == "9") & code.str.starts_with("E")
    return pl.when(external).then(_dot_after(4)).otherwise(_dot_after(3))


def _dotted_procedure() -> pl.Expr:
    return pl.when(pl.col("icd_version") == "9").then(_dot_after(2)).otherwise("icd_code")


def _dot_after(length: int) -> pl.Expr:
    return pl.col("icd_code").str.replace(rf"^(\w{{{length}}})(\w+)$", "${1}.${2}")
