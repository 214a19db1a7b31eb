"""The guarantees for the MOMENT encoder, which is not causal by itself and remembers histories."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef
from clef.inference import forecast
from clef.model.encoders import moment
from clef_recipes import prepare
from clef_recipes.simulators import icu

TIME = pl.col("time")


@pytest.fixture(scope="module")
def run(tiny_moment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarantees")
    dataset = prepare("table", icu.simulate(subjects=150), folder / "data")
    options = {"encoder": "moment", "moment_model": tiny_moment, "members": 1, "max_steps": 60}
    return clef.fit(dataset, out=folder / "run", **options)


@pytest.fixture(params=range(3))
def case(request):
    """New stays, with an edit time among the query times."""
    tables, rng = icu.simulate(subjects=20, seed=1 + request.param), np.random.default_rng(0)
    events, conditions, subjects = (
        table.filter(pl.col("subject_id") < 4).collect()
        for table in (tables.events, tables.conditions, tables.subjects)
    )
    start = 8.0 + 18 * request.param
    at = [start - rng.uniform(0, 6), start, start + 2, start + rng.uniform(3, 30)]
    context = {"conditions": conditions, "subjects": subjects}
    return SimpleNamespace(events=events, start=start, at=at, context=context)


def afresh(ask, *arguments, **keywords):
    """With no embedding remembered, as one would hide what other histories did to it."""
    moment._loaded.cache_clear()
    return ask(*arguments, **keywords).table


def assert_close(left, right):
    assert_frame_equal(left, right, rel_tol=1e-4, abs_tol=1e-4)


def test_later_measurements_never_change_a_prediction(run, case):
    whole = afresh(run.predict, case.events, case.at, **case.context)
    for time in case.at:
        cut = afresh(run.predict, case.events.filter(TIME.lt(time)), [time], **case.context)
        assert_close(cut, whole.filter(time=time))


def test_other_subjects_row_order_and_batch_size_never_change_a_prediction(run, case, monkeypatch):
    together = afresh(run.predict, case.events, case.at, **case.context)
    monkeypatch.setattr(forecast, "TARGETS_A_BATCH", 1)
    monkeypatch.setattr(moment, "PATCHES_A_CALL", 1)
    shuffled = case.events.filter(subject_id=2).sample(fraction=1, shuffle=True, seed=0)
    alone = afresh(run.predict, shuffled, case.at[::-1], **case.context)
    assert_close(alone, together.filter(subject_id=2))


@pytest.mark.parametrize("rollout", [False, True])
def test_an_edit_acts_only_after_its_time_and_only_where_allowed(run, case, rollout):
    edits = {
        "give": clef.Give("insulin", case.start),
        "scale": [clef.Scale(lab, 0.5, case.start) for lab in ("glucose", "lactate")],
    }
    table = run.edit(
        case.events, case.at, only="glucose", rollout=rollout, **edits, **case.context
    ).table
    free = TIME.gt(case.start) & (pl.col("variable") == "glucose")
    assert (table.filter(~free)["difference"] == 0).all()
    assert (table.filter(free, time=case.start + 2)["difference"] < 0).all()


@pytest.mark.parametrize("rollout", [False, True])
def test_an_empty_edit_changes_nothing(run, case, rollout):
    table = run.edit(case.events, ["+1", "+4"], rollout=rollout, **case.context).table
    assert (table["edited"] == table["factual"]).all()


def test_scaling_multiplies_one_concept_and_no_other(run, case):
    predicted = run.edit(case.events, ["+1", "+4"], **case.context).table
    edited = run.edit(case.events, ["+1", "+4"], scale="glucose=0.5", **case.context).table
    factors = np.where(predicted["variable"] == "glucose", 0.5, 1)
    np.testing.assert_allclose(edited["concept"], factors * predicted["concept"].to_numpy())
