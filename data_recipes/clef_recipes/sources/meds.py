"""MEDS, the Medical Event Data Standard: one stream of codes, to be sorted into three tables."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import time, timedelta
from pathlib import Path
from typing import Annotated

import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.columns import require_column
from clef.tables.counts import count_by
from clef.tables.standard import Tables
from clef.tables.streaming import batches_of
from clef_recipes.cli_option import CliOption
from clef_recipes.pipeline import Pipeline, Summary, drop_unless, note

log = logging.getLogger(__name__)

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
DEFAULT_VARIABLES = 32
MAX_STATIC_FEATURES = 32
FEWEST_LEVELS = 10  # fewer distinct values make a flag or a score
ROUTINE_RECORDS = 3  # records a subject, above which a leftover measurement is routine charting
_TIMED = pl.col("time").is_not_null() & (pl.col("code") != BIRTH)
_TEXT_CODE = pl.col("code").cast(pl.Categorical)
_TREATMENT = r"(?i)^(INFUSION|MEDICATION|MED[/_]|DRUG|PRESCRI|DOSE|INPUT|RX|NDC|ATC|CVX|PROCEDURE)"
FOLDER_MARKERS = {"data", "metadata", "train"}  # names by which `seqcf build` knows its folder


@dataclass(frozen=True)
class _Shards:
    scans: list[pl.LazyFrame]  # subject_id, time, code, value; a subject lies in one of them
    splits: pl.DataFrame  # subject_id, split: every subject
    codes: pl.DataFrame  # how each code with a time is recorded

    def batches(self, wanted: pl.Expr) -> Iterator[pl.DataFrame]:
        for shard in self.scans:
            yield from batches_of(shard.filter(wanted))


def recipe(
    raw: str | Path,
    variables: Annotated[
        Sequence[str], CliOption("A code to forecast; repeat it for more.", flag="--variable")
    ] = (),
    top: Annotated[
        int,
        CliOption("Without --variable, forecast this many most repeated codes.", minimum=1),
    ] = DEFAULT_VARIABLES,
) -> Tables:
    """The three tables. The codes in `variables`, or the `top` most repeated, become events.

    MEDS_DEATH is left out: a death is often dated at midnight, ahead of that day's measurements.
    """
    shards = _open(Path(raw))
    chosen = (
        _require_numeric(shards.codes, variables)
        if variables
        else _most_repeated(shards.codes)[:top]
    )
    described = shards.codes.filter(pl.col("code").is_in(chosen))["code", "description"]
    for code, description in described.rows():
        log.info("Variable %s%s", code, f": {description}" if description else "")
    if not variables:
        log.info(
            "These are the most repeated measurements. Choose others with --variable or --top."
        )
    return _tables(shards, chosen, outcomes=False)


def cohort_tables(raw: str | Path, _labs: tuple[str, ...] = ()) -> Tables:
    """The three tables for a cohort study: with every repeated measurement, and with deaths."""
    shards = _open(Path(raw))
    return _tables(shards, _most_repeated(shards.codes), outcomes=True)


def _tables(shards: _Shards, chosen: list[str], outcomes: bool) -> Tables:
    def clean_events(rows: pl.LazyFrame) -> pl.LazyFrame:
        numbers = rows.pipe(drop_unless, pl.col("value").is_finite(), "no numeric value")
        return numbers.with_columns(variable=_TEXT_CODE)

    summary, is_variable = Summary(), pl.col("code").is_in(chosen)
    events = summary.apply(
        "variables",
        shards.batches(_TIMED & is_variable),
        clean_events,
        columns=["subject_id", "time", "variable", "value"],
    )
    conditions = summary.apply(
        "other codes",
        shards.batches(_TIMED & ~is_variable),
        _condition_rules(shards.codes, outcomes),
        columns=["subject_id", "time", "code", "description", "value", "unit"],
    )
    static = summary.apply("static", shards.batches(~_TIMED)).collect()
    subjects = shards.splits.lazy().pipe(_add_features, static, events)
    return Tables(events, conditions, subjects, summary=summary.lines())


def _open(folder: Path) -> _Shards:
    data = folder / "data" if (folder / "data").is_dir() else folder
    files = sorted(f for f in data.rglob("*.parquet") if f.parent != folder / "metadata")
    if not files:
        raise ClefError(
            f"There are no MEDS shards in {folder}. Name the folder that holds data/ and metadata/."
        )
    shards = [_shard(file) for file in files]
    splits = pl.concat(
        shard.select("subject_id").unique().collect().with_columns(split=_split_of(file))
        for shard, file in zip(shards, files, strict=True)
    ).unique()
    if (listed := folder / "metadata" / "subject_splits.parquet").is_file():
        given = pl.read_parquet(listed, glob=False).select(splits.columns).cast(splits.schema)
        splits = splits.select("subject_id").join(given, "subject_id", "left").unique()
    codes = (
        _code_statistics(shards, splits).join(_descriptions(folder), "code", "left").sort("code")
    )
    return _Shards(shards, splits, codes.join(_units(files), "code", "left", maintain_order="left"))


def _units(files: list[Path]) -> pl.DataFrame:
    """`code, unit`, for the codes whose numbers have one unit in the optional `unit` column."""
    found = [pl.DataFrame(schema={"code": pl.String, "unit": pl.String})]
    for shard in (pl.scan_parquet(file, glob=False) for file in files):
        if {"unit", "numeric_value"} <= set(shard.collect_schema()):
            numbers = shard.drop_nulls("numeric_value").select(
                pl.col("code", "unit").cast(pl.String)
            )
            found.append(count_by(numbers, ["code", "unit"]).select("code", "unit"))
    return pl.concat(found).drop_nulls().unique().unique("code", keep="none")


def _shard(file: Path) -> pl.LazyFrame:
    shard = pl.scan_parquet(file, glob=False)
    names = shard.collect_schema().names()
    for column in ("subject_id", "time", "code"):
        require_column(names, column, str(file), "MEDS 0.3.3 and later have it.")
    value = pl.col("numeric_value") if "numeric_value" in names else pl.lit(None)
    return shard.select(
        pl.col("subject_id").cast(pl.Int64),
        pl.col("time").dt.cast_time_unit("us"),
        pl.col("code").cast(pl.String),
        value=value.cast(pl.Float64).fill_nan(None),
    ).drop_nulls(["subject_id", "code"])


def _split_of(file: Path) -> pl.Expr:
    name = file.parent.name
    return pl.lit(name if name in ("train", "tuning", "held_out") else None, pl.String)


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


def _code_statistics(shards: list[pl.LazyFrame], splits: pl.DataFrame) -> pl.DataFrame:
    """How each code is recorded. Held-out subjects have no say in the choice of variables."""
    trained = splits.lazy().select(
        "subject_id", trained=pl.col("split").fill_null("train") == "train"
    )
    totals: list[pl.DataFrame] = []
    for shard in shards:
        for batch in _whole_subjects(shard.filter(_TIMED)):
            both = pl.concat([*totals, _count_by_code(batch, trained)])
            totals = [
                both.group_by("code").agg(
                    pl.exclude("levels").sum(), _levels(pl.col("levels").list.explode())
                )
            ]
    return totals[0].select(
        "code",
        "repeats",
        levels=pl.col("levels").list.len(),
        numeric=pl.col("numbers") > 0,
        routine=pl.col("records") > ROUTINE_RECORDS * pl.col("subjects"),
        dated=pl.col("midnights") == pl.col("records"),
        varies=2 * pl.col("varying") > pl.col("repeating"),
        treatment=pl.col("code").str.contains(_TREATMENT),
    )


def _whole_subjects(shard: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Batches that never cut a subject, whose rows MEDS keeps together."""
    held: list[pl.DataFrame] = []
    for batch in batches_of(shard):
        is_last = pl.col("subject_id") == pl.col("subject_id").last()
        if (earlier := batch.filter(~is_last)).height:
            yield pl.concat([*held, earlier])
            held.clear()
        held.append(batch.filter(is_last))
    yield pl.concat(held)


def _count_by_code(batch: pl.DataFrame, trained: pl.LazyFrame) -> pl.DataFrame:
    """For each code, counts that add up over batches, and some of its distinct values."""
    value = pl.col("value")
    rows = batch.lazy().join(trained, "subject_id", build_side="force_left")
    repeating = pl.col("trained") & (pl.col("numbers") > 1)
    counts = (
        rows.group_by("code", "subject_id", "trained")
        .agg(
            records=pl.len(),
            numbers=value.count(),
            midnights=(pl.col("time").dt.time() == time(0)).sum(),
            varies=value.max() > value.min(),
        )
        .group_by("code")
        .agg(
            pl.sum("records", "numbers", "midnights"),
            subjects=pl.len(),
            repeats=((pl.col("numbers") - 1) * repeating).sum(),
            repeating=repeating.sum(),
            varying=(repeating & pl.col("varies")).sum(),
        )
        .cast({pl.UInt32: pl.Int64})
    )
    levels = rows.filter("trained").group_by("code").agg(_levels(value))
    return (
        counts.join(levels, "code", "left").with_columns(pl.col("levels").fill_null([])).collect()
    )


def _levels(values: pl.Expr) -> pl.Expr:
    return values.drop_nulls().unique().head(FEWEST_LEVELS).alias("levels")


def _most_repeated(codes: pl.DataFrame) -> list[str]:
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
    return ranked["code"].to_list()


def _require_numeric(codes: pl.DataFrame, variables: Sequence[str]) -> list[str]:
    numeric = codes.filter("numeric")["code"].to_list()
    for code in variables:
        if code not in numeric:
            raise ClefError(
                f"There is no numeric code {code!r}. Near it: {nearest(code, numeric)}."
            )
    return list(variables)


def _condition_rules(codes: pl.DataFrame, outcomes: bool) -> Pipeline:
    family = pl.col("code").str.extract(r"^(.*?)//")
    measurement = pl.col("numeric") | (family.is_not_null() & pl.col("numeric").any().over(family))
    rules = codes.select(
        "code",
        pl.col("description", "unit").cast(pl.Categorical),
        charted=measurement & pl.col("routine") & ~pl.col("treatment"),
        # Where every code is a bare date, one day's conditions already miss that day's events.
        dated=pl.col("dated") & ~pl.col("dated").all(),
    )
    end_of_day = pl.when("dated").then(pl.col("time") + timedelta(days=1)).otherwise("time")
    return lambda rows: (
        rows.pipe(drop_unless, (pl.col("code") != DEATH) | outcomes, "death, which would leak")
        .join(rules.lazy(), "code", "left")
        .pipe(drop_unless, ~pl.col("charted"), "routine charting, neither variable nor treatment")
        .pipe(note, pl.col("dated"), "only a date, so stamped at the end of the day")
        .with_columns(_TEXT_CODE, time=end_of_day)
    )


def _add_features(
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
