"""The peers do the same work as Clef, are scored the same way, and see nothing that it can't."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import clef
from harness.workspace import Workspace
from inputs import cohorts
from peers import lightgbm_per_variable, lightgbm_pooled
from peers.pooled_features import Pooled
from peers.protocol import MODES, Steps
from scenarios import clinic
from tasks.predict_speed import draw_queries


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("peers")).prepare(clinic(subjects=60, visits=8))


def treated_at(time):
    """Half of the subjects are treated, and only they rise between the times 0 and 1."""
    ids = pl.int_range(900, eager=True)
    subjects = pl.DataFrame({"subject_id": ids, "split": ["train", "val", "test"] * 300})
    treated = ids % 2 == 0
    events = pl.concat(
        pl.DataFrame({"subject_id": ids, "time": at, "variable": "x", "value": 10.0 + rise})
        for at, rise in ((0.0, 0 * ids), (1.0, 2 * treated.cast(int) - 1))
    )
    conditions = pl.DataFrame({"subject_id": ids.filter(treated), "time": time, "code": "a"})
    return Steps.of_tables(events, conditions, subjects)


def score_neural(*work):
    pytest.importorskip("neuralforecast")
    from peers import neural

    return neural.score(*work, network="MLP", width=32, updates=100, learning_rate=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_the_harness_scores_forecasts_as_evaluate_does(recorded_up_to, dataset, tmp_path, mode):
    run = clef.fit(dataset, out=tmp_path / "run", mode=mode, max_steps=25)
    theirs = run.evaluate().summary.rows_by_key("model", named=True, unique=True)
    steps = Steps.of_dataset(dataset)
    targets = steps.targets(steps.scored("test", mode, dataset.warmup))
    naive = steps.score(targets, steps.last_values(targets))
    assert naive == pytest.approx({name: theirs["last value"][name] for name in naive})

    tables = dataset.tables("test")
    events = tables.events.collect()
    if mode == "delayed":
        events = events.filter(pl.col("time").rank("dense").over("subject_id") <= dataset.warmup)
    asked = pl.DataFrame(
        {
            "subject_id": steps.subjects["subject_id"][steps.owner[targets.step]],
            "time": steps.time[targets.step],
            "variable": pl.Series(steps.variables)[targets.variable],
        }
    )
    at = asked.drop("variable").unique()
    told = recorded_up_to(tables.conditions.collect(), at)
    table = run.predict(events, at, conditions=told, subjects=tables.subjects).table
    forecasts = asked.join(table, asked.columns, maintain_order="left")["value"].to_numpy()
    ours = steps.score(targets, forecasts)
    assert abs(ours["relative_mae"] - 1) > 1e-3
    assert ours == pytest.approx({name: theirs["clef"][name] for name in ours}, rel=1e-4)


@pytest.mark.parametrize(("mode", "mae"), [("immediate", 9.172), ("delayed", 14.161)])
def test_the_harness_scores_the_reference_targets_of_the_eicu_labs(real_data, mode, mae):
    folder = real_data / "eicu-labs"
    steps = Steps.of_tables(*(pl.read_parquet(folder / f"{n}.parquet") for n in cohorts.TABLES))
    targets = steps.targets(steps.scored("test", mode, warmup=4))
    score = steps.score(targets, steps.last_values(targets))
    assert (score["targets"], score["mae"]) == (9_024, pytest.approx(mae, abs=5e-4))


@pytest.mark.parametrize(("time", "learnable"), [(0.5, True), (1.0, False)])
@pytest.mark.parametrize(
    "score",
    [
        lightgbm_per_variable.score,
        lambda *work: lightgbm_pooled.score(*work, anchor="last"),
        score_neural,
    ],
    ids=["per-variable", "pooled", "neural"],
)
def test_a_peer_sees_a_condition_only_if_it_is_strictly_before_the_target(score, time, learnable):
    assert (score(treated_at(time), "immediate", 1, "test")["relative_mae"] < 0.5) == learnable


def test_pooled_inputs_ignore_measurements_after_the_origin(dataset):
    steps = Steps.of_dataset(dataset)
    later = steps.within("test") & (steps.position >= dataset.warmup)
    altered = replace(steps, values=np.where(later[:, None], 3 * steps.values, steps.values))
    targets = steps.targets(steps.scored("test", "delayed", dataset.warmup))
    ours, theirs = (Pooled(each, "last") for each in (steps, altered))
    assert not np.allclose(ours.changes(targets), theirs.changes(targets))
    for one, other in zip(ours.inputs(targets), theirs.inputs(targets), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_saved_trees_answer_a_query_from_the_history_before_it(dataset, tmp_path):
    forest = lightgbm_per_variable.Forest.fit(Steps.of_dataset(dataset), "delayed", dataset.warmup)
    forest.write(tmp_path / "forest.json")
    tables = cohorts.resampled(dataset, 3)
    at = draw_queries(tables["events"])
    table = lightgbm_per_variable.Forest.read(tmp_path / "forest.json").predict(**tables, at=at)
    assert table.height == at.height * len(dataset.variables)
    query = at[13]
    tables["events"] = tables["events"].filter(
        (pl.col("subject_id") != query["subject_id"][0]) | (pl.col("time") < query["time"][0])
    )
    alone = forest.predict(**tables, at=query)
    np.testing.assert_allclose(alone["value"], table.join(query, query.columns)["value"], rtol=1e-6)
