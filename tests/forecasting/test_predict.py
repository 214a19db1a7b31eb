from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef

EPOCH = datetime(2150, 3, 1, 8, 7, 11)


def stamped(table):
    return table.with_columns(time=EPOCH + pl.duration(minutes=(pl.col("time") * 60).cast(int)))


@pytest.fixture(scope="module")
def dated_run(ward, prepare, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dated")
    data = prepare(folder, events=stamped(ward.events), conditions=stamped(ward.conditions))
    return clef.fit(data, out=folder / "run", max_steps=30)


@pytest.fixture
def events(ward):
    return ward.events.filter(pl.col("subject_id") < 3)


def test_every_variable_is_forecast_at_every_query_inside_its_interval(run, events):
    table = run.predict(events, [3, "+6"]).table
    assert table.columns[:3] == ["subject_id", "time", "variable"]
    assert table.columns[3:] == ["value", "lower", "upper", "concept", "mean"]
    assert table.height == 3 * 2 * 3
    assert (
        table.select((pl.col("lower") <= pl.col("value")) & (pl.col("value") <= pl.col("upper")))
        .to_series()
        .all()
    )
    assert table.filter(variable="marker")["lower"].min() >= 0


def test_the_concept_is_the_rate_of_change_from_the_last_measured_value(run, events):
    table = run.predict(events, "+6").table.filter(variable="glucose")
    last = events.filter(variable="glucose").group_by("subject_id").last().sort("subject_id")
    np.testing.assert_allclose(table["value"], table["concept"] * last["value"], rtol=1e-6)


def test_a_zero_can_move(run):
    events = pl.DataFrame({"subject_id": 0, "time": [0, 1], "marker": 0.0, "balance": 0.0})
    table = run.predict(events, "+9").table
    assert table.filter(variable="balance")["value"].item() != 0
    assert table["concept"].is_finite().all()


def test_intervals_widen_with_the_gap(run, ward):
    table = run.predict(ward.events, ["+1", "+4", "+20"]).table.filter(variable="balance")
    widths = (table["upper"] - table["lower"]).to_numpy().reshape(-1, 3)
    assert (np.diff(widths) > 0).mean() > 0.99


def test_a_query_with_no_history_gets_about_the_training_median(run, ward, events):
    value = run.predict(events, [-5]).table.filter(variable="glucose")["value"]
    np.testing.assert_allclose(
        value, ward.events.filter(variable="glucose")["value"].median(), rtol=0.25
    )


@pytest.mark.parametrize("wild", [-1.0, 735_000.0, 1e30])
def test_one_wild_value_is_set_aside_and_reported(run, events, wild):
    slip = pl.DataFrame({"subject_id": 0, "time": 0.5, "variable": "glucose", "value": wild})
    step = pl.DataFrame({"subject_id": 0, "time": 0.5, "variable": "marker", "value": 0.0})
    clean = pl.concat([events, step], how="vertical_relaxed")
    result = run.predict(pl.concat([clean, slip], how="vertical_relaxed"), [0.75, "+1"])
    assert_frame_equal(result.table, run.predict(clean, [0.75, "+1"]).table, rel_tol=1e-4)
    assert any("values of glucose lie far outside" in caution for caution in result.cautions)


def test_a_gap_longer_than_any_in_training_is_reported(fitted, events):
    immediate, delayed = fitted("transformer", "immediate"), fitted("transformer", "delayed")
    assert any("--mode delayed" in caution for caution in immediate.predict(events, "+10").cautions)
    assert not delayed.predict(events, "+10").cautions
    assert "3 of 3 queries" in delayed.predict(events, "+1000").cautions[0]


def test_a_table_of_queries_may_mix_absolute_and_relative_times(run, events, tmp_path):
    (tmp_path / "q.csv").write_text("Subject ID,Time\n2,+6\n0,3\n")
    table = run.predict(events, tmp_path / "q.csv").table
    for subject, at in [(0, 3), (2, "+6")]:
        alone = run.predict(events.filter(subject_id=subject), at).table
        assert_frame_equal(table.filter(subject_id=subject), alone, rel_tol=1e-4)


@pytest.mark.parametrize("prefix", ["00", "", "bed "])
def test_text_ids_come_back_as_they_went_in(run, events, prefix):
    named = events.with_columns(subject_id=prefix + pl.col("subject_id").cast(str))
    assert set(run.predict(named, "+1").table["subject_id"]) == set(named["subject_id"])


def test_a_relative_time_equals_that_timestamp_written_out(dated_run, events):
    events = stamped(events.filter(subject_id=0))
    then = events["time"].max() + timedelta(days=1)
    expected = dated_run.predict(events, [then]).table
    assert expected["time"].to_list() == [then] * 3
    for at in ("+24h", "+1d", "+1440min", timedelta(days=1), then.isoformat()):
        assert_frame_equal(dated_run.predict(events, at).table, expected)


def test_zoned_timestamps_come_back_as_the_same_instants(dated_run, events):
    zoned = stamped(events.filter(subject_id=0)).with_columns(
        pl.col("time").dt.replace_time_zone("UTC")
    )
    table = dated_run.predict(zoned, "2150-03-02T10:00:00+02:00").table
    assert table["time"][0] == datetime(2150, 3, 2, 8, tzinfo=UTC)
    with pytest.raises(clef.ClefError, match="time zone"):
        dated_run.predict(zoned, "2150-03-02T10:00:00")


def test_times_of_the_wrong_kind_are_refused_with_the_right_form(run, dated_run, events):
    with pytest.raises(clef.ClefError, match="timestamps, but the run was trained on numbers"):
        run.predict(stamped(events), "+1h")
    with pytest.raises(clef.ClefError, match=r"write 24, or \+24"):
        run.predict(events, "+1h")
    with pytest.raises(clef.ClefError, match=r"with a unit, as in \+24h"):
        dated_run.predict(stamped(events), "+24")


def test_too_many_queries_are_refused_before_any_work(run, ward):
    with pytest.raises(clef.ClefError, match="limit is 20,000,000"):
        run.predict(ward.events, range(1_000_000))
