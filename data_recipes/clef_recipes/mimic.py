"""MIMIC-IV.

A subject is one hospital admission, and its group is the patient. Times are hours from
admission, because MIMIC shifts each patient's dates and only gaps mean anything.
"""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from clef.data.tables import Tables
from clef.data.tallies import distinct
from clef.errors import ClefError, nearest
from clef_recipes.conditions import (
    TEXT,
    coded,
    dosed,
    number_in,
    one_table,
    real_drugs,
    sex,
    stay_event,
    with_dose,
    with_drug,
)
from clef_recipes.database import Database, Schema, count_later_stays
from clef_recipes.funnel import Funnel, Sifted, Steps, summary_of
from clef_recipes.panel import Lab, chosen_labs, with_results

TIME = pl.Datetime("us")
BEFORE_ADMISSION = timedelta(hours=24)  # long enough for the emergency department
_ICD = {"icd_code": TEXT, "icd_version": TEXT}
_BILLED = ("subject_id", "time", *_ICD)
GIVEN = [
    f"{delay}{status}{place}"
    for delay in ("", "Delayed ")
    for status in (
        "Administered",
        "Administered Bolus from IV Drip",
        "Partial Administered",
        "Started",
        "Restarted",
        "Applied",
        "Removed Existing / Applied New",
    )
    for place in ("", " in Other Location")
]


def recipe(raw: str | Path, labs: Sequence[str] = (), outcomes: bool = False) -> Tables:
    """The three tables. `labs` holds names from the panel, or `d_labitems` labels or itemids.

    `outcomes` adds `discharge//hospital` and `death//hospital` to the conditions, for cohort
    studies. Forecasting leaves them out, because labs are sometimes filed after either.
    """
    database = Database.open(raw, "MIMIC-IV", required=("patients", "admissions", "labevents"))
    admissions = _admissions(database)
    stays = admissions.rows.collect().sort("dischtime", "subject_id")
    results = _labs(database, stays, labs)
    given = _administrations(database, stays)
    drugs = [given, _prescriptions(database, stays, given.rows), _inputs(database, stays)]
    billed = [_diagnoses(database, stays), _procedures(database, stays)]
    return Tables(
        results.rows,
        one_table(*_stay_events(stays, outcomes), *_doses(drugs), *(t.rows for t in billed)),
        stays.lazy().select(
            "subject_id", pl.col("patient").cast(pl.String).alias("group"), "age", "sex"
        ),
        summary=summary_of(admissions, results, *drugs, *billed),
    )


def stay_starts(raw: str | Path) -> pl.LazyFrame:
    """`subject_id, start`: each admission's time zero, to put a patient's stays on one clock."""
    database = Database.open(raw, "MIMIC-IV", required=("patients", "admissions"))
    return _admissions(database).rows.select("subject_id", start="admittime")


def _hours(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("admittime")).dt.total_seconds() / 3600


def _sift(database: Database, table: str, columns: Schema, steps: Steps) -> Sifted:
    """Stream a table through `steps`, with MIMIC's subject as `patient` and the stay as ours."""
    ids = {"patient": pl.col("subject_id"), "subject_id": pl.col("hadm_id")}
    schema = {"subject_id": pl.Int64, "hadm_id": pl.Int64, **columns}
    return database.sift(table, schema, lambda batch: batch.add(**ids).pipe(steps))


def _admissions(database: Database) -> Sifted:
    anchors = {"anchor_age": pl.Float64, "anchor_year": pl.Int32}
    patients = database.distinct(
        "patients", {"subject_id": pl.Int64, "gender": pl.String, **anchors}
    )
    age = pl.col("anchor_age") + pl.col("admittime").dt.year() - pl.col("anchor_year")

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(
                pl.col("admittime").is_not_null() & pl.col("dischtime").is_not_null(), "no time"
            )
            .look_up(patients.rename({"subject_id": "patient"}), "patient")
            .add(age=age, sex=sex("gender"))
        )

    columns = {"hospital_expire_flag": pl.Int8, "admittime": TIME, "dischtime": TIME}
    stays = _sift(database, "admissions", {**columns, "deathtime": TIME}, steps)
    return count_later_stays(stays, "patient")


def _stay_events(stays: pl.DataFrame, outcomes: bool) -> list[pl.LazyFrame]:
    events = [stay_event(stays, "admission", "hospital", pl.lit(0.0))]
    if outcomes:
        died = stays.filter(pl.col("hospital_expire_flag") == 1)
        death = _hours(pl.coalesce("deathtime", "dischtime"))
        events.append(stay_event(stays, "discharge", "hospital", _hours(pl.col("dischtime"))))
        events.append(stay_event(died, "death", "hospital", death))
    return events


def _in_stay(batch: Funnel, stays: pl.DataFrame, time: pl.Expr) -> Funnel:
    """Add `time`, in hours from the row's admission."""
    return (
        batch.look_up(
            _among(stays, batch).select("subject_id", "admittime", "dischtime"), "subject_id"
        )
        .add(time=_hours(time))
        .keep(pl.col("time").is_not_null(), "outside any admission, or no time")
    )


def _assigned_by_time(batch: Funnel, stays: pl.DataFrame) -> Funnel:
    """Give rows with no `hadm_id` to the admission that they fall in or just before."""
    theirs = _among(stays, batch)
    opens = pl.col("admittime") - BEFORE_ADMISSION
    rows = batch.rows.sort("charttime").join_asof(
        theirs.select("patient", stay="subject_id", opens=opens, closes="dischtime"),
        left_on="charttime",
        right_on="closes",
        by="patient",
        strategy="forward",
        check_sortedness=False,
    )
    inside = pl.col("subject_id").is_null() & (pl.col("charttime") >= pl.col("opens"))
    return (
        batch.then(rows)
        .note("no hadm_id, assigned by time", inside)
        .add(subject_id=pl.when(inside).then("stay").otherwise("subject_id"))
        .pipe(_in_stay, theirs, pl.col("charttime"))
    )


def _among(stays: pl.DataFrame, batch: Funnel) -> pl.DataFrame:
    """The stays of a batch's patients. Files go by patient, so their range rules out most."""
    patients, patient = batch.rows["patient"].unique(), pl.col("patient")
    near = stays.filter(patient.is_between(patients.min() or 0, patients.max() or 0))
    return near.filter(patient.is_in(patients.implode()))


def _labs(database: Database, stays: pl.DataFrame, labs: Sequence[str]) -> Sifted:
    panel, others = chosen_labs(list(labs))
    panel |= dict(_other_lab(database, name) for name in others)
    known = {
        (item, unit.lower()): (name, factor)
        for name, lab in panel.items()
        for item in lab.mimic
        for unit, factor in {lab.unit: 1.0, "": 1.0, **lab.factors}.items()
    }
    schema: Schema = {"itemid": pl.Int64, "unit": pl.String, "variable": TEXT, "factor": pl.Float64}
    units = pl.DataFrame([(*key, *rest) for key, rest in known.items()], schema, orient="row")

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(pl.col("itemid").is_in(units["itemid"].implode()), "not a chosen lab")
            .add(text=pl.col("value"), unit=_unit())
            .pipe(with_results, "valuenum", "text")
            .look_up(units, "itemid", "unit")
            .keep(pl.col("factor").is_not_null(), "a unit that can't be converted")
            .note("converted from another unit", pl.col("factor") != 1)
            .pipe(_assigned_by_time, stays)
            .select("subject_id", "time", "variable", value=pl.col("value") * pl.col("factor"))
        )

    text = {"value": pl.String, "valueuom": pl.String}
    columns = {"itemid": pl.Int64, "charttime": TIME, "valuenum": pl.Float64, **text}
    return _sift(database, "labevents", columns, steps)


def _unit() -> pl.Expr:
    return pl.col("valueuom").fill_null("").str.strip_chars().str.to_lowercase()


def _other_lab(database: Database, name: str) -> tuple[str, Lab]:
    """A lab outside the panel, by itemid or by label. A label means the blood test, if any."""
    schema = {"itemid": pl.Int64, "label": pl.String, "fluid": pl.String}
    items = database.distinct("d_labitems", schema).drop_nulls().sort("itemid")
    named = pl.col("label").str.to_lowercase() == name.lower()
    matches = items.filter(named | (pl.col("itemid").cast(pl.String) == name))
    if matches.is_empty():
        raise ClefError(f"MIMIC-IV has no lab {name!r}. Near it: {nearest(name, items['label'])}.")
    if "Blood" in matches["fluid"]:
        matches = matches.filter(fluid="Blood")
    listed = ", ".join(f"{item} ({fluid})" for item, _, fluid in matches.rows())
    if matches["fluid"].n_unique() > 1:
        raise ClefError(f"{name!r} is several labs: {listed}. Give --lab one of these itemids.")

    ids = tuple(matches["itemid"])
    rows = database.distinct("labevents", {"itemid": pl.Int64, "valueuom": pl.String})
    found = rows.filter(pl.col("itemid").is_in(ids)).select(_unit())
    units = sorted(set(found.to_series()) - {""})
    if len(units) > 1:
        raise ClefError(
            f"{name!r}, itemid {listed}, is recorded in {' and '.join(units)}, which Clef can't "
            "convert. Choose an itemid with one unit, or convert it and use `clef prepare table`."
        )
    _, label, fluid = matches.row(0)
    variable = label if fluid == "Blood" or fluid in label else f"{label}, {fluid}"
    return variable.lower(), Lab("".join(units), (), ids)


def _drugs(database: Database, table: str, columns: Schema, steps: Steps) -> Sifted:
    """Rows with a generic `drug`. `steps` give a time, a written `name`, a dose and `infused`."""
    kept = ["subject_id", "time", "name", "amount", "unit", "infused"]
    doses = _sift(database, table, columns, lambda batch: steps(batch).select(*kept))
    return doses.by_text(lambda texts: real_drugs(with_drug(texts, "name")), "drug", "unit")


def _doses(drugs: list[Sifted]) -> list[pl.LazyFrame]:
    """A drug has one unit for its doses and one for its rates, whichever table they come from."""
    rows = pl.concat(table.rows for table in drugs)
    parts = {"drug": rows.filter(~pl.col("infused")), "infusion": rows.filter("infused")}
    return [
        dosed(Sifted(kind, part, {}), kind, lambda texts: texts).rows
        for kind, part in parts.items()
    ]


def _administrations(database: Database, stays: pl.DataFrame) -> Sifted:
    was_given = pl.col("event_txt").str.strip_chars().is_in(GIVEN)

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(was_given, "not given, or a flush or check")
            .pipe(_assigned_by_time, stays)
            .pipe(with_dose, pl.lit(None, pl.Float64), pl.lit(None, TEXT))
            .add(name=pl.col("medication"), infused=pl.lit(False))
        )

    columns = {"charttime": TIME, "medication": TEXT, "event_txt": pl.String}
    return _drugs(database, "emar", columns, steps)


def _prescriptions(database: Database, stays: pl.DataFrame, given: pl.LazyFrame) -> Sifted:
    """Orders stand in for the many admissions from before the hospital recorded each dose."""
    charted = distinct(given, "subject_id").implode()
    withdrawn = (pl.col("stoptime") < pl.col("starttime")).fill_null(False)

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(~pl.col("subject_id").is_in(charted), "emar covers the admission")
            .keep(pl.col("drug_type").ne_missing("BASE"), "carrier fluid")
            .keep(~withdrawn, "stopped before it began")
            .pipe(_in_stay, stays, pl.col("starttime"))
            .pipe(with_dose, number_in(pl.col("dose_val_rx")), pl.col("dose_unit_rx"))
            .add(name=pl.col("drug"), infused=pl.lit(False))
        )

    text = dict.fromkeys(["drug", "drug_type", "dose_unit_rx"], TEXT)
    columns = {"starttime": TIME, "stoptime": TIME, "dose_val_rx": pl.String, **text}
    return _drugs(database, "prescriptions", columns, steps)


def _inputs(database: Database, stays: pl.DataFrame) -> Sifted:
    """ICU infusions and boluses. An infusion's dose is its rate: its total is known later."""
    labels = database.distinct("d_items", {"itemid": pl.Int64, "label": TEXT})
    infused = pl.col("rate").is_not_null()
    unit = pl.when(infused).then("rateuom").otherwise("amountuom")
    role = pl.col("ordercomponenttypedescription")

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(pl.col("statusdescription").ne_missing("Rewritten"), "order rewritten")
            .keep(role.ne_missing("Mixed solution"), "carrier fluid")
            .pipe(_in_stay, stays, pl.col("starttime"))
            .pipe(with_dose, pl.coalesce("rate", "amount"), unit)
            .look_up(labels, "itemid")
            .add(name=pl.col("label"), infused=infused)
        )

    text = ["amountuom", "rateuom", "ordercomponenttypedescription", "statusdescription"]
    columns = {"itemid": pl.Int64, "starttime": TIME, "amount": pl.Float64, "rate": pl.Float64}
    return _drugs(database, "inputevents", {**columns, **dict.fromkeys(text, TEXT)}, steps)


def _diagnoses(database: Database, stays: pl.DataFrame) -> Sifted:
    def steps(batch: Funnel) -> Funnel:
        stamped = batch.pipe(_in_stay, stays, pl.col("dischtime"))
        return stamped.count("stamped at discharge", len(stamped.rows)).select(*_BILLED)

    diagnoses = _sift(database, "diagnoses_icd", _ICD, steps)
    return coded(diagnoses, "diagnosis", _titled(database, "d_icd_diagnoses", _dotted_diagnosis()))


def _procedures(database: Database, stays: pl.DataFrame) -> Sifted:
    """A procedure has only a date, so it counts from the end of that day."""
    over = pl.min_horizontal(pl.col("chartdate") + timedelta(days=1), "dischtime")

    def steps(batch: Funnel) -> Funnel:
        stamped = batch.pipe(_in_stay, stays, over)
        return stamped.count("stamped at the end of the day", len(stamped.rows)).select(*_BILLED)

    procedures = _sift(database, "procedures_icd", {**_ICD, "chartdate": TIME}, steps)
    return coded(
        procedures, "procedure", _titled(database, "d_icd_procedures", _dotted_procedure())
    )


def _titled(database: Database, dictionary: str, name: pl.Expr) -> Steps:
    code = pl.col("icd_code").str.strip_chars()
    titles = database.distinct(dictionary, dict.fromkeys([*_ICD, "long_title"], pl.String))
    return lambda texts: (
        texts.add(icd_code=code)
        .keep(pl.col("icd_code") != "", "no code")
        .look_up(titles.with_columns(code), *_ICD)
        .add(name=name, description=pl.col("long_title"))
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
