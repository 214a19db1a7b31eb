import weakref

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import clef
from clef.datasets import writing
from clef.evaluation import evaluate
from clef.features.histories import Histories
from clef.inference import forecast
from clef.training import datamodule, rounds

KEYS = ["subject_id", "time", "variable"]


@pytest.fixture(scope="module")
def many_shards(ward, prepare, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "SHARD_VALUES", 250)
        data = prepare(tmp_path_factory.mktemp("shards"), **vars(ward))
    assert len(data.shards("train")) > 10
    return data


def test_fit_evaluate_and_predict_hold_only_a_few_shards(many_shards, tmp_path, monkeypatch):
    alive, counts, build = weakref.WeakValueDictionary(), [], Histories.of

    def counted(*arguments, **keywords):
        alive[len(counts)] = histories = build(*arguments, **keywords)
        counts.append(len(alive))
        return histories

    monkeypatch.setattr(Histories, "of", counted)
    monkeypatch.setattr(rounds, "VALUES_IN_MEMORY", 500)
    monkeypatch.setattr("clef.effects.records.VALUES_IN_MEMORY", 250)
    monkeypatch.setattr("clef.effects.estimate.in_parallel", map)
    monkeypatch.setattr(evaluate, "VALUES_FOR_VAR", 500)
    run = clef.fit(many_shards, out=tmp_path / "run", max_steps=30)
    run.evaluate("train")
    run.predict_dataset(many_shards, "+1", tmp_path / "forecasts.parquet")
    assert len(counts) > 50
    assert max(counts) <= 6  # two for training, two as a sample for effects, and two in passing


def test_every_shard_is_drawn_in_proportion_to_its_size(make_ward, prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_VALUES", 2000)
    module = datamodule.TrajectoryDataModule(prepare(tmp_path, **vars(make_ward())).path)
    large, small = module.dataset.shards("train")
    assert large.steps > 2 * small.steps

    def draw(histories, origins, rng):
        return histories is module.rounds.histories(small), len(origins)

    drawn = [p for s in range(40) for (p,) in module.rounds.batches(draw, module.options, s, [0])]
    from_small, rows = np.array(drawn).T
    share = small.steps / module.training_steps
    assert np.average(from_small, weights=rows) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("as_table", [False, True])
def test_a_dataset_is_forecast_as_its_tables_are(
    command, run, ward, many_shards, tmp_path, as_table
):
    at, out = "5,+2", tmp_path / "out" / "forecasts.csv"
    if as_table:
        at = tmp_path / "queries.csv"
        at.write_text("subject_id,time\n7,+3\n90,4.5\n7,2\n33,+1\n")
    done = command("predict", run.path, many_shards.path, "--at", at, "--out", out)
    expected = run.predict(
        ward.events, at, conditions=ward.conditions, subjects=ward.subjects
    ).table
    assert f"Wrote {len(expected):,} rows" in done.err
    found = pl.read_csv(out).sort(KEYS)
    assert_frame_equal(found, expected.sort(KEYS), check_dtypes=False, rel_tol=1e-4, abs_tol=1e-4)
    assert list(out.parent.iterdir()) == [out]


def test_a_query_about_someone_outside_the_dataset_is_refused(run, many_shards, tmp_path):
    queries = pl.DataFrame({"subject_id": [3, 4000], "time": [5, 5]})
    with pytest.raises(clef.ClefError, match="such as 4000"):
        run.predict_dataset(many_shards, queries, tmp_path / "forecasts.csv")
    assert not list(tmp_path.iterdir())


def test_threads_do_not_change_a_forecast(run, ward, monkeypatch):
    monkeypatch.setattr(forecast, "TARGETS_A_BATCH", 30)
    before, tables = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        tables.append(run.predict(ward.events, "+1,+4", conditions=ward.conditions).table)
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert_frame_equal(*tables)


def test_a_very_long_trajectory_is_trained_on_and_scored_to_its_end(prepare, tmp_path):
    """Only its last part saws up and down, so a cut trajectory would teach nothing."""
    steps = np.arange(6000)
    value = np.where(steps < 3000, 10.0, 10 + 2 * (-1.0) ** steps)
    value += np.random.default_rng(0).normal(0, 0.05, len(steps))
    one = pl.DataFrame({"time": steps, "variable": "x", "value": value})
    events = pl.concat(one.with_columns(subject_id=subject) for subject in range(3))
    subjects = pl.DataFrame({"subject_id": range(3), "split": ["train", "val", "test"]})
    data = prepare(tmp_path, events=events, subjects=subjects)
    scores = clef.fit(data, out=tmp_path / "run", mode="immediate", max_steps=60).evaluate()
    assert scores.summary["targets"][0] == len(steps) - data.warmup
    assert scores.relative_mae < 0.3
