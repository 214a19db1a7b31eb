"""MIMIC-IV.

A subject is one hospital admission, and its group is the patient. Times are hours from
admission, because MIMIC shifts each patient's dates and only gaps mean anything.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from clef.data.tables import Tables
from clef.errors import ClefError, nearest
from clef_recipes.conditions import (
    DOSE_COLUMNS,
    TEXT,
    coded,
    dosed,
    number_in,
    real_drugs,
    sex,
    stay_event,
    with_drug,
)
from clef_recipes.database import Database, Schema
from clef_recipes.funnel import Sifted, summary_of
from clef_recipes.panel import Lab, chosen_labs, with_results

TIME = pl.Datetime("us")
BEFORE_ADMISSION = timedelta(hours=24)  # long enough for the emergency department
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
    stays = admissions.rows
    results = _labs(database, stays, labs)
    given = _administrations(database, stays)
    ordered = _prescriptions(database, stays, given.rows)
    inputs = _inputs(database, stays)
    diagnoses, procedures = _diagnoses(database, stays), _procedures(database, stays)

    infused, pushed = inputs.rows.filter("infused"), inputs.rows.filter(~pl.col("infused"))
    drugs = [given.rows, ordered.rows, pushed.drop("infused")]
    conditions = [
        *_stay_events(stays, outcomes),
        dosed(pl.concat(drugs), "drug"),
        dosed(infused, "infusion"),
        coded(diagnoses.rows, "diagnosis", _dotted_diagnosis(), pl.col("long_title")),
        coded(procedures.rows, "procedure", _dotted_procedure(), pl.col("long_title")),
    ]
    return Tables(
        results.rows.lazy().cast({"variable": pl.String}),
        pl.concat(conditions),
        stays.lazy().select(
            "subject_id", pl.col("patient").cast(pl.String).alias("group"), "age", "sex"
        ),
        summary=summary_of(admissions, results, given, ordered, inputs, diagnoses, procedures),
    )


def stay_starts(raw: str | Path) -> pl.LazyFrame:
    """`subject_id, start`: each admission's time zero, to put a patient's stays on one clock."""
    database = Database.open(raw, "MIMIC-IV", required=("patients", "admissions"))
    return _admissions(database).rows.lazy().select("subject_id", start="admittime")


def _hours(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("admittime")).dt.total_seconds() / 3600


def _sift(
    database: Database, table: str, columns: Schema, steps: Callable[[Sifted], Sifted]
) -> Sifted:
    """Stream a table through `steps`, with MIMIC's subject as `patient` and the stay as ours."""
    ids = {"patient": pl.col("subject_id"), "subject_id": pl.col("hadm_id")}
    schema = {"subject_id": pl.Int64, "hadm_id": pl.Int64, **columns}
    return database.sift(table, schema, lambda batch: steps(batch.add(**ids)))


def _admissions(database: Database) -> Sifted:
    anchors = {"anchor_age": pl.Float64, "anchor_year": pl.Int32}
    patients = database.read("patients", {"subject_id": pl.Int64, "gender": pl.String, **anchors})
    columns = {
        "hospital_expire_flag": pl.Int8,
        "admittime": TIME,
        "dischtime": TIME,
        "deathtime": TIME,
    }
    timed = pl.col("admittime").is_not_null() & pl.col("dischtime").is_not_null()
    stays = _sift(database, "admissions", columns, lambda batch: batch.keep(timed, "no time"))
    rows = stays.rows.join(patients.rename({"subject_id": "patient"}), "patient", "left")
    age = pl.col("anchor_age") + pl.col("admittime").dt.year() - pl.col("anchor_year")
    return (
        stays.then(rows.sort("dischtime", "subject_id"))
        .note("later stays, grouped with the first", pl.len() - pl.col("patient").n_unique())
        .add(age=age, sex=sex("gender"))
    )


def _stay_events(stays: pl.DataFrame, outcomes: bool) -> list[pl.LazyFrame]:
    events = [stay_event(stays, "admission", "hospital", pl.lit(0.0))]
    if outcomes:
        died = stays.filter(pl.col("hospital_expire_flag") == 1)
        death = _hours(pl.coalesce("deathtime", "dischtime"))
        events.append(stay_event(stays, "discharge", "hospital", _hours(pl.col("dischtime"))))
        events.append(stay_event(died, "death", "hospital", death))
    return events


def _in_stay(batch: Sifted, stays: pl.DataFrame, time: pl.Expr) -> Sifted:
    """Add `time`, in hours from the row's admission."""
    clocks = stays.select("subject_id", "admittime", "dischtime")
    timed = batch.then(batch.rows.join(clocks, "subject_id", "left")).add(time=_hours(time))
    return timed.keep(pl.col("time").is_not_null(), "outside any admission, or no time")


def _assigned_by_time(batch: Sifted, stays: pl.DataFrame) -> Sifted:
    """Give rows with no `hadm_id` to the admission that they fall in or just before."""
    theirs = stays.filter(pl.col("patient").is_in(batch.rows["patient"].unique().implode()))
    opens = pl.col("admittime") - BEFORE_ADMISSION
    windows = theirs.select("patient", stay="subject_id", opens=opens, closes="dischtime")
    rows = batch.rows.sort("charttime").join_asof(
        windows,
        left_on="charttime",
        right_on="closes",
        by="patient",
        strategy="forward",
        check_sortedness=False,
    )
    inside = pl.col("subject_id").is_null() & (pl.col("charttime") >= pl.col("opens"))
    assigned = batch.then(rows).note("no hadm_id, assigned by time", inside.sum())
    assigned = assigned.add(subject_id=pl.when(inside).then("stay").otherwise("subject_id"))
    return _in_stay(assigned, stays, pl.col("charttime"))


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

    def chosen_results(batch: Sifted) -> Sifted:
        chosen = batch.keep(pl.col("itemid").is_in(units["itemid"].implode()), "not a chosen lab")
        results = with_results(chosen.add(text=pl.col("value"), unit=_unit()), "valuenum", "text")
        converted = (
            results.then(results.rows.join(units, ["itemid", "unit"], "left"))
            .keep(pl.col("factor").is_not_null(), "a unit that can't be converted")
            .note("converted from another unit", (pl.col("factor") != 1).sum())
            .add(value=pl.col("value") * pl.col("factor"))
        )
        return _assigned_by_time(converted, stays).select("subject_id", "time", "variable", "value")

    text = {"value": pl.String, "valueuom": pl.String}
    columns = {"itemid": pl.Int64, "charttime": TIME, "valuenum": pl.Float64, **text}
    return _sift(database, "labevents", columns, chosen_results)


def _unit() -> pl.Expr:
    return pl.col("valueuom").fill_null("").str.strip_chars().str.to_lowercase()


def _other_lab(database: Database, name: str) -> tuple[str, Lab]:
    """A lab outside the panel, by itemid or by label. A label means the blood test, if any."""
    schema = {"itemid": pl.Int64, "label": pl.String, "fluid": pl.String}
    items = database.read("d_labitems", schema).drop_nulls()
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
    rows = database.scan("labevents", {"itemid": pl.Int64, "valueuom": pl.String})
    found = rows.filter(pl.col("itemid").is_in(ids)).select(_unit()).unique().collect()
    units = sorted(set(found.to_series()) - {""})
    if len(units) > 1:
        raise ClefError(
            f"{name!r}, itemid {listed}, is recorded in {' and '.join(units)}, which Clef can't "
            "convert. Choose an itemid with one unit, or convert it and use `clef prepare table`."
        )
    _, label, fluid = matches.row(0)
    variable = label if fluid == "Blood" or fluid in label else f"{label}, {fluid}"
    return variable.lower(), Lab("".join(units), (), ids)


def _administrations(database: Database, stays: pl.DataFrame) -> Sifted:
    was_given = pl.col("event_txt").str.strip_chars().is_in(GIVEN)

    def given(batch: Sifted) -> Sifted:
        doses = with_drug(batch.keep(was_given, "not given, or a flush or check"), "medication")
        doses = _assigned_by_time(real_drugs(doses), stays)
        return doses.add(amount=pl.lit(None, pl.Float64), unit=pl.lit(None, TEXT)).select(
            *DOSE_COLUMNS
        )

    columns = {"charttime": TIME, "medication": TEXT, "event_txt": pl.String}
    return _sift(database, "emar", columns, given)


def _prescriptions(database: Database, stays: pl.DataFrame, given: pl.DataFrame) -> Sifted:
    """Orders stand in for the many admissions from before the hospital recorded each dose."""
    charted = pl.col("subject_id").is_in(given["subject_id"].unique().implode())
    withdrawn = (pl.col("stoptime") < pl.col("starttime")).fill_null(False)

    def ordered(batch: Sifted) -> Sifted:
        orders = (
            batch.keep(~charted, "emar covers the admission")
            .keep(pl.col("drug_type").ne_missing("BASE"), "carrier fluid")
            .keep(~withdrawn, "stopped before it began")
            .add(amount=number_in(pl.col("dose_val_rx")), unit=pl.col("dose_unit_rx"))
        )
        named = with_drug(orders.then(orders.rows.rename({"drug": "name"})), "name")
        return _in_stay(real_drugs(named), stays, pl.col("starttime")).select(*DOSE_COLUMNS)

    text = dict.fromkeys(["drug", "drug_type", "dose_unit_rx"], TEXT)
    columns = {"starttime": TIME, "stoptime": TIME, "dose_val_rx": pl.String, **text}
    return _sift(database, "prescriptions", columns, ordered)


def _inputs(database: Database, stays: pl.DataFrame) -> Sifted:
    """ICU infusions and boluses. An infusion's dose is its rate: its total is known later."""
    labels = database.read("d_items", {"itemid": pl.Int64, "label": TEXT})
    infused = pl.col("rate").is_not_null()
    role = pl.col("ordercomponenttypedescription")

    def started(batch: Sifted) -> Sifted:
        inputs = (
            batch.then(batch.rows.join(labels, "itemid", "left"))
            .keep(pl.col("statusdescription").ne_missing("Rewritten"), "order rewritten")
            .keep(role.ne_missing("Mixed solution"), "carrier fluid")
            .add(amount=pl.coalesce("rate", "amount"), infused=infused)
            .add(unit=pl.when(infused).then("rateuom").otherwise("amountuom"))
        )
        timed = _in_stay(real_drugs(with_drug(inputs, "label")), stays, pl.col("starttime"))
        return timed.select(*DOSE_COLUMNS, "infused")

    text = ["amountuom", "rateuom", "ordercomponenttypedescription", "statusdescription"]
    columns = {"itemid": pl.Int64, "starttime": TIME, "amount": pl.Float64, "rate": pl.Float64}
    return _sift(database, "inputevents", {**columns, **dict.fromkeys(text, TEXT)}, started)


def _billed(
    database: Database, kind: str, stays: pl.DataFrame, time: pl.Expr, columns: Schema
) -> Sifted:
    icd = {"icd_code": pl.String, "icd_version": pl.Int8}
    code = pl.col("icd_code").str.strip_chars()
    titles = database.read(f"d_icd_{kind}", {**icd, "long_title": TEXT}).with_columns(code)

    def stamped(batch: Sifted) -> Sifted:
        billed = batch.add(icd_code=code).keep(pl.col("icd_code") != "", "no code")
        titled = billed.then(billed.rows.join(titles, list(icd), "left"))
        return _in_stay(titled, stays, time).select("subject_id", "time", *icd, "long_title")

    return _sift(database, f"{kind}_icd", {**icd, **columns}, stamped)


def _diagnoses(database: Database, stays: pl.DataFrame) -> Sifted:
    diagnoses = _billed(database, "diagnoses", stays, pl.col("dischtime"), {})
    return diagnoses.note("stamped at discharge", pl.len())


def _procedures(database: Database, stays: pl.DataFrame) -> Sifted:
    """A procedure has only a date, so it counts from the end of that day."""
    over = pl.min_horizontal(pl.col("chartdate") + timedelta(days=1), "dischtime")
    procedures = _billed(database, "procedures", stays, over, {"chartdate": TIME})
    return procedures.note("stamped at the end of the day", pl.len())


def _dotted_diagnosis() -> pl.Expr:
    """As eICU writes them: E119 is E11.9, and ICD-9's external cause E8490 is E849.0."""
    code = pl.col("icd_code")
    external = (pl.col("icd_version") == 9) & code.str.starts_with("E")
    return pl.when(external).then(_dot_after(4)).otherwise(_dot_after(3))


def _dotted_procedure() -> pl.Expr:
    return pl.when(pl.col("icd_version") == 9).then(_dot_after(2)).otherwise("icd_code")


def _dot_after(length: int) -> pl.Expr:
    return pl.col("icd_code").str.replace(rf"^(\w{{{length}}})(\w+)$", "${1}.${2}")
