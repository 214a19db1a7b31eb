from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef
from clef.datasets.writing import write_dataset
from clef.errors import ClefError
from clef_recipes.simulators import icu


@pytest.fixture(scope="module")
def stays():
    return replace(icu.simulate(subjects=60), counterfactuals=None, plans=None)


@pytest.fixture(scope="module")
def in_hours(stays, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hours")
    dataset = write_dataset(replace(stays, time_unit="hours"), folder / "data", source="ward")
    clef.fit(dataset, out=folder / "run", max_steps=2)
    return clef.Run.load(folder / "run")


@pytest.fixture(scope="module")
def history(stays):
    return stays.events.filter(pl.col("subject_id") == 3).collect()


def test_times_may_be_written_in_any_unit_where_the_source_states_its_own(in_hours, history):
    def edited(at, given, every):
        rule = f"give insulin when glucose>100 every {every}"
        return in_hours.edit(history, at=at, give=f"insulin@{given}", rule=rule).table

    assert_frame_equal(edited(["+90min", "+1d"], "+30min", "6h"), edited("+1.5,+24", "+0.5", "6"))
    assert in_hours.effects("insulin", "glucose", "2h,0.5d").table["at"].to_list() == [2, 12]


def test_a_time_with_a_unit_and_no_sign_is_absolute(in_hours, history):
    assert in_hours.predict(history, at="2d").table["time"].unique().to_list() == [48]


def test_plots_name_the_unit_of_time(in_hours, stays, history):
    def labels(result):
        return {panel.get_xlabel() for panel in result.plot().get_axes()}

    cohort = stays.events.filter(pl.col("subject_id") < 5).collect()
    assert "Time (hours)" in labels(in_hours.predict(history, at="+6"))
    assert "Time since the dose (hours)" in labels(in_hours.effects("insulin", "glucose"))
    assert "Query (hours)" in labels(in_hours.edit(cohort, at="+6", give="insulin"))
    assert "Query" in labels(in_hours.edit(cohort, at="+1d", give="insulin"))
    doses = in_hours.dose(history, "+4", code="insulin", target="glucose=100..150")
    assert doses.plot().get_axes()[0].get_title("left") == "At +4 (hours)"


def test_a_dataset_in_another_unit_of_time_is_refused(in_hours, stays, tmp_path):
    other = write_dataset(replace(stays, time_unit="minutes"), tmp_path / "data", source="ward")
    with pytest.raises(ClefError, match="are in minutes, but the run was trained on hours"):
        in_hours.evaluate(data=other)


def test_a_forest_plot_of_one_variable_is_in_its_own_unit(in_hours):
    effects = in_hours.effects("insulin", "glucose", "2,6")
    forest = effects.plot().get_axes()[0]
    drawn = [line.get_xdata()[0] for line in forest.lines if line.get_marker() == "s"]
    assert drawn == pytest.approx(effects.table["estimate"].to_list())
    assert forest.get_xlabel() == "Change in glucose"
