"""What a cohort must pass before it is modelled: a size within limits, and baseline covariates."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.reading import holds_dates
from clef.seqcf.cohort.table import OUTCOME, Cohort
from clef.seqcf.models.design import MOST_LEVELS, common_levels
from clef.seqcf.models.outcome_model import FEWEST_PER_CLASS, auroc_interval
from clef.tables.columns import column_key
from clef.tables.conversions import as_numbers, numeric_columns

log = logging.getLogger(__name__)

LEAKAGE_AUROC = 0.95  # nothing known at baseline separates cases from controls this well


def screen_cohort(cohort: Cohort) -> Cohort:
    """Check the cohort's size, and drop the covariates that are not known at baseline.

    Adjusting for a consequence of the outcome, such as its date, turns every effect into zero.
    """
    interventions = sum(feature.role == "intervention" for feature in cohort.features)
    for limit, count in (
        (limits.FEATURES, len(cohort.features)),
        (limits.COVARIATES, len(cohort.covariates)),
        (limits.INTERVENTIONS, interventions),
        (limits.PATIENTS, len(cohort)),
        (limits.MODELLED_CELLS, len(cohort) * cohort.frame.width),
    ):
        require_within(limit, count, cohort.label)
    if cohort.study.covariates is None:
        kept = [name for name in cohort.covariates if _is_baseline(cohort, name)]
    else:
        named = set(map(column_key, cohort.study.covariates))
        kept = [name for name in cohort.covariates if column_key(name) in named]
    for name in numeric_columns(cohort.frame, kept):
        if cohort.frame[name].n_unique() > MOST_LEVELS:  # too many to adjust for as categories
            as_numbers(cohort.frame, name, cohort.label)  # refuses a stray word among the numbers
    left_out = set(cohort.covariates) - set(kept)
    frame = pl.DataFrame([cells for cells in cohort.frame if cells.name not in left_out])
    return replace(cohort, frame=frame, covariates=tuple(kept))


def _is_baseline(cohort: Cohort, name: str) -> bool:
    if holds_dates(cohort.frame[name]):
        log.info("Left out of the covariates, because it holds dates: %s.", name)
        return False
    if OUTCOME in cohort.frame.columns and _reveals_outcome(
        cohort.frame[name], cohort.frame[OUTCOME]
    ):
        log.warning(
            "Column %r predicts the outcome almost perfectly, so was probably recorded after it, "
            "and is left out. If it was known at baseline, list it in the study's covariates.",
            name,
        )
        return False
    return True


def _reveals_outcome(cells: pl.Series, outcome: pl.Series) -> bool:
    """Whether a column's values, or their being missing, separate cases from controls."""
    cases = int(outcome.sum())
    if min(cases, len(outcome) - cases) < FEWEST_PER_CLASS:
        return False
    if cells.dtype.is_numeric():
        scores = [cells.fill_null(cells.median() or 0), cells.is_null()]
    else:
        text = pl.lit(cells.fill_null(""))
        level = pl.when(text.is_in(common_levels(cells))).then(text)
        scores = [outcome.to_frame().select(pl.first().mean().over(level)).to_series()]
    truth = outcome.to_numpy()
    areas = [auroc_interval(truth, score.cast(pl.Float64).to_numpy())[0] for score in scores]
    return bool(np.abs(np.subtract(areas, 0.5)).max() >= LEAKAGE_AUROC - 0.5)
