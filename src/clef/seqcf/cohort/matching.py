"""Giving each control a case's index-to-outcome interval, so both are observed equally long."""

from itertools import islice

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import Matching
from clef.seqcf.cohort.table import OUTCOME
from clef.tables.columns import column_key, require_column
from clef.tables.conversions import exactly

# The cases with the longest intervals may get fewer controls than the rest. Otherwise one outlier,
# which few controls outlast, would limit the controls of every case.
LONGEST_SHARE = 0.05


def with_pseudo_intervals(
    patients: pl.DataFrame, subjects: pl.DataFrame, rules: Matching
) -> pl.DataFrame:
    """Add `interval`: a case's time to the outcome, or for a control, that of its matched case.

    It is null for a control that is left unmatched. `subjects` has the columns to match on.
    """
    covariates = patients.select("subject_id").join(subjects, "subject_id", maintain_order="left")
    on = {column_key(name): name for name in rules.on}.values()
    strata = [_stratum(covariates, name, rules) for name in on] or [pl.lit(0)]
    rows = (
        covariates.with_row_index("_row").group_by(strata, maintain_order=True).agg("_row")["_row"]
    )
    of_cases = patients.select(pl.when(OUTCOME).then("time_to_outcome")).to_series()
    interval = of_cases.cast(pl.Float64).to_numpy(writable=True)
    follow_up = patients["time_to_end"].cast(pl.Float64).fill_null(np.inf).to_numpy()
    rng = np.random.default_rng(rules.seed)
    for members in map(np.asarray, rows):
        control = np.isnan(interval[members])
        if control.any() and not control.all():
            controls, cases = members[control], members[~control]
            interval[controls] = _assign_intervals(
                interval[cases], follow_up[controls], rules.controls_per_case, rng
            )
    return patients.with_columns(interval=pl.Series(interval).fill_nan(None).cast(pl.Int64))


def _stratum(covariates: pl.DataFrame, name: str, rules: Matching) -> pl.Expr:
    fix = "Name a column of the subjects table in the study's matching.on."
    column = require_column(covariates, name, "The subjects table", fix)
    bands = {column_key(banded): width for banded, width in rules.bands.items()}
    if column_key(name) not in bands:
        return exactly(column)
    if not covariates.schema[column].is_numeric():
        raise ClefError(f"matching.bands names {name!r}, which holds text. Write it as numbers.")
    return exactly(column) // bands[column_key(name)]


def _assign_intervals(
    intervals: np.ndarray, follow_up: np.ndarray, most: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Each control's interval. A case gets an equal share of those still observed at its own.

    Cases with the longest intervals are matched first, because they have the fewest candidates.
    """
    intervals, by_follow_up = np.sort(intervals)[::-1], np.argsort(-follow_up, kind="stable")
    available = np.searchsorted(-follow_up[by_follow_up], -intervals, side="right")
    cases_so_far = np.arange(1, len(intervals) + 1)
    share = (available / cases_so_far)[int(LONGEST_SHARE * len(intervals)) :].min()
    share = min(max(share, 1.0), len(follow_up) / len(intervals), most or np.inf)
    quotas = np.diff(np.floor(share * cases_so_far + rng.uniform(0.01, 0.99)), prepend=0).astype(
        int
    )

    # In plain lists, because NumPy is slow at one element at a time.
    assigned, candidates = [np.nan] * len(follow_up), by_follow_up.tolist()
    risk_set: list[int] = []
    admitted = 0
    wanted = quotas.cumsum()
    taken = wanted + np.minimum.accumulate(np.minimum(available - wanted, 0))  # up to each case
    draws = iter(rng.random(taken[-1]).tolist())
    cases = zip(intervals.tolist(), available.tolist(), quotas.tolist(), strict=True)
    for interval, eligible, quota in cases:
        risk_set += candidates[admitted:eligible]
        admitted = eligible
        for draw in islice(draws, min(quota, len(risk_set))):
            pick = int(draw * len(risk_set))
            risk_set[pick], risk_set[-1] = risk_set[-1], risk_set[pick]
            assigned[risk_set.pop()] = interval
    return np.array(assigned)
