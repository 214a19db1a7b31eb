"""MEDS, the Medical Event Data Standard: one stream of codes, to be sorted into three tables."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl

from clef.tables.standard import Tables
from clef.tables.summary import Summary, drop_unless, note
from clef_recipes.ages import add_age
from clef_recipes.cli_option import CliOption
from clef_recipes.sources.meds.codes import NOT_GIVEN, describe_codes
from clef_recipes.sources.meds.shards import Shards
from clef_recipes.variable_choice import (
    DEFAULT_VARIABLES,
    Top,
    most_repeated,
    report_choice,
    require_numeric,
)

MAX_STATIC_FEATURES = 32
FOLDER_MARKERS = {"data", "metadata", "train"}  # names by which `seqcf build` knows its folder
_DEATH_LEAKS = "death, which would leak"


def recipe(
    raw: str | Path,
    variables: Annotated[
        Sequence[str], CliOption("A code to forecast; repeat it for more.", flag="--variable")
    ] = (),
    top: Top = DEFAULT_VARIABLES,
    treatments: Annotated[
        Sequence[str],
        CliOption(
            "Codes that start with this are treatments; repeat it for more.",
            flag="--treatment",
            metavar="PREFIX",
        ),
    ] = (),
) -> Tables:
    """The three tables. The codes in `variables`, or the `top` most repeated, become events.

    Deaths are left out: one is often dated at midnight, ahead of that day's measurements.
    """
    shards = Shards.open(Path(raw))
    codes = describe_codes(shards, treatments)
    numeric = codes.filter("numeric")["name"].to_list()
    chosen = [require_numeric(code, numeric) for code in variables]
    chosen = chosen or most_repeated(_measurements(codes), top)
    report_choice(codes.filter(pl.col("name").is_in(chosen)), by_default=not variables)
    return _tables(shards, codes, chosen, for_cohort=False)


def cohort_tables(raw: str | Path, _labs: tuple[str, ...] = ()) -> Tables:
    """The three tables for a cohort study: with every measurement, and with deaths."""
    shards = Shards.open(Path(raw))
    codes = describe_codes(shards, treatments=())
    return _tables(shards, codes, _measurements(codes)["name"].to_list(), for_cohort=True)


def _measurements(codes: pl.DataFrame) -> pl.DataFrame:
    return codes.filter("numeric", ~pl.any_horizontal("treatment", "static", "death"))


def _tables(shards: Shards, codes: pl.DataFrame, chosen: list[str], for_cohort: bool) -> Tables:
    def has_code(kind: str | pl.Expr) -> pl.Expr:
        return pl.col("code").is_in(codes.filter(kind)["code"].implode()).fill_null(False)

    def clean_static(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.pipe(_drop_unfilled).pipe(drop_unless, ~has_code("death"), _DEATH_LEAKS)

    summary = Summary()
    is_static = pl.col("time").is_null() | has_code("static")
    is_variable = has_code(pl.col("name").is_in(chosen))
    events = summary.apply(
        "variables",
        shards.batches(~is_static & is_variable, "value", "unit"),
        _clean_events,
        columns=["subject_id", "time", "variable", "value", "unit"],
    )
    conditions = summary.apply(
        "other codes",
        shards.batches(~is_static & ~is_variable, "value", "unit", "text", "end"),
        partial(_drop_other_records, codes=codes, for_cohort=for_cohort),
        _as_conditions,
        columns=["subject_id", "time", "code", "description", "value", "unit", "system", "end"],
    )
    static = summary.apply("static", shards.batches(is_static, "value", "text"), clean_static)
    births = static.filter(has_code("birth"))
    features = static.filter(~has_code("birth")).cast({"code": pl.String}).collect()
    subjects = shards.splits.lazy().pipe(add_age, births, events).pipe(_add_features, features)
    return Tables(events, conditions, subjects, summary=summary.lines())


def _drop_unfilled(rows: pl.LazyFrame) -> pl.LazyFrame:
    filled = pl.col("subject_id").is_not_null() & pl.col("code").is_not_null()
    return rows.pipe(drop_unless, filled, "no subject or no code")


def _clean_events(rows: pl.LazyFrame) -> pl.LazyFrame:
    return (
        rows.pipe(_drop_unfilled)
        .pipe(drop_unless, pl.col("value").is_finite(), "no numeric value")
        .rename({"code": "variable"})
    )


def _drop_other_records(rows: pl.LazyFrame, codes: pl.DataFrame, for_cohort: bool) -> pl.LazyFrame:
    kinds = codes.select(
        *("code", "death", "treatment", "not_given", "routine", "categorical", "dated"),
        pl.col("description", "system").cast(pl.Categorical),
    )
    withheld = pl.col("treatment") & pl.col("text").str.contains(NOT_GIVEN).fill_null(False)
    charting = "routine charting, neither variable nor treatment"
    return (
        rows.pipe(_drop_unfilled)
        .join(kinds.lazy(), "code", "left")
        .pipe(drop_unless, ~pl.col("death") | for_cohort, _DEATH_LEAKS)
        .pipe(drop_unless, ~(pl.col("not_given") | withheld), "dose not given")
        .pipe(drop_unless, ~pl.col("routine") | for_cohort, charting)
    )


def _as_conditions(rows: pl.LazyFrame) -> pl.LazyFrame:
    def with_answer(column: str, separator: str) -> pl.Expr:
        answered = pl.concat_str(pl.when("categorical").then(column), "text", separator=separator)
        return pl.coalesce(answered.cast(pl.Categorical), column).alias(column)

    end_of_day = pl.when("dated").then(pl.col("time") + timedelta(days=1)).otherwise("time")
    return (
        rows.pipe(note, pl.col("dated"), "only a date, so stamped at the end of the day")
        .with_columns(with_answer("code", "//"), with_answer("description", ": "), time=end_of_day)
        .with_columns(
            unit=pl.when(pl.col("value").is_not_null()).then("unit"),
            # The end of anything else, such as a stay, is an outcome.
            end=pl.when("treatment", pl.col("end") > pl.col("time")).then("end"),
        )
    )


def _add_features(subjects: pl.LazyFrame, static: pl.DataFrame) -> pl.LazyFrame:
    """A column for each static code: GENDER//F gives `sex`, as does GENDER with the text F."""
    code = pl.col("code")
    numeric = pl.col("value").is_not_null().any().over("code")
    family = pl.when(numeric).then(code).otherwise(code.str.replace("/.*", ""))
    features = static.with_columns(
        name=family.str.to_lowercase().str.strip_prefix("mimic_iv_").replace("gender", "sex"),
        level=pl.coalesce(code.str.extract("^[^/]*/+(.*)"), "text", code),
    )
    features = features.filter(~pl.col("name").is_in(subjects.collect_schema().names()))
    commonest = features["name"].value_counts().sort("count", "name", descending=True)
    for name in sorted(commonest["name"].head(MAX_STATIC_FEATURES)):
        rows = features.filter(name=name)
        column = pl.median("value") if rows["value"].count() else pl.min("level")
        if name == "sex" and not rows["value"].count():
            column = column.str.to_lowercase().replace({"f": "female", "m": "male"})
        feature = rows.group_by("subject_id").agg(column.alias(name))
        subjects = subjects.join(feature.lazy(), "subject_id", "left")
    return subjects
