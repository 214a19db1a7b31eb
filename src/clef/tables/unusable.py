"""The one rule for cells and rows that can't be used: a few are dropped, and many are an error."""

import logging

import polars as pl

from clef.errors import ClefError

log = logging.getLogger(__name__)

# Slips of typing touch a few rows in a hundred. More suggest that the column is misunderstood.
_SHARE = 0.05
# In a short table even one row is over that share.
_SHORT_TABLE_COUNT, _SHORT_TABLE_SHARE = 5, 0.2


def are_few(unusable: int, total: int) -> bool:
    """Up to 5% of the total, or up to 5 if that is no more than a fifth of it."""
    return unusable <= max(_SHARE * total, min(_SHORT_TABLE_COUNT, _SHORT_TABLE_SHARE * total))


def require_few_unread(
    frame: pl.LazyFrame,
    text: pl.Expr,
    read: pl.Expr,
    place: str,
    wanted: str,
    fix: str,
    allow_few: bool = True,
) -> None:
    """Caution about a few filled cells of `text` that are null once `read`, and refuse many."""
    unread = text.filter(read.is_null()).drop_nulls()
    tally = frame.select(example=unread.first(), count=unread.len(), filled=text.count())
    example, count, filled = tally.collect().row(0)
    if not count:
        return
    fault = (
        f"{place} holds {example!r}, which is not {wanted} "
        f"({count:,} of {filled:,} filled cells can't be read)."
    )
    if not (allow_few and are_few(count, filled)):
        raise ClefError(f"{fault} {fix}")
    log.warning("%s Such cells count as empty.", fault)
