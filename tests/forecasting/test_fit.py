import json
import shutil
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

import clef
from clef.options import Head
from clef.outputs import unfinished_folder


def weights(run):
    return (run.path / "weights.safetensors").read_bytes()


def test_a_seed_reproduces_a_run_and_another_seed_does_not(ward_data, tmp_path):
    first, again, other = (
        clef.fit(ward_data, out=tmp_path / name, seed=seed, max_steps=8)
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert weights(first) == weights(again) != weights(other)


@pytest.mark.parametrize("checkpoint", ["forecasts.ckpt", "forecaster.safetensors"])
def test_a_killed_fit_leaves_the_old_run_and_resumes_to_the_unbroken_result(
    run, ward, ward_data, tmp_path, checkpoint, caplog
):
    out = tmp_path / "run"
    old = weights(clef.fit(ward_data, out=out, max_steps=2))
    script = f"import clef; clef.fit({str(ward_data.path)!r}, out={str(out)!r}, max_steps=100)"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while not (unfinished_folder(out) / "checkpoints" / checkpoint).exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert weights(clef.Run.load(out)) == old

    with caplog.at_level("INFO", "clef"):
        resumed = clef.fit(ward_data, out=out, max_steps=100)
    assert "Resuming" in caplog.text
    assert weights(resumed) == weights(run)
    assert pl.read_csv(out / "logs" / "forecasts.csv")["step"].to_list() == [50, 100]


def test_a_copied_run_predicts_the_same_with_its_dataset_deleted(ward, prepare, tmp_path):
    data = prepare(tmp_path / "home", **vars(ward))
    run = clef.fit(data, out=tmp_path / "home" / "run", max_steps=8)
    before = run.predict(ward.events, "+3", conditions=ward.conditions).table
    shutil.copytree(run.path, tmp_path / "copy")
    shutil.rmtree(tmp_path / "home")
    copy = clef.Run.load(tmp_path / "copy")
    assert copy.predict(ward.events, "+3", conditions=ward.conditions).table.equals(before)
    with pytest.raises(clef.ClefError, match="--data"):
        copy.evaluate()


def test_a_run_holds_no_pickle(run):
    suffixes = {path.suffix for path in run.path.rglob("*") if path.is_file()}
    assert suffixes == {".json", ".safetensors", ".parquet", ".csv"}


@pytest.mark.parametrize("name", ["weights.safetensors", "codes.parquet", "manifest.json"])
def test_a_truncated_run_is_refused(run, tmp_path, name):
    file = shutil.copytree(run.path, tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(clef.ClefError, match="again"):
        clef.Run.load(file.parent)


def test_a_run_of_a_newer_format_is_refused(run, tmp_path):
    file = shutil.copytree(run.path, tmp_path / "run") / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(clef.ClefError, match="Upgrade Clef"):
        clef.Run.load(file.parent)


def test_a_diverged_fit_fails_loudly_and_writes_no_run(ward_data, tmp_path):
    with pytest.raises(clef.ClefError, match="diverged"):
        clef.fit(ward_data, out=tmp_path / "run", learning_rate=1e12, max_steps=40)
    assert not (tmp_path / "run").exists()


def test_a_fit_with_no_out_never_replaces_an_earlier_run(ward_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (clef.fit(ward_data, max_steps=2) for _ in range(2))
    assert first.path != second.path == clef.Run.load().path


@pytest.mark.parametrize(
    "options",
    [*({"head": head.value} for head in Head if head is not Head.CLEF), {"ffn": False}],
    ids=str,
)
def test_the_ablations_learn(ward_data, tmp_path, options):
    run = clef.fit(ward_data, out=tmp_path / "run", max_steps=100, **options)
    assert run.evaluate().relative_mae < 0.95


@pytest.mark.parametrize("subjects", [2, 3, 30])
def test_awkward_data_fits(make_ward, prepare, tmp_path, subjects):
    """No conditions, only a train split, a constant, a one-step subject and a lone measurement."""
    events = make_ward(subjects).events
    constant = events.filter(variable="glucose").with_columns(
        variable=pl.lit("height"), value=170.0
    )
    lone = events.head(1).with_columns(subject_id=999, variable=pl.lit("lone"))
    events = pl.concat([events, constant, lone], how="vertical_relaxed")
    splits = events.select("subject_id", split=pl.lit("train")).unique()
    run = clef.fit(
        prepare(tmp_path, events=events, subjects=splits), out=tmp_path / "run", max_steps=20
    )
    table = run.predict(events.filter(pl.col("variable").is_in(run.variables)), "+2").table
    assert np.isfinite(table.select("value", "lower", "upper", "concept").to_numpy()).all()
    np.testing.assert_allclose(table.filter(variable="height")["value"], 170, rtol=1e-4)
    with pytest.raises(clef.ClefError, match="no test split"):
        run.evaluate()


def test_a_score_on_training_subjects_is_not_called_validation(ward, prepare, tmp_path, caplog):
    one_group = ward.subjects.select("subject_id", group=pl.lit("ward"))
    data = prepare(tmp_path, events=ward.events, subjects=one_group)
    with caplog.at_level("INFO", "clef"):
        clef.fit(data, out=tmp_path / "run", max_steps=2)
    assert "Training relative MAE" in caplog.text and "Validation relative" not in caplog.text
    assert "intervals that are too narrow" in caplog.text


def test_data_with_no_second_step_is_refused(ward, prepare, tmp_path):
    with pytest.raises(clef.ClefError, match="two times"):
        clef.fit(prepare(tmp_path, events=ward.events.filter(time=0)), out=tmp_path / "run")


@pytest.mark.parametrize(
    "options", [{"encoder": "lstm"}, {"dropout": 1}, {"width": 50}, {"seed": -1}], ids=str
)
def test_a_bad_option_is_named(ward_data, options):
    with pytest.raises(clef.ClefError, match=f"{next(iter(options))} must be"):
        clef.fit(ward_data, **options)


def test_a_table_given_to_fit_is_sent_to_prepare(ward):
    with pytest.raises(clef.ClefError, match=r"not a DataFrame.*prepare"):
        clef.fit(ward.events)
