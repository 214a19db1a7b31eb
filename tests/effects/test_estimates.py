"""Estimates against known truths, and against independent analyses."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import clef_recipes
from clef.datasets import writing
from clef.effects import estimate, records
from clef.effects.table import INDICATION_NOTE, effect_table
from clef_recipes.simulators import tumour
from inputs import cohorts
from inputs.protocol_truths import Tumours, once
from tasks import mimic_effects, trials
from tasks.effects_speed import schema_and_effects

SALT = "drug//potassium chloride"


@pytest.fixture
def effects_of(tmp_path):
    """The table for every code, with no forecaster."""

    def table(events, conditions, lags, subjects=None):
        tables = {"conditions": conditions, "subjects": subjects}
        schema, effects = schema_and_effects(
            clef_recipes.prepare("table", events, tmp_path / "data", **tables)
        )
        everything = range(schema.vocabulary.table.height), range(len(schema.variables))
        return effect_table(effects, schema, *everything, np.array(lags, float))

    return table


def randomised(tables, subjects=300, effect=-4.0, seed=0):
    rng = np.random.default_rng(seed)
    arm, baseline = np.arange(subjects) % 2, rng.normal(30, 5, (subjects, 1))
    later = baseline * 0.7 + 9 + effect * arm[:, None] + rng.normal(0, 3, (subjects, 2))
    events = tables.events([0, 4, 8], score=np.hstack([baseline, later]))
    return events, tables.doses([0], drug=arm[:, None])


def test_a_curve_is_recovered_where_the_crude_difference_has_the_wrong_sign(run):
    found = run.effects(SALT, "potassium", [1, 2, 3, 6]).table
    np.testing.assert_allclose(found["estimate"], [0.5, 0.25, 0.125, 0.016], atol=0.04)
    assert found["verdict"][:3].to_list() == ["raises"] * 3
    assert (found["crude"][1:] < 0).all()


def test_a_sham_given_by_the_same_indication_shows_nothing(run):
    found = run.effects("sham", "potassium", [1, 2]).table
    assert found["verdict"].to_list() == ["not detected"] * 2
    assert (found["crude"] < -0.15).all() and (found["upper"] - found["lower"] < 0.08).all()


@pytest.mark.parametrize("name", trials.TRIALS)
@pytest.mark.parametrize("is_thinned", [False, True], ids=["whole", "thinned"])
def test_edit_agrees_with_a_real_trials_own_analysis(real_data, fit, name, is_thinned):
    _, code, variable, time = trials.TRIALS[name]
    trial = cohorts.read(f"trials/{name}")
    trial = trials.thinned(trial, variable, seed=1) if is_thinned else trial
    expected, error, _ = trials.lins_estimate(trial, variable, time)
    baseline = trial["events"].filter(time=0)
    edited = fit(**trial).edit(baseline, [time], subjects=trial["subjects"], give=f"{code}@0")
    found = edited.summary.filter(variable=variable).row(0, named=True)
    assert abs(found["difference"] - expected) < error
    assert 0.6 < (found["upper"] - found["lower"]) / (2 * 1.96 * error) < 1.5


@pytest.mark.parametrize("effect", [0, -1, -8])
def test_intervals_cover_the_truth_whatever_its_size(effects_of, tables, effect):
    found = pl.concat(
        effects_of(*randomised(tables, 60, effect, seed), [4, 8]) for seed in range(25)
    )
    assert 43 <= ((found["lower"] < effect) & (effect < found["upper"])).sum() <= 50
    spread = found["estimate"].std() / ((found["upper"] - found["lower"]).mean() / 4)
    assert 0.7 < spread < 1.25


def test_copies_of_a_subject_in_one_group_add_no_evidence(effects_of, tables):
    events, doses = randomised(tables, 100)

    def copied(table):
        return pl.concat(table.with_columns(pl.col("subject_id") + 100 * n) for n in range(4))

    groups = pl.DataFrame({"subject_id": range(400)}).with_columns(group=pl.col("subject_id") % 100)
    alone, grouped, apart = (
        (found["upper"] - found["lower"]).item()
        for found in [
            effects_of(events, doses, [4]),
            effects_of(copied(events), copied(doses), [4], groups),
            effects_of(copied(events), copied(doses), [4]),
        ]
    )
    assert grouped == pytest.approx(alone, rel=0.15) and apart == pytest.approx(alone / 2, rel=0.15)


def test_every_subject_counts_but_for_a_test_split_that_was_named(effects_of, tables):
    events, doses = randomised(tables, 200)
    named = pl.DataFrame({"subject_id": range(200), "split": ["test"] * 40 + ["train"] * 160})
    assert effects_of(events, doses, [4])["treated"].item() == 100
    assert effects_of(events, doses, [4], named)["treated"].item() == 80


def test_shards_read_from_disk_give_the_answer_of_one_in_memory(effects_of, tables, monkeypatch):
    trial = randomised(tables)
    whole = effects_of(*trial, [4, 8])
    monkeypatch.setattr(writing, "BUCKET_ROWS", 200)
    monkeypatch.setattr(records, "VALUES_IN_MEMORY", 400)
    streamed = effects_of(*trial, [4, 8])
    assert streamed["treated"].equals(whole["treated"])
    np.testing.assert_allclose(streamed["estimate", "lower"], whole["estimate", "lower"], atol=0.05)


def test_changing_units_changes_only_the_units_of_the_answer(effects_of, ward):
    figures = ["crude", "estimate", "lower", "upper"]
    usual = effects_of(ward.events, ward.conditions, [1, 3])
    minutes = pl.col("time") * 60
    events = ward.events.with_columns(minutes, pl.col("value") * 1000)
    converted = effects_of(events, ward.conditions.with_columns(minutes), [60, 180])
    np.testing.assert_allclose(converted[figures] / 1000, usual[figures], rtol=1e-3, atol=1e-4)


def test_a_frequent_variable_of_noise_changes_no_effect(effects_of, make_ward, tables):
    ward = make_ward(150)
    noise = tables.events(
        np.arange(0, 11, 0.1), pulse=np.random.default_rng(0).normal(80, 9, (150, 110))
    )
    usual = effects_of(ward.events, ward.conditions, [1, 3])
    beside = effects_of(pl.concat([ward.events, noise]), ward.conditions, [1, 3])
    beside = beside.filter(pl.col("variable") != "pulse")
    np.testing.assert_allclose(beside["estimate", "lower"], usual["estimate", "lower"], atol=1e-3)


def test_a_vital_sign_that_prompts_a_dose_between_labs_is_adjusted_for(effects_of, tables):
    rng, times = np.random.default_rng(0), np.arange(37)
    shock = rng.normal(0, 0.3, (300, 37)).cumsum(1)
    pressure, lactate = 80 - 10 * shock, 10 + shock + rng.normal(0, 0.2, shock.shape)
    sham = rng.random(shock.shape) < 0.5 * expit(8 * (shock - np.roll(shock, 6, 1)) - 4)
    events = tables.events(times, pressure=pressure, lactate=np.where(times % 12, np.nan, lactate))
    found = effects_of(events, tables.doses(times, sham=sham), [3]).filter(variable="lactate")
    assert found["crude"].item() > 0.4 and found["verdict"].item() == "not detected"


def test_on_frequent_measurements_a_drug_wears_off(effects_of, tables):
    rng, times = np.random.default_rng(0), 5.0 * np.arange(300)
    given, curve = rng.random((60, 300)) < 0.01, -25 * times / 90 * np.exp(1 - times / 90)
    glucose = rng.normal(170, 3, given.shape) + [np.convolve(row, curve)[:300] for row in given]
    events, doses = tables.events(times, glucose=glucose), tables.doses(times, insulin=given)
    found = effects_of(events, doses, [30, 90, 360, 1000])
    np.testing.assert_allclose(found["estimate"], curve[[6, 18, 72, 200]], atol=2.5)


def test_a_rare_code_among_hundreds_gets_its_own_curve(effects_of, tables):
    rng, times = np.random.default_rng(0), np.arange(6)
    others = {f"code {n}": rng.random((300, 6)) < 0.03 for n in range(280)}
    steroid = np.zeros((300, 6))
    steroid[:20, 2] = 1
    cells = rng.normal(8, 1, (300, 6)) + 3 * np.roll(steroid, 1, 1)
    found = effects_of(
        tables.events(times, wbc=cells), tables.doses(times, steroid=steroid, **others), [1]
    )
    assert found["code"][-1] == "steroid" and found["lower"][-1] < 3 < found["upper"][-1] < 4


def test_codes_given_together_are_told_apart(effects_of, tables):
    rng, times = np.random.default_rng(0), np.arange(8)
    active = rng.random((300, 8)) < 0.3
    escort = np.where(rng.random(active.shape) < 0.8, active, rng.random(active.shape) < 0.3)
    values = rng.normal(50, 1, active.shape) + 3 * np.roll(active, 1, 1)
    found = effects_of(
        tables.events(times, x=values), tables.doses(times, active=active, escort=escort), [1]
    )
    np.testing.assert_allclose(found.sort("code")["estimate"], [3, 0], atol=0.25)


def test_codes_never_given_apart_are_known_only_together(fit, tables):
    events, doses = randomised(tables)
    run = fit(events, pl.concat([doses, doses.with_columns(code=pl.lit("twin"))]))
    plans = {"one": "give drug@0", "both": "give drug@0; give twin@0"}
    one, both = run.edit(events.filter(time=0), [4], plans=plans).summary.iter_rows(named=True)
    assert one["verdict"] in ("not detected", "cannot be estimated")
    assert both["lower"] < -4 < both["upper"] < -2


def test_an_effect_follows_the_last_value_and_static_features(fit, tables):
    rng, times = np.random.default_rng(0), np.arange(6)
    given, is_old = rng.random((500, 6)) < 0.3, np.arange(500) % 2 == 1
    size = np.tile(rng.lognormal(4, 0.5, (500, 1)), 6) * rng.lognormal(0, 0.02, given.shape)
    size[:, 1:] *= np.cumprod(1 - given * np.where(is_old, 0.1, 0.3)[:, None], 1)[:, :-1]
    subjects = pl.DataFrame({"subject_id": range(500), "age": np.where(is_old, "old", "young")})
    run = fit(tables.events(times, size=size), tables.doses(times, drug=given), subjects)
    asked = tables.events([0], size=np.array([[40.0], [40], [100], [100]]))
    table = run.edit(asked, "+1", subjects=subjects, give="drug").table
    np.testing.assert_allclose(table["difference"], [-12, -4, -30, -10], rtol=0.15)
    # A second dose meets what the first has left.
    twice = run.edit(
        asked.filter(subject_id=2), "+2", subjects=subjects, give=["drug@+0", "drug@+1"]
    )
    assert twice.table["difference"].item() == pytest.approx(-51, rel=0.12)


def test_a_tumours_own_response_is_read_from_its_earlier_doses(fit):
    cohort = tumour.simulate(subjects=2000, seed=3, gamma=2)
    run = fit(*pl.collect_all([cohort.events, cohort.conditions, cohort.subjects.drop("split")]))
    patients = Tumours.drawn((10, 500), days=1, count=2000, seed=4, gamma=2)
    table = run.edit(at="+1", give="radiotherapy@+0", **patients.tables).table
    without, given = (
        patients.under(once("radiotherapy", dose, "volume"))[:, 1].mean(1) for dose in (0, 2)
    )
    misses = (table["difference"].to_numpy() - (given - without)) / patients.volume
    assert np.median(np.abs(misses)) < 0.025  # of the volume; the mean response is 0.2


def test_a_dose_prompted_by_an_unrecorded_value_is_flagged(effects_of, tables):
    rng, times = np.random.default_rng(0), np.arange(10)
    true = rng.normal(0, 1, (300, 1)) + rng.normal(0, 0.4, (300, 10)).cumsum(1)
    given = rng.random(true.shape) < expit(2 * (true + rng.normal(0, 0.3, true.shape)) - 2)
    glucose = 150 + 30 * (true + rng.normal(0, 0.8, true.shape))
    found = effects_of(tables.events(times, glucose=glucose), tables.doses(times, sham=given), [1])
    assert found["verdict", "note"].row(0) == ("raises", INDICATION_NOTE)


def test_mimics_textbook_effects_are_found_and_its_controls_are_not(
    real_data, tmp_path, monkeypatch
):
    dataset = clef_recipes.prepare("mimic", real_data / "mimic-iv-demo", tmp_path / "data")
    labs = [dataset.variables.index(lab) for _, lab, _ in mimic_effects.TEXTBOOK]
    monkeypatch.setattr(estimate.Cohort, "outcomes", np.array(labs)[:, None])
    schema, effects = schema_and_effects(dataset)

    def effects_of(drug, variables):
        code = schema.vocabulary.find(f"drug//{drug}")
        return effect_table(effects, schema, [code], variables, np.array([11.0]))

    for (drug, _, sign), lab in zip(mimic_effects.TEXTBOOK, labs, strict=True):
        found = effects_of(drug, [lab]).row(0, named=True)
        assert (found["estimate"] > 0) == (sign == "raises")
        if drug in ("furosemide", "neutra phos"):  # 100 patients only just show these
            assert found["p_value"] < 0.1
        else:
            assert found["verdict"] == sign
    controls = pl.concat(effects_of(drug, labs) for drug in mimic_effects.NEGATIVE_CONTROLS)
    assert (controls["verdict"] == "not detected").mean() >= 0.9
