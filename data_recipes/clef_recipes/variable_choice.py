"""Choosing what to forecast, for sources that hold thousands of measured codes."""

import logging
from collections.abc import Sequence
from typing import Annotated

import polars as pl

from clef.errors import ClefError, nearest
from clef_recipes.cli_option import CliOption

log = logging.getLogger(__name__)

DEFAULT_VARIABLES = 32
FEWEST_LEVELS = 10  # fewer distinct values make a flag or a score
Top = Annotated[
    int, CliOption("Without --variable, forecast this many most repeated codes.", minimum=1)
]


def number_in(text: pl.Expr) -> pl.Expr:
    """A result that is written as text. One such as `<0.01` counts as that limit."""
    number = text.str.strip_chars(" <>=\u2264\u2265").cast(pl.Float64, strict=False)
    return number.fill_nan(None)


def count_repeats(rows: pl.LazyFrame) -> pl.LazyFrame:
    """For each `code`, how often its `value` is measured again in a subject, and how it varies.

    The rows hold whole subjects. `add_up` joins the counts of several such batches.
    """
    numbers, value = rows.drop_nulls("value"), pl.col("value")
    return (
        numbers.group_by("code", "subject_id")
        .agg(numbers=pl.len(), lowest=value.min(), highest=value.max())
        .group_by("code")
        .agg(
            repeats=pl.sum("numbers").cast(pl.Int64) - pl.len(),
            repeating=(pl.col("numbers") > 1).sum(),
            varying=(pl.col("highest") > pl.col("lowest")).sum(),
        )
        .join(numbers.group_by("code").agg(some_values(value)), "code")
    )


def some_values(values: pl.Expr) -> pl.Expr:
    """Enough distinct values to tell a measurement from a flag or a score."""
    return values.drop_nulls().unique().head(FEWEST_LEVELS)


def add_up(counts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    lists = pl.selectors.list()
    return (
        pl.concat(counts, how="diagonal_relaxed")
        .group_by("code")
        .agg(pl.selectors.numeric().sum(), some_values(lists.list.explode()))
    )


def most_repeated(counts: pl.DataFrame, top: int) -> list[str]:
    """The `top` codes of `count_repeats`. Flags and scores count only if there is nothing else."""
    levels = pl.col("value").list.len()
    measured = counts.filter(pl.col("repeats") > 0, levels > 1).cast({"code": pl.String})
    if measured.is_empty():
        raise ClefError(
            "No numeric code is measured twice in one subject, so there is nothing to forecast. "
            "Name codes with --variable."
        )
    continuous = measured.filter(
        2 * pl.col("varying") > pl.col("repeating"), levels >= FEWEST_LEVELS
    )
    ranked = (continuous if len(continuous) else measured).sort("repeats", "code", descending=True)
    return ranked["code"].head(top).to_list()


def require_numeric(code: str, numeric: Sequence[str]) -> str:
    if code not in numeric:
        raise ClefError(f"There is no numeric code {code!r}. Near it: {nearest(code, numeric)}.")
    return code


def report_choice(variables: pl.DataFrame, by_default: bool) -> None:
    """Log each variable's `code` and `description`."""
    for code, description in sorted(variables["code", "description"].rows()):
        log.info("Variable %s%s", code, f": {description}" if description else "")
    if by_default:
        log.info(
            "These are the most repeated measurements. Choose others with --variable or --top."
        )
