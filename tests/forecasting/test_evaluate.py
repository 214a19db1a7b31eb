import numpy as np
import polars as pl
import pytest

import clef
import clef_recipes
from clef.datasets.writing import write_dataset
from clef.evaluation.counterfactuals import score_counterfactuals
from clef_recipes.simulators import icu


@pytest.mark.parametrize("mode", ["immediate", "delayed"])
def test_evaluate_equals_scoring_predict_by_hand(fitted, ward, ward_data, recorded_up_to, mode):
    run, warmup = fitted("transformer", mode), 3
    rows = ward.events.join(ward_data.subjects.select("subject_id", "split"), on="subject_id")
    medians = rows.filter(split="train").group_by("variable").agg(median=pl.col("value").median())
    rows = rows.filter(split="test").drop("split")
    late = pl.col("time").rank("dense").over("subject_id") > warmup
    targets, history = rows.filter(late), rows if mode == "immediate" else rows.filter(~late)
    queries = targets.select("subject_id", "time").unique()
    conditions = recorded_up_to(ward.conditions, queries)
    predicted = run.predict(history, queries, conditions=conditions, subjects=ward.subjects)
    scored = (
        targets.rename({"value": "truth"})
        .join(predicted.table, on=["subject_id", "time", "variable"])
        .sort("time")
        .join_asof(
            history.rename({"value": "last"}).sort("time"),
            on="time",
            by=["subject_id", "variable"],
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .join(medians, on="variable")
        .with_columns(
            error=(pl.col("value") - pl.col("truth")).abs(),
            naive=(pl.coalesce("last", "median") - pl.col("truth")).abs(),
        )
    )
    ratios = scored.group_by("variable").agg(pl.col("error").sum() / pl.col("naive").sum())

    ours, last_value, _ = run.evaluate(warmup=warmup).summary.to_dicts()
    assert ours["targets"] == targets.height
    assert ours["relative_mae"] == pytest.approx(ratios["error"].mean(), rel=1e-4)
    assert ours["rmse"] == pytest.approx(np.sqrt((scored["error"] ** 2).mean()), rel=1e-4)
    covered = scored["truth"].is_between(scored["lower"], scored["upper"])
    assert ours["coverage"] == pytest.approx(covered.mean())
    assert ours["lower"] < ours["relative_mae"] < ours["upper"] < 1
    assert last_value["mae"] == pytest.approx(scored["naive"].mean(), rel=1e-4)


def test_intervals_cover_nine_tenths_of_new_subjects(any_run, make_ward, prepare, tmp_path):
    fresh = prepare(tmp_path, **vars(make_ward(500, seed=7)))
    assert 0.85 < any_run.evaluate("train", data=fresh).summary["coverage"][0] < 0.96


@pytest.mark.parametrize(("mode", "expected"), [("immediate", 0.5), ("delayed", 0.0)])
def test_var_reaches_the_best_error_on_a_var_process(prepare, tmp_path, mode, expected):
    """y copies the last x, which is noise. So y is known one step ahead, and x never."""
    x = np.random.default_rng(0).normal(0, 1, (400, 31))
    subject, time = np.divmod(np.arange(400 * 30), 30)
    events = pl.DataFrame(
        {"subject_id": subject, "time": time, "x": x[:, 1:].ravel(), "y": x[:, :-1].ravel()}
    )
    run = clef.fit(prepare(tmp_path, events=events), out=tmp_path / "run", mode=mode, max_steps=1)
    ratio_for_noise = 1 / np.sqrt(2)
    found = run.evaluate().summary.filter(model="VAR")["relative_mae"].item()
    assert found == pytest.approx((1 - expected) * ratio_for_noise, abs=0.06)


def test_a_dataset_replaced_since_the_fit_is_not_scored_unasked(make_ward, prepare, tmp_path):
    data = prepare(tmp_path, events=make_ward(20).events)
    run = clef.fit(data, out=tmp_path / "run", max_steps=1)
    clef_recipes.prepare("table", tmp_path / "raw", out=data.path, seed=1)
    with pytest.raises(clef.ClefError, match="has changed since"):
        run.evaluate()


def test_any_models_answers_can_be_scored_against_counterfactuals():
    answers = pl.DataFrame(
        {
            "plan": ["none", "drug", "drug"],
            "time": [1, 1, 2],
            "task": [None, "ahead", "ahead"],
            "value": [10.0, 7.0, 4.0],
            "estimate": [11.0, 9.0, 2.0],
        }
    ).with_columns(subject_id=1, start=0, variable=pl.lit("lab"), no_change=5.5)
    scores = score_counterfactuals(answers)
    assert scores.errors.rows() == [("ahead", "lab", 2, 2.0, 1.5, 2 / 1.5)]
    assert scores.effects.rows() == [("drug", "lab", 1, -3.0, -2.0)]


def test_counterfactuals_are_scored_as_edit_answers_them(tmp_path):
    tables = icu.simulate(subjects=100)
    run = clef.fit(
        write_dataset(tables, tmp_path / "data", source="table"), out=tmp_path / "run", max_steps=60
    )
    truth = tables.counterfactuals.filter(plan="insulin later", variable="glucose").collect()
    dose = tables.plans.filter(plan="insulin later").collect().row(0, named=True)
    differences = []
    for (subject, start), rows in truth.group_by("subject_id", "start"):
        edited = run.edit(
            tables.events.filter(pl.col("time") <= start, subject_id=subject),
            rows["time"].to_list(),
            conditions=tables.conditions.filter(pl.col("time") < start),
            subjects=tables.subjects,
            give=clef.Give("insulin", start + dose["delay"], dose["value"]),
        )
        differences.extend(edited.table.filter(variable="glucose")["difference"])
    scored = run.evaluate().counterfactuals.effects.filter(plan="insulin later", variable="glucose")
    assert scored["estimated"].item() == pytest.approx(np.mean(differences), rel=1e-3)
    assert scored["true"].item() < 0


@pytest.mark.parametrize(("mode", "last_value_mae"), [("immediate", 9.172), ("delayed", 14.161)])
def test_last_value_matches_the_reference_on_the_eicu_labs(
    real_data, tmp_path, mode, last_value_mae
):
    data = clef_recipes.prepare("table", real_data / "eicu-labs", out=tmp_path / "data")
    ours, last_value, _ = (
        clef.fit(data, out=tmp_path / "run", mode=mode, max_steps=50).evaluate().summary.to_dicts()
    )
    assert last_value["targets"] == 9024
    assert last_value["mae"] == pytest.approx(last_value_mae, abs=5e-4)
    assert ours["relative_mae"] < 0.97


@pytest.mark.parametrize(
    ("source", "folder"),
    [("eicu", "eicu-demo"), ("mimic", "mimic-iv-demo"), ("meds", "mimic-iv-meds")],
)
def test_each_real_source_goes_from_raw_files_to_a_score(
    real_data, command, tmp_path, monkeypatch, source, folder
):
    monkeypatch.chdir(tmp_path)
    fewer = ["--top", 6] * (source == "meds")  # its thousand codes take a while for each variable
    assert command("prepare", source, real_data / folder, *fewer).status == 0
    assert command("fit", "--encoder", "xlstm", "--mode", "delayed", "--max-steps", 40).status == 0
    assert clef.Run.load().evaluate().relative_mae < 1
