"""The eICU Collaborative Research Database.

A subject is one unit stay, and its group is the patient. Times are hours from that stay's own
admission to the unit, and are negative before it.
"""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from clef.data.tables import Tables
from clef.errors import ClefError, nearest
from clef_recipes.conditions import coded, dosed, number_in, real_drugs, sex, stay_event, with_drug
from clef_recipes.database import Database, Schema
from clef_recipes.funnel import Funnel, summary_of
from clef_recipes.panel import chosen_labs, with_results

STAY = "patientunitstayid"


def recipe(raw: str | Path, labs: Sequence[str] = (), outcomes: bool = False) -> Tables:
    """The three tables. `labs` holds names from the panel or from `labname`.

    `outcomes` adds `discharge//hospital` and `death//hospital` to the conditions, for cohort
    studies. Forecasting leaves them out, because labs are sometimes filed after either.
    """
    database = Database.open(raw, "eICU", required=("patient", "lab"))
    patients = _patients(database)
    results = _labs(database, labs)
    orders, infusions = _medications(database), _infusions(database)
    treatments, diagnoses, history = _treatments(database), _diagnoses(database), _history(database)
    conditions = [
        *_stay_events(patients.rows, outcomes),
        dosed(orders.rows, "drug"),
        dosed(infusions.rows, "infusion"),
        coded(treatments.rows, "treatment", pl.col("treatmentstring"), _prose("treatmentstring")),
        _diagnosis_codes(diagnoses.rows),
        coded(history.rows, "history", pl.col("item"), "history of " + pl.col("item")),
    ]
    return Tables(
        results.rows,
        pl.concat(conditions),
        patients.rows.select("subject_id", "age", group="uniquepid", sex=sex(pl.col("gender"))),
        summary=summary_of(patients, results, orders, infusions, treatments, diagnoses, history),
    )


def _hours(offset: str) -> pl.Expr:
    return pl.col(offset) / 60


def _timed(database: Database, table: str, offset: str, columns: Schema) -> Funnel:
    rows = database.scan(table, {STAY: pl.Int64, offset: pl.Int32, **columns})
    rows = rows.select(*columns, subject_id=STAY, time=_hours(offset))
    timed = pl.col("time").is_not_null() & pl.col("subject_id").is_not_null()
    return Funnel.of(table, rows).keep(timed, "no stay or no time")


def _patients(database: Database) -> Funnel:
    text = ["uniquepid", "gender", "age", "hospitaldischargestatus"]
    offsets = ["hospitaladmitoffset", "hospitaldischargeoffset"]
    schema = {STAY: pl.Int64, **dict.fromkeys(text, pl.String), **dict.fromkeys(offsets, pl.Int32)}
    age = pl.col("age").str.replace(r">\s*89", "90").cast(pl.Float64, strict=False)
    return (
        Funnel.of("patient", database.scan("patient", schema).rename({STAY: "subject_id"}))
        .note("later stays, grouped with the first", pl.len() - pl.col("uniquepid").n_unique())
        .note("age > 89, read as 90", pl.col("age").str.starts_with(">").sum())
        .add(age=age)
    )


def _stay_events(patients: pl.LazyFrame, outcomes: bool) -> list[pl.LazyFrame]:
    events = [
        stay_event(patients, "admission", "hospital", _hours("hospitaladmitoffset")),
        stay_event(patients, "admission", "icu", pl.lit(0.0)),
    ]
    if outcomes:
        died = patients.filter(pl.col("hospitaldischargestatus") == "Expired")
        events.append(
            stay_event(patients, "discharge", "hospital", _hours("hospitaldischargeoffset"))
        )
        events.append(stay_event(died, "death", "hospital", _hours("hospitaldischargeoffset")))
    return events


def _labs(database: Database, labs: Sequence[str]) -> Funnel:
    variables = _variables_by_labname(database, labs)
    columns = {
        "labname": pl.String,
        "labresult": pl.Float64,
        "labresulttext": pl.String,
        "labresultrevisedoffset": pl.Int32,
    }
    results = (
        _timed(database, "lab", "labresultoffset", columns)
        .add(test=pl.col("labname").cast(pl.Enum(list(variables)), strict=False))
        .keep(pl.col("test").is_not_null(), "not a chosen lab")
    )
    results = with_results(results, "labresult", "labresulttext")
    results = (
        results.narrow(_latest_revisions(results.rows), "revised later, or repeated")
        .note("before unit admission", (pl.col("time") < 0).sum())
        .add(variable=pl.col("test").replace_strict(variables, return_dtype=pl.String))
    )
    if "bedside glucose" in variables:
        results = results.note("bedside glucose", (pl.col("test") == "bedside glucose").sum())
    return results.then(results.rows.select("subject_id", "time", "variable", "value"))


def _variables_by_labname(database: Database, labs: Sequence[str]) -> dict[str, str]:
    panel, others = chosen_labs(list(labs))
    variables = {labname: name for name, lab in panel.items() for labname in lab.eicu}
    if others:
        present = database.scan("lab", {"labname": pl.String}).drop_nulls().unique().collect()
        spelled = {labname.lower(): labname for labname in present["labname"]}
        for name in others:
            if name.lower() not in spelled:
                raise ClefError(f"eICU has no lab {name!r}. Near it: {nearest(name, spelled)}.")
            variables[spelled[name.lower()]] = name.lower()
    return variables


def _latest_revisions(results: pl.LazyFrame) -> pl.LazyFrame:
    revised = pl.col("labresultrevisedoffset").fill_null(-(2**31))
    return results.group_by("subject_id", "time", "test").agg(pl.col("value").max_by(revised))


def _medications(database: Database) -> Funnel:
    text = dict.fromkeys(["drugname", "dosage", "drugordercancelled", "prn"], pl.String)
    orders = _timed(database, "medication", "drugstartoffset", {"drughiclseqno": pl.Int32, **text})
    orders = with_drug(orders, "drugname")
    by_code = (
        orders.rows.filter(pl.col("drug") != "flush")
        .group_by("drughiclseqno", "drug")
        .len()
        .group_by("drughiclseqno")
        .agg(by_code=pl.col("drug").sort_by("len", "drug").last())
    )
    code_alone = "hicl " + pl.col("drughiclseqno").cast(pl.String)
    unnamed = pl.col("drug").is_null()
    dosage = pl.col("dosage").str.splitn(" ", 2).struct
    as_needed = pl.col("prn").eq_missing("Yes")
    orders = (
        orders.then(orders.rows.join(by_code, "drughiclseqno", "left", build_side="force_right"))
        .keep(pl.col("drugordercancelled").ne_missing("Yes"), "order cancelled")
        .note("name recovered by HICL code", (unnamed & pl.col("by_code").is_not_null()).sum())
        .add(drug=pl.coalesce("drug", "by_code", code_alone))
    )
    return (
        real_drugs(orders)
        .note("known by HICL code alone", pl.col("drug").str.starts_with("hicl ").sum())
        .note("as needed, so with no dose", as_needed.sum())
        .add(amount=pl.when(~as_needed).then(number_in(dosage[0])), unit=dosage[1])
    )


def _infusions(database: Database) -> Funnel:
    columns = {"drugname": pl.String, "drugrate": pl.String}
    infusions = _timed(database, "infusiondrug", "infusionoffset", columns)
    return (
        real_drugs(with_drug(infusions, "drugname"))
        .add(amount=number_in(pl.col("drugrate")))
        .keep(pl.col("amount").ne_missing(0), "rate of zero")
        .add(unit=pl.col("drugname").str.extract(r"\(([^()]*)\)\s*$"))
    )


def _treatments(database: Database) -> Funnel:
    treatments = _timed(database, "treatment", "treatmentoffset", {"treatmentstring": pl.String})
    return treatments.keep(pl.col("treatmentstring") != "", "no name")


def _diagnoses(database: Database) -> Funnel:
    columns = {"diagnosisstring": pl.String, "icd9code": pl.String}
    return (
        _timed(database, "diagnosis", "diagnosisoffset", columns)
        .keep(pl.col("diagnosisstring") != "", "no name")
        .note("several ICD codes, split", pl.col("icd9code").str.contains(",").sum())
        .note("no ICD code, so known by name", pl.col("icd9code").fill_null("").eq("").sum())
    )


def _diagnosis_codes(diagnoses: pl.LazyFrame) -> pl.LazyFrame:
    codes = pl.col("icd9code").str.extract_all(r"[^,\s]+")
    split = diagnoses.with_columns(codes).explode("icd9code", empty_as_null=True)
    illness = _prose("diagnosisstring").str.replace(r"^[^,]*, [^,]*, ", "")
    return coded(split, "diagnosis", pl.coalesce("icd9code", "diagnosisstring"), illness)


def _history(database: Database) -> Funnel:
    """Past illnesses, from when they were entered."""
    columns = {"pasthistorypath": pl.String}
    item = pl.col("pasthistorypath").str.extract(r"Organ Systems/[^/]*/(.*)")
    return (
        _timed(database, "pasthistory", "pasthistoryenteredoffset", columns)
        .add(item=item.str.to_lowercase().str.replace_all("/", ", "))
        .keep(pl.col("item").is_not_null(), "not an illness")
    )


def _prose(path: str) -> pl.Expr:
    return pl.col(path).str.replace_all("|", ", ", literal=True)
