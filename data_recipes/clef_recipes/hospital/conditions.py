"""Condition codes and doses, spelled the same way for every hospital database."""

from collections.abc import Sequence

import polars as pl

from clef.tables.counts import ROWS, count_by
from clef.tables.drug_names import FLUSH, generic_name
from clef.tables.standard import Tables
from clef.tables.streaming import batches_of, store_batches
from clef.tables.summary import Pipeline, Summary, drop_unless, note
from clef_recipes.hospital.dose_units import UNITS

TEXT = pl.Categorical()

BLOOD_PRODUCTS = [
    "packed red blood cells",
    "platelets",
    "fresh frozen plasma",
    "cryoprecipitate",
    "whole blood",
]
# For anything else, a volume says nothing without its concentration.
_FLUIDS = [
    *("sodium chloride", "lactated ringers", "crystalloid", "colloid", "free water"),
    *("autologous blood", *BLOOD_PRODUCTS),
]
# The strength that a code means when it names none.
_USUAL_STRENGTH = {"drug": "dextrose 50%", "infusion": "dextrose 5%"}
_D50_MG_PER_ML = 500
# Drips whose rate is given per kilogram, in every database. That of any other drip is not.
_PER_KILOGRAM = [
    *("norepinephrine", "epinephrine", "phenylephrine", "dopamine", "dobutamine", "milrinone"),
    *("nitroprusside", "esmolol", "propofol", "dexmedetomidine", "cisatracurium", "vecuronium"),
    *("rocuronium", "eptifibatide", "argatroban", "bivalirudin"),
]
_ADULT_KILOGRAMS = (25, 350)  # other weights are slips, or placeholders such as 1


def coded_conditions(
    rows: pl.LazyFrame, kind: str, summary: Summary, table: str, *pipelines: Pipeline
) -> pl.LazyFrame:
    """Conditions `KIND//NAME`. From the text, the pipelines add a `name` and a `description`.

    Where the name is a code of some `system`, they add that too.
    """

    def add_code(texts: pl.LazyFrame) -> pl.LazyFrame:
        system = pl.coalesce(pl.col("^system$"), pl.lit(None, pl.String))
        return texts.with_columns(code=f"{kind}//" + pl.col("name"), system=system)

    outputs = ["code", "description", "system"]
    return _apply_to_distinct_text(rows, summary, table, [*pipelines, add_code], outputs)


def drug_conditions(
    rows: pl.LazyFrame, kind: str, summary: Summary, table: str, *pipelines: Pipeline
) -> pl.LazyFrame:
    """`drug//` or `infusion//` conditions. From the text, the pipelines add `drug` and `unit`.

    The `amount` is a column of the rows, or else comes from the pipelines too. Infusions have
    the patient's `weight`, which may be null.
    """

    def add_code(texts: pl.LazyFrame) -> pl.LazyFrame:
        drug, suffix = pl.col("drug"), " infusion" if kind == "infusion" else ""
        return (
            texts.pipe(_convert_to_standard_unit)
            .pipe(_convert_by_weight)
            .with_columns(drug.replace(_USUAL_STRENGTH[kind], "dextrose"))
            .pipe(_keep_usual_unit)
            .with_columns(code=f"{kind}//" + drug, description=drug + suffix)
        )

    weight = pl.col("weight") if kind == "infusion" else pl.lit(None, pl.Float64)
    rows = rows.with_columns(weighed=weight.is_not_null())
    outputs = ["code", "description", "factor", "weight_power", "unit"]
    if "amount" not in rows.collect_schema():
        outputs.append("amount")
    doses = _apply_to_distinct_text(rows, summary, table, [*pipelines, add_code], outputs)
    by_weight = weight.fill_null(1.0) ** pl.col("weight_power")
    return doses.with_columns(value=pl.col("amount") * pl.col("factor") * by_weight)


def _apply_to_distinct_text(
    rows: pl.LazyFrame,
    summary: Summary,
    table: str,
    pipelines: Sequence[Pipeline],
    outputs: Sequence[str],
) -> pl.LazyFrame:
    """Replace the categorical and Boolean columns by the `outputs` that the pipelines derive.

    A few thousand names repeat over millions of rows. So the pipelines get each combination
    once, as plain text with its count of ROWS, and they see the whole table's at once.
    """
    keys = rows.select(pl.col(pl.Categorical, pl.Boolean)).collect_schema().names()
    originals = {f"as read {key}": pl.col(key) for key in keys}
    distinct = count_by(rows, keys)
    texts = distinct.cast({TEXT: pl.String}).with_columns(distinct.select(**originals))
    results = summary.apply_at_once(
        table, texts, *pipelines, columns=[*originals, *outputs], weight=ROWS
    ).cast({pl.String: TEXT})
    numbered = rows.rename(dict(zip(keys, originals, strict=True))).join(
        results.lazy().select(*originals).with_row_index("result"),
        list(originals),
        nulls_equal=True,
        build_side="force_right",
    )
    looked_up = (pl.lit(results[name]).gather(pl.col("result")) for name in outputs)
    return (
        store_batches(batches_of(numbered.drop(originals))).with_columns(looked_up).drop("result")
    )


def _convert_to_standard_unit(doses: pl.LazyFrame) -> pl.LazyFrame:
    """Add the `factor` that makes masses mg and rates hourly."""
    written = pl.col("unit").str.to_lowercase().str.replace_all(r"\s", "")
    unit = written.replace_strict({k: v[0] for k, v in UNITS.items()}, default=None)
    factor = written.replace_strict({k: v[1] for k, v in UNITS.items()}, default=None)
    drug = pl.col("drug")
    usable = ~unit.str.starts_with("mL") | drug.is_in(_FLUIDS) | drug.str.ends_with("%")
    usable &= written != "mg/kg/min"  # both databases have it as a slip for mcg/kg/min
    d50_by_volume = (drug == "dextrose 50%") & (unit == "mL")
    return doses.with_columns(
        unit=pl.when(d50_by_volume).then(pl.lit("mg")).when(usable).then(unit),
        factor=factor * pl.when(d50_by_volume).then(_D50_MG_PER_ML).otherwise(1),
    )


def _convert_by_weight(doses: pl.LazyFrame) -> pl.LazyFrame:
    """Add `weight_power`: -1 to divide a rate by the patient's weight, and 1 to multiply it."""
    unit, power = pl.col("unit"), pl.col("weight_power")
    has, wants = unit.str.contains("/kg"), pl.col("drug").is_in(_PER_KILOGRAM)
    convertible = pl.col("weighed") & unit.str.ends_with("/h") & (has != wants)
    other = pl.when(has).then(unit.str.replace("/kg", "")).otherwise(unit.str.replace("/", "/kg/"))
    return doses.with_columns(
        weight_power=pl.when(convertible).then(pl.when(has).then(1).otherwise(-1)).otherwise(0),
        unit=pl.when(convertible).then(other).otherwise(unit),
    ).pipe(note, power != 0, "rate converted by the patient's weight")


def _keep_usual_unit(doses: pl.LazyFrame) -> pl.LazyFrame:
    """Only a drug's commonest unit keeps its `factor`."""
    is_usual = pl.col("unit") == pl.col("usual")
    return (
        doses.join(commonest(doses, "unit", by="drug"), "drug", "left")
        .pipe(note, ~is_usual, "not in the drug's usual unit, so with no dose")
        .with_columns(factor=pl.when(is_usual).then("factor"), unit="usual")
    )


def adult_weight(kilograms: str) -> pl.Expr:
    return pl.when(pl.col(kilograms).is_between(*_ADULT_KILOGRAMS)).then(kilograms)


def add_dose(rows: pl.LazyFrame, amount: pl.Expr, unit: pl.Expr) -> pl.LazyFrame:
    """Add `amount` and `unit`. With no positive, finite amount there is no unit, so no dose."""
    valid = pl.col("amount").is_between(0, 1e30, "none")
    return rows.with_columns(amount=amount).with_columns(unit=pl.when(valid).then(unit))


def add_generic_name(rows: pl.LazyFrame, written: str) -> pl.LazyFrame:
    """Add `drug`, the generic name of the column `written`."""
    names = rows.select(written).collect(engine="in-memory").to_series().drop_nulls().unique()
    generic = {name: generic_name(name) for name in names}
    return rows.with_columns(drug=pl.col(written).replace_strict(generic, return_dtype=pl.String))


def drop_non_drugs(rows: pl.LazyFrame) -> pl.LazyFrame:
    named = rows.pipe(drop_unless, pl.col("drug").is_not_null(), "no drug name")
    return named.pipe(drop_unless, pl.col("drug") != FLUSH, "line flush")


def commonest(texts: pl.LazyFrame, column: str, by: str) -> pl.LazyFrame:
    """`by, usual`: the most frequent value of `column` for each value of `by`."""
    counts = texts.group_by(by, column).agg(pl.sum(ROWS)).drop_nulls()
    return counts.sort(ROWS, column).group_by(by).agg(usual=pl.col(column).last())


def stay_event(stays: pl.DataFrame, kind: str, place: str, time: pl.Expr) -> pl.LazyFrame:
    """Conditions such as `admission//hospital`, for the stays that have a time."""
    code, description = pl.lit(f"{kind}//{place}", TEXT), pl.lit(f"{place} {kind}", TEXT)
    return (
        stays.select("subject_id", time=time, code=code, description=description)
        .drop_nulls()
        .lazy()
    )


def concat_conditions(*parts: pl.LazyFrame) -> pl.LazyFrame:
    """The conditions table, from parts with and without doses."""
    columns = ["subject_id", "time", "code", "description", "value", "unit", "system"]
    whole = pl.concat([part.cast({"subject_id": pl.Int64}) for part in parts], how="diagonal")
    return whole.select(columns)


def with_units(tables: Tables) -> pl.LazyFrame:
    """The events, with each variable's unit in a column."""
    variable = pl.col("variable").cast(pl.String)
    unit = variable.replace_strict(tables.units, default=None, return_dtype=pl.String)
    return tables.events.with_columns(unit=unit)


def parse_amount(text: pl.Expr) -> pl.Expr:
    """A dose as US pharmacies write it, such as `1,000`. Ranges and words give null."""
    return text.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False)


def sex(gender: str) -> pl.Expr:
    initial = pl.col(gender).str.to_lowercase().str.head(1)
    return initial.replace_strict({"f": "female", "m": "male"}, default=None)
