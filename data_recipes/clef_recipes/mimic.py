"""MIMIC-IV.

A subject is one hospital admission, and its group is the patient. Times are hours from
admission, because MIMIC shifts each patient's dates and only gaps mean anything.
"""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from clef.data.tables import Tables
from clef.errors import ClefError, nearest
from clef_recipes.conditions import coded, dosed, number_in, real_drugs, sex, stay_event, with_drug
from clef_recipes.database import Database, Schema
from clef_recipes.funnel import Funnel, summary_of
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
    drugs = [
        rows.select("subject_id", "time", "drug", "amount", "unit")
        for rows in (given.rows, ordered.rows, pushed)
    ]
    conditions = [
        *_stay_events(stays, outcomes),
        dosed(pl.concat(drugs), "drug"),
        dosed(infused, "infusion"),
        coded(diagnoses.rows, "diagnosis", _dotted_diagnosis(), pl.col("long_title")),
        coded(procedures.rows, "procedure", _dotted_procedure(), pl.col("long_title")),
    ]
    return Tables(
        results.rows.select("subject_id", "time", "variable", "value"),
        pl.concat(conditions),
        stays.select("subject_id", "age", "sex", group=pl.col("patient").cast(pl.String)),
        summary=summary_of(admissions, results, given, ordered, inputs, diagnoses, procedures),
    )


def stay_starts(raw: str | Path) -> pl.LazyFrame:
    """`subject_id, start`: each admission's time zero, to put a patient's stays on one clock."""
    database = Database.open(raw, "MIMIC-IV", required=("patients", "admissions"))
    return _admissions(database).rows.select("subject_id", start="admittime")


def _hours(time: pl.Expr) -> pl.Expr:
    return (time - pl.col("admittime")).dt.total_seconds() / 3600


def _scan(database: Database, table: str, columns: Schema) -> pl.LazyFrame:
    rows = database.scan(table, {"subject_id": pl.Int64, "hadm_id": pl.Int64, **columns})
    return rows.select(*columns, patient="subject_id", subject_id="hadm_id")


def _admissions(database: Database) -> Funnel:
    times = dict.fromkeys(["admittime", "dischtime", "deathtime"], TIME)
    anchors = {"anchor_age": pl.Float64, "anchor_year": pl.Int32}
    patients = database.scan("patients", {"subject_id": pl.Int64, "gender": pl.String, **anchors})
    rows = _scan(database, "admissions", {**times, "hospital_expire_flag": pl.Int8})
    rows = rows.join(patients.rename({"subject_id": "patient"}), "patient", "left")
    age = pl.col("anchor_age") + pl.col("admittime").dt.year() - pl.col("anchor_year")
    return (
        Funnel.of("admissions", rows.collect().lazy())
        .keep(pl.col("admittime").is_not_null() & pl.col("dischtime").is_not_null(), "no time")
        .note("later stays, grouped with the first", pl.len() - pl.col("patient").n_unique())
        .add(age=age, sex=sex(pl.col("gender")))
    )


def _stay_events(stays: pl.LazyFrame, outcomes: bool) -> list[pl.LazyFrame]:
    events = [stay_event(stays, "admission", "hospital", pl.lit(0.0))]
    if outcomes:
        died = stays.filter(pl.col("hospital_expire_flag") == 1)
        death = _hours(pl.coalesce("deathtime", "dischtime"))
        events.append(stay_event(stays, "discharge", "hospital", _hours(pl.col("dischtime"))))
        events.append(stay_event(died, "death", "hospital", death))
    return events


def _in_stay(funnel: Funnel, stays: pl.LazyFrame, time: pl.Expr) -> Funnel:
    """Add `time`, in hours from the row's admission."""
    clocks = stays.select("subject_id", "admittime", "dischtime")
    joined = funnel.rows.join(clocks, "subject_id", "left", build_side="force_right")
    timed = funnel.then(joined).add(time=_hours(time))
    return timed.keep(pl.col("time").is_not_null(), "outside any admission, or no time")


def _assigned_by_time(funnel: Funnel, stays: pl.LazyFrame) -> Funnel:
    """Give rows with no `hadm_id` to the admission that they fall in or just before."""
    # Looking up a patient's admissions by day streams, where an as-of join would sort every lab.
    opens = pl.col("admittime") - BEFORE_ADMISSION
    days = (
        stays.with_columns(day=pl.date_ranges(opens.dt.date(), pl.col("dischtime").dt.date()))
        .explode("day", empty_as_null=False)
        .sort("admittime", "subject_id")
        .with_columns(nth=pl.col("subject_id").cum_count().over("patient", "day"))
        .select("patient", "day", "nth", stay="subject_id", opens=opens, closes="dischtime")
        .collect()
    )
    rows = funnel.rows.with_columns(day=pl.col("charttime").dt.date(), by_time=False)
    for _, candidates in sorted(days.partition_by("nth", as_dict=True, include_key=False).items()):
        inside = pl.col("subject_id").is_null() & pl.col("charttime").is_between("opens", "closes")
        rows = (
            rows.join(candidates.lazy(), ["patient", "day"], "left", build_side="force_right")
            .with_columns(
                subject_id=pl.when(inside).then("stay").otherwise("subject_id"),
                by_time=pl.col("by_time") | inside.fill_null(False),
            )
            .drop("stay", "opens", "closes")
        )
    assigned = funnel.then(rows).note("no hadm_id, assigned by time", pl.col("by_time").sum())
    return _in_stay(assigned, stays, pl.col("charttime"))


def _labs(database: Database, stays: pl.LazyFrame, labs: Sequence[str]) -> Funnel:
    panel, others = chosen_labs(list(labs))
    panel |= dict(_other_lab(database, name) for name in others)
    variables = {item: name for name, lab in panel.items() for item in lab.mimic}
    factors = {
        f"{name} {unit.lower()}": factor
        for name, lab in panel.items()
        for unit, factor in {lab.unit: 1.0, "": 1.0, **lab.factors}.items()
    }
    text = {"value": pl.String, "valueuom": pl.String}
    columns = {"itemid": pl.Int64, "charttime": TIME, "valuenum": pl.Float64, **text}
    results = (
        Funnel.of("labevents", _scan(database, "labevents", columns).rename({"value": "text"}))
        .keep(pl.col("itemid").is_in(list(variables)), "not a chosen lab")
        .add(variable=pl.col("itemid").replace_strict(variables, default=None))
    )
    unit = pl.col("variable") + " " + _unit()
    results = (
        with_results(results, "valuenum", "text")
        .add(factor=unit.replace_strict(factors, default=None))
        .keep(pl.col("factor").is_not_null(), "a unit that can't be converted")
        .note("converted from another unit", (pl.col("factor") != 1).sum())
        .add(value=pl.col("value") * pl.col("factor"))
    )
    return _assigned_by_time(results, stays)


def _unit() -> pl.Expr:
    return pl.col("valueuom").fill_null("").str.strip_chars().str.to_lowercase()


def _other_lab(database: Database, name: str) -> tuple[str, Lab]:
    """A lab outside the panel, by itemid or by label. A label means the blood test, if any."""
    schema = {"itemid": pl.Int64, "label": pl.String, "fluid": pl.String}
    items = database.scan("d_labitems", schema).drop_nulls().collect()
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


def _administrations(database: Database, stays: pl.LazyFrame) -> Funnel:
    columns = {"charttime": TIME, "medication": pl.String, "event_txt": pl.String}
    given = Funnel.of("emar", _scan(database, "emar", columns)).keep(
        pl.col("event_txt").str.strip_chars().is_in(GIVEN), "not given, or a flush or check"
    )
    given = _assigned_by_time(real_drugs(with_drug(given, "medication")), stays)
    return given.add(amount=pl.lit(None, pl.Float64), unit=pl.lit(None, pl.String))


def _prescriptions(database: Database, stays: pl.LazyFrame, given: pl.LazyFrame) -> Funnel:
    """Orders stand in for the many admissions from before the hospital recorded each dose."""
    text = dict.fromkeys(["drug", "drug_type", "dose_val_rx", "dose_unit_rx"], pl.String)
    rows = _scan(database, "prescriptions", {"starttime": TIME, "stoptime": TIME, **text})
    charted = given.select("subject_id").unique().with_columns(charted=True)
    rows = rows.rename({"drug": "name"}).join(
        charted, "subject_id", "left", build_side="force_right"
    )
    withdrawn = (pl.col("stoptime") < pl.col("starttime")).fill_null(False)
    orders = (
        Funnel.of("prescriptions", rows)
        .keep(pl.col("charted").is_null(), "emar covers the admission")
        .keep(pl.col("drug_type").ne_missing("BASE"), "carrier fluid")
        .keep(~withdrawn, "stopped before it began")
        .add(amount=number_in(pl.col("dose_val_rx")), unit=pl.col("dose_unit_rx"))
    )
    return _in_stay(real_drugs(with_drug(orders, "name")), stays, pl.col("starttime"))


def _inputs(database: Database, stays: pl.LazyFrame) -> Funnel:
    """ICU infusions and boluses. An infusion's dose is its rate: its total is known later."""
    text = ["amountuom", "rateuom", "ordercomponenttypedescription", "statusdescription"]
    columns = {"itemid": pl.Int64, "starttime": TIME, "amount": pl.Float64, "rate": pl.Float64}
    rows = _scan(database, "inputevents", {**columns, **dict.fromkeys(text, pl.String)})
    labels = database.scan("d_items", {"itemid": pl.Int64, "label": pl.String})
    infused = pl.col("rate").is_not_null()
    inputs = (
        Funnel.of("inputevents", rows.join(labels, "itemid", "left", build_side="force_right"))
        .keep(pl.col("statusdescription").ne_missing("Rewritten"), "order rewritten")
        .keep(pl.col("ordercomponenttypedescription").ne_missing("Mixed solution"), "carrier fluid")
        .add(
            infused=infused,
            amount=pl.coalesce("rate", "amount"),
            unit=pl.when(infused).then("rateuom").otherwise("amountuom"),
        )
    )
    return _in_stay(real_drugs(with_drug(inputs, "label")), stays, pl.col("starttime"))


def _billed(database: Database, kind: str, columns: Schema) -> Funnel:
    icd = {"icd_code": pl.String, "icd_version": pl.Int8}
    code = pl.col("icd_code").str.strip_chars()
    titles = database.scan(f"d_icd_{kind}", {**icd, "long_title": pl.String}).with_columns(code)
    rows = _scan(database, f"{kind}_icd", {**icd, **columns}).with_columns(code)
    billed = Funnel.of(f"{kind}_icd", rows.join(titles, list(icd), "left"))
    return billed.keep(pl.col("icd_code") != "", "no code")


def _diagnoses(database: Database, stays: pl.LazyFrame) -> Funnel:
    diagnoses = _in_stay(_billed(database, "diagnoses", {}), stays, pl.col("dischtime"))
    return diagnoses.note("stamped at discharge", pl.len())


def _procedures(database: Database, stays: pl.LazyFrame) -> Funnel:
    """A procedure has only a date, so it counts from the end of that day."""
    over = pl.min_horizontal(pl.col("chartdate") + timedelta(days=1), "dischtime")
    procedures = _in_stay(_billed(database, "procedures", {"chartdate": TIME}), stays, over)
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
