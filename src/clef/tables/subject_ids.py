"""Matching another table's subjects to those of the events, where ids are spelt differently."""

import logging

import polars as pl

from clef.tables.counts import distinct

log = logging.getLogger(__name__)

_ID = pl.col("subject_id")
# A spreadsheet drops leading zeros, and some systems change case. Neither makes another id.
_PLAIN = _ID.str.to_lowercase().str.replace(r"^0+(\d+)$", "$1")
_DIGITS = _ID.str.replace_all(r"\D", "").str.strip_chars_start("0")


def with_ids_of(rows: pl.LazyFrame, known: pl.Series, label: str) -> pl.LazyFrame:
    """The rows, with 7 as 0007 if the events, whose ids are `known`, spell it only so."""
    if rows.collect_schema()["subject_id"].is_integer() and known.dtype.is_integer():
        return rows
    ours = distinct(rows, "subject_id").cast(pl.String).to_frame()
    theirs = known.cast(pl.String).to_frame("subject_id")
    certain = _pairs(ours, theirs, _PLAIN)
    if certain:
        log.warning(
            "%d ids of %s are matched to the events' spelling, such as %r to %r.",
            len(certain),
            label,
            *min(certain.items()),
        )
    likely = _pairs(ours, theirs, _DIGITS)
    if doubtful := [pair for pair in likely.items() if pair[0] not in certain]:
        log.warning(
            "%d subjects of %s have no events, but their ids are like some that do, such as %r "
            "and %r. Their rows are not used. If they are the same, write the ids one way.",
            len(doubtful),
            label,
            *min(doubtful),
        )
    return rows.with_columns(_ID.cast(pl.String).replace(certain)) if certain else rows


def _pairs(ours: pl.DataFrame, theirs: pl.DataFrame, key: pl.Expr) -> dict[str, str]:
    """Ids that differ, but share a key that no other id on either side has."""
    left, right = (
        ids.with_columns(key=key).filter(pl.col("key").is_unique(), pl.col("key") != "")
        for ids in (ours, theirs)
    )
    pairs = left.join(right, "key").filter(pl.col("subject_id_right") != _ID)
    return dict(pairs.drop("key").rows())
