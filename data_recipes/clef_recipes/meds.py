"""MEDS, the Medical Event Data Standard: one stream of codes, to be sorted into three tables."""

import logging
from collections.abc import Sequence
from datetime import time, timedelta
from pathlib import Path

import polars as pl

from clef.data.columns import require_column
from clef.data.tables import Tables
from clef.errors import ClefError, nearest
from clef_recipes.funnel import Funnel, funnel, summary_of

log = logging.getLogger(__name__)

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
DEFAULT_VARIABLES = 32
MAX_STATIC_FEATURES = 32
FEWEST_LEVELS = 10  # fewer distinct values make a flag or a score
ROUTINE_RECORDS = 3  # records a subject, above which a leftover measurement is routine charting
_TREATMENT = r"(?i)^(INFUSION|MEDICATION|MED[/_]|DRUG|PRESCRI|DOSE|INPUT|RX|NDC|ATC|CVX|PROCEDURE)"


def recipe(
    raw: str | Path,
    variables: Sequence[str] = (),
    top: int = DEFAULT_VARIABLES,
    outcomes: bool = False,
) -> Tables:
    """The three tables. The codes in `variables`, or the `top` most repeated, become events.

    `outcomes` keeps MEDS_DEATH among the conditions, for cohort studies. Forecasting leaves it
    out: a death is often dated at midnight, ahead of that day's measurements.
    """
    folder = Path(raw)
    rows, splits = _scan(folder)
    timed = rows.filter(pl.col("time").is_not_null(), pl.col("code") != BIRTH)
    codes = _profile(timed, splits).join(_descriptions(folder), "code", "left")
    chosen = _named(codes, variables) if variables else _most_repeated(codes, top)
    for code, description in codes.filter(pl.col("code").is_in(chosen))[
        "code", "description"
    ].rows():
        log.info("Variable %s%s", code, f": {description}" if description else "")
    if not variables:
        log.info(
            "These are the most repeated measurements. Choose others with --variable or --top."
        )

    is_variable = pl.col("code").is_in(chosen)
    measured = funnel("variables", timed.filter(is_variable)).keep(
        pl.col("value").is_finite(), "no numeric value"
    )
    events = measured.rows.select("subject_id", "time", variable="code", value="value")
    others = _conditions(funnel("other codes", timed.filter(~is_variable)), codes, outcomes)
    static = funnel("static", rows.filter(pl.col("time").is_null() | (pl.col("code") == BIRTH)))
    subjects = rows.select("subject_id").unique().join(splits, "subject_id", "left")
    return Tables(
        events,
        others.rows.select("subject_id", "time", "code", "description", "value"),
        _with_features(subjects, static.rows.collect(), events),
        summary=summary_of(measured, others, static),
    )


def _scan(folder: Path) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    data = folder / "data" if (folder / "data").is_dir() else folder
    files = sorted(f for f in data.rglob("*.parquet") if f.parent != folder / "metadata")
    if not files:
        raise ClefError(
            f"There are no MEDS shards in {folder}. Name the folder that holds data/ and metadata/."
        )
    shards = []
    for file in files:
        shard = pl.scan_parquet(file, glob=False)
        names = shard.collect_schema().names()
        for column in ("subject_id", "time", "code"):
            require_column(names, column, str(file), "MEDS 0.3.3 and later have it.")
        value = pl.col("numeric_value") if "numeric_value" in names else pl.lit(None)
        shards.append(
            shard.select(
                pl.col("subject_id").cast(pl.Int64),
                pl.col("time").dt.cast_time_unit("us"),
                pl.col("code").cast(pl.String),
                value=value.cast(pl.Float64).fill_nan(None),
            )
        )
    listed = folder / "metadata" / "subject_splits.parquet"
    if listed.is_file():
        splits = pl.scan_parquet(listed, glob=False)
    else:
        folders = [
            f.parent.name in ("train", "tuning", "held_out") and f.parent.name for f in files
        ]
        splits = pl.concat(
            shard.select("subject_id", split=pl.lit(name or None, pl.String)).unique()
            for shard, name in zip(shards, folders, strict=True)
        )
    splits = splits.select(pl.col("subject_id").cast(pl.Int64), pl.col("split").cast(pl.String))
    return pl.concat(shards).drop_nulls(["subject_id", "code"]), splits.collect().unique().lazy()


def _descriptions(folder: Path) -> pl.DataFrame:
    empty = pl.DataFrame(schema={"code": pl.String, "description": pl.String})
    path = folder / "metadata" / "codes.parquet"
    codes = pl.read_parquet(path, glob=False) if path.is_file() else empty
    if "description" not in codes.columns:
        return empty
    return (
        codes.select(empty.columns)
        .cast(empty.schema)
        .group_by("code")
        .agg(pl.col("description").min())
    )


def _profile(timed: pl.LazyFrame, splits: pl.LazyFrame) -> pl.DataFrame:
    """How each code is recorded. Held-out subjects have no say in the choice of variables."""
    each = timed.group_by("code", "subject_id").agg(
        records=pl.len(),
        numbers=pl.col("value").count(),
        varies=pl.col("value").max() > pl.col("value").min(),
        midnight=(pl.col("time").dt.time() == time(0)).all(),
    )
    held_out = splits.filter(pl.col("split") != "train")
    trained = timed.drop_nulls("value").join(held_out, "subject_id", "anti")
    levels = trained.group_by("code").agg(levels=pl.col("value").approx_n_unique())
    repeated = (pl.col("numbers") > 1) & (pl.col("split").fill_null("train") == "train")
    profile = (
        each.join(splits, "subject_id", "left")
        .group_by("code")
        .agg(
            numeric=pl.col("numbers").sum() > 0,
            routine=pl.col("records").mean() > ROUTINE_RECORDS,
            dated=pl.col("midnight").all(),
            repeats=(pl.col("numbers").filter(repeated) - 1).sum(),
            varies=pl.col("varies").filter(repeated).mean() > 0.5,
        )
    )
    treatment = pl.col("code").str.contains(_TREATMENT)
    return (
        profile.join(levels, "code", "left")
        .with_columns(treatment=treatment)
        .sort("code")
        .collect()
    )


def _most_repeated(codes: pl.DataFrame, top: int) -> list[str]:
    measurements = codes.filter(~pl.col("treatment"), pl.col("repeats") > 0, pl.col("levels") > 1)
    continuous = measurements.filter("varies", pl.col("levels") >= FEWEST_LEVELS)
    ranked = (continuous if len(continuous) else measurements).sort(
        "repeats", "code", descending=True
    )
    if ranked.is_empty():
        raise ClefError(
            "No numeric code is measured twice in one subject, so there is nothing to forecast. "
            "Name codes with --variable."
        )
    return ranked["code"].head(top).to_list()


def _named(codes: pl.DataFrame, variables: Sequence[str]) -> list[str]:
    numeric = codes.filter("numeric")["code"].to_list()
    for code in variables:
        if code not in numeric:
            raise ClefError(
                f"There is no numeric code {code!r}. Near it: {nearest(code, numeric)}."
            )
    return list(variables)


def _conditions(others: Funnel, codes: pl.DataFrame, outcomes: bool) -> Funnel:
    if not outcomes:
        others = others.keep(pl.col("code") != DEATH, "death, which would leak")
    family = pl.col("code").str.extract(r"^(.*?)//")
    measurement = pl.col("numeric") | (family.is_not_null() & pl.col("numeric").any().over(family))
    rules = codes.select(
        "code",
        "description",
        charted=measurement & pl.col("routine") & ~pl.col("treatment"),
        # Where every code is a bare date, one day's conditions already miss that day's events.
        dated=pl.col("dated") & ~pl.col("dated").all(),
    )
    rows = others.rows.join(rules.lazy(), "code", build_side="force_right")
    return (
        others.then(rows)
        .keep(~pl.col("charted"), "routine charting, neither variable nor treatment")
        .note("only a date, so stamped at the end of the day", pl.col("dated").sum())
        .add(time=pl.when("dated").then(pl.col("time") + timedelta(days=1)).otherwise("time"))
    )


def _with_features(
    subjects: pl.LazyFrame, static: pl.DataFrame, events: pl.LazyFrame
) -> pl.LazyFrame:
    """Age at the first measurement, and a column for each static code: GENDER//F gives `sex`."""
    born = static.filter(code=BIRTH).drop_nulls("time").group_by("subject_id").agg(pl.min("time"))
    if len(born):
        first = events.group_by("subject_id").agg(first=pl.min("time"))
        years = (pl.col("first") - pl.col("time")).dt.total_days() / 365.25
        ages = first.join(born.lazy(), "subject_id").select("subject_id", age=years.round(1))
        subjects = subjects.join(ages, "subject_id", "left")

    numeric = pl.col("value").is_not_null().any().over("code")
    family = pl.when(numeric).then("code").otherwise(pl.col("code").str.replace("/.*", ""))
    features = static.filter(pl.col("code") != BIRTH).with_columns(
        name=family.str.to_lowercase().replace("gender", "sex"),
        level=pl.col("code").str.replace("^[^/]*/+", ""),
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
