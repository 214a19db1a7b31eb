"""The eICU Collaborative Research Database.

A subject is one unit stay, and its group is the patient. Times are hours from that stay's own
admission to the unit, and are negative before it.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from clef.data.tables import Tables
from clef.errors import ClefError, nearest
from clef_recipes.conditions import (
    DOSE_COLUMNS,
    TEXT,
    coded,
    commonest,
    derive,
    dosed,
    number_in,
    real_drugs,
    sex,
    stay_event,
    with_drug,
)
from clef_recipes.database import Database, Schema
from clef_recipes.drug_names import FLUSH
from clef_recipes.funnel import Sifted, summary_of
from clef_recipes.panel import chosen_labs, with_results

STAY = "patientunitstayid"


def recipe(raw: str | Path, labs: Sequence[str] = (), outcomes: bool = False) -> Tables:
    """The three tables. `labs` holds names from the panel or from `labname`.

    `outcomes` adds `discharge//hospital` and `death//hospital` to the conditions, for cohort
    studies. Forecasting leaves them out, because labs are sometimes filed after either.
    """
    database = Database.open(raw, "eICU", required=("patient", "lab"))
    patients = _patients(database)
    variables = _variables_by_labname(database, labs)
    results = _labs(database, list(variables))
    events = results.rows.lazy().select(
        pl.col("subject_id").cast(pl.Int64),
        time=_hours("offset"),
        variable=pl.col("test").replace_strict(variables, return_dtype=pl.String),
        value="value",
    )
    orders, infusions = _medications(database), _infusions(database)
    treatments, diagnoses, history = _treatments(database), _diagnoses(database), _history(database)
    treatment = pl.col("treatmentstring")
    conditions = [
        *_stay_events(patients.rows, outcomes),
        dosed(orders.rows, "drug"),
        dosed(infusions.rows, "infusion"),
        coded(treatments.rows, "treatment", treatment, _prose(treatment)),
        _diagnosis_codes(diagnoses.rows),
        coded(history.rows, "history", pl.col("item"), "history of " + pl.col("item")),
    ]
    return Tables(
        events,
        pl.concat(conditions),
        patients.rows.lazy().select("subject_id", group="uniquepid", age="age", sex=sex("gender")),
        summary=summary_of(patients, results, orders, infusions, treatments, diagnoses, history),
    )


def _hours(offset: str) -> pl.Expr:
    return pl.col(offset) / 60


def _timed(
    database: Database, table: str, offset: str, columns: Schema, steps: Callable[[Sifted], Sifted]
) -> Sifted:
    """Stream a table through `steps`, with `subject_id`, `offset` and `time` for each row."""
    known = pl.col(STAY).is_not_null() & pl.col(offset).is_not_null()
    keys = {"subject_id": pl.col(STAY), "offset": pl.col(offset), "time": _hours(offset)}
    schema = {STAY: pl.Int32, offset: pl.Int32, **columns}
    return database.sift(
        table, schema, lambda batch: steps(batch.keep(known, "no stay or no time").add(**keys))
    )


def _patients(database: Database) -> Sifted:
    text = ["uniquepid", "gender", "age", "hospitaldischargestatus"]
    offsets = ["hospitaladmitoffset", "hospitaldischargeoffset"]
    schema = {STAY: pl.Int64, **dict.fromkeys(text, pl.String), **dict.fromkeys(offsets, pl.Int32)}
    age = pl.col("age").str.replace(r">\s*89", "90").cast(pl.Float64, strict=False)
    return (
        database.sift("patient", schema, lambda batch: batch.add(subject_id=pl.col(STAY)))
        .note("later stays, grouped with the first", pl.len() - pl.col("uniquepid").n_unique())
        .note("age > 89, read as 90", pl.col("age").str.starts_with(">").sum())
        .add(age=age)
    )


def _stay_events(patients: pl.DataFrame, outcomes: bool) -> list[pl.LazyFrame]:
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


def _labs(database: Database, labnames: list[str]) -> Sifted:
    columns = {
        "labname": pl.String,
        "labresult": pl.Float64,
        "labresulttext": pl.String,
        "labresultrevisedoffset": pl.Int32,
    }

    def chosen_results(batch: Sifted) -> Sifted:
        tests = batch.add(test=pl.col("labname").cast(pl.Enum(labnames), strict=False))
        chosen = tests.keep(pl.col("test").is_not_null(), "not a chosen lab")
        results = with_results(chosen, "labresult", "labresulttext")
        return results.select("subject_id", "offset", "test", "value", "labresultrevisedoffset")

    results = _timed(database, "lab", "labresultoffset", columns, chosen_results)
    results = results.narrow(_latest_revisions(results.rows), "revised later, or repeated")
    if "bedside glucose" in labnames:
        results = results.note("bedside glucose", (pl.col("test") == "bedside glucose").sum())
    return results.note("before unit admission", (pl.col("offset") < 0).sum())


def _variables_by_labname(database: Database, labs: Sequence[str]) -> dict[str, str]:
    panel, others = chosen_labs(list(labs))
    variables = {labname: name for name, lab in panel.items() for labname in lab.eicu}
    if others:
        present = database.read("lab", {"labname": TEXT}).drop_nulls().unique()
        spelled = {labname.lower(): labname for labname in present["labname"]}
        for name in others:
            if name.lower() not in spelled:
                raise ClefError(f"eICU has no lab {name!r}. Near it: {nearest(name, spelled)}.")
            variables[spelled[name.lower()]] = name.lower()
    return variables


def _latest_revisions(results: pl.DataFrame) -> pl.DataFrame:
    """Few results are revised. Sorted hashes find them in far less memory than grouping would."""
    key = ["subject_id", "offset", "test"]
    hashes = results.select(key).hash_rows()
    ordered = np.sort(hashes.to_numpy())
    shared = hashes.is_in(pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).implode())
    revisions = results.filter(shared).sort("labresultrevisedoffset", "value")
    others = results.drop("labresultrevisedoffset")
    return others.filter(~shared).vstack(revisions.unique(key, keep="last").select(others.columns))


def _medications(database: Database) -> Sifted:
    columns = dict.fromkeys(
        ["drugname", "drughiclseqno", "dosage", "drugordercancelled", "prn"], TEXT
    )
    dosage = pl.col("dosage").str.splitn(" ", 2).struct
    as_needed = pl.col("prn").eq_missing("Yes")

    def active(batch: Sifted) -> Sifted:
        named = with_drug(batch, "drugname")
        doses = named.then(
            derive(named.rows, "dosage", amount=number_in(dosage[0]), unit=dosage[1])
        )
        kept = ["drug", "unit", "drughiclseqno", "drugordercancelled", "prn"]
        return doses.select("subject_id", "time", pl.when(~as_needed).then("amount"), *kept)

    orders = _timed(database, "medication", "drugstartoffset", columns, active)
    names = commonest(orders.rows.filter(pl.col("drug") != FLUSH), "drug", by="drughiclseqno")
    rows = orders.rows.join(names, "drughiclseqno", "left")
    rows = derive(rows, "drughiclseqno", code_alone="hicl " + pl.col("drughiclseqno"))
    unnamed = pl.col("drug").is_null()
    orders = (
        orders.then(rows)
        .keep(pl.col("drugordercancelled").ne_missing("Yes"), "order cancelled")
        .note("name recovered by HICL code", (unnamed & pl.col("usual").is_not_null()).sum())
        .add(drug=pl.coalesce("drug", "usual", "code_alone"))
        .note("known by HICL code alone", (pl.col("drug") == pl.col("code_alone")).sum())
    )
    orders = real_drugs(orders).note("as needed, so with no dose", as_needed.sum())
    return orders.select(*DOSE_COLUMNS)


def _infusions(database: Database) -> Sifted:
    unit = pl.col("drugname").str.extract(r"\(([^()]*)\)\s*$")

    def running(batch: Sifted) -> Sifted:
        named = real_drugs(with_drug(batch, "drugname"))
        rates = named.then(derive(named.rows, "drugname", unit=unit))
        rates = rates.add(amount=number_in(pl.col("drugrate")))
        return rates.keep(pl.col("amount").ne_missing(0), "rate of zero").select(*DOSE_COLUMNS)

    columns = {"drugname": TEXT, "drugrate": pl.String}
    return _timed(database, "infusiondrug", "infusionoffset", columns, running)


def _named(database: Database, table: str, offset: str, name: str, *others: str) -> Sifted:
    def with_name(batch: Sifted) -> Sifted:
        return batch.keep(pl.col(name) != "", "no name").select("subject_id", "time", name, *others)

    return _timed(database, table, offset, dict.fromkeys([name, *others], TEXT), with_name)


def _treatments(database: Database) -> Sifted:
    return _named(database, "treatment", "treatmentoffset", "treatmentstring")


def _diagnoses(database: Database) -> Sifted:
    diagnoses = _named(database, "diagnosis", "diagnosisoffset", "diagnosisstring", "icd9code")
    cell = pl.col("icd9code").cast(pl.String).fill_null("")
    several = diagnoses.note("several ICD codes, split", cell.str.contains(",", literal=True).sum())
    return several.note("no ICD code, so known by name", (cell == "").sum())


def _diagnosis_codes(diagnoses: pl.DataFrame) -> pl.LazyFrame:
    icd = pl.col("icd9code").cast(pl.String).str.extract_all(r"[^,\s]+")
    codes = (
        diagnoses.select("icd9code")
        .unique()
        .with_columns(icd=icd)
        .explode("icd", empty_as_null=True)
    )
    split = diagnoses.join(codes.cast({"icd": TEXT}), "icd9code", "left")
    illness = pl.col("diagnosisstring").str.replace(r"^[^|]*\|[^|]*\|", "")
    return coded(split, "diagnosis", pl.coalesce("icd", "diagnosisstring"), _prose(illness))


def _history(database: Database) -> Sifted:
    """Past illnesses, from when they were entered."""
    history = _named(database, "pasthistory", "pasthistoryenteredoffset", "pasthistorypath")
    item = pl.col("pasthistorypath").str.extract(r"Organ Systems/[^/]*/(.*)").str.to_lowercase()
    items = derive(history.rows, "pasthistorypath", item=item.str.replace_all("/", ", "))
    return history.then(items).keep(pl.col("item").is_not_null(), "not an illness")


def _prose(path: pl.Expr) -> pl.Expr:
    return path.str.replace_all("|", ", ", literal=True)
