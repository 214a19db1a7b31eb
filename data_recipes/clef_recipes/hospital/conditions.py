"""Condition codes and doses, spelled the same way for every hospital database."""

from collections.abc import Sequence

import polars as pl

from clef.tables.counts import ROWS, count_by
from clef.tables.dose_units import UNITS
from clef.tables.drug_names import FLUSH, generic_name
from clef.tables.standard import Tables
from clef.tables.streaming import batches_of, store_batches
from clef_recipes.pipeline import Pipeline, Summary, drop_unless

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

    The `amount` is a column of the rows, or else comes from the pipelines too.
    """

    def add_code(texts: pl.LazyFrame) -> pl.LazyFrame:
        drug, suffix = pl.col("drug"), " infusion" if kind == "infusion" else ""
        return texts.pipe(_convert_to_usual_unit).with_columns(
            code=f"{kind}//" + drug, description=drug + suffix
        )

    outputs = ["code", "description", "factor", "unit"]
    if "amount" not in rows.collect_schema():
        outputs.append("amount")
    doses = _apply_to_distinct_text(rows, summary, table, [*pipelines, add_code], outputs)
    return doses.with_columns(value=pl.col("amount") * pl.col("factor"))


def _apply_to_distinct_text(
    rows: pl.LazyFrame,
    summary: Summary,
    table: str,
    pipelines: Sequence[Pipeline],
    outputs: Sequence[str],
) -> pl.LazyFrame:
    """Replace the categorical columns by `outputs`, which the pipelines derive from them alone.

    A few thousand names repeat over millions of rows. So the pipelines get each combination
    once, as plain text with its count of ROWS, and they see the whole table's at once.
    """
    keys = rows.select(pl.col(pl.Categorical)).collect_schema().names()
    originals = {f"as read {key}": pl.col(key) for key in keys}
    distinct = count_by(rows, keys)
    texts = distinct.with_columns(pl.col(keys).cast(pl.String), **originals)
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


def _convert_to_usual_unit(doses: pl.LazyFrame) -> pl.LazyFrame:
    """Masses become mg and rates hourly. Only a drug's commonest unit gets a `factor`."""
    written = pl.col("unit").str.to_lowercase().str.replace_all(r"\s", "")
    unit = written.replace_strict({k: v[0] for k, v in UNITS.items()}, default=None)
    factor = written.replace_strict({k: v[1] for k, v in UNITS.items()}, default=None)
    usable = ~unit.str.starts_with("mL") | pl.col("drug").is_in(_FLUIDS)
    doses = doses.with_columns(unit=pl.when(usable).then(unit), factor=factor)
    return doses.join(commonest(doses, "unit", by="drug"), "drug", "left").with_columns(
        factor=pl.when(pl.col("unit") == pl.col("usual")).then("factor"), unit="usual"
    )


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
