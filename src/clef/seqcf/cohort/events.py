"""Dated, coded events from a user's tables, and those of them that count as some concepts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import polars as pl

from clef.errors import ClefError
from clef.outputs import explaining_full_disk
from clef.seqcf.cohort.concepts import is_graded, match_codes, qualifies, require_sound_thresholds
from clef.seqcf.cohort.study import Codes, Study
from clef.seqcf.cohort.table import ID
from clef.tables.columns import find_column, require_column
from clef.tables.conversions import as_ids, as_numbers, as_text, as_times, exactly
from clef.tables.reading import TableSource, label_of, read_table
from clef.tables.standard import require_same_clock, same_id_type

log = logging.getLogger(__name__)

# Times are whole milliseconds, so that an event on the buffer's very edge falls one way always.
DAY = 86_400_000
_UNITS = {"days": DAY, "hours": DAY // 24, "minutes": DAY // 1440}
_VALUES_SAMPLED = 200_000


@dataclass(frozen=True, eq=False)
class Events:
    rows: pl.LazyFrame
    codes: pl.Series

    def of(self, concepts: Mapping[str, Codes]) -> tuple[pl.LazyFrame, pl.DataFrame]:
        """`subject_id, time, concept` for the events that count, and the codes that matched."""
        flagged = "flag" in self.rows.collect_schema()
        matched = match_codes(self.codes, concepts, flagged)
        if (graded := matched.filter("graded")).height:
            measured = self._joined(graded).drop_nulls("value").select("concept", "value")
            sample = measured.head(_VALUES_SAMPLED).collect(engine="streaming")
            require_sound_thresholds(sample, concepts)
        joined = self._joined(matched)
        if not flagged:
            joined = joined.with_columns(flag=pl.lit(None, pl.String))
        return joined.filter(qualifies()).select("subject_id", "time", "concept"), matched

    def _joined(self, matched: pl.DataFrame) -> pl.LazyFrame:
        # Filtering ahead of the join spares reading the times and values of all other codes.
        rows = self.rows.filter(pl.col("code").is_in(matched["code"].implode()))
        return rows.join(matched.lazy(), on="code", build_side="force_right")


def read_events(sources: Sequence[TableSource], study: Study) -> pl.LazyFrame:
    """`code, subject_id, time, value` and any `flag`, with times in milliseconds."""
    if not sources:
        raise ClefError("Building needs at least one table of events.")
    tables = [(_coded(source, study), label_of(source, "events")) for source in sources]
    for table, label in tables[1:]:
        require_same_clock(table, label, *tables[0])
    rows = pl.concat(same_id_type(*(table for table, _ in tables)), how="diagonal")
    if rows.collect_schema()["time"].is_temporal():
        return rows.with_columns(pl.col("time").dt.epoch("ms"))
    log.info("Times are numbers, read as %s. The study's time_unit sets this.", study.time_unit)
    ticks = (pl.col("time") * _UNITS[study.time_unit]).round()
    return rows.with_columns(ticks.cast(pl.Int64, strict=False))


def _coded(source: TableSource, study: Study) -> pl.LazyFrame:
    table, label = read_table(source, "events"), label_of(source, "events")
    if isinstance(source, str | Path) and Path(source).suffix.lower() != ".parquet":
        table = _parsed_once(table, label)

    def either(*names: str) -> str | None:
        return next((found for name in names if (found := find_column(table, name, label))), None)

    key = either("subject_id", ID) or require_column(table, "subject_id", label)
    code = either("code", "variable") or require_column(table, "code", label)
    value, flag = either("value", "numeric_value"), either("flag")
    table = table.with_columns(code=as_text(table, code, label))
    if value and not table.collect_schema()[value].is_numeric():
        table = _with_graded_values_only(table, value, study)
    return table.select(
        "code",
        subject_id=as_ids(table, key, label),
        time=as_times(table, require_column(table, "time", label), label),
        value=as_numbers(table, value, label) if value else pl.lit(None, pl.Float64),
        **({"flag": as_text(table, flag, label).str.to_lowercase()} if flag else {}),
    )


def _parsed_once(table: pl.LazyFrame, label: str) -> pl.LazyFrame:
    """Building takes several passes. They read a nameless file, which not even a kill leaves."""
    fix = "Free some space there, set TMPDIR to another place, or save the events as Parquet."
    with explaining_full_disk(f"a copy of {label} in {gettempdir()}", fix), TemporaryFile() as copy:
        table.sink_parquet(copy, compression="lz4", statistics=False)
        copy.seek(0)
        return pl.scan_parquet(copy)


def _with_graded_values_only(table: pl.LazyFrame, value: str, study: Study) -> pl.LazyFrame:
    """Other codes may then have any text there, such as `10 mg` or `positive`."""
    sought = {"the index": study.index, "the outcome": study.outcome, "the end": study.end}
    graded = {
        name: codes
        for name, codes in (study.all_concepts | sought).items()
        if codes and is_graded(name, codes)
    }
    codes = table.select(pl.col("code").unique()).collect(engine="streaming")["code"]
    needed = match_codes(codes, graded, False).filter("graded")["code"] if graded else codes.clear()
    kept = pl.when(pl.col("code").is_in(needed.implode())).then(exactly(value))
    return table.with_columns(kept)
