"""The eICU Collaborative Research Database.

A subject is one unit stay, and its group is the patient. Times are hours from that stay's own
admission to the unit, and are negative before it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.drug_names import FLUSH
from clef.tables.standard import Tables
from clef.tables.summary import Summary, drop_unless, note
from clef_recipes.hospital.conditions import (
    TEXT,
    add_dose,
    add_generic_name,
    adult_weight,
    coded_conditions,
    commonest,
    concat_conditions,
    drop_non_drugs,
    drug_conditions,
    parse_amount,
    sex,
    stay_event,
    with_units,
)
from clef_recipes.hospital.database import Database, count_later_stays
from clef_recipes.hospital.panel import Lab, Labs, chosen_labs, only_unit, parse_results, units_of
from clef_recipes.hospital.vitals import VITAL_UNITS, VITALS, Vitals, in_celsius, is_fahrenheit
from clef_recipes.registry import Demo

DEMO = Demo(
    "https://physionet.org/files/eicu-crd-demo/2.0.1/",
    ("patient", "lab", "medication", "infusiondrug", "treatment", "diagnosis", "pasthistory"),
)
VITALS_TABLES = ("vitalPeriodic", "vitalAperiodic")
STAY = "patientunitstayid"
FOLDER_MARKERS = {"patient"}  # names by which `seqcf build` knows its folder


def recipe(
    raw: str | Path, labs: Labs = (), outcomes: bool = False, vitals: Vitals = False
) -> Tables:
    """The three tables. `labs` holds names from the panel or from `labname`.

    `outcomes` adds `discharge//hospital` and `death//hospital` to the conditions, for cohort
    studies. Forecasting leaves them out, because labs are sometimes filed after either.
    """
    database = Database.open(raw, "eICU", required=("patient", "lab"))
    if vitals:
        database.require_any(VITALS_TABLES, "--vitals")
    stays = _patients(database)
    panel = _chosen_labs(database, labs)
    events = [_labs(database, panel)]
    if vitals:
        events += [_vitals(database, table.lower()) for table in VITALS_TABLES]
    conditions = [
        _medications(database),
        _infusions(database, stays),
        *(read(database) for read in (_treatments, _diagnoses, _history)),
    ]
    return Tables(
        pl.concat(events),
        concat_conditions(*_stay_events(stays, outcomes), *conditions),
        stays.lazy().select("subject_id", group="uniquepid", age="age", sex=sex("gender")),
        summary=database.summary.lines(),
        units=units_of(panel) | (VITAL_UNITS if vitals else {}),
        time_unit="hours",
    )


def cohort_tables(raw: Path, labs: tuple[str, ...]) -> Tables:
    """The tables for `seqcf build`: with outcomes, and with each stay starting in 1970."""
    tables = recipe(raw, labs, outcomes=True)

    def dated(rows: pl.LazyFrame, hours: pl.Expr) -> pl.LazyFrame:
        elapsed = pl.duration(seconds=(hours * 3600).round())
        return rows.with_columns(time=pl.lit(0).cast(pl.Datetime("us")) + elapsed)

    # Past illnesses are entered after admission, but were present before it.
    past_illness, hours = (
        pl.col("code").cast(pl.String).str.starts_with("history//"),
        pl.col("time"),
    )
    backdated = pl.when(past_illness).then(hours.clip(upper_bound=-1 / 60)).otherwise(hours)
    events = dated(with_units(tables), hours)
    return replace(tables, events=events, conditions=dated(tables.conditions, backdated))


def _hours(offset: str) -> pl.Expr:
    return pl.col(offset) / 60


def _place_in_stay(rows: pl.LazyFrame, offset: str) -> pl.LazyFrame:
    placed = pl.col(STAY).is_not_null() & pl.col(offset).is_not_null()
    timed = rows.with_columns(subject_id=STAY, time=_hours(offset))
    return timed.pipe(drop_unless, placed, "no stay or no time")


def _read_text(database: Database, table: str, offset: str, *columns: str) -> pl.LazyFrame:
    """`subject_id`, `time` and these columns as written, from a table of conditions."""
    return database.read(
        table,
        {STAY: pl.Int32, offset: pl.Int32, **dict.fromkeys(columns, TEXT)},
        lambda rows: rows.pipe(_place_in_stay, offset),
        columns=["subject_id", "time", *columns],
    )


def _patients(database: Database) -> pl.DataFrame:
    text = ["uniquepid", "gender", "age", "hospitaldischargestatus"]
    offsets = ["hospitaladmitoffset", "hospitaldischargeoffset"]
    schema = {STAY: pl.Int64, **dict.fromkeys(text, pl.String), **dict.fromkeys(offsets, pl.Int32)}
    age = pl.col("age").str.replace(r">\s*89", "90").cast(pl.Float64, strict=False)

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        noted = rows.pipe(note, pl.col("age").str.starts_with(">"), "age > 89, read as 90")
        return noted.with_columns(subject_id=STAY, age=age)

    weight = {"admissionweight": pl.Float64}
    stays = database.read(
        "patient", schema | weight, clean, defaults=dict.fromkeys(weight)
    ).collect()
    count_later_stays(stays, "uniquepid", database.summary, "patient")
    return stays


def _stay_events(stays: pl.DataFrame, outcomes: bool) -> list[pl.LazyFrame]:
    events = [
        stay_event(stays, "admission", "hospital", _hours("hospitaladmitoffset")),
        stay_event(stays, "admission", "icu", pl.lit(0.0)),
    ]
    if outcomes:
        died = stays.filter(pl.col("hospitaldischargestatus") == "Expired")
        events.append(stay_event(stays, "discharge", "hospital", _hours("hospitaldischargeoffset")))
        events.append(stay_event(died, "death", "hospital", _hours("hospitaldischargeoffset")))
    return events


def _chosen_labs(database: Database, labs: Sequence[str]) -> dict[str, Lab]:
    panel, others = chosen_labs(labs)
    if others:
        columns = dict.fromkeys(["labname", "labmeasurenamesystem"], pl.String)
        present = database.distinct("lab", columns, {"labmeasurenamesystem": None})
        panel |= {name.lower(): _other_lab(present.drop_nulls("labname"), name) for name in others}
    return panel


def _other_lab(present: pl.DataFrame, name: str) -> Lab:
    found = present.filter(pl.col("labname").str.to_lowercase() == name.lower())
    if found.is_empty():
        names = present["labname"].str.to_lowercase().unique().sort()
        raise ClefError(f"eICU has no lab {name!r}. Near it: {nearest(name, names)}.")
    unit = only_unit(found["labmeasurenamesystem"], repr(name))
    return Lab(unit, tuple(found["labname"].unique().sort()), ())


def _labs(database: Database, panel: dict[str, Lab]) -> pl.LazyFrame:
    variables = {labname: name for name, lab in panel.items() for labname in lab.eicu}
    schema = {
        **dict.fromkeys([STAY, "labresultoffset", "labresultrevisedoffset"], pl.Int32),
        **dict.fromkeys(["labname", "labresulttext"], pl.String),
        "labresult": pl.Float64,
    }
    test = pl.col("labname").cast(pl.Enum(list(variables)), strict=False).to_physical()

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.pipe(_place_in_stay, "labresultoffset")
            .with_columns(test=test, revised="labresultrevisedoffset")
            .pipe(drop_unless, pl.col("test").is_not_null(), "not a chosen lab")
            .pipe(parse_results, "labresult", "labresulttext")
            .pipe(note, pl.col("labname") == "bedside glucose", "bedside glucose")
            .pipe(note, pl.col("time") < 0, "before unit admission")
        )

    variable = pl.lit(pl.Series(list(variables.values()), dtype=TEXT)).gather(pl.col("test"))
    return (
        database.read(
            "lab", schema, clean, columns=["subject_id", "time", "test", "value", "revised"]
        )
        .pipe(_stamp_revisions, database.summary)
        .select(pl.col("subject_id").cast(pl.Int64), "time", variable=variable, value="value")
    )


def _stamp_revisions(results: pl.LazyFrame, summary: Summary) -> pl.LazyFrame:
    """A result's first version stays at its time, and a later one moves to when it was entered.

    Few results are revised. Sorted hashes find them in far less memory than grouping would.
    """
    key = ["subject_id", "time", "test"]
    mixed = pl.col("subject_id") * 2.0**26 + pl.col("time") * 60 * 2**8 + pl.col("test")
    # A hash of one number is far quicker than that of a struct, and a collision does no harm.
    hashed = mixed.hash().cast(pl.UInt32, wrap_numerical=True)
    hashes = results.select(hashed).collect().to_series().to_numpy(writable=True)
    hashes.sort()
    shared = pl.Series(hashes[1:][hashes[1:] == hashes[:-1]]).implode()
    rows = results.with_row_index()
    revised, value = pl.col("revised"), pl.col("value")
    suspects = (
        rows.filter(hashed.is_in(shared))
        .collect()
        .with_columns(revised=pl.max_horizontal(_hours("revised"), "time"))
        .sort("revised", "value")
        .with_columns(
            repeated=value.eq_missing(value.shift().over(key)),
            later=revised > revised.min().over(key),
        )
        .filter(pl.col("repeated") | pl.col("later"))
    )
    moved = suspects.filter(~pl.col("repeated")).select("subject_id", "revised", "test", "value")
    summary.add("lab", "dropped: repeated", suspects.height - moved.height)
    summary.add("lab", "a revision, stamped when it was made", moved.height)
    in_place = np.ones(len(hashes), bool)
    in_place[suspects["index"].to_numpy()] = False
    others = rows.filter(pl.lit(pl.Series(in_place)).gather(pl.col("index")))
    return pl.concat([others.select(*key, "value"), moved.rename({"revised": "time"}).lazy()])


def _vitals(database: Database, table: str) -> pl.LazyFrame:
    """A monitor's table has a column for each vital sign, so one row holds several values."""
    cuff = table == "vitalaperiodic"
    signs = {
        column: (name, vital)
        for name, vital in VITALS.items()
        for column in vital.eicu
        if column.startswith("noninvasive") == cuff
    }
    possible = {
        column: pl.col(column).is_between(vital.above, vital.highest, "right")
        for column, (_, vital) in signs.items()
    }

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        if not cuff:
            temperature = pl.col("temperature")
            rows = rows.pipe(note, is_fahrenheit(temperature), "converted from °F")
            rows = rows.with_columns(temperature=in_celsius(temperature))
        impossible = pl.any_horizontal(~check for check in possible.values())
        return (
            rows.pipe(_place_in_stay, "observationoffset")
            .pipe(drop_unless, pl.any_horizontal(possible.values()), "no possible vital sign")
            .pipe(note, impossible, "an impossible value left out")
            .with_columns(pl.when(check).then(column) for column, check in possible.items())
        )

    schema = {STAY: pl.Int32, "observationoffset": pl.Int32, **dict.fromkeys(signs, pl.Float64)}
    rows = database.read(table, schema, clean, columns=["subject_id", "time", *signs])
    return pl.concat(
        rows.drop_nulls(column).select(
            pl.col("subject_id").cast(pl.Int64), "time", variable=pl.lit(name, TEXT), value=column
        )
        for column, (name, _) in signs.items()
    )


def _medication_orders(database: Database) -> pl.LazyFrame:
    """An offset of 0 stands for an unknown time here, as MIT-LCP/eicu-code notes."""
    offsets = ["drugorderoffset", "drugstartoffset", "drugstopoffset"]
    ordered, start, stop = (pl.when(pl.col(offset) != 0).then(offset) for offset in offsets)
    text = ["drugname", "drughiclseqno", "dosage", "drugordercancelled", "prn"]

    def place(orders: pl.LazyFrame) -> pl.LazyFrame:
        withdrawn = (stop < pl.col("offset")).fill_null(False)
        return (
            orders.with_columns(offset=pl.coalesce(start, ordered))
            .pipe(_place_in_stay, "offset")
            .pipe(drop_unless, ~withdrawn, "stopped before it began")
            .pipe(note, start.is_null(), "no start, so stamped when ordered")
        )

    schema = {**dict.fromkeys([STAY, *offsets], pl.Int32), **dict.fromkeys(text, TEXT)}
    defaults = {"drugorderoffset": None, "drugstopoffset": None}
    columns = ["subject_id", "time", *text]
    return database.read("medication", schema, place, columns=columns, defaults=defaults)


def _medications(database: Database) -> pl.LazyFrame:
    dosage = pl.col("dosage").str.splitn(" ", 2).struct
    as_needed = pl.col("prn").eq_missing("Yes")

    def clean(orders: pl.LazyFrame) -> pl.LazyFrame:
        return (
            orders.pipe(add_generic_name, "drugname")
            .pipe(_name_by_hicl)
            .pipe(drop_unless, pl.col("drugordercancelled").ne_missing("Yes"), "order cancelled")
            .pipe(drop_non_drugs)
            .pipe(note, as_needed, "as needed, so with no dose")
            .pipe(add_dose, pl.when(~as_needed).then(parse_amount(dosage[0])), dosage[1])
        )

    rows = _medication_orders(database)
    return drug_conditions(rows, "drug", database.summary, "medication", clean)


def _name_by_hicl(orders: pl.LazyFrame) -> pl.LazyFrame:
    """A blank name becomes the usual one of its HICL code, or else the code itself."""
    names = commonest(orders.filter(pl.col("drug") != FLUSH), "drug", by="drughiclseqno")
    blank, usual, hicl = pl.col("drug").is_null(), pl.col("usual"), pl.col("drughiclseqno")
    return (
        orders.join(names, "drughiclseqno", "left")
        .pipe(note, blank & usual.is_not_null(), "name recovered by HICL code")
        .pipe(note, blank & usual.is_null() & hicl.is_not_null(), "known by HICL code alone")
        .with_columns(drug=pl.coalesce("drug", usual, "hicl " + hicl))
        .drop("usual")
    )


def _infusions(database: Database, stays: pl.DataFrame) -> pl.LazyFrame:
    unit = pl.col("drugname").str.extract(r"\(([^()]*)\)\s*$")

    def clean(infusions: pl.LazyFrame) -> pl.LazyFrame:
        return (
            infusions.pipe(add_generic_name, "drugname")
            .pipe(drop_non_drugs)
            .pipe(add_dose, parse_amount(pl.col("drugrate")), unit)
            .pipe(drop_unless, pl.col("amount").ne_missing(0), "rate of zero")
        )

    on_admission = stays.unique(STAY).select(pl.col(STAY).cast(pl.Int32), "admissionweight")

    def weigh(infusions: pl.LazyFrame) -> pl.LazyFrame:
        weight = pl.coalesce(adult_weight("patientweight"), adult_weight("admissionweight"))
        placed = infusions.pipe(_place_in_stay, "infusionoffset")
        return placed.join(on_admission.lazy(), STAY, "left").with_columns(weight=weight)

    text = {"drugname": TEXT, "drugrate": TEXT}
    schema = {STAY: pl.Int32, "infusionoffset": pl.Int32, "patientweight": pl.Float64, **text}
    columns, defaults = ["subject_id", "time", "weight", *text], {"patientweight": None}
    rows = database.read("infusiondrug", schema, weigh, columns=columns, defaults=defaults)
    return drug_conditions(rows, "infusion", database.summary, "infusiondrug", clean)


def _treatments(database: Database) -> pl.LazyFrame:
    path = pl.col("treatmentstring")

    def clean(treatments: pl.LazyFrame) -> pl.LazyFrame:
        named = treatments.with_columns(name=path, description=_prose(path))
        return named.pipe(drop_unless, path != "", "no name")

    rows = _read_text(database, "treatment", "treatmentoffset", "treatmentstring")
    return coded_conditions(rows, "treatment", database.summary, "treatment", clean)


def _diagnoses(database: Database) -> pl.LazyFrame:
    path, icd = pl.col("diagnosisstring"), pl.col("icd")
    codes = pl.col("icd9code").fill_null("").str.extract_all(r"[^,\s]+")
    illness = _prose(path.str.replace(r"^[^|]*\|[^|]*\|", ""))

    def clean(diagnoses: pl.LazyFrame) -> pl.LazyFrame:
        return (
            diagnoses.pipe(drop_unless, path != "", "no name")
            .with_columns(icd=codes, description=illness)
            .pipe(note, icd.list.len() > 1, "several ICD codes, split")
            .pipe(note, icd.list.len() == 0, "no ICD code, so known by name")
        )

    def split(diagnoses: pl.LazyFrame) -> pl.LazyFrame:
        one_each = diagnoses.explode("icd", empty_as_null=True)
        return one_each.with_columns(name=pl.coalesce(icd, path), system=_icd_system(icd))

    rows = _read_text(database, "diagnosis", "diagnosisoffset", "diagnosisstring", "icd9code")
    return coded_conditions(rows, "diagnosis", database.summary, "diagnosis", clean, split)


def _icd_system(code: pl.Expr) -> pl.Expr:
    """ICD-9's E codes have three digits before the dot, and ICD-10's have two."""
    ninth = code.str.contains(r"^(\d|E\d{3}|V\d\d(\.\d{1,2})?$)")
    return pl.when(ninth).then(pl.lit("ICD9CM")).when(~ninth).then(pl.lit("ICD10CM"))


def _history(database: Database) -> pl.LazyFrame:
    """Past illnesses, from when they were entered."""
    path = pl.col("pasthistorypath").str.extract(r"Organ Systems/[^/]*/(.*)")

    def clean(history: pl.LazyFrame) -> pl.LazyFrame:
        return (
            history.with_columns(name=path.str.to_lowercase().str.replace_all("/", ", "))
            .pipe(drop_unless, pl.col("name").is_not_null(), "not an illness")
            .with_columns(description="history of " + pl.col("name"))
        )

    rows = _read_text(database, "pasthistory", "pasthistoryenteredoffset", "pasthistorypath")
    return coded_conditions(rows, "history", database.summary, "pasthistory", clean)


def _prose(path: pl.Expr) -> pl.Expr:
    return path.str.replace_all("|", ", ", literal=True)
