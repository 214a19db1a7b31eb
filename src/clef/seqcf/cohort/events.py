"""The events that count as a study's concepts, and what became of all the others."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.concepts import match_codes
from clef.seqcf.cohort.event_tables import EventTable
from clef.seqcf.cohort.study import Study
from clef.seqcf.cohort.thresholds import beyond_threshold, with_thresholds
from clef.tables.dates import in_one_zone
from clef.tables.standard import drop_or_refuse, require_same_clock, same_id_type
from clef.tables.streaming import batches_of, store_batches
from clef.tables.subject_ids import with_ids_of
from clef.tables.unusable import are_few

log = logging.getLogger(__name__)

# Times are whole milliseconds, so that rounding never moves an event across a period's boundary.
DAY = 86_400_000
_UNITS = {"days": DAY, "hours": DAY // 24, "minutes": DAY // 1440}
_VALUES_SAMPLED = 200_000
_MEGABYTES_HELD = 64  # of the events that count; more go to a scratch file
_KIND = ("code", "system", "unit", "description", "measured")
_USED, _NOT_GIVEN, _NO_SUBJECT, _NO_TIME = "used", "not given", "no subject_id", "no time"
_UNCERTAIN = "a limit, such as <0.1, that may be on either side of the threshold"


@dataclass(frozen=True, eq=False)
class Events:
    rows: pl.LazyFrame  # subject_id, time, `concept`, a position in `names`, and `normal`
    names: list[str]
    matched: pl.DataFrame  # concept, code
    codes: pl.Series  # distinct, whether they match or not
    subject_ids: pl.Series  # the same
    counts: pl.DataFrame  # outcome, rows

    def times_of(self, name: str) -> pl.DataFrame:
        """`subject_id, time` of one concept's events."""
        wanted = pl.col("concept") == self.names.index(name) if name in self.names else False
        rows = self.rows.filter(wanted, ~pl.col("normal")).select("subject_id", "time")
        return rows.unique().collect(engine="streaming")


def read_events(
    tables: list[EventTable], subjects: pl.LazyFrame, study: Study, normal_results: bool
) -> tuple[Events, pl.LazyFrame]:
    """The events, and the subjects with their ids spelt alike.

    With `normal_results`, a lab's other results are among the events, and are marked `normal`.
    """
    tables = [tables[0], *(each.with_ids_of(tables[0].subject_ids) for each in tables[1:])]
    *own_ids, _ = same_id_type(*(each.subject_ids.to_frame().lazy() for each in tables), subjects)
    ids = pl.concat(own_ids).unique().collect().to_series()
    subjects = with_ids_of(subjects, ids, "the subjects table").cast({"subject_id": ids.dtype})

    kinds = _kinds(tables)
    flagged = any(each.table.find("flag") for each in tables)
    matched = match_codes(kinds.drop_nulls("code"), study, flagged)
    rows = _parsed(tables, matched, ids.dtype, study)
    # The fewer the keys, the faster the join.
    keys = [n for n in _KIND if n in rows.collect_schema() and kinds[n].n_unique() > 1] or ["code"]
    stored, counts = _counting_events(rows, matched, keys, study, normal_results)

    given = matched.filter(~(pl.col("not_given") & pl.col("must_be_given")))
    events = Events(
        rows=stored,
        names=list(study.sought),
        matched=given.select("concept", "code").unique().sort("code"),
        codes=kinds["code"].drop_nulls().unique().sort(),
        subject_ids=ids,
        counts=_checked_counts(counts, int(kinds["rows"].sum())),
    )
    return events, subjects


def _kinds(tables: list[EventTable]) -> pl.DataFrame:
    each = pl.concat([table.kinds for table in tables], how="diagonal")
    if not each["code"].count():
        raise ClefError("The events have no rows with a code, so there is nothing to build from.")
    if uncoded := each.filter(pl.col("code").is_null())["rows"].sum():
        log.warning("%d events have no code, and are left out.", uncoded)
    keys = [name for name in _KIND if name in each.columns]
    totals = pl.col("rows", "values").cast(pl.Int64).sum()
    return each.group_by(keys).agg(totals, pl.col("positive").any()).sort(keys)


def _parsed(
    tables: list[EventTable], matched: pl.DataFrame, id_type: pl.DataType, study: Study
) -> pl.LazyFrame:
    """The events of the matched codes, with times in milliseconds."""
    codes, by_value = matched["code"].unique(), matched.filter("by_value")["code"].unique()
    used = [each for each in tables if each.kinds["code"].is_in(codes.implode()).any()] or tables[
        :1
    ]
    parts = [each.parsed(codes, by_value).cast({"subject_id": id_type}) for each in used]
    for position in range(1, len(parts)):
        parts[:position] = [in_one_zone(part, parts[position]) for part in parts[:position]]
        parts[position] = in_one_zone(parts[position], parts[0])
        labels = used[position].table.label, used[0].table.label
        require_same_clock(parts[position], labels[0], parts[0], labels[1])
    rows = pl.concat(parts, how="diagonal")
    if rows.collect_schema()["time"].is_temporal():
        return rows.with_columns(pl.col("time").dt.epoch("ms"))
    log.info("Times are numbers, read as %s. The study's time_unit sets this.", study.time_unit)
    milliseconds = (pl.col("time") * _UNITS[study.time_unit]).round()
    return rows.with_columns(milliseconds.cast(pl.Int64, strict=False))


def _counting_events(
    rows: pl.LazyFrame, matched: pl.DataFrame, keys: list[str], study: Study, normal_results: bool
) -> tuple[pl.LazyFrame, Counter[str]]:
    """The events that count as a concept, and how many rows were used or dropped."""

    def joined(matches: pl.DataFrame, *columns: str | pl.Expr) -> pl.LazyFrame:
        right = matches.lazy().select(*keys, *columns)
        return rows.join(right, keys, nulls_equal=True, build_side="force_right")

    sample = pl.DataFrame(schema={"match": pl.UInt32, "value": pl.Float64})
    if (by_value := matched.filter("by_value")).height:
        results = joined(by_value, "match").select(sample.columns).drop_nulls()
        sample = results.head(_VALUES_SAMPLED).collect(engine="streaming")
    # Where no dose is above 0, that is only what the column was filled with.
    has_doses = pl.col("treatment") & pl.col("positive").any().over("concept")
    judged = joined(
        with_thresholds(matched, study.sought, sample),
        *("concept", "always", "flags", "above", "below", "comparable", "by_value"),
        *("must_be_given", "not_given", has_doses.alias("has_doses")),
        # A row of several concepts is counted once, with one that reads its value.
        (pl.col("by_value").arg_max() == pl.int_range(pl.len())).over(keys).alias("counted"),
    ).pipe(_judged, normal_results)
    counts = Counter({_USED: int(matched.unique(keys)["rows"].sum())})

    def batches() -> Iterator[pl.DataFrame]:
        for batch in batches_of(judged):
            if batch["dropped"].count():
                dropped = batch.filter("counted")["dropped"].drop_nulls()
                counts.update(dict(dropped.value_counts().rows()))
                counts[_USED] -= len(dropped)
                batch = batch.filter(pl.col("dropped").is_null())
            yield batch["subject_id", "time", "concept", "normal"]

    return store_batches(batches(), _MEGABYTES_HELD), counts


def _judged(rows: pl.LazyFrame, normal_results: bool) -> pl.LazyFrame:
    """The events that count as their concept, and those that are `dropped`, with the reason."""
    present, value = rows.collect_schema(), pl.col("value")
    flag = pl.col("flag") if "flag" in present else pl.lit(None, pl.String)
    by_flag = pl.lit(None, pl.Boolean)
    if "flag" in present:
        by_flag = pl.col("flags").str.contains("|" + flag + "|", literal=True)
    by_threshold = beyond_threshold(bounded="operator" in present)
    undecided = pl.col("by_value") & by_threshold.is_null() & by_flag.is_null()
    no_dose = ~pl.col("by_value") & (pl.col("withheld") | (pl.col("has_doses") & (value == 0)))
    reasons = {
        _NOT_GIVEN: pl.col("must_be_given") & (pl.col("not_given") | no_dose),
        _NO_SUBJECT: pl.col("subject_id").is_null(),
        _NO_TIME: pl.col("time").is_null(),
        "a result that is no number": undecided
        & ("unreadable" in present and pl.col("unreadable")),
        "no result": undecided & value.is_null(),
        "a unit that can't be converted": undecided & ~pl.col("comparable"),
        _UNCERTAIN: undecided,
    }
    names = pl.Enum(list(reasons))
    dropped = pl.coalesce(pl.when(r).then(pl.lit(name, names)) for name, r in reasons.items())
    counts = pl.col("always") | pl.coalesce(by_threshold, by_flag, False)
    unusable = pl.any_horizontal(
        undecided, *(reasons[r] for r in (_NOT_GIVEN, _NO_SUBJECT, _NO_TIME))
    )
    return (rows if normal_results else rows.filter(counts | unusable)).select(
        "subject_id", "time", "concept", "counted", normal=~counts, dropped=dropped
    )


def _checked_counts(counts: Counter[str], read: int) -> pl.DataFrame:
    """`outcome, rows`, which add up to the rows read. Many unusable rows are an error."""
    total = counts.total()
    drop_or_refuse(
        {"subject_id": counts[_NO_SUBJECT], "time": counts[_NO_TIME]},
        total,
        "the events that the study uses",
    )
    if uncertain := counts[_UNCERTAIN]:
        fault = (
            f"Of the {total:,} events that the study uses, {uncertain:,} have only {_UNCERTAIN}."
        )
        if not are_few(uncertain, total):
            raise ClefError(f"{fault} Move the threshold, or give those rows a flag.")
        log.warning("%s They are left out.", fault)
    lines = [
        ("read", read),
        ("not used by the study", read - total),
        *((f"dropped: {reason}", n) for reason, n in sorted(counts.items()) if reason != _USED),
        (_USED, counts[_USED]),
    ]
    return pl.DataFrame([line for line in lines if line[1]], ["outcome", "rows"], orient="row")
