"""`fit --from`."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import clef
import clef_recipes
from clef.training.datamodule import TrajectoryDataModule


def renamed(ward, **names):
    return {**vars(ward), "events": ward.events.with_columns(pl.col("variable").replace(names))}


def test_a_fit_starts_where_the_other_run_ended_whatever_its_names_and_their_order(
    run, ward, prepare, tmp_path, caplog
):
    tables = renamed(ward, glucose="GLUC", balance="lab//Balance")
    with caplog.at_level(logging.INFO, "clef"):
        new = clef.fit(
            prepare(tmp_path, **tables),
            out=tmp_path / "run",
            from_run=run,
            max_steps=1,
            learning_rate=1e-9,
        )
    assert "2 of 2 common codes, and 3 of 3 variables: GLUC (glucose)" in caplog.text
    before, after = (
        each.predict(events, "+2", conditions=ward.conditions, subjects=ward.subjects).table
        for each, events in [(run, ward.events), (new, tables["events"])]
    )
    for old, name in [("glucose", "GLUC"), ("balance", "lab//Balance")]:
        np.testing.assert_allclose(
            after.filter(variable=name)["value"], before.filter(variable=old)["value"], 0.01, 0.02
        )


def test_a_small_cohort_with_a_new_variable_does_better_from_a_larger_ones_run(
    run, make_ward, prepare, tmp_path
):
    small = prepare(tmp_path / "small", **renamed(make_ward(12, seed=3), marker="new"))
    fresh = prepare(tmp_path / "fresh", **renamed(make_ward(150, seed=4), marker="new"))
    alone, helped = (
        clef.fit(small, out=tmp_path / "run", from_run=source, max_steps=50).evaluate(
            "train", data=fresh
        )
        for source in (None, run.path)
    )
    assert helped.relative_mae < alone.relative_mae - 0.02


def test_names_match_only_where_their_units_can_be_converted(run, ward_data):
    data = TrajectoryDataModule(ward_data.path, clef.Options(from_run=run))
    source = data.transfer.source
    units = {"glucose": "mg/dL", "marker": "mg/dL"}
    source = replace(source, schema=replace(source.schema, units=units))
    ours = replace(data.schema, units={"glucose": "mmol/L", "marker": "%"})
    matches = replace(data.transfer, source=source, schema=ours).variables
    assert dict(zip(ours.variables, matches >= 0, strict=True)) == {
        "balance": True,
        "glucose": True,
        "marker": False,
    }


def test_a_run_that_cannot_be_started_from_is_refused(run, ward, ward_data, tmp_path, command):
    out = tmp_path / "run"
    assert (
        "Leave out --width"
        in command("fit", ward_data.path, "--from", run.path, "--width", 32, "--out", out).err
    )
    with pytest.raises(clef.ClefError, match="input"):
        clef.fit(ward_data, out=run.path, from_run=run)
    other = clef_recipes.prepare(
        "table", ward.events.with_columns(variable="x" + pl.col("variable")), tmp_path / "other"
    )
    with pytest.raises(clef.ClefError, match="none of this dataset's variables"):
        clef.fit(other, out=out, from_run=run)
    assert not out.exists()
