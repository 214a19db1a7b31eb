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
from clef_recipes.funnel import Funnel, Sifted, Steps, summary_of
from clef_recipes.registry import Demo
from clef_recipes.sources.conditions import (
    TEXT,
    coded,
    commonest,
    dosed,
    number_in,
    one_table,
    real_drugs,
    sex,
    stay_event,
    with_dose,
    with_drug,
)
from clef_recipes.sources.database import Database, Schema, count_later_stays
from clef_recipes.sources.panel import Labs, chosen_labs, with_results

DEMO = Demo(
    "https://physionet.org/files/eicu-crd-demo/2.0.1/",
    ("patient", "lab", "medication", "infusiondrug", "treatment", "diagnosis", "pasthistory"),
)
STAY = "patientunitstayid"


def recipe(raw: str | Path, labs: Labs = (), outcomes: bool = False) -> Tables:
    """The three tables. `labs` holds names from the panel or from `labname`.

    `outcomes` adds `discharge//hospital` and `death//hospital` to the conditions, for cohort
    studies. Forecasting leaves them out, because labs are sometimes filed after either.
    """
    database = Database.open(raw, "eICU", required=("patient", "lab"))
    patients = _patients(database)
    results = _labs(database, _variables_by_labname(database, labs))
    given = [
        read(database) for read in (_medications, _infusions, _treatments, _diagnoses, _history)
    ]
    stays = patients.rows.collect()
    return Tables(
        results.rows,
        one_table(*_stay_events(stays, outcomes), *(table.rows for table in given)),
        stays.lazy().select("subject_id", group="uniquepid", age="age", sex=sex("gender")),
        summary=summary_of(patients, results, *given),
    )


def _hours(offset: str) -> pl.Expr:
    return pl.col(offset) / 60


def _sift(database: Database, table: str, offset: str, columns: Schema, steps: Steps) -> Sifted:
    """Stream a table through `steps`, with a `subject_id` and a `time` for each row."""
    placed = pl.col(STAY).is_not_null() & pl.col(offset).is_not_null()

    def timed(batch: Funnel) -> Funnel:
        return (
            batch.keep(placed, "no stay or no time")
            .select(*columns, subject_id=STAY, time=_hours(offset))
            .pipe(steps)
        )

    return database.sift(table, {STAY: pl.Int32, offset: pl.Int32, **columns}, timed)


def _texts(database: Database, table: str, offset: str, *columns: str) -> Sifted:
    """A table of conditions, with these columns as written."""
    return _sift(database, table, offset, dict.fromkeys(columns, TEXT), lambda batch: batch)


def _patients(database: Database) -> Sifted:
    text = ["uniquepid", "gender", "age", "hospitaldischargestatus"]
    offsets = ["hospitaladmitoffset", "hospitaldischargeoffset"]
    schema = {STAY: pl.Int64, **dict.fromkeys(text, pl.String), **dict.fromkeys(offsets, pl.Int32)}
    age = pl.col("age").str.replace(r">\s*89", "90").cast(pl.Float64, strict=False)

    def steps(batch: Funnel) -> Funnel:
        noted = batch.note("age > 89, read as 90", pl.col("age").str.starts_with(">"))
        return noted.add(subject_id=pl.col(STAY), age=age)

    return count_later_stays(database.sift("patient", schema, steps), "uniquepid")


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


def _variables_by_labname(database: Database, labs: Sequence[str]) -> dict[str, str]:
    panel, others = chosen_labs(labs)
    variables = {labname: name for name, lab in panel.items() for labname in lab.eicu}
    if others:
        present = database.distinct("lab", {"labname": pl.String}).drop_nulls()
        spelled = {labname.lower(): labname for labname in present["labname"].sort()}
        for name in others:
            if name.lower() not in spelled:
                raise ClefError(f"eICU has no lab {name!r}. Near it: {nearest(name, spelled)}.")
            variables[spelled[name.lower()]] = name.lower()
    return variables


def _labs(database: Database, variables: dict[str, str]) -> Sifted:
    columns = {
        "labname": pl.String,
        "labresult": pl.Float64,
        "labresulttext": pl.String,
        "labresultrevisedoffset": pl.Int32,
    }
    test = pl.col("labname").cast(pl.Enum(list(variables)), strict=False).to_physical()

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.add(test=test)
            .keep(pl.col("test").is_not_null(), "not a chosen lab")
            .pipe(with_results, "labresult", "labresulttext")
            .note("bedside glucose", pl.col("labname") == "bedside glucose")
            .note("before unit admission", pl.col("time") < 0)
            .select("subject_id", "time", "test", "value", revised="labresultrevisedoffset")
        )

    results = _latest_revisions(_sift(database, "lab", "labresultoffset", columns, steps))
    variable = pl.lit(pl.Series(list(variables.values()), dtype=TEXT)).gather(pl.col("test"))
    events = results.rows.select("subject_id", "time", variable=variable, value="value")
    return replace(results, rows=events.cast({"subject_id": pl.Int64}))


def _latest_revisions(results: Sifted) -> Sifted:
    """Few results are revised. Sorted hashes find them in far less memory than grouping would."""
    key = ["subject_id", "time", "test"]
    mixed = pl.col("subject_id") * 2.0**26 + pl.col("time") * 60 * 2**8 + pl.col("test")
    # A hash of one number is far quicker than that of a struct, and a collision does no harm.
    hashed = mixed.hash().cast(pl.UInt32, wrap_numerical=True)
    hashes = results.rows.select(hashed).collect().to_series().to_numpy(writable=True)
    hashes.sort()
    shared = pl.Series(hashes[1:][hashes[1:] == hashes[:-1]]).implode()
    rows = results.rows.with_row_index()
    suspects = rows.filter(hashed.is_in(shared)).collect().sort("revised", "value")
    outdated = suspects.filter(~pl.struct(key).is_last_distinct())["index"].to_numpy()
    latest = np.ones(len(hashes), bool)
    latest[outdated] = False
    kept = rows.filter(pl.lit(pl.Series(latest)).gather(pl.col("index")))
    return replace(results, rows=kept).count("dropped: revised later, or repeated", len(outdated))


def _medications(database: Database) -> Sifted:
    dosage = pl.col("dosage").str.splitn(" ", 2).struct
    as_needed = pl.col("prn").eq_missing("Yes")

    def steps(orders: Funnel) -> Funnel:
        return (
            orders.pipe(with_drug, "drugname")
            .pipe(_named_by_hicl)
            .keep(pl.col("drugordercancelled").ne_missing("Yes"), "order cancelled")
            .pipe(real_drugs)
            .note("as needed, so with no dose", as_needed)
            .pipe(with_dose, pl.when(~as_needed).then(number_in(dosage[0])), dosage[1])
        )

    columns = ["drugname", "drughiclseqno", "dosage", "drugordercancelled", "prn"]
    return dosed(_texts(database, "medication", "drugstartoffset", *columns), "drug", steps)


def _named_by_hicl(orders: Funnel) -> Funnel:
    """A blank name becomes the usual one of its HICL code, or else the code itself."""
    names = commonest(orders.rows.filter(pl.col("drug") != FLUSH), "drug", by="drughiclseqno")
    blank, usual, hicl = pl.col("drug").is_null(), pl.col("usual"), pl.col("drughiclseqno")
    named = (
        orders.look_up(names, "drughiclseqno")
        .note("name recovered by HICL code", blank & usual.is_not_null())
        .note("known by HICL code alone", blank & usual.is_null() & hicl.is_not_null())
        .add(drug=pl.coalesce("drug", usual, "hicl " + hicl))
    )
    return named.select(pl.exclude("usual"))


def _infusions(database: Database) -> Sifted:
    unit = pl.col("drugname").str.extract(r"\(([^()]*)\)\s*$")

    def steps(infusions: Funnel) -> Funnel:
        return (
            infusions.pipe(with_drug, "drugname")
            .pipe(real_drugs)
            .pipe(with_dose, number_in(pl.col("drugrate")), unit)
            .keep(pl.col("amount").ne_missing(0), "rate of zero")
        )

    table = _texts(database, "infusiondrug", "infusionoffset", "drugname", "drugrate")
    return dosed(table, "infusion", steps)


def _treatments(database: Database) -> Sifted:
    path = pl.col("treatmentstring")

    def steps(treatments: Funnel) -> Funnel:
        return treatments.keep(path != "", "no name").add(name=path, description=_prose(path))

    table = _texts(database, "treatment", "treatmentoffset", "treatmentstring")
    return coded(table, "treatment", steps)


def _diagnoses(database: Database) -> Sifted:
    path, icd = pl.col("diagnosisstring"), pl.col("icd")
    codes = pl.col("icd9code").fill_null("").str.extract_all(r"[^,\s]+")
    illness = _prose(path.str.replace(r"^[^|]*\|[^|]*\|", ""))

    def steps(diagnoses: Funnel) -> Funnel:
        listed = (
            diagnoses.keep(path != "", "no name")
            .add(icd=codes, description=illness)
            .note("several ICD codes, split", icd.list.len() > 1)
            .note("no ICD code, so known by name", icd.list.len() == 0)
        )
        split = listed.then(listed.rows.explode("icd", empty_as_null=True))
        return split.add(name=pl.coalesce(icd, path))

    table = _texts(database, "diagnosis", "diagnosisoffset", "diagnosisstring", "icd9code")
    return coded(table, "diagnosis", steps)


def _history(database: Database) -> Sifted:
    """Past illnesses, from when they were entered."""
    path = pl.col("pasthistorypath").str.extract(r"Organ Systems/[^/]*/(.*)")

    def steps(history: Funnel) -> Funnel:
        return (
            history.add(name=path.str.to_lowercase().str.replace_all("/", ", "))
            .keep(pl.col("name").is_not_null(), "not an illness")
            .add(description="history of " + pl.col("name"))
        )

    table = _texts(database, "pasthistory", "pasthistoryenteredoffset", "pasthistorypath")
    return coded(table, "history", steps)


def _prose(path: pl.Expr) -> pl.Expr:
    return path.str.replace_all("|", ", ", literal=True)
