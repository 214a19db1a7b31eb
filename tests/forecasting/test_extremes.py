"""A value far outside the training range may be a slip or a crisis."""

import numpy as np
import polars as pl
import pytest

import clef


@pytest.fixture(scope="module")
def steady(prepare, tmp_path_factory):
    """No training value is extreme."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("steady")
    subject, time = np.divmod(np.arange(200 * 12), 12)
    events = pl.DataFrame({"subject_id": subject, "time": time}).with_columns(
        magnesium=(rng.normal(2, 0.2, 200)[subject] + rng.normal(0, 0.15, len(time))).round(1),
        urine=(rng.normal(70, 10, 200)[subject] + rng.normal(0, 6, len(time))).round(),
    )
    data = prepare(folder, events=events)
    return clef.fit(data, out=folder / "run", max_steps=100, members=1, width=16)


def after(run, **series):
    [(name, values)] = series.items()
    events = pl.DataFrame({"subject_id": 0, "time": range(len(values)), name: np.float64(values)})
    result = run.predict(events, "+1")
    return result.table.filter(variable=name).row(0, named=True) | {"cautions": result.cautions}


def test_a_lone_extreme_value_widens_the_forecast_to_cover_a_slip_and_a_crisis(steady):
    found = after(steady, magnesium=[2, 2, 7])
    assert found["lower"] < 1.9 and 1.9 < found["value"] < 2.4 and found["upper"] >= 7
    assert found["mean"] > 2.5
    assert "1 values of magnesium lie far outside" in found["cautions"][0]
    low = after(steady, urine=[66, 90, 0])
    assert low["lower"] == 0 and low["upper"] > 80


def test_the_next_value_settles_it(steady):
    assert after(steady, magnesium=[2, 2, 7, 2])["upper"] < 2.6
    assert after(steady, magnesium=[2, 2, 7, 6.8])["value"] > 3
    anuric = after(steady, urine=[66, 90, 0, 0, 0, 0])
    assert anuric["value"] < 10 and anuric["lower"] < 1 and not anuric["cautions"]


@pytest.mark.parametrize("name", ["magnesium", "urine"])
def test_two_sentinels_in_a_row_are_not_believed(steady, name):
    usual = {"magnesium": 2, "urine": 70}[name]
    found = after(steady, **{name: [usual, usual, 999, 999]})
    assert found["lower"] < usual and found["value"] == pytest.approx(usual, rel=0.15)


def test_lone_extreme_values_are_learnt_and_calibrated_on(prepare, tmp_path):
    rng, (subject, time) = np.random.default_rng(0), np.divmod(np.arange(1000 * 12), 12)
    lab = np.where(rng.random(len(time)) < 0.02, 25, rng.normal(10, 1, len(time)))
    events = pl.DataFrame({"subject_id": subject, "time": time, "lab": lab})
    run = clef.fit(
        prepare(tmp_path, events=events), out=tmp_path / "run", max_steps=100, members=1, width=16
    )
    assert run.trained.schema.scaling.high[0] < 25
    chance = run.risk(events.filter(pl.col("subject_id") < 100), "+1", event="lab>17").table[
        "chance"
    ]
    assert chance.median() == pytest.approx(0.02, abs=0.01)
