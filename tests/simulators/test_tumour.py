import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from clef_recipes.simulators import tumour

DEATH = math.pi / 6 * 13**3


@pytest.fixture(scope="module")
def trial():
    return tumour.simulate()


def daily(tables):
    """A row for each day with a next one: the volume, the next volume and the day's doses."""
    doses = tables.conditions.collect().pivot("code", index=["subject_id", "time"], values="value")
    return (
        tables.events.collect()
        .with_columns(next=pl.col("value").shift(-1).over("subject_id"))
        .drop_nulls("next")
        .join(doses, ["subject_id", "time"], "left", maintain_order="left")
        .fill_null(0)
    )


def one_step(tables):
    truth = tables.counterfactuals.filter(task="one step").collect()
    wide = truth.pivot("plan", index=["subject_id", "start"], values="value")
    return wide.rename({"start": "time"}).join(daily(tables), ["subject_id", "time"])


def test_the_default_cohort_splits_ten_to_one_to_one_and_only_test_has_truth(trial):
    subjects = trial.subjects.collect()
    sizes = dict(subjects["split"].value_counts().rows())
    assert sizes == {"train": 10_000, "val": 1_000, "test": 1_000}
    with_truth = trial.counterfactuals.collect()["subject_id"]
    assert set(with_truth) == set(subjects.filter(split="test")["subject_id"])


def test_no_change_misses_by_about_the_known_share_of_the_death_volume(trial):
    days = one_step(trial)
    plans = days["none", "chemotherapy", "radiotherapy", "both"].to_numpy()
    misses = plans - days["value"].to_numpy()[:, None]
    assert 100 * np.sqrt(np.mean(misses**2)) / DEATH == pytest.approx(1.7, abs=0.2)


def test_the_choice_that_was_made_has_the_outcome_that_was_measured(trial):
    days = one_step(trial)
    drug, rays = days["chemotherapy_right"] > 0, days["radiotherapy_right"] > 0
    plans = days["none", "chemotherapy", "radiotherapy", "both"].to_numpy()
    chosen = plans[np.arange(days.height), (drug.cast(int) + 2 * rays.cast(int)).to_numpy()]
    np.testing.assert_array_equal(chosen, days["next"])


def test_a_dose_of_chemotherapy_kills_the_published_share_by_patient_type(trial):
    days = one_step(trial).filter(pl.col("value").is_between(1, 900), pl.col("chemotherapy") > 0)
    rate = (pl.col("none") - pl.col("chemotherapy")) / pl.col("value") / 5
    by_type = days.join(trial.subjects.collect(), "subject_id").group_by("patient_type")
    rates = dict(by_type.agg(rate.mean()).rows())
    assert rates == pytest.approx({"type 1": 0.028, "type 2": 0.028, "type 3": 0.0308}, abs=3e-4)


def test_a_six_step_plan_that_was_followed_has_the_outcome_that_was_measured():
    tables = tumour.simulate(1_200, gamma=4)
    given = set(tables.conditions.select("subject_id", "time", "code").collect().rows())
    volumes = {(s, t): v for s, t, _, v in tables.events.collect().rows()}
    plans = tables.plans.collect().partition_by("plan", as_dict=True)
    planned = {name: set(rows["delay", "code"].rows()) for (name,), rows in plans.items()}
    window = [(delay, code) for delay in range(6) for code in ("chemotherapy", "radiotherapy")]
    checked = 0
    truth = tables.counterfactuals.filter(task="six steps").collect()
    for subject, start, plan, time, _, value, _ in truth.rows():
        had = {(delay, code) for delay, code in window if (subject, start + delay, code) in given}
        if had == planned[plan] and 0 < volumes.get((subject, time), 0) < DEATH:
            assert value == pytest.approx(volumes[subject, time])
            checked += 1
    assert checked > 100


def test_every_start_has_four_one_step_plans_ten_six_step_plans_and_a_reference(trial):
    truth = trial.counterfactuals.with_columns(ahead=pl.col("time") - pl.col("start"))
    counts = truth.group_by("subject_id", "start", "task", "ahead").len()
    shapes = counts.select("task", "ahead", "len").unique().collect()
    assert set(shapes.rows()) == {("one step", 1, 4), ("six steps", 6, 10), (None, 6, 1)}


def test_a_record_ends_only_at_death_recovery_or_the_last_day(trial):
    events = trial.events.collect()
    ends = events.group_by("subject_id").last()
    assert set(ends.filter(pl.col("time") < 59)["value"]) == {0, DEATH}
    ongoing = events.join(ends, ["subject_id", "time"], "anti")
    assert ongoing["value"].is_between(0, DEATH, closed="none").all()
    assert trial.conditions.collect().join(ongoing, ["subject_id", "time"], "anti").is_empty()


@pytest.mark.parametrize("gamma", [0, 4])
def test_treatment_follows_the_published_policy(gamma):
    diameter = (pl.col("value") * 6 / math.pi).cbrt()
    recent = diameter.rolling_mean(15, min_samples=1).over("subject_id")
    days = daily(tumour.simulate(3_000, gamma=gamma)).with_columns(recent=recent)
    chance = 1 / (1 + (-gamma / 13 * (pl.col("recent") - 6.5)).exp())
    bands = days.group_by(pl.col("recent") // 4.5).agg(
        (pl.col("chemotherapy", "radiotherapy") > 0).mean() - chance.mean()
    )
    assert np.abs(bands["chemotherapy", "radiotherapy"].to_numpy()).max() < 0.03


def test_a_seed_gives_the_same_tables_and_another_seed_does_not():
    first, again, other = (tumour.simulate(60, seed).events.collect() for seed in (1, 1, 2))
    assert_frame_equal(first, again)
    assert not first.equals(other)
