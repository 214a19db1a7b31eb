"""Drug exposures as ingredients, amounts and ends, by the CDM's "How to calculate drug dose"."""

from datetime import date, timedelta

import polars as pl

from clef.tables.summary import note
from clef.tables.units import conversion, is_rate
from clef_recipes.sources.omop.records import CODING, at_hour
from clef_recipes.sources.omop.vocabulary import Vocabulary

_HOUR, _MG, _ML, _ACTUATION = 8505, 8576, 8587, 45744809  # concepts of units
_MG_IN_A_GRAM = 1000
_NO_END = date(2099, 12, 31)  # as is any date in the year 9999


def by_ingredient(codings: pl.DataFrame, vocabulary: Vocabulary) -> pl.DataFrame:
    """A row for each ingredient of each coding, with its `name` and `unit`.

    The amount is `per_quantity` for each of the quantity, or `per_hour` for a patch. A drug whose
    ingredients are unknown keeps its own name, and its quantity is its dose.
    """
    rows = codings.with_columns(name=vocabulary.name())
    rows = rows.join(vocabulary.ingredients, "concept", "left").sort("ingredient")
    stated = pl.col("dose_unit").cast(pl.String).str.strip_chars().replace("", None)
    spellings = rows.select(stated.drop_nulls().unique()).to_series()
    amounts = [
        s for s in spellings if is_rate(s) or any(conversion(s, u) for u in ("mg", "units", "mEq"))
    ]
    in_amounts = stated.is_in(amounts).fill_null(False)
    alone = pl.len().over(*CODING, "dose_unit") == 1
    is_product = pl.col("ingredient") != pl.col("concept")
    # Beside tablets, "mg" may be the unit of the quantity or of the strength, so it gives no dose.
    as_stated = ~is_product.fill_null(False) | (in_amounts & alone & pl.col("amount").is_null())

    per, numerator = pl.col("denominator_unit"), pl.col("numerator")
    per_quantity = (
        pl.when(pl.col("amount").is_not_null())
        .then("amount")
        .when(per == _HOUR)
        .then(None)
        .when(pl.col("denominator").is_not_null() | per.is_in([_ML, _ACTUATION]))
        .then(numerator)
        .when(per == _MG)  # the quantity is in grams
        .then(numerator * _MG_IN_A_GRAM)
    )
    unit_id = pl.when(pl.col("amount").is_null()).then("numerator_unit").otherwise("amount_unit")
    strength_unit = vocabulary.look_up(unit_id, "code")
    # A bare quantity of an ingredient could be tablets or milligrams.
    is_certain = stated.is_not_null() | pl.col("ingredient").is_null()
    rows = rows.with_columns(
        name=pl.coalesce(vocabulary.look_up("ingredient", "name"), "name"),
        unit=pl.when(as_stated).then(stated).otherwise(strength_unit),
        per_quantity=pl.when(as_stated & is_certain).then(1.0).when(~in_amounts).then(per_quantity),
        per_hour=pl.when(~as_stated, per == _HOUR).then(
            numerator / pl.col("denominator").fill_null(1)
        ),
        further=pl.int_range(pl.len()).over(*CODING, "dose_unit") > 0,
    )
    return _without_odd_units(rows)


def _without_odd_units(rows: pl.DataFrame) -> pl.DataFrame:
    """Leave no dose where the unit can't be converted to the drug's commonest, as mL to units.

    Products of one ingredient often differ so, and the user can't be asked to convert them.
    """
    dosed = pl.coalesce("per_quantity", "per_hour").is_not_null()
    unit, name = pl.col("unit"), pl.col("name").str.to_lowercase()
    rows = rows.with_columns(dosed_rows=(pl.col("rows") * dosed).sum().over(name, unit))
    pairs = rows.select(unit, usual=unit.sort_by("dosed_rows", unit).last().over(name)).rows()
    fits = [own == usual or bool(own and usual and conversion(own, usual)) for own, usual in pairs]
    return rows.with_columns(
        pl.when(pl.Series(fits, dtype=pl.Boolean)).then(pl.col("per_quantity", "per_hour"))
    )


def add_end(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The end of an exposure that lasts, and null for a single dose. An end date is a last day."""
    time, end, days = pl.col("time"), pl.col("end"), pl.col("days_supply")
    is_real = (end.dt.date() != _NO_END) & (end.dt.year() < 9999) & (end > time)
    recorded = pl.when(at_hour("end", 0)).then(end + timedelta(days=1)).otherwise(end)
    supplied = pl.when(days > 1).then(time + pl.duration(seconds=(days * 86_400).cast(pl.Int64)))
    return rows.with_columns(end=pl.coalesce("end", "end_date")).with_columns(
        end=pl.when(is_real).then(recorded).otherwise(supplied)
    )


def add_dose(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The amount over the whole exposure, for rows that are joined to `by_ingredient`.

    Only part of a supply that was stopped early is taken. The whole of it would raise the daily
    dose, and so give the stop away.
    """
    hours = (pl.col("end") - pl.col("time")).dt.total_hours(fractional=True)
    days = pl.col("days_supply")
    taken = pl.when(days > 1).then((hours / 24 / days).clip(upper_bound=1)).fill_null(1)
    amount = pl.coalesce(
        pl.col("per_hour") * hours, pl.col("quantity") * pl.col("per_quantity") * taken
    )
    return (
        rows.with_columns(value=pl.when(amount > 0).then(amount))
        .with_columns(unit=pl.when(pl.col("value").is_not_null()).then("unit"))
        .pipe(note, pl.col("value").is_null() & ~pl.col("further"), "no dose")
    )
