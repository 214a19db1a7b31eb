"""MIMIC-IV's three records of drugs, read into doses and rates.

`emar` has the doses that nurses scanned, `inputevents` what the ICU charted, and `prescriptions`
the orders. The word lists are model-labelled, from the demo and its `d_items`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from clef.tables.dose_units import UNITS
from clef.tables.parallel import in_parallel
from clef.tables.spool import spooled
from clef_recipes.funnel import Funnel, Sifted
from clef_recipes.sources.conditions import (
    BLOOD_PRODUCTS,
    TEXT,
    dosed,
    number_in,
    real_drugs,
    with_dose,
    with_drug,
)
from clef_recipes.sources.database import Database
from clef_recipes.sources.mimic.overlaps import DOSE, counted_once
from clef_recipes.sources.mimic.stays import (
    TIME,
    assigned_by_time,
    hours,
    in_seconds,
    in_stay,
    sift_by_stay,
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
    "glycopyrolate": "glycopyrrolate",
    **{
        f"{place} {product} intake": name
        for place in ("or", "pacu")
        for product, name in {
            "packed rbc": "packed red blood cells",
            "platelet": "platelets",
            "ffp": "fresh frozen plasma",
            "cryoprecipitate": "cryoprecipitate",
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
        ("Dextrose 50%", 500.0, "mg"),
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


def drug_conditions(
    database: Database, stays: pl.DataFrame
) -> tuple[list[pl.LazyFrame], list[Sifted]]:
    """The `drug//` and `infusion//` conditions, and each table's counts."""
    tables = [read(database, stays) for read in (_read_emar, _read_orders, _read_inputs)]
    counts = [Counter(table.counts) for table in tables]

    def kept() -> Iterator[pl.DataFrame]:
        for funnels in in_parallel(_doses, subject_groups([table.rows for table in tables])):
            for total, funnel in zip(counts, funnels, strict=True):
                for outcome, rows in funnel.counts:
                    total[outcome] += rows
                yield funnel.rows.select(DOSE).cast({pl.String: TEXT})

    # A drug has one unit for its doses and one for its rates, whichever table they come from.
    rows = spooled(kept())
    kinds = {"drug": rows.filter(~pl.col("infused")), "infusion": rows.filter("infused")}
    return (
        [
            dosed(Sifted(kind, part, {}), kind, lambda same: same).rows
            for kind, part in kinds.items()
        ],
        [replace(table, counts=total) for table, total in zip(tables, counts, strict=True)],
    )


def _read_emar(database: Database, stays: pl.DataFrame) -> Sifted:
    """Every row, because a dose not given also shows that doses were being recorded."""

    def steps(batch: Funnel) -> Funnel:
        return batch.pipe(assigned_by_time, stays).select(
            "subject_id", "time", name="medication", order="pharmacy_id", status="event_txt"
        )

    columns = {"charttime": TIME, "medication": TEXT, "event_txt": TEXT, "pharmacy_id": pl.Int64}
    return sift_by_stay(database, "emar", columns, steps, {"pharmacy_id": None})


def _read_orders(database: Database, stays: pl.DataFrame) -> Sifted:
    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(pl.col("drug_type").ne_missing("BASE"), "carrier fluid")
            .pipe(in_stay, stays, pl.col("starttime"))
            .select(
                "subject_id",
                "time",
                "route",
                name="drug",
                order="pharmacy_id",
                amount=number_in(pl.col("dose_val_rx")),
                unit="dose_unit_rx",
                as_needed=pl.col("doses_per_24_hrs").is_null(),
                withdrawn=(pl.col("stoptime") < pl.col("starttime")).fill_null(False),
                discharge=hours(pl.col("dischtime")),
            )
        )

    columns = {
        **dict.fromkeys(["starttime", "stoptime"], TIME),
        **dict.fromkeys(["drug", "drug_type", "dose_unit_rx", "route"], TEXT),
        "dose_val_rx": pl.String,
        "pharmacy_id": pl.Int64,
        "doses_per_24_hrs": pl.Float64,
    }
    defaults = {"pharmacy_id": None, "route": None, "doses_per_24_hrs": 1.0}
    return sift_by_stay(database, "prescriptions", columns, steps, defaults)


def _read_inputs(database: Database, stays: pl.DataFrame) -> Sifted:
    labels = database.distinct("d_items", {"itemid": pl.Int64, "label": TEXT})
    role = pl.col("ordercomponenttypedescription")

    def steps(batch: Funnel) -> Funnel:
        return (
            batch.keep(pl.col("statusdescription").ne_missing("Rewritten"), "order rewritten")
            .keep(role.ne_missing("Mixed solution"), "carrier fluid")
            .pipe(in_stay, stays, pl.col("starttime"))
            .look_up(labels, "itemid")
            .select(
                *("subject_id", "time", "amount", "amountuom", "rate", "rateuom"),
                end=hours(pl.col("endtime")),
                name="label",
                order="orderid",
                bag="linkorderid",
                category="ordercategoryname",
                bag_ml="totalamount",
                in_bag="originalamount",
                additive=role.cat.starts_with("Additive").fill_null(False),
                continued=(pl.col("orderid") != pl.col("linkorderid")).fill_null(False),
            )
        )

    optional = {
        "endtime": TIME,
        "ordercategoryname": TEXT,
        **dict.fromkeys(["orderid", "linkorderid"], pl.Int64),
        **dict.fromkeys(["originalamount", "totalamount"], pl.Float64),
    }
    text = ["amountuom", "rateuom", "ordercomponenttypedescription", "statusdescription"]
    columns = {"itemid": pl.Int64, "starttime": TIME, "amount": pl.Float64, "rate": pl.Float64}
    columns |= dict.fromkeys(text, TEXT) | optional
    return sift_by_stay(database, "inputevents", columns, steps, dict.fromkeys(optional))


def _doses(group: list[pl.DataFrame]) -> list[Funnel]:
    """What counts of the emar, prescriptions and inputevents of some whole admissions."""
    emar, prescriptions, inputs = (rows.cast({TEXT: pl.String}) for rows in group)
    ordered = _ordered(Funnel(prescriptions))
    scanned = _scanned(Funnel(emar), ordered.rows)
    return counted_once(scanned, ordered, _charted(Funnel(inputs)), emar=emar, inputs=inputs)


def _named(records: Funnel) -> Funnel:
    return real_drugs(with_drug(records, "name"))


def _ordered(orders: Funnel) -> Funnel:
    """The amount of a drip's order is what its bag holds, which is neither a dose nor a rate."""
    drug, amount, route = pl.col("drug"), pl.col("amount"), pl.col("route")
    heparin_bag = (drug == "heparin") & (amount >= _SMALLEST_HEPARIN_BAG)
    drip = (route.is_in(_DRIP_ROUTES) | heparin_bag).fill_null(False)
    tablets = (drug == "sodium bicarbonate") & (pl.col("unit") == "mg")
    dose = pl.when(tablets).then(amount * _BICARBONATE_MEQ_PER_MG).otherwise(amount)
    unit = pl.when(tablets).then(pl.lit("mEq")).otherwise("unit")
    return (
        _named(orders)
        .add(infused=drip, enteral=route.str.contains(_ENTERAL_ROUTE).fill_null(False))
        .pipe(with_dose, pl.when(~pl.col("infused")).then(dose), unit)
    )


def _scanned(emar: Funnel, orders: pl.DataFrame) -> Funnel:
    """emar has no amounts. Each dose takes that of its order, unless it was only a part of it."""
    keys, status = ["subject_id", "order", "drug"], pl.col("status").str.strip_chars()
    terms = orders.drop_nulls("order").select(*keys, "amount", "unit", "enteral", drip="infused")
    started = status.str.contains("(?i)started") & pl.col("drug").is_in(_DRIPS)
    infused = pl.coalesce("drip", started) & ~status.str.contains("Bolus")
    amount = pl.when(~status.str.contains("Partial|Bolus")).then("amount")
    return (
        emar.keep(status.is_in(GIVEN), "not given, or a flush or check")
        .pipe(_named)
        .look_up(terms.unique().unique(keys, keep="none"), *keys)
        .add(
            infused=infused,
            enteral=pl.col("enteral").fill_null(False),
        )
        .pipe(with_dose, amount, pl.col("unit"))
    )


def _charted(inputs: Funnel) -> Funnel:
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
    return (
        _named(inputs)
        .add(drug=drug.replace(_ICU_NAMES))
        .keep(~_is_carrier(), "carrier fluid")
        .pipe(_with_slow_additives)
        .keep(~(whole_bag & pl.col("continued")), "the rest of a bag already counted")
        .add(infused=has_rate & ~by_the_bag, enteral=non_iv)
        .pipe(with_dose, amount, unit)
        .pipe(_by_strength)
        # The ICU charts many drugs as `1 dose`.
        .add(unit=pl.when(pl.col("unit").str.to_lowercase().is_in(list(UNITS))).then("unit"))
    )


def _is_carrier() -> pl.Expr:
    """The small bag of fluid that an additive runs in, such as `KCL (Bolus)`."""
    additive = pl.col("additive")
    has_additive = additive.any().over("subject_id", "order", in_seconds("time"))
    small = (pl.col("bag_ml") <= _LARGEST_CARRIER_ML) & ~pl.col("category").str.contains(
        "Nutrition"
    )
    carries = ~additive & has_additive & (small | pl.col("name").str.contains(r"\(Bolus\)"))
    return carries.fill_null(False) | (pl.col("drug") == "piggyback")


def _with_slow_additives(inputs: Funnel) -> Funnel:
    """Add `slow` and a rate for additives set to run long, such as the insulin in a day's feed."""
    slow, rate = pl.col("slow"), pl.col("amount") / (pl.col("end") - pl.col("time"))
    planned = pl.col("in_bag") / rate
    hung_slow = pl.col("additive") & ~pl.col("continued") & (planned > _LONGEST_DOSE_HOURS)
    same_bag = pl.col("continued") & hung_slow.any().over("subject_id", "name", "bag")
    return inputs.add(slow=(hung_slow | same_bag).fill_null(False)).add(
        rate=pl.when(slow).then(rate).otherwise("rate"),
        rateuom=pl.when(slow).then(pl.col("amountuom") + "/hour").otherwise("rateuom"),
    )


def _by_strength(doses: Funnel) -> Funnel:
    by_volume = pl.col("per_ml").is_not_null() & (pl.col("unit").str.to_lowercase() == "ml")
    return doses.look_up(_STRENGTHS, "name").add(
        amount=pl.col("amount") * pl.when(by_volume).then("per_ml").otherwise(1.0),
        unit=pl.when(by_volume).then("strength_unit").otherwise("unit"),
    )
