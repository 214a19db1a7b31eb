"""The second day's forecasts, events and intervals are scored as the benchmarks' page says."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from harness.workspace import Workspace
from inputs import cohorts
from peers import event_labels, lightgbm_next_day
from peers.day_summaries import DaySummaries
from peers.physionet_protocol import KEYS, NextDay
from tasks import coverage, events, transfer


def task_of(rows, splits):
    measured = pl.DataFrame(rows, [*KEYS, "value"], orient="row")
    subjects = pl.DataFrame({"subject_id": range(len(splits)), "split": splits})
    return NextDay(measured, subjects, day=24)


@pytest.fixture
def cohort():
    """On the second day, y takes the value that x had on the first."""
    levels = np.random.default_rng(0).uniform(0, 10, 900)
    rows = [
        row
        for subject, x in enumerate(levels)
        for row in [(subject, 1, "x", x), (subject, 1, "y", 5.0), (subject, 30, "y", x)]
    ]
    return task_of(rows, ["train", "val", "test"] * 300)


def test_errors_are_scaled_by_the_range_without_test_and_averaged_by_variable():
    learnt = [(0, 0, "a", 0.0), (0, 30, "a", 10.0), (0, 0, "b", 7.0)]
    tested = [(1, 23, "a", 20.0), (1, 24, "a", 21.0), (1, 48, "a", 23.0), (1, 30, "b", 7.0)]
    task = task_of(learnt + tested, ["train", "test"])
    expected = {"mse": 1000 * (0.1**2 + 0.3**2) / 4, "mae": 100 * (0.1 + 0.3) / 4}
    assert task.score("test", task.last_value("test")) == pytest.approx(expected)
    with pytest.raises(AssertionError, match="1 of the 3 targets have no answer"):
        task.score("test", task.last_value("test").head(2))


def test_last_value_has_its_reference_errors_on_physionet(real_data):
    tables = cohorts.read("physionet-2012")
    task = NextDay(tables["events"], tables["subjects"])
    scores = task.score("test", task.last_value("test"))
    assert scores == pytest.approx({"mse": 7.33, "mae": 3.84}, abs=0.005)


def test_a_question_holds_nothing_of_the_second_day(cohort):
    given = pl.DataFrame({"subject_id": 2, "time": [23, 24], "code": "drug"})
    question = replace(cohort, conditions=given).question(cohort.targets("test"))
    assert question["events"]["time"].max() == 1
    assert question["conditions"]["time"].to_list() == [23]


def test_lightgbm_learns_from_the_first_day_and_never_sees_the_test_answers(cohort):
    forecasts = lightgbm_next_day.forecast(cohort, "test")
    naive = cohort.score("test", cohort.last_value("test"))
    assert cohort.score("test", forecasts)["mae"] < 0.2 * naive["mae"]
    is_answer = (pl.col("subject_id") % 3 == 2) & (pl.col("time") > 24)
    moved = replace(cohort, events=cohort.events.with_columns(pl.col("value") + 100 * is_answer))
    assert_frame_equal(lightgbm_next_day.forecast(moved, "test"), forecasts)


def test_the_classifier_learns_an_event(cohort):
    train, val, test = (
        event_labels.label("y>5", cohort.targets(s)) for s in ("train", "val", "test")
    )
    classify = lightgbm_next_day.classifier(DaySummaries(cohort), ["y"], train, val)
    assert events.brier(classify(test), test["happened"]) < 0.05


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("a<1.4", [(25, False), (26, True)]),
        ("a>=last+0.3", [(25, True), (26, False)]),
        ("a>1 and b>5", [(26, False)]),
        ("a>1 or b>5", [(26, True)]),
        ("b>last", []),
    ],
)
def test_an_event_is_labelled_where_all_that_it_needs_was_measured(event, expected):
    rows = [(0, 0, "a", 1.1), (0, 25, "a", 1.4), (0, 26, "a", 1.3), (0, 26, "b", 2.0)]
    targets = task_of(rows, ["train"]).targets("train")
    assert event_labels.label(event, targets).select("time", "happened").rows() == expected


def test_chance_so_far_is_compared_with_any_event_up_to_that_time():
    answers = pl.DataFrame(
        {
            "subject_id": [1, 1, 1, 2],
            "time": [3, 2, 1, 9],
            "happened": [False, True, False, False],
            "chance_so_far": [1.0, 0.6, 0.4, 0.0],
        }
    )
    expected = {"chance": 0.5, "observed": 0.5, "error": 0.2}
    assert events.calibration_so_far(answers) == pytest.approx(expected)


def test_a_value_on_an_end_counts_only_in_the_higher_cover():
    ends = pl.DataFrame({"lower": [0.4] * 4, "upper": 1.0}).cast(pl.Float32)
    forecasts = ends.with_columns(truth=pl.Series([0.3, 0.4, 0.5, 1.0]))
    assert coverage.cover(forecasts) == {"targets": 4, "least": 0.25, "most": 0.75}


def test_tenths_count_subjects_rather_than_their_values():
    subjects = [0] * 50 + list(range(1, 11))
    targets = pl.DataFrame(
        {"subject_id": subjects, "variable": "a", "last": [*subjects[:-1], None]}
    )
    assert coverage.last_tenth(targets).to_list() == [1] * 50 + [*range(2, 11), None]


@pytest.mark.parametrize(("started", "met"), [(0.879, True), (0.881, False)])
def test_transfer_must_close_half_of_the_gap(started, met):
    whole = dict.fromkeys(["immediate", "delayed", "delayed, from PhysioNet"], 0.86)
    *_, line = transfer.show([whole | {"few": 0.9, "few, from PhysioNet": started}])
    assert line["Met"] is met


def test_rows_share_work_through_the_shared_folder(tmp_path):
    first, second = (Workspace(tmp_path / name, shared=tmp_path) for name in "ab")
    assert [first.once("score", lambda: 1), second.once("score", lambda: 2)] == [1, 1]
