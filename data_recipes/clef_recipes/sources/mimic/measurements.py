"""MIMIC-IV's labs, from `labevents`, and its vital signs, from `chartevents`."""

from collections.abc import Sequence

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.summary import drop_unless, note
from clef_recipes.hospital.conditions import TEXT
from clef_recipes.hospital.database import Database, Schema
from clef_recipes.hospital.panel import BOUND, Lab, chosen_labs, only_unit, parse_results
from clef_recipes.hospital.vitals import VITALS, Vital, in_celsius, is_fahrenheit
from clef_recipes.sources.mimic.stays import IDS, TIME, place_by_charttime, place_in_stay

_EVENT = ["subject_id", "time", "variable", "value"]
_NUMBER = {**IDS, "itemid": pl.Int64, "charttime": TIME, "valuenum": pl.Float64}
# The chart's other two glucose items are copies of `labevents`. 999999 stands for no result.
_FINGER_STICK = Vital("mg/dL", (), (225664,), 2000)


def find_labs(database: Database, names: Sequence[str]) -> dict[str, Lab]:
    panel, others = chosen_labs(names)
    return panel | dict(_other_lab(database, name) for name in others)


def read_labs(database: Database, stays: pl.DataFrame, panel: dict[str, Lab]) -> pl.LazyFrame:
    units = _unit_conversions(panel)
    chosen, factor = pl.col("itemid").is_in(units["itemid"].implode()), pl.col("factor")

    def choose(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.pipe(drop_unless, chosen, "not a chosen lab")

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.with_columns(text=_result_text(), unit=_unit())
            .pipe(parse_results, "valuenum", "text")
            .join(units.lazy(), ["itemid", "unit"], "left")
            .pipe(drop_unless, factor.is_not_null(), "a unit that can't be converted")
            .pipe(note, factor != 1, "converted from another unit")
            .with_columns(value=pl.col("value") * factor)
            .drop("text", "unit", "valuenum", "valueuom", "comments", "factor")
        )

    def place(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.pipe(place_by_charttime, stays)

    schema = _NUMBER | dict.fromkeys(["value", "valueuom", "comments"], pl.String)
    pipelines, defaults = (choose, clean, place), {"comments": None}
    return database.read("labevents", schema, *pipelines, columns=_EVENT, defaults=defaults)


def _result_text() -> pl.Expr:
    """`value`, unless that is blank and `comments` holds a bound, as for a negative troponin."""
    blank = pl.col("valuenum").is_null() & pl.col("value").fill_null("").is_in(["", "___"])
    comment = pl.when(blank).then("comments")
    return pl.when(comment.str.contains(BOUND)).then(comment).otherwise("value")


def _unit_conversions(panel: dict[str, Lab]) -> pl.DataFrame:
    """`itemid, unit, variable, factor`, for every unit that a chosen lab may come in."""
    known = {
        (item, unit.lower()): (name, factor)
        for name, lab in panel.items()
        for item in lab.mimic
        for unit, factor in {lab.unit: 1.0, "": 1.0, **lab.factors}.items()
    }
    schema: Schema = {"itemid": pl.Int64, "unit": pl.String, "variable": TEXT, "factor": pl.Float64}
    return pl.DataFrame([(*key, *rest) for key, rest in known.items()], schema, orient="row")


def _unit() -> pl.Expr:
    return pl.col("valueuom").fill_null("").str.strip_chars().str.to_lowercase()


def _other_lab(database: Database, name: str) -> tuple[str, Lab]:
    """A lab outside the panel, by itemid or by label. A label means the blood test, if any."""
    schema = {"itemid": pl.Int64, "label": pl.String, "fluid": pl.String}
    items = database.distinct("d_labitems", schema).drop_nulls().sort("itemid")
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
    rows = database.distinct("labevents", {"itemid": pl.Int64, "valueuom": pl.String})
    written = rows.filter(pl.col("itemid").is_in(ids))["valueuom"]
    unit = only_unit(written, f"{name!r}, itemid {listed},")
    _, label, fluid = matches.row(0)
    variable = label if fluid == "Blood" or fluid in label else f"{label}, {fluid}"
    return variable.lower(), Lab(unit, (), ids)


def read_vitals(database: Database, stays: pl.DataFrame, with_glucose: bool) -> pl.LazyFrame:
    signs = VITALS | ({"glucose": _FINGER_STICK} if with_glucose else {})
    items = pl.DataFrame(
        [(item, name, v.above, v.highest) for name, v in signs.items() for item in v.mimic],
        {"itemid": pl.Int64, "variable": TEXT, "above": pl.Float64, "highest": pl.Float64},
        orient="row",
    )
    item, number = pl.col("itemid"), pl.col("valuenum")
    temperature = pl.when(item.is_in(VITALS["temperature"].mimic)).then(number)
    possible = pl.col("value").is_between("above", "highest", "right")

    def choose(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.pipe(drop_unless, item.is_in(items["itemid"].implode()), "not a vital sign")

    def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.pipe(place_in_stay, stays, pl.col("charttime"))
            .join(items.lazy(), "itemid", "left")
            .with_columns(value=pl.coalesce(in_celsius(temperature), number))
            .pipe(drop_unless, number.is_not_null(), "no numeric result")
            .pipe(drop_unless, possible, "an impossible value")
            .pipe(note, is_fahrenheit(temperature), "converted from °F")
            .pipe(note, item.is_in(_FINGER_STICK.mimic), "finger-stick glucose")
        )

    return database.read("chartevents", _NUMBER, choose, clean, columns=_EVENT)
