"""The guarantees, on random subjects, for every encoder and both modes."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef
from clef.effects import arms
from clef.inference import forecast

TIME = pl.col("time")


@pytest.fixture(params=range(3))
def case(request, make_ward):
    """Five new subjects, with an edit time and query times. In one case they outgrow a window."""
    seed = 100 + request.param
    case = make_ward(5, seed, most_steps=150 if request.param == 2 else 14)
    case.rng = np.random.default_rng(seed)
    case.start = float(case.rng.integers(1, case.events["time"].max() * 0.8))
    case.at = sorted(
        {
            case.start,
            *(case.start + case.rng.uniform(-3, 0, 2)),
            case.start + 1,
            case.start + 2.5,
            case.start + 6,
        }
    )
    case.context = {"conditions": case.conditions, "subjects": case.subjects}
    return case


def assert_close(left, right):
    assert_frame_equal(left, right, rel_tol=1e-4, abs_tol=1e-4)


def test_later_measurements_and_conditions_never_change_a_prediction(any_run, case):
    whole = any_run.predict(case.events, case.at, **case.context).table
    for time in case.at:
        if time > 0:
            earlier = {
                "conditions": case.conditions.filter(TIME.lt(time)),
                "subjects": case.subjects,
            }
            cut = any_run.predict(case.events.filter(TIME.lt(time)), [time], **earlier).table
            assert_close(cut, whole.filter(time=time))


def test_other_subjects_never_change_a_prediction(any_run, case):
    together = any_run.predict(case.events, case.at, **case.context).table
    for subject in range(5):
        alone = any_run.predict(case.events.filter(subject_id=subject), case.at, **case.context)
        assert_close(alone.table, together.filter(subject_id=subject))


def test_row_order_never_changes_a_prediction(any_run, case):
    shuffled = {
        name: table[case.rng.permutation(table.height)] for name, table in case.context.items()
    }
    events = case.events[case.rng.permutation(case.events.height)]
    assert_close(
        any_run.predict(events, case.at[::-1], **shuffled).table,
        any_run.predict(case.events, case.at, **case.context).table,
    )


def test_batch_size_never_changes_a_prediction_or_an_edit(any_run, case, monkeypatch):
    def answer():
        return any_run.edit(
            case.events, case.at, give=f"insulin@{case.start}", **case.context
        ).table

    usual = answer()
    for limit in ("TARGETS_A_BATCH", "STEPS_A_BATCH"):
        monkeypatch.setattr(forecast, limit, 1)
    monkeypatch.setattr(arms, "LINKS_A_BATCH", 1)
    assert_close(answer(), usual)


@pytest.mark.parametrize("rollout", [False, True])
def test_an_edit_changes_nothing_at_or_before_its_time(any_run, case, rollout):
    edits = {
        "give": clef.Give("insulin", case.start),
        "withhold": clef.Withhold("saline", case.start),
        "scale": clef.Scale("balance", 2, case.start),
    }
    table = any_run.edit(case.events, case.at, rollout=rollout, **edits, **case.context).table
    assert (table.filter(case.start >= TIME)["difference"] == 0).all()
    assert (table.filter(case.start + 1 == TIME, variable="glucose")["difference"] != 0).all()


def test_both_arms_ignore_measurements_after_the_earliest_edit(any_run, case):
    give = clef.Give("insulin", case.start)
    history = case.events.filter(case.start >= TIME)
    whole = any_run.edit(case.events, case.at, give=give, **case.context).table
    assert_close(whole, any_run.edit(history, case.at, give=give, **case.context).table)
    unedited = any_run.edit(history, case.at, scale=f"marker@{case.start}=1", **case.context).table
    np.testing.assert_allclose(whole["factual"], unedited["factual"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rollout", [False, True])
@pytest.mark.parametrize("edits", [{}, {"scale": "glucose=1"}, {"give": "insulin@+0=0"}], ids=str)
def test_an_empty_edit_changes_nothing(any_run, case, edits, rollout):
    table = any_run.edit(case.events, ["+1", "+4"], rollout=rollout, **edits, **case.context).table
    assert (table["edited"] == table["factual"]).all()


@pytest.mark.parametrize("rollout", [False, True])
def test_with_only_the_other_variables_equal_the_factual_exactly(any_run, case, rollout):
    edits = {"give": "insulin@+0", "scale": ["glucose=0.5", "marker=3"], "only": "glucose"}
    table = any_run.edit(case.events, ["+1", "+4"], rollout=rollout, **edits, **case.context).table
    free = pl.col("variable") == "glucose"
    assert (table.filter(~free)["edited"] == table.filter(~free)["factual"]).all()
    assert (table.filter(free)["difference"] != 0).all()


def test_scaling_multiplies_one_concept_and_no_other(any_run, case):
    factor, at = case.rng.uniform(0.2, 3), ["+1", "+4"]
    predicted = any_run.edit(case.events, at, **case.context).table
    edited = any_run.edit(
        case.events, at, scale=clef.Scale("glucose", factor), **case.context
    ).table
    factors = np.where(predicted["variable"] == "glucose", factor, 1)
    np.testing.assert_allclose(edited["concept"], factors * predicted["concept"].to_numpy())
    np.testing.assert_allclose(edited["edited"], factors * predicted["factual"].to_numpy())


def test_a_rollout_applies_the_factor_once_and_feeds_the_result_back(any_run, case):
    at, last = ["+1", "+4"], TIME.max().over("subject_id") == TIME
    rolled = any_run.edit(case.events, at, scale="glucose=0.8", rollout=True, **case.context).table
    first, second = rolled.filter(~last), rolled.filter(last)
    factors = np.where(first["variable"] == "glucose", 0.8, 1)
    np.testing.assert_allclose(first["edited"], factors * first["factual"].to_numpy())

    glucose = second.filter(variable="glucose")
    assert 0.75 < (glucose["edited"] / glucose["factual"]).mean() < 0.98
    assert (second.filter(variable="balance")["difference"] != 0).any()


def test_a_described_code_borrows_an_effect_that_is_marked_as_a_guess(any_run, case):
    described = clef.Give("drug//insulin glargine", "+0", description="a long-acting insulin")
    plans = {"known": "give insulin@+0", "unseen": described}
    result = any_run.edit(case.events, "+2", plans=plans, **case.context)
    known, unseen = result.summary.filter(variable="glucose")["difference"]
    assert known < unseen < 0.2 * known
    guessed = result.summary.filter(plan="unseen")
    assert guessed.select("lower", "upper", "verdict").unique().rows() == [(None, None, "guess")]
    assert any("insulin glargine" in caution for caution in result.cautions)


def test_a_code_with_no_embedding_is_refused_by_give_and_counted_by_predict(any_run, case):
    with pytest.raises(clef.ClefError, match=r"no code 'zzz'.*nearest"):
        any_run.edit(case.events, "+2", give="zzz@+0")
    strange = case.conditions.head(3).with_columns(code=pl.lit("zzz"))
    result = any_run.predict(case.events, "+2", conditions=pl.concat([case.conditions, strange]))
    assert "Left out 3 conditions whose codes have no embedding." in result.cautions
    assert_close(result.table, any_run.predict(case.events, "+2", conditions=case.conditions).table)
