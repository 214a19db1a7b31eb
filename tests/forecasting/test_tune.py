import json
import subprocess
import sys

import polars as pl
import pytest

import clef
from clef.workers import cores

QUICK = {"max_steps": 6, "devices": 1, "accelerator": "cpu"}


def test_the_defaults_come_first_and_the_run_is_the_best_trial(command, ward_data, tmp_path):
    out = tmp_path / "odd name?#%{x}" / "run"
    arguments = ["--trials", 5, "--max-steps", 10, "--devices", 1, "--out", out, "--json"]
    trials = pl.DataFrame(json.loads(command("tune", ward_data.path, *arguments).out)["trials"])
    plain = clef.fit(ward_data, out=tmp_path / "plain", max_steps=10)
    plain_score = pl.read_csv(plain.path / "logs" / "forecasts.csv")["val_relative_mae"].min()
    assert trials.select("state", "relative_mae").row(0) == ("defaults", plain_score)

    run, best = clef.Run.load(out), trials.sort("relative_mae").row(0, named=True)
    assert (run.options.layers, run.options.learning_rate) == (
        best["layers"],
        best["learning_rate"],
    )
    options = {name: best[name] for name in trials.columns[5:]}
    again = clef.fit(ward_data, out=tmp_path / "again", max_steps=10, **options)
    assert run.evaluate("val").relative_mae == pytest.approx(again.evaluate("val").relative_mae)
    for plot in ("history.png", "importance.png"):
        assert (out / "tuning" / plot).read_bytes().startswith(b"\x89PNG")
    assert len(list(out.with_name("run.trials").glob("*.safetensors"))) == 1


def test_the_paper_space_is_exactly_the_papers_ranges(ward_data, tmp_path):
    trials = clef.tune(ward_data, out=tmp_path / "run", trials=4, space="paper", **QUICK).trials()
    assert trials.columns[5:] == ["dropout", "learning_rate", "layers"]
    assert trials["dropout"].is_between(0.3, 0.6).all()
    assert trials["learning_rate"].is_between(1e-5, 1e-3).all()
    assert trials["layers"].is_between(4, 8).all()


def test_more_trials_extend_a_search_and_a_given_option_stays_fixed(ward_data, tmp_path):
    short = clef.tune(ward_data, out=tmp_path / "run", trials=2, layers=1, **QUICK).trials()
    longer = clef.tune(ward_data, out=tmp_path / "run", trials=3, layers=1, **QUICK)
    assert longer.trials().head(2).equals(short)
    assert longer.trials()["learning_rate"].n_unique() == 3
    assert longer.options.layers == 1


def test_a_trial_that_falls_behind_is_pruned_and_a_diverged_one_is_passed_over(
    ward_data, tmp_path, monkeypatch
):
    from optuna.distributions import CategoricalDistribution

    from clef.training.tuning import spaces, storage

    rates = CategoricalDistribution((3e-3, 1e-9, 1e12))
    monkeypatch.setitem(spaces.SPACES, "default", {"learning_rate": rates})
    monkeypatch.setattr(storage, "ROUNDS_BEFORE_PRUNING", 1)
    monkeypatch.setattr(storage, "RANDOM_TRIALS", 99)
    run = clef.tune(ward_data, out=tmp_path / "run", trials=5, **QUICK | {"max_steps": 51})
    assert run.options.learning_rate == 3e-3
    outcomes = run.trials().filter(state="pruned").select("learning_rate", "rounds").unique()
    assert {(1e-9, 1), (1e12, 0)} <= set(outcomes.rows())


def tuning_process(data, out, *options):
    command = [sys.executable, "-m", "clef_cli", "tune", data.path, "--out", out, *options]
    command += ["--max-steps", "30", "--accelerator", "cpu"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


def test_a_killed_search_loses_no_finished_trial(ward_data, tmp_path, caplog):
    out, said = tmp_path / "run", []
    with tuning_process(ward_data, out, "--trials", "4", "--devices", "1") as process:
        while len(said) < 2:
            said += [line for line in [next(process.stderr)] if line.startswith("Trial")]
        while not list(out.with_name("run.trials").glob("*-2.csv")):
            assert process.poll() is None
        process.kill()
    assert not out.exists()

    with caplog.at_level("INFO", "clef"):
        trials = clef.tune(ward_data, out=out, trials=4, **QUICK | {"max_steps": 30}).trials()
    assert len(trials) == 4
    assert [f"{score:.4f}" for score in trials["relative_mae"][:2]] == [s.split()[-1] for s in said]
    assert caplog.text.count("): ") == 2  # only the other two were run


@pytest.mark.skipif(cores() < 2, reason="needs two CPU cores")
def test_processes_share_one_search_and_write_one_run(ward_data, tmp_path):
    out = tmp_path / "run"
    both = [tuning_process(ward_data, out, "--trials", "6", "--devices", n) for n in "21"]
    said = "".join(process.communicate()[1] for process in both)
    assert [process.returncode for process in both] == [0, 0]
    trials = clef.Run.load(out).trials()
    assert trials["trial"].to_list() == list(range(6))
    assert trials["learning_rate"].n_unique() == said.count("): ") == 6
    assert said.count("Completing its run") == 1


def test_a_folder_that_is_not_a_search_is_left_alone(ward_data, tmp_path):
    notes = tmp_path / "run.trials" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    with pytest.raises(clef.ClefError, match=r"run\.trials"):
        clef.tune(ward_data, out=tmp_path / "run", trials=1, **QUICK)
    assert list(notes.parent.iterdir()) == [notes]


def test_a_truncated_search_is_refused(ward_data, tmp_path):
    clef.tune(ward_data, out=tmp_path / "run", trials=1, **QUICK)
    file = tmp_path / "run.trials" / "trials.db"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(clef.ClefError, match="remove it to start again"):
        clef.tune(ward_data, out=tmp_path / "run", trials=2, **QUICK)
