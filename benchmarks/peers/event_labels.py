"""Whether an event happened at each measurement, worked out without Clef's own parser."""

import re

import polars as pl

_COMPARISON = re.compile(r"(\w+)([<>]=?)(\S+)")


def variables_of(event: str) -> list[str]:
    return sorted({variable for variable, _, _ in _COMPARISON.findall(event)})


def label(event: str, targets: pl.DataFrame) -> pl.DataFrame:
    """`subject_id, time, happened`, at the times when all the event's variables were measured.

    A subject with no last value is left out of an event that needs one.
    """
    variables = variables_of(event)
    measured = targets.filter(pl.col("variable").is_in(variables))
    if "last" in event:
        measured = measured.drop_nulls("last")
    wide = (
        measured.group_by("subject_id", "time")
        .agg(
            pl.col("truth", "last").filter(variable=name).first().name.suffix(f"_{name}")
            for name in variables
        )
        .drop_nulls(pl.selectors.starts_with("truth"))
        .sort("subject_id", "time")
    )
    return wide.select("subject_id", "time", happened=pl.sql_expr(_COMPARISON.sub(_as_sql, event)))


def _as_sql(comparison: re.Match) -> str:
    """Rounded, so that 1.4 is at least 1.1 + 0.3."""
    variable, sign, threshold = comparison.groups()
    return f"truth_{variable} {sign} ROUND({threshold.replace('last', f'last_{variable}')}, 6)"
