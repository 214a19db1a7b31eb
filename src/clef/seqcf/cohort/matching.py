"""Giving each control a case's index-to-outcome interval, so both are watched equally long."""

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import Matching
from clef.tables.columns import column_key, require_column
from clef.tables.conversions import exactly

# These longest cases may go short of controls, so that one outlier can't starve all.
LONGEST_SHARE = 0.05


def with_pseudo_intervals(
    patients: pl.DataFrame, traits: pl.DataFrame, rules: Matching
) -> pl.DataFrame:
    """Fill in the controls' `interval`. It stays null for a control that is left unmatched.

    `patients` has `interval`, null for controls, and `followed`: how long each was observed.
    `traits` has the same rows, with the columns to match on.
    """
    on = {column_key(name): name for name in rules.on}.values()
    strata = [_stratum(traits, name, rules) for name in on] or [pl.lit(0)]
    rows = traits.with_row_index("_row").group_by(strata, maintain_order=True).agg("_row")["_row"]
    interval = patients["interval"].cast(pl.Float64).to_numpy(writable=True)
    followed = patients["followed"].cast(pl.Float64).fill_null(np.inf).to_numpy()
    rng = np.random.default_rng(rules.seed)
    for members in map(np.asarray, rows):
        control = np.isnan(interval[members])
        if control.any() and not control.all():
            controls, cases = members[control], members[~control]
            interval[controls] = _deal(
                interval[cases], followed[controls], rules.controls_per_case, rng
            )
    return patients.with_columns(interval=pl.Series(interval).fill_nan(None).cast(pl.Int64))


def _stratum(traits: pl.DataFrame, name: str, rules: Matching) -> pl.Expr:
    fix = "Name a column of the subjects table in the study's matching.on."
    column = require_column(traits, name, "The subjects table", fix)
    bands = {column_key(banded): width for banded, width in rules.bands.items()}
    if column_key(name) not in bands:
        return exactly(column)
    if not traits.schema[column].is_numeric():
        raise ClefError(f"matching.bands names {name!r}, which holds text. Write it as numbers.")
    return exactly(column) // bands[column_key(name)]


def _deal(
    intervals: np.ndarray, followed: np.ndarray, most: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Every case gets an equal share of the controls still observed at its interval.

    The longest cases choose first, because the fewest controls can serve them.
    """
    intervals, waiting = np.sort(intervals)[::-1], np.argsort(-followed, kind="stable")
    available = np.searchsorted(-followed[waiting], -intervals, side="right")
    served = np.arange(1, len(intervals) + 1)
    share = (available / served)[int(LONGEST_SHARE * len(intervals)) :].min()
    share = min(max(share, 1.0), len(followed) / len(intervals), most or np.inf)
    quotas = np.diff(np.floor(share * served + rng.uniform(0.01, 0.99)), prepend=0).astype(int)

    dealt = np.full(len(followed), np.nan)
    pool: list[int] = []
    admitted = 0
    for interval, eligible, quota in zip(intervals, available, quotas, strict=True):
        pool += waiting[admitted:eligible].tolist()
        admitted = eligible
        for draw in rng.random(min(quota, len(pool))):
            pick = int(draw * len(pool))
            pool[pick], pool[-1] = pool[-1], pool[pick]
            dealt[pool.pop()] = interval
    return dealt
