"""Where the data can't answer, there is a reason and no number."""

import numpy as np
import polars as pl
import pytest

import clef

CANNOT = "cannot be estimated"
FIGURES = ["difference", "lower", "upper"]


def pressures(subjects=120, visits=5):
    rng = np.random.default_rng(0)
    return rng.normal(150, 8, (subjects, 1)) + rng.normal(0, 3, (subjects, visits))


def assert_no_answer(run, events, reason, at="+1", **edits):
    edited = run.edit(events, at, **edits)
    assert edited.summary.select(*FIGURES, "verdict").unique().rows() == [
        (None, None, None, CANNOT)
    ]
    assert edited.table["difference"].has_nulls() and not edited.table["factual"].has_nulls()
    assert sum(reason in caution for caution in edited.cautions) == 1


def test_a_drug_given_before_any_measurement(fit, tables):
    events, arm = tables.events(np.arange(1, 6), pressure=pressures()), np.arange(120)[:, None] % 2
    run = fit(events, doses := tables.doses([0], drug=arm))
    assert_no_answer(run, events, "both before and after", [4], conditions=doses, withhold="drug@0")
    assert run.effects().table.select("estimate", "verdict").unique().rows() == [(None, CANNOT)]


@pytest.mark.parametrize("visit", [0, 2])
def test_a_drug_that_everyone_got_at_one_visit(fit, tables, visit):
    events = tables.events(np.arange(5), pressure=pressures())
    doses = np.random.default_rng(0).choice([10, 20], (120, 1))
    assert_no_answer(
        fit(events, tables.doses([visit], drug=doses)), events, "no untreated", give="drug"
    )


def test_a_drug_that_was_given_exactly_when_a_value_was_high(fit, tables):
    values, times = pressures(400), np.arange(5)
    events = tables.events(times, pressure=values)
    assert_no_answer(
        fit(events, tables.doses(times, drug=values > 155)), events, "no untreated", give="drug"
    )


@pytest.mark.parametrize("at", ["+0.2", "+30"])
def test_a_lag_at_which_nobody_was_measured(run, ward, at):
    assert_no_answer(run, ward.events, "not measured at that lag", at, give="KCl")
    found = run.effects("KCl", "potassium", at).table
    assert found.select("treated", "estimate", "lower", "verdict").rows() == [
        (0, None, None, CANNOT)
    ]


def test_a_drug_that_only_one_group_had(fit, tables):
    events, site = tables.events(np.arange(5), pressure=pressures()), np.arange(120) % 6
    subjects = pl.DataFrame(
        {"subject_id": range(120), "group": site, "split": np.where(site < 5, "train", "val")}
    )
    run = fit(events, tables.doses([0], drug=site[:, None] < 1), subjects)
    assert_no_answer(run, events, "one or two subjects or groups", give="drug")


def test_a_code_with_three_recipients(run, ward):
    assert_no_answer(run, ward.events, "too few recipients", give="rare")


def test_one_lag_with_no_answer_leaves_the_others_theirs(run, ward):
    summary = run.edit(ward.events, ["+1", "+30"], give="KCl").summary
    assert summary.filter(variable="potassium")["verdict"].to_list() == ["raises", CANNOT]


def test_a_dose_that_comes_after_every_query_needs_no_effect(run, ward):
    edited = run.edit(ward.events, "+1", give="rare@+2")
    assert (edited.table["difference"] == 0).all() and not edited.cautions


@pytest.mark.parametrize(
    "word", ["saline", "transfusion", "potassium chloride if potassium<3.5", "potassium"]
)
def test_words_that_name_no_code_are_refused(run, ward, word):
    with pytest.raises(clef.ClefError, match="has no code"):
        run.edit(ward.events, "+1", give=clef.Give(word))


def test_a_code_supplied_with_a_description_gets_a_guess_with_no_interval(run, ward):
    codes = pl.DataFrame({"code": ["K-acetate", "x"], "description": ["potassium acetate", "tea"]})
    taught = run.with_codes(codes)
    edited = taught.edit(ward.events, "+1", give="K-acetate", only="potassium")
    difference, *rest = (
        edited.summary.filter(variable="potassium").select(*FIGURES, "verdict").row(0)
    )
    assert 0.05 < difference < 0.5 and rest == [None, None, "guess"]
    assert any("guess" in caution for caution in edited.cautions)
    found = taught.effects("K-acetate", "potassium", 1).table
    assert found.select("estimate", "verdict").row(0) == (pytest.approx(difference), "guess")


def test_variables_that_never_change_or_are_measured_once_show_no_effect(fit, tables):
    values, times = pressures(), np.arange(5)
    once = np.where(times == 0, values, np.nan)
    events = tables.events(
        times, pressure=values, constant=0 * values + 0.1, zero=0 * values, height=once
    )
    given = np.random.default_rng(0).random(values.shape) < 0.3
    run = fit(events, tables.doses(times, drug=given))
    for table in (run.effects("drug", at=1).table, run.edit(events, "+1", give="drug").summary):
        verdicts = dict(table["variable", "verdict"].rows())
        assert [verdicts[name] for name in ("constant", "zero", "height")] == [
            "not detected",
            "not detected",
            CANNOT,
        ]


def test_with_doses_at_any_time_a_curve_runs_right_up_to_the_dose(fit, tables):
    rng, times = np.random.default_rng(0), np.arange(5)
    events = tables.events(times, pressure=pressures(300))
    doses = tables.doses(times, drug=rng.random((300, 5)) < 0.3)
    run = fit(events, doses.with_columns(pl.col("time") + rng.random(doses.height)))
    assert run.effects("drug", at=1e-6).table["verdict"].item() == "not detected"
