"""MIMIC-IV's three records of drugs, read into doses and rates.

`emar` has the doses that nurses scanned, `inputevents` what the ICU charted, and `prescriptions`
the orders. The word lists are model-labelled, from the demo and its `d_items`.
"""

from functools import partial

import polars as pl

from clef.tables.parallel import in_parallel
from clef.tables.streaming import store_batches
from clef.tables.summary import Summary, drop_unless
from clef_recipes.hospital.conditions import (
    BLOOD_PRODUCTS,
    TEXT,
    add_dose,
    add_generic_name,
    adult_weight,
    drop_non_drugs,
    drug_conditions,
    parse_amount,
)
from clef_recipes.hospital.database import Database
from clef_recipes.hospital.dose_units import UNITS
from clef_recipes.sources.mimic.overlaps import DOSE, drop_double_records, drop_recorded_orders
from clef_recipes.sources.mimic.stays import (
    IDS,
    TIME,
    hours,
    in_seconds,
    place_by_charttime,
    place_in_stay,
)
from clef_recipes.sources.mimic.subject_groups import subject_groups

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
# The ICU's own names for what the pharmacy calls otherwise.
_ICU_NAMES = {
    "k phos": "potassium phosphate",
    "na phos": "sodium phosphate",
    "calcium gluconate old": "calcium gluconate",
    "dilantin": "phenytoin",
    "piperacillin": "piperacillin tazobactam",
    "glycopyrolate": "glycopyrrolate",
    **{
        f"{place} {product} intake": name
        for place in ("or", "pacu")
        for product, name in {
            "packed rbc": "packed red blood cells",
            "platelet": "platelets",
            "ffp": "fresh frozen plasma",
            "cryoprecipitate": "cryoprecipitate",
            "crystalloid": "crystalloid",
            "colloid": "colloid",
            "autologous blood": "autologous blood",
            "cell saver": "autologous blood",
        }.items()
    },
}
# Charted with a rate, though what is ordered is the whole bag.
_BY_THE_BAG = [*BLOOD_PRODUCTS, "albumin", "acetaminophen", "levetiracetam", "mannitol"]
# Charted by volume: what one mL holds.
_STRENGTHS = pl.DataFrame(
    [
        ("Albumin 5%", 50.0, "mg"),
        ("Albumin 25%", 250.0, "mg"),
        ("Sodium Bicarbonate 8.4% (Amp)", 1.0, "mEq"),
    ],
    ["name", "per_ml", "strength_unit"],
    orient="row",
)
_BICARBONATE_MEQ_PER_MG = 1 / 84
_LARGEST_CARRIER_ML = 500  # a larger bag is a fluid in its own right, whatever is added to it
_SMALLEST_HEPARIN_BAG = 20_000  # units; its drip has the plain route IV, like a bolus
_DRIP_ROUTES = ["IV DRIP", "IVPCA", "ED", "DIALYS"]
# Where emar has no order to go by. It also calls a long antibiotic dose `Started`.
_DRIPS = [
    *("amiodarone", "dexmedetomidine", "diltiazem", "dobutamine", "dopamine", "epinephrine"),
    *("esmolol", "fentanyl", "heparin", "insulin", "midazolam", "milrinone", "nicardipine"),
    *("nitroglycerin", "norepinephrine", "octreotide", "phenylephrine", "propofol", "vasopressin"),
]
_LONGEST_DOSE_HOURS = 9  # phosphate, the slowest repletion, runs for up to 8
_ENTERAL_ROUTE = r"^(PO|NG|ORAL|[GJ] TUBE|PR$)"


def doses_and_infusions(database: Database, stays: pl.DataFrame) -> list[pl.LazyFrame]:
    """The `drug//` and the `infusion//` conditions."""
    tables = [read(database, stays) for read in (_read_emar, _read_orders, _read_inputs)]
    doses = store_batches(in_parallel(partial(_doses, database.summary), subject_groups(tables)))
    # A drug has one unit for its doses and one for its rates, whichever table they come from.
    kinds = {"drug": doses.filter(~pl.col("infused")), "infusion": doses.filter("infused")}
    return [drug_conditions(rows, kind, database.summary, "doses") for kind, rows in kinds.items()]


def _read_emar(database: Database, stays: pl.DataFrame) -> pl.LazyFrame:
    """Every row, because a dose not given also shows that doses were being recorded."""

    def place(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.pipe(place_by_charttime, stays).rename(
            {"medication": "name", "pharmacy_id": "order", "event_txt": "status"}
        )

    schema = {"charttime": TIME, "medication": TEXT, "event_txt": TEXT, "pharmacy_id": pl.Int64}
    columns = ["subject_id", "time", "name", "order", "status"]
    defaults = {"pharmacy_id": None}
    return database.read("emar", {**IDS, **schema}, place, columns=columns, defaults=defaults)


def _read_orders(database: Database, stays: pl.DataFrame) -> pl.LazyFrame:
    derived = {
        "name": pl.col("drug"),
        "order": pl.col("pharmacy_id"),
        "amount": parse_amount(pl.col("dose_val_rx")),
        "unit": pl.col("dose_unit_rx"),
        "as_needed": pl.col("doses_per_24_hrs").is_null(),
        "withdrawn": (pl.col("stoptime") < pl.col("starttime")).fill_null(False),
        "discharge": hours(pl.col("dischtime")),
    }

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.pipe(drop_unless, pl.col("drug_type").ne_missing("BASE"), "carrier fluid")
            .pipe(place_in_stay, stays, pl.col("starttime"))
            .with_columns(**derived)
        )

    schema = {
        **IDS,
        **dict.fromkeys(["starttime", "stoptime"], TIME),
        **dict.fromkeys(["drug", "drug_type", "dose_unit_rx", "route"], TEXT),
        "dose_val_rx": pl.String,
        "pharmacy_id": pl.Int64,
        "doses_per_24_hrs": pl.Float64,
    }
    defaults = {"pharmacy_id": None, "route": None, "doses_per_24_hrs": 1.0}
    columns = ["subject_id", "time", "route", *derived]
    return database.read("prescriptions", schema, clean, columns=columns, defaults=defaults)


def _read_inputs(database: Database, stays: pl.DataFrame) -> pl.LazyFrame:
    labels = database.distinct("d_items", {"itemid": pl.Int64, "label": TEXT})
    role, status = pl.col("ordercomponenttypedescription"), pl.col("statusdescription")
    derived = {
        "end": hours(pl.col("endtime")),
        "name": pl.col("label"),
        "order": pl.col("orderid"),
        "bag": pl.col("linkorderid"),
        "category": pl.col("ordercategoryname"),
        "bag_ml": pl.col("totalamount"),
        "weight": adult_weight("patientweight"),
        "in_bag": pl.col("originalamount"),
        "additive": role.cat.starts_with("Additive").fill_null(False),
        "continued": (pl.col("orderid") != pl.col("linkorderid")).fill_null(False),
    }

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.pipe(drop_unless, status.ne_missing("Rewritten"), "order rewritten")
            .pipe(drop_unless, role.ne_missing("Mixed solution"), "carrier fluid")
            .pipe(place_in_stay, stays, pl.col("starttime"))
            .join(labels.lazy(), "itemid", "left")
            .with_columns(**derived)
        )

    optional = {
        "endtime": TIME,
        "ordercategoryname": TEXT,
        **dict.fromkeys(["orderid", "linkorderid"], pl.Int64),
        **dict.fromkeys(["originalamount", "totalamount", "patientweight"], pl.Float64),
    }
    text = ["amountuom", "rateuom", "ordercomponenttypedescription", "statusdescription"]
    numbers = {"itemid": pl.Int64, "amount": pl.Float64, "rate": pl.Float64}
    schema = {**IDS, "starttime": TIME, **numbers, **dict.fromkeys(text, TEXT), **optional}
    columns = ["subject_id", "time", "amount", "amountuom", "rate", "rateuom", *derived]
    defaults = dict.fromkeys(optional)
    return database.read("inputevents", schema, clean, columns=columns, defaults=defaults)


def _doses(summary: Summary, group: list[pl.DataFrame]) -> pl.DataFrame:
    """Each dose once, from the emar, prescriptions and inputevents of some whole admissions."""
    emar, prescriptions, inputs = (rows.cast({TEXT: pl.String}) for rows in group)
    ordered = summary.apply_at_once("prescriptions", prescriptions, _name_drugs, _ordered_doses)
    scanned = summary.apply_at_once(
        "emar", emar, _drop_not_given, _name_drugs, partial(_scanned_doses, orders=ordered)
    )
    charted = summary.apply_at_once(
        "inputevents", inputs, _name_drugs, _drop_carriers, _charted_doses
    )
    ordered = drop_recorded_orders(summary, ordered, charted, emar=emar, inputs=inputs)
    scanned, charted = drop_double_records(summary, scanned, charted)
    parts = [scanned.select(DOSE), ordered.select(DOSE), charted.select(*DOSE, "weight")]
    doses = pl.concat(parts, how="diagonal")
    return doses.cast({pl.String: TEXT})


def _name_drugs(records: pl.LazyFrame) -> pl.LazyFrame:
    return records.pipe(add_generic_name, "name").pipe(drop_non_drugs)


def _ordered_doses(orders: pl.LazyFrame) -> pl.LazyFrame:
    """The amount of a drip's order is what its bag holds, which is neither a dose nor a rate."""
    drug, amount, route = pl.col("drug"), pl.col("amount"), pl.col("route")
    heparin_bag = (drug == "heparin") & (amount >= _SMALLEST_HEPARIN_BAG)
    drip = (route.is_in(_DRIP_ROUTES) | heparin_bag).fill_null(False)
    tablets = (drug == "sodium bicarbonate") & (pl.col("unit") == "mg")
    dose = pl.when(tablets).then(amount * _BICARBONATE_MEQ_PER_MG).otherwise(amount)
    unit = pl.when(tablets).then(pl.lit("mEq")).otherwise("unit")
    enteral = route.str.contains(_ENTERAL_ROUTE).fill_null(False)
    return orders.with_columns(infused=drip, enteral=enteral).pipe(
        add_dose, pl.when(~pl.col("infused")).then(dose), unit
    )


def _drop_not_given(emar: pl.LazyFrame) -> pl.LazyFrame:
    given = pl.col("status").str.strip_chars().is_in(GIVEN)
    return emar.pipe(drop_unless, given, "not given, or a flush or check")


def _scanned_doses(emar: pl.LazyFrame, orders: pl.DataFrame) -> pl.LazyFrame:
    """emar has no amounts. Each dose takes that of its order, unless it was only a part of it."""
    keys, status = ["subject_id", "order", "drug"], pl.col("status").str.strip_chars()
    terms = orders.drop_nulls("order").select(*keys, "amount", "unit", "enteral", drip="infused")
    started = status.str.contains("(?i)started") & pl.col("drug").is_in(_DRIPS)
    infused = pl.coalesce("drip", started) & ~status.str.contains("Bolus")
    amount = pl.when(~status.str.contains("Partial|Bolus")).then("amount")
    return (
        emar.join(terms.unique().unique(keys, keep="none").lazy(), keys, "left")
        .with_columns(infused=infused, enteral=pl.col("enteral").fill_null(False))
        .pipe(add_dose, amount, pl.col("unit"))
    )


def _charted_doses(inputs: pl.LazyFrame) -> pl.LazyFrame:
    """An infusion has its rate, and a bag what it held when hung: totals are only known later."""
    drug, infused, in_bag = pl.col("drug"), pl.col("infused"), pl.col("in_bag")
    has_rate = pl.col("rate").is_not_null()
    by_the_bag = (pl.col("additive") & ~pl.col("slow")) | (has_rate & drug.is_in(_BY_THE_BAG))
    whole_bag = by_the_bag & in_bag.is_not_null()
    # `originalamount` has no unit of its own, and can only be in another if it is the smaller.
    held = pl.when(in_bag >= 0.98 * pl.col("amount")).then(in_bag)
    amount = pl.when(infused).then("rate").when(whole_bag).then(held).otherwise("amount")
    unit = pl.when(infused).then("rateuom").otherwise("amountuom")
    non_iv = pl.col("category").str.contains("Non IV").fill_null(False)
    counted = whole_bag & pl.col("continued")
    # The ICU charts many drugs as `1 dose`, which is no amount.
    known_unit = pl.col("unit").str.to_lowercase().is_in(list(UNITS))
    return (
        inputs.with_columns(drug.replace(_ICU_NAMES))
        .pipe(_add_slow_additives)
        .pipe(drop_unless, ~counted, "the rest of a bag already counted")
        .with_columns(infused=has_rate & ~by_the_bag, enteral=non_iv)
        .pipe(add_dose, amount, unit)
        .pipe(_volumes_to_amounts)
        .with_columns(unit=pl.when(known_unit).then("unit"))
    )


def _drop_carriers(inputs: pl.LazyFrame) -> pl.LazyFrame:
    """A carrier is the small bag of fluid that an additive runs in, such as `KCL (Bolus)`."""
    additive = pl.col("additive")
    has_additive = additive.any().over("subject_id", "order", in_seconds("time"))
    small = (pl.col("bag_ml") <= _LARGEST_CARRIER_ML) & ~pl.col("category").str.contains(
        "Nutrition"
    )
    carries = ~additive & has_additive & (small | pl.col("name").str.contains(r"\(Bolus\)"))
    return inputs.pipe(drop_unless, ~carries.fill_null(False), "carrier fluid")


def _add_slow_additives(inputs: pl.LazyFrame) -> pl.LazyFrame:
    """Add `slow` and a rate for additives set to run long, such as the insulin in a day's feed."""
    slow, rate = pl.col("slow"), pl.col("amount") / (pl.col("end") - pl.col("time"))
    planned = pl.col("in_bag") / rate
    hung_slow = pl.col("additive") & ~pl.col("continued") & (planned > _LONGEST_DOSE_HOURS)
    same_bag = pl.col("continued") & hung_slow.any().over("subject_id", "name", "bag")
    return inputs.with_columns(slow=(hung_slow | same_bag).fill_null(False)).with_columns(
        rate=pl.when(slow).then(rate).otherwise("rate"),
        rateuom=pl.when(slow).then(pl.col("amountuom") + "/hour").otherwise("rateuom"),
    )


def _volumes_to_amounts(doses: pl.LazyFrame) -> pl.LazyFrame:
    by_volume = pl.col("per_ml").is_not_null() & (pl.col("unit").str.to_lowercase() == "ml")
    return doses.join(_STRENGTHS.lazy(), "name", "left").with_columns(
        amount=pl.col("amount") * pl.when(by_volume).then("per_ml").otherwise(1.0),
        unit=pl.when(by_volume).then("strength_unit").otherwise("unit"),
    )
