"""Dated, coded events from a user's tables, and those of them that count as some concepts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.concepts import (
    depends_on_value,
    match_codes,
    qualifies,
    require_usable_thresholds,
)
from clef.seqcf.cohort.study import Codes, Study
from clef.seqcf.cohort.table import ID
from clef.tables.columns import Table
from clef.tables.conversions import as_text
from clef.tables.counts import ROWS, count_by, distinct
from clef.tables.reading import TableSource
from clef.tables.standard import parse_conditions, require_same_clock, same_id_type

log = logging.getLogger(__name__)

# Times are whole milliseconds, so that rounding never moves an event across a period's boundary.
DAY = 86_400_000
_UNITS = {"days": DAY, "hours": DAY // 24, "minutes": DAY // 1440}
_VALUES_SAMPLED = 200_000


@dataclass(frozen=True, eq=False)
class Events:
    rows: pl.LazyFrame
    codes: pl.Series  # distinct
    subject_ids: pl.Series  # distinct

    @classmethod
    def scan(cls, rows: pl.LazyFrame) -> "Events":
        codes = count_by(rows, ["code"])
        ids = count_by(rows, ["subject_id"])
        for counts in (codes, ids):
            warn_left_out(int(counts.filter(pl.first().is_null())[ROWS].sum()), counts.columns[0])
        if not codes["code"].count():
            raise ClefError(
                "The events have no rows with a code, so there is nothing to build from."
            )
        return cls(rows, codes["code"].drop_nulls().sort(), ids["subject_id"].drop_nulls())

    def of(self, concepts: Mapping[str, Codes]) -> tuple[pl.LazyFrame, pl.DataFrame]:
        """`subject_id, time, concept` for the events that count, and the codes that matched."""
        flagged = "flag" in self.rows.collect_schema()
        matched = match_codes(self.codes, concepts, flagged)
        if (by_value := matched.filter("by_value")).height:
            measured = self._joined(by_value).drop_nulls("value").select("concept", "value")
            sample = measured.head(_VALUES_SAMPLED).collect(engine="streaming")
            require_usable_thresholds(sample, concepts)
        joined = self._joined(matched)
        if not flagged:
            joined = joined.with_columns(flag=pl.lit(None, pl.String))
        return joined.filter(qualifies()).select("subject_id", "time", "concept"), matched

    def _joined(self, matched: pl.DataFrame) -> pl.LazyFrame:
        # Filtering ahead of the join avoids converting the times and values of all other codes.
        rows = self.rows.filter(pl.col("code").is_in(matched["code"].implode()))
        return rows.join(matched.lazy(), on="code", build_side="force_right")


def read_coded_events(sources: Sequence[TableSource], study: Study) -> pl.LazyFrame:
    """`subject_id, time, code, value` and any `flag`, with times in milliseconds."""
    if not sources:
        raise ClefError("Building needs at least one table of events.")
    opened = [Table.open(source, "events") for source in sources]
    parsed = [_parse(table, study) for table in opened]
    for rows, table in zip(parsed[1:], opened[1:], strict=True):
        require_same_clock(rows, table.label, parsed[0], opened[0].label)
    rows = pl.concat(same_id_type(*parsed), how="diagonal")
    if rows.collect_schema()["time"].is_temporal():
        return rows.with_columns(pl.col("time").dt.epoch("ms"))
    log.info("Times are numbers, read as %s. The study's time_unit sets this.", study.time_unit)
    milliseconds = (pl.col("time") * _UNITS[study.time_unit]).round()
    return rows.with_columns(milliseconds.cast(pl.Int64, strict=False))


def warn_left_out(events: int, lacking: str) -> None:
    if events:
        log.warning("%d events have no %s, and are left out.", events, lacking)


def _parse(table: Table, study: Study) -> pl.LazyFrame:
    """Coded events are parsed as a conditions table, whose text about each row is the flag."""
    table = table.without(["description"]).renamed(
        subject_id=["subject_id", ID],
        code=["code", "variable"],
        value=["value", "numeric_value"],
        description="flag",
    )
    if "value" in table.names and not table.rows.collect_schema()["value"].is_numeric():
        table = _without_unused_values(table, study)
    flag = {"flag": pl.col("description").str.to_lowercase()} if table.find("description") else {}
    return parse_conditions(table).select("subject_id", "time", "code", "value", **flag)


def _without_unused_values(table: Table, study: Study) -> Table:
    """Blank the values that no threshold reads, so they may be any text, such as `10 mg`."""
    timeline = {"the index": study.index, "the outcome": study.outcome, "the end": study.end}
    concepts = {
        name: codes
        for name, codes in (study.all_concepts | timeline).items()
        if codes and depends_on_value(name, codes)
    }
    code = as_text(table.rows, table.column("code"), table.label)
    codes = distinct(table.rows, "code").to_frame().select(code).to_series()
    used = (
        match_codes(codes, concepts, False).filter("by_value")["code"]
        if concepts
        else codes.clear()
    )
    value = pl.when(code.is_in(used.implode())).then("value")
    return replace(table, rows=table.rows.with_columns(value))
