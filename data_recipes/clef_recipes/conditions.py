"""Condition codes and doses, spelled the same way for every hospital database."""

import polars as pl

from clef_recipes.drug_names import FLUSH, generic_name
from clef_recipes.funnel import Sifted

# A few thousand names repeat over millions of rows, so text stays categorical until the end.
TEXT = pl.Categorical()
DOSE_COLUMNS = ("subject_id", "time", "drug", "amount", "unit")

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


def derive(rows: pl.DataFrame, *keys: str, **columns: pl.Expr) -> pl.DataFrame:
    """Add columns that depend only on `keys`, computing each once for each distinct key."""
    distinct = rows.select(keys).unique()
    derived = distinct.cast({TEXT: pl.String}).select(**columns).cast({pl.String: TEXT})
    return rows.join(distinct.hstack(derived), keys, "left", nulls_equal=True)


def commonest(rows: pl.DataFrame, column: str, by: str) -> pl.DataFrame:
    """`by, usual`: the most frequent value of `column` for each value of `by`."""
    counts = rows.group_by(by, column).len().drop_nulls()
    return counts.sort("len", column).group_by(by).agg(usual=pl.col(column).last())


def coded(rows: pl.DataFrame, kind: str, name: pl.Expr, description: pl.Expr) -> pl.LazyFrame:
    """Conditions `KIND//NAME`, from `subject_id`, `time`, and any `dose` and `usual` unit."""
    keys = sorted({*name.meta.root_names(), *description.meta.root_names()})
    named = derive(rows, *keys, code=pl.lit(f"{kind}//") + name, description=description)
    dosed = "dose" in rows.columns
    kept = named.select("subject_id", "time", "code", "description", *["dose", "usual"] * dosed)
    return kept.lazy().select(
        pl.col("subject_id").cast(pl.Int64),
        "time",
        pl.col("code", "description").cast(pl.String),
        value=pl.col("dose") if dosed else pl.lit(None, pl.Float64),
        unit=pl.col("usual").cast(pl.String) if dosed else pl.lit(None, pl.String),
    )


def stay_event(stays: pl.DataFrame, kind: str, place: str, time: pl.Expr) -> pl.LazyFrame:
    """Conditions such as `admission//hospital`, for the stays that have a time."""
    timed = stays.select("subject_id", time=time, place=pl.lit(place)).drop_nulls()
    return coded(timed, kind, pl.col("place"), pl.col("place") + f" {kind}")


def with_drug(orders: Sifted, written: str) -> Sifted:
    """Add `drug`, the generic name of the column `written`."""
    drug = pl.col(written).map_elements(generic_name, pl.String)
    return orders.then(derive(orders.rows, written, drug=drug))


def real_drugs(orders: Sifted) -> Sifted:
    named = orders.keep(pl.col("drug").is_not_null(), "no drug name")
    return named.keep(pl.col("drug") != FLUSH, "line flush")


def dosed(rows: pl.DataFrame, kind: str) -> pl.LazyFrame:
    """`drug//` or `infusion//` conditions, from rows with `drug`, `amount` and `unit`.

    Masses become mg and rates become hourly. Each code then keeps the doses in its commonest
    unit; the others stay as conditions with no dose.
    """
    written = pl.col("unit").str.to_lowercase().str.strip_chars()
    unit = written.replace_strict({k: v[0] for k, v in _UNITS.items()}, default=None)
    factor = written.replace_strict({k: v[1] for k, v in _UNITS.items()}, default=None)
    usable = ~unit.str.starts_with("mL") | pl.col("drug").is_in(_FLUIDS)
    rows = derive(rows, "drug", "unit", standard=pl.when(usable).then(unit), factor=factor)
    rows = rows.with_columns(pl.when(pl.col("amount").is_between(0, 1e30, "none")).then("standard"))
    rows = rows.join(commonest(rows, "standard", by="drug"), "drug", "left")
    dose = pl.when(pl.col("standard") == pl.col("usual")).then(pl.col("amount") * pl.col("factor"))
    description = pl.col("drug") + (" infusion" if kind == "infusion" else "")
    return coded(rows.with_columns(dose=dose), kind, pl.col("drug"), description)


def number_in(text: pl.Expr) -> pl.Expr:
    """A dose as US pharmacies write it, such as `1,000`. Ranges and words give null."""
    return text.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False)


def sex(gender: str) -> pl.Expr:
    initial = pl.col(gender).str.to_lowercase().str.head(1)
    return initial.replace_strict({"f": "female", "m": "male"}, default=None)
