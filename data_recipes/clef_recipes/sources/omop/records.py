"""The CDM's clinical tables under common column names, and when each row is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl

from clef.errors import ClefError
from clef.tables.parallel import in_parallel
from clef.tables.streaming import batches_of, store_batches
from clef.tables.summary import Pipeline, drop_unless, note
from clef.tables.unusable import are_few
from clef_recipes.sources.omop.cdm import ID, NUMBER, TEXT, TIME, Cdm, Column
from clef_recipes.variable_choice import number_in

CODING = ["concept", "source_concept", "source"]  # together they say what a row records
UNIT_CODING = ["unit_concept", "unit_source"]
TO_END_OF_DAY = timedelta(days=1, seconds=-1)
_BOUNDING_OPERATORS = {4171754: "<=", 4171755: ">=", 4171756: "<", 4172704: ">"}
_HOUR = 3_600_000_000  # microseconds


@dataclass(frozen=True)
class Layout:
    table: str
    kind: str  # begins its codes
    prefix: str  # of its concept and source columns
    start: str  # its time columns, without _date or _datetime
    more: Mapping[str, Column] = field(default_factory=dict)


def _end_columns(stem: str) -> dict[str, Column]:
    return {"end": Column(f"{stem}_datetime", TIME), "end_date": Column(f"{stem}_date", TIME)}


_VISIT_ID = {"visit": Column("visit_occurrence_id", ID)}
MEASUREMENTS = Layout(
    "measurement",
    "lab",
    "measurement",
    "measurement",
    {
        "clock": Column("measurement_time", TEXT),
        "value": Column("value_as_number", NUMBER, required=True),
        "written": Column("value_source_value", TEXT),
        "operator": Column("operator_concept_id", ID),
        "unit_concept": Column("unit_concept_id", ID),
        "unit_source": Column("unit_source_value", TEXT),
    },
)
DRUGS = Layout(
    "drug_exposure",
    "drug",
    "drug",
    "drug_exposure_start",
    {
        "quantity": Column("quantity", NUMBER),
        "days_supply": Column("days_supply", NUMBER),
        "dose_unit": Column("dose_unit_source_value", TEXT),
        **_end_columns("drug_exposure_end"),
    },
)
DIAGNOSES = Layout(
    "condition_occurrence",
    "diagnosis",
    "condition",
    "condition_start",
    {"status": Column("condition_status_concept_id", ID), **_VISIT_ID},
)
PROCEDURES = Layout("procedure_occurrence", "procedure", "procedure", "procedure")
VISITS = Layout(
    "visit_occurrence", "visit", "visit", "visit_start", _VISIT_ID | _end_columns("visit_end")
)


@dataclass(frozen=True)
class Records:
    layout: Layout
    rows: pl.LazyFrame  # subject_id, time, has_clock, CODING and the layout's own columns
    codings: pl.DataFrame  # each distinct coding, with its `rows` and `midnight_is_a_date`

    def refine(self, cdm: Cdm, *pipelines: Pipeline, columns: list[str]) -> pl.LazyFrame:
        """Apply more pipelines, which add to this table's lines of the summary."""

        def refined(batch: pl.DataFrame) -> pl.DataFrame:
            return cdm.summary.apply_at_once(self.layout.table, batch, *pipelines, columns=columns)

        return store_batches(in_parallel(refined, batches_of(self.rows)))


def read_records(cdm: Cdm, layout: Layout) -> Records:
    columns = {
        "subject_id": Column("person_id", ID, required=True),
        "time": Column(f"{layout.start}_datetime", TIME),
        "date": Column(f"{layout.start}_date", TIME),
        "concept": Column(f"{layout.prefix}_concept_id", ID, required=True),
        "source_concept": Column(f"{layout.prefix}_source_concept_id", ID),
        "source": Column(f"{layout.prefix}_source_value", TEXT),
        **layout.more,
    }
    clean = {MEASUREMENTS.table: _clean_measurements, VISITS.table: _clean_visits}
    rows = cdm.read(layout.table, columns, clean.get(layout.table, _clean))
    undated = cdm.summary.count(layout.table, "dropped: no date")
    if not are_few(undated, read := cdm.summary.count(layout.table, "read")):
        raise ClefError(
            f"{undated:,} of the {read:,} rows of {layout.table.upper()} have no "
            f"{layout.start}_date or {layout.start}_datetime. Fill them in, or remove those rows."
        )
    keys = CODING + [key for key in (*UNIT_CODING, "dose_unit") if key in layout.more]
    return Records(layout, rows, _count_codings(rows, keys))


def at_hour(time: str, hour: int) -> pl.Expr:
    return pl.col(time).to_physical() % (24 * _HOUR) == hour * _HOUR


def is_date_only() -> pl.Expr:
    """For rows that are joined to their codings."""
    return ~pl.col("has_clock") | (pl.col("midnight_is_a_date") & at_hour("time", 0))


def stamp_dates(rows: pl.LazyFrame) -> pl.LazyFrame:
    """A row with only a date is known by the end of that day."""
    late = pl.when(is_date_only()).then(pl.col("time") + TO_END_OF_DAY).otherwise("time")
    counted = rows.pipe(note, is_date_only(), "only a date, so stamped at the end of the day")
    return counted.with_columns(time=late)


def end_of_day_if_date(time: str) -> pl.Expr:
    return pl.when(at_hour(time, 0)).then(pl.col(time) + TO_END_OF_DAY).otherwise(time)


def _count_codings(rows: pl.LazyFrame, keys: list[str]) -> pl.DataFrame:
    """The CDM writes an unknown time as midnight.

    Round-the-clock charting falls on midnight too, but then about as often on noon.
    """
    counts = rows.group_by(keys).agg(
        rows=pl.len().cast(pl.Int64),
        midnights=(at_hour("time", 0) & pl.col("has_clock")).sum(),
        noons=at_hour("time", 12).sum(),
        timed=(~at_hour("time", 0)).sum(),
    )
    midnights, noons = (pl.sum(name).over(CODING) for name in ("midnights", "noons"))
    counts = counts.with_columns(midnight_is_a_date=midnights > 2 * noons)
    return counts.drop("midnights", "noons").collect(engine="streaming")


def _clean(rows: pl.LazyFrame) -> pl.LazyFrame:
    concepts = pl.col("^(concept|source_concept|unit_concept)$").fill_null(0)
    texts = pl.col("^(source|unit_source|dose_unit)$").fill_null("").cast(pl.Categorical)
    coded = (pl.col("concept") != 0) | (pl.col("source_concept") != 0) | (pl.col("source") != "")
    return (
        rows.with_columns(
            concepts,
            texts,
            time=pl.coalesce("time", "date"),
            has_clock=pl.col("time").is_not_null(),
        )
        .pipe(drop_unless, pl.col("subject_id").is_not_null(), "no person")
        .pipe(drop_unless, pl.col("time").is_not_null(), "no date")
        .pipe(drop_unless, coded, "no concept and no source value")
        .drop("date")
    )


def _clean_measurements(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Older exports keep the time of day in a column of its own."""
    untimed = pl.when(at_hour("time", 0).fill_null(True)).then("clock")
    parts = untimed.str.extract_groups(r"^(\d\d?):(\d\d)(?::(\d\d))?[.\d]*$")
    hours, minutes, seconds = (parts.struct[n].cast(pl.Int64) for n in range(3))
    clock = pl.duration(hours=hours, minutes=minutes, seconds=seconds.fill_null(0))
    timed = pl.coalesce(pl.coalesce("time", "date") + clock, "time")

    written = pl.when(pl.col("value").is_null()).then("written")
    coded = pl.col("operator").replace_strict(_BOUNDING_OPERATORS, default=None)
    operator = pl.coalesce(coded, written.str.extract("[<>]=?", 0)).cast(pl.Categorical)
    # The CDM blanks a negative result on purpose, where it stands for a missing one.
    value = pl.coalesce("value", pl.when(number_in(written) >= 0).then(number_in(written)))
    return (
        rows.with_columns(time=timed, value=value, operator=operator)
        .pipe(_clean)
        .pipe(drop_unless, pl.col("value").is_finite(), "no numeric value")
        .pipe(note, pl.col("operator").is_not_null(), "a limit such as <0.1, read as that number")
        .drop("clock", "written")
    )


def _clean_visits(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Many sites put the encounter's own number in the source value, and that is no kind."""
    is_kind = (pl.col("concept").fill_null(0) == 0) & ~pl.col("source").str.contains(r"\d")
    source = pl.when(is_kind).then("source").otherwise(pl.lit("unknown"))
    return rows.with_columns(source=source, end=pl.coalesce("end", "end_date")).pipe(_clean)
