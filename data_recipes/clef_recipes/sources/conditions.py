"""Condition codes and doses, spelled the same way for every hospital database."""

from dataclasses import replace

import polars as pl

from clef.tables.dose_units import UNITS
from clef.tables.drug_names import FLUSH, generic_name
from clef.tables.tallies import ROWS
from clef_recipes.funnel import Funnel, Sifted, Steps

TEXT = pl.Categorical()

BLOOD_PRODUCTS = [
    "packed red blood cells",
    "platelets",
    "fresh frozen plasma",
    "cryoprecipitate",
    "whole blood",
]
# For anything else, a volume says nothing without its concentration.
_FLUIDS = ["sodium chloride", "lactated ringers", *BLOOD_PRODUCTS]


def coded(table: Sifted, kind: str, steps: Steps) -> Sifted:
    """Conditions `KIND//NAME`. From the table's text, `steps` add a `name` and a `description`."""
    code = pl.lit(f"{kind}//") + pl.col("name")
    return table.by_text(lambda texts: steps(texts).add(code=code), "code", "description")


def dosed(table: Sifted, kind: str, steps: Steps) -> Sifted:
    """`drug//` or `infusion//` conditions. From the text, `steps` add a `drug` and a `unit`.

    The `amount` is a column of the table, or else comes from `steps` too.
    """
    drug = pl.col("drug")
    names = {"code": f"{kind}//" + drug, "description": drug + " infusion" * (kind == "infusion")}
    outputs = {"code", "description", "unit", "factor", "amount"} - _numeric_columns(table)
    given = table.by_text(lambda texts: _in_usual_unit(steps(texts)).add(**names), *sorted(outputs))
    return replace(given, rows=given.rows.with_columns(value=pl.col("amount") * pl.col("factor")))


def _numeric_columns(table: Sifted) -> set[str]:
    return {name for name, dtype in table.rows.collect_schema().items() if dtype.is_numeric()}


def _in_usual_unit(orders: Funnel) -> Funnel:
    """Masses become mg and rates hourly. A drug's commonest unit alone gets a `factor`."""
    written = pl.col("unit").str.to_lowercase().str.replace_all(r"\s", "")
    unit = written.replace_strict({k: v[0] for k, v in UNITS.items()}, default=None)
    factor = written.replace_strict({k: v[1] for k, v in UNITS.items()}, default=None)
    usable = ~unit.str.starts_with("mL") | pl.col("drug").is_in(_FLUIDS)
    orders = orders.add(unit=pl.when(usable).then(unit), factor=factor)
    return orders.look_up(commonest(orders.rows, "unit", by="drug"), "drug").add(
        factor=pl.when(pl.col("unit") == pl.col("usual")).then("factor"), unit=pl.col("usual")
    )


def with_dose(orders: Funnel, amount: pl.Expr, unit: pl.Expr) -> Funnel:
    """Add `amount` and `unit`. With no sound amount there is no unit, and so no dose."""
    sound = pl.col("amount").is_between(0, 1e30, "none")
    return orders.add(amount=amount).add(unit=pl.when(sound).then(unit))


def with_drug(orders: Funnel, written: str) -> Funnel:
    """Add `drug`, the generic name of the column `written`."""
    names = {name: generic_name(name) for name in orders.rows[written].drop_nulls().unique()}
    return orders.add(drug=pl.col(written).replace_strict(names, return_dtype=pl.String))


def real_drugs(orders: Funnel) -> Funnel:
    named = orders.keep(pl.col("drug").is_not_null(), "no drug name")
    return named.keep(pl.col("drug") != FLUSH, "line flush")


def commonest(texts: pl.DataFrame, column: str, by: str) -> pl.DataFrame:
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


def one_table(*parts: pl.LazyFrame) -> pl.LazyFrame:
    """The conditions table, from parts with and without doses."""
    columns = ["subject_id", "time", "code", "description", "value", "unit"]
    whole = pl.concat([part.cast({"subject_id": pl.Int64}) for part in parts], how="diagonal")
    return whole.select(columns)


def number_in(text: pl.Expr) -> pl.Expr:
    """A dose as US pharmacies write it, such as `1,000`. Ranges and words give null."""
    return text.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False)


def sex(gender: str) -> pl.Expr:
    initial = pl.col(gender).str.to_lowercase().str.head(1)
    return initial.replace_strict({"f": "female", "m": "male"}, default=None)
