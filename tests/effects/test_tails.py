"""A noisy tail is steadied, within fixed limits, and its interval is left alone."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from clef.effects import estimate
from clef.effects.curves import Curve
from clef.effects.responses import Response
from clef.effects.tails import steadied

SALT, LAGS = "drug//potassium chloride", list(range(1, 12))


def steadied_sizes(sizes, errors):
    count = len(sizes)
    exact = Response.without_evidence(
        Curve(0, np.arange(1.0, count + 1)), np.zeros(1, int), (0, count), np.c_[sizes] * 1.0
    )
    noisy = replace(exact, covariance=np.diag(np.square(errors)), scale=np.ones((count, 1)))
    return steadied(noisy).coefficients[:, 0]


def test_a_tail_moves_towards_the_curves_own_fading_by_at_most_a_standard_error():
    found = steadied_sizes([16, 8, 4, 2, 2.5, -3], [0.1, 0.1, 0.1, 2, 2, 2])
    np.testing.assert_allclose(found, [16, 8, 4, 2, 1, -1], atol=0.15)


def test_a_lasting_effect_is_not_pulled_towards_zero():
    found = steadied_sizes([5, 5, 5, 5, 3], [0.1, 0.1, 0.1, 4, 4])
    assert found[-1] == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("sizes", [[16, 8, 4, 1, -1.5, -5], [1, -1, 1, -1, 16, 8]])
def test_a_clear_rebound_or_a_late_onset_is_left_as_it_is(sizes):
    assert steadied_sizes(sizes, np.ones(6)).tolist() == sizes


def test_steadying_changes_estimates_alone_and_edit_agrees(fit, make_ward, tables, monkeypatch):
    ward = make_ward(seed=1)
    steady = fit(ward.events, ward.conditions)
    monkeypatch.setattr(estimate, "steadied", lambda response: response)
    runs, columns = (steady, fit(ward.events, ward.conditions)), ["lower", "upper"]
    after, before = (run.effects(SALT, "potassium", LAGS).table for run in runs)
    np.testing.assert_allclose(after[columns], before[columns], atol=1e-5)
    assert after["verdict"].equals(before["verdict"])
    is_moved = (after["estimate"] - before["estimate"]).abs() > 1e-5
    assert is_moved.any() and (after.filter(is_moved)["verdict"] == "not detected").all()

    asked = tables.events([0], potassium=np.array([[3.6]]), sodium=np.array([[140.0]]))
    after, before = (
        run.edit(asked, 11, give=f"{SALT}@0").summary.filter(pl.col("variable") == "potassium")
        for run in runs
    )
    np.testing.assert_allclose(after[columns], before[columns], atol=1e-5)
    assert abs(after["difference"].item()) < abs(before["difference"].item())
