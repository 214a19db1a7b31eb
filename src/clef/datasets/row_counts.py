"""The writer's part of a dataset's summary, in which read = kept + merged + dropped."""

import logging

import polars as pl

from clef.tables.standard import SUMMARY_SCHEMA, summary_table

log = logging.getLogger(__name__)

MERGED = "merged: repeats at one time, into their median"
LARGE_SHARE_MERGED = 0.2


def completed(summary: pl.DataFrame, table: str, kept: int, lines: dict[str, int]) -> pl.DataFrame:
    """A recipe's summary, with the writer's `lines` for a table and the rows `kept` in the end.

    Where the recipe counted tables of its own instead, the rows that it passed on count as read.
    """
    own = pl.col("table") == table
    if summary.filter(own, outcome="read").is_empty():
        removed = sum(n for name, n in lines.items() if name.startswith(("dropped", "merged")))
        earlier = summary.filter(own, pl.col("outcome").str.starts_with("dropped"))["rows"].sum()
        lines = {"read": kept + removed + int(earlier), **lines}
    added = [(table, *line) for line in {**lines, "kept": kept}.items()]
    others = summary.filter(~own | (pl.col("outcome") != "kept"))
    joined = summary_table([others, pl.DataFrame(added, SUMMARY_SCHEMA, orient="row")])
    order = pl.col("line").min().over("table"), pl.col("outcome") != "read", "line"
    return joined.with_row_index("line").sort(*order).drop("line")


def warn_if_many_merged(merged: int, kept: int) -> None:
    if merged > LARGE_SHARE_MERGED * (merged + kept):
        log.warning(
            "%s of %s measurements repeat a subject, variable and time, and were merged into "
            "medians. Unless the rows are duplicates, the time column is probably too coarse, "
            "such as a date with no time of day, or the subject's id is not unique.",
            f"{merged:,}",
            f"{merged + kept:,}",
        )
