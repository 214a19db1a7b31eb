"""Condition codes and doses, spelled the same way for every hospital database."""

import polars as pl

from clef_recipes.drug_names import FLUSH, generic_name
from clef_recipes.funnel import Funnel

_AMOUNTS = {
    "mcg": ("mg", 0.001),
    "mg": ("mg", 1.0),
    **dict.fromkeys(["g", "gm", "gram", "grams"], ("mg", 1000.0)),
    **dict.fromkeys(["unit", "units"], ("units", 1.0)),
    **dict.fromkeys(["meq", "meq."], ("mEq", 1.0)),
    "mmol": ("mmol", 1.0),
    "ml": ("mL", 1.0),
}
_PER_TIME = {"": ("", 1.0), "/hr": ("/h", 1.0), "/hour": ("/h", 1.0), "/min": ("/h", 60.0)}
_UNITS = {
    amount + weight + period: (unit + weight + hourly, size * rate)
    for amount, (unit, size) in _AMOUNTS.items()
    for weight in ("", "/kg")
    for period, (hourly, rate) in _PER_TIME.items()
}
# For anything else, a volume says nothing without its concentration.
_FLUIDS = ["sodium chloride", "lactated ringers", "packed red blood cells", "fresh frozen plasma"]


def coded(rows: pl.LazyFrame, kind: str, name: pl.Expr, description: pl.Expr) -> pl.LazyFrame:
    """Conditions `KIND//NAME` with no dose, from rows with `subject_id` and `time`."""
    return rows.select(
        "subject_id",
        "time",
        code=pl.lit(f"{kind}//") + name,
        description=description,
        value=pl.lit(None, pl.Float64),
        unit=pl.lit(None, pl.String),
    )


def stay_event(rows: pl.LazyFrame, kind: str, place: str, time: pl.Expr) -> pl.LazyFrame:
    """Conditions such as `admission//hospital`, for the rows that have a time."""
    timed = rows.select("subject_id", time=time).drop_nulls()
    return coded(timed, kind, pl.lit(place), pl.lit(f"{place} {kind}"))


def with_drug(orders: Funnel, written: str) -> Funnel:
    """Add `drug`, the generic name of the column `written`."""
    names = orders.rows.select(pl.col(written).unique().drop_nulls())
    names = names.with_columns(drug=pl.col(written).map_elements(generic_name, pl.String))
    return orders.then(orders.rows.join(names, written, "left", build_side="force_right"))


def real_drugs(orders: Funnel) -> Funnel:
    named = orders.keep(pl.col("drug").is_not_null(), "no drug name")
    return named.keep(pl.col("drug") != FLUSH, "line flush")


def dosed(rows: pl.LazyFrame, kind: str) -> pl.LazyFrame:
    """`drug//` or `infusion//` conditions, from rows with `drug`, `amount` and `unit`.

    Masses become mg and rates become hourly. Each code then keeps the doses in its commonest
    unit; the others stay as conditions with no dose.
    """
    written = pl.col("unit").str.to_lowercase().str.strip_chars()
    unit = written.replace_strict({k: v[0] for k, v in _UNITS.items()}, default=None)
    factor = written.replace_strict({k: v[1] for k, v in _UNITS.items()}, default=None)
    usable = (pl.col("amount") > 0) & (~unit.str.starts_with("mL") | pl.col("drug").is_in(_FLUIDS))
    rows = rows.select(
        "subject_id",
        "time",
        "drug",
        value=pl.col("amount") * factor,
        unit=pl.when(usable).then(unit),
    )
    commonest = (
        rows.drop_nulls("unit")
        .group_by("drug", "unit")
        .len()
        .group_by("drug")
        .agg(usual=pl.col("unit").sort_by("len", "unit").last())
    )
    return rows.join(commonest, "drug", "left", build_side="force_right").select(
        "subject_id",
        "time",
        code=pl.lit(f"{kind}//") + pl.col("drug"),
        description=pl.col("drug") + pl.lit(" infusion" if kind == "infusion" else ""),
        value=pl.when(pl.col("unit") == pl.col("usual")).then("value"),
        unit="usual",
    )


def number_in(text: pl.Expr) -> pl.Expr:
    """A dose as US pharmacies write it, such as `1,000`. Ranges and words give null."""
    return text.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False)


def sex(gender: pl.Expr) -> pl.Expr:
    initial = gender.str.to_lowercase().str.head(1)
    return initial.replace_strict({"f": "female", "m": "male"}, default=None)
