from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef import seqcf
from clef.errors import ClefError
from clef.seqcf.cohort import limits
from clef.seqcf.models.screening import screen_cohort

CASE, ROW = pl.col("outcome") == 1, pl.int_range(pl.len())
GIVEAWAYS = {
    "onset": pl.when(CASE).then(date(2021, 1, 1) + pl.duration(days=ROW % 300)),
    "days_observed": pl.when(CASE).then(ROW % 300).otherwise(365),
    "ejection_fraction": pl.when(CASE).then(20 + ROW % 40),
    "arm": pl.when(CASE).then(pl.lit("case")).otherwise(pl.lit("control")),
    "record_number": pl.col("outcome").rank("ordinal"),
}


def test_columns_that_follow_from_the_outcome_change_no_estimate(cohort, fitted):
    leaky = seqcf.fit(cohort.with_columns(**GIVEAWAYS))
    assert leaky.performance == fitted.performance
    assert_frame_equal(*(study.simulate(give="Insulin").table for study in (leaky, fitted)))


def test_a_strong_baseline_covariate_and_one_with_many_levels_stay(cohort):
    noise = pl.Series(np.random.default_rng(0).normal(size=cohort.height))
    table = cohort.with_columns(score=1.5 * pl.col("outcome") + noise, ward=pl.format("w{}", ROW))
    assert screen_cohort(seqcf.read_cohort(table)).covariates == ("age", "sex", "score", "ward")


def test_the_study_has_the_last_word_on_covariates(cohort):
    study = seqcf.load_study().changed(covariates=["Age", "arm"])
    table = cohort.with_columns(**GIVEAWAYS)
    assert screen_cohort(seqcf.read_cohort(table, study)).covariates == ("age", "arm")


def test_a_stray_word_does_not_turn_age_into_categories(cohort, caplog):
    age = pl.when(ROW == 7).then(pl.lit("about 60")).otherwise(pl.col("age").cast(str))
    read = seqcf.read_cohort(cohort.with_columns(age=age)).frame
    assert (read["age"].dtype, read["age"].null_count()) == (pl.Float64, 1)
    assert "'about 60'" in caplog.text


def test_a_history_told_in_words_is_a_covariate(cohort):
    read = seqcf.read_cohort(cohort.with_columns(smoking_history=pl.lit("never")))
    assert "smoking_history" in read.covariates


@pytest.mark.parametrize("changed", [pl.col("age") * 12, pl.col("sex").str.head(1)])
def test_a_covariate_in_other_units_or_spelling_is_pointed_out(fitted, cohort, changed, caplog):
    fitted.risk(cohort.head(50))
    assert not caplog.text
    fitted.risk(cohort.head(50).with_columns(changed))
    assert "units or spelling" in caplog.text


def test_too_many_features_are_refused_by_the_models_and_still_audited():
    names = [f"C{n}_last" for n in range(limits.FEATURES.most)] + ["E11_history", "E11_last"]
    wide = pl.DataFrame(np.ones((2, len(names)), np.int8), names)
    cohort = seqcf.read_cohort(wide.with_columns(patient_id=ROW, outcome=ROW))
    assert seqcf.audit(cohort).to_dict()["violations"]["P1"] == 2
    for model in (seqcf.fit, seqcf.graph, seqcf.cascade):
        with pytest.raises(ClefError, match=r"5,002 features to model .* limit is 5,000"):
            model(cohort)


@pytest.mark.parametrize(
    "name", ["COLUMNS", "COVARIATES", "INTERVENTIONS", "PATIENTS", "MODELLED_CELLS", "EDGES"]
)
def test_each_limit_is_enforced(name, cohort, monkeypatch):
    monkeypatch.setattr(limits, name, limit := replace(getattr(limits, name), most=1))
    with pytest.raises(ClefError, match=limit.counted):
        seqcf.graph(cohort)


def test_a_cohort_too_large_to_hold_is_not_built(covid_cohort, monkeypatch):
    monkeypatch.setattr(limits, "BUILT_CELLS", replace(limits.BUILT_CELLS, most=1_000))
    with pytest.raises(ClefError, match="patients times features"):
        covid_cohort(100)
