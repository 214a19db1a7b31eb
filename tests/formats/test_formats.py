"""Folders written by every version of the formats still open, and give the same answers."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clef

HERE = Path(__file__).resolve().parent
STORED = sorted(folder.name for folder in HERE.glob("dataset*"))
ATLASES = sorted(folder.name for folder in HERE.glob("atlas*"))


@pytest.fixture(scope="module")
def fixtures():
    return runpy.run_path(str(HERE / "fixtures.py"))


def test_the_current_formats_have_a_fixture(fixtures):
    assert fixtures["CURRENT"].name in STORED, "Add it with: python tests/formats/fixtures.py"


@pytest.mark.parametrize("name", STORED)
def test_stored_folders_give_the_answers_that_they_gave_when_written(name, fixtures, tmp_path):
    found = fixtures["answers"](shutil.copytree(HERE / name, tmp_path / name))
    files = sorted((HERE / name / "expected").glob("*.csv"))
    assert files
    for file in files:
        expected = pl.read_csv(file)
        if file.stem == "edits" and "-run1-" in name:  # its effects are converted approximately
            expected = expected.drop("edited", "difference", "concept")
        if file.stem == "simulation" and "-study1-" in name:
            # Its intervals were symmetric and too narrow, and some rows had too little evidence.
            answered = found[file.stem]["difference"].is_not_null()
            assert answered[-1]
            expected = expected.drop("lower", "upper").with_columns(
                pl.when(answered).then(pl.col("counterfactual", "difference"))
            )
        actual = found[file.stem].select(expected.columns)
        assert expected.height
        assert_frame_equal(actual, expected, check_dtypes=False, rel_tol=1e-3, abs_tol=1e-4)


def test_the_first_formats_effects_are_converted_with_a_caution_to_refit():
    run = clef.Run.load(HERE / STORED[0] / "run")
    found = run.effects("insulin", "glucose", [2, 6])
    # The simulator's usual dose takes 16% and 10% off a median glucose of about 150.
    np.testing.assert_allclose(found.table["estimate"], [-24, -15], rtol=0.4)
    assert found.table["verdict"].to_list() == ["lowers"] * 2
    history = pl.DataFrame({"subject_id": [1, 2], "time": 0, "glucose": [120.0, 240.0]})
    edited = run.edit(history, "+2", give="insulin")
    low, high = edited.table.filter(variable="glucose")["difference"]
    assert high / low == pytest.approx(2, rel=0.25)
    assert all(any("Fit it again" in text for text in each.cautions) for each in (found, edited))


@pytest.mark.parametrize("name", ATLASES)
def test_a_stored_atlas_gives_the_fates_that_it_gave_when_written(name, fixtures):
    found, expected = fixtures["cell_answers"](HERE / name), pl.read_csv(HERE / name / "fates.csv")
    assert_frame_equal(found, expected, check_dtypes=False, rel_tol=1e-3, abs_tol=1e-4)


@pytest.mark.parametrize("name", STORED + ATLASES)
def test_a_fixture_is_small_and_names_no_place_on_a_machine(name):
    contents = [file.read_bytes() for file in (HERE / name).rglob("*") if file.is_file()]
    assert sum(map(len, contents)) < 500_000
    assert not any(b'": "/' in content or bytes(HERE) in content for content in contents)


@pytest.mark.parametrize("head", ["clef", "direct"])
def test_a_gene_model_of_the_first_format_keeps_its_model_and_its_forecasts(head):
    """Clef 0.1.0 fitted these on simulated cells, and chose the model by the number of genes."""
    folder = HERE / "genes-run1"
    run, history = clef.Run.load(folder / head), folder / "history.csv"
    assert run.options.programmes
    expected = pl.read_csv(folder / f"{head}.csv")
    found = run.predict(history, "+1").table.drop("mean")
    assert_frame_equal(found, expected, rel_tol=1e-3, abs_tol=1e-4)
    edited = run.edit(history, "+0.5", give="TFA1@+0").table
    assert edited.sort("difference")["variable"][-1] == "TFA1"


def test_a_run_of_the_first_format_asks_for_a_refit_only_for_the_new_questions(tmp_path):
    run = clef.Run.load(HERE / STORED[0] / "run")
    history = pl.DataFrame({"subject_id": 1, "time": [0, 1], "glucose": [120.0, 140.0]})
    assert run.predict(history, "+2").table["mean"].is_null().all()
    rolled = run.edit(history, ["+2", "+4"], rollout=True).table
    fed = rolled.filter(time=3).pivot("variable", index=["subject_id", "time"], values="factual")
    by_hand = run.predict(pl.concat([history, fed], how="diagonal_relaxed"), 5).table
    np.testing.assert_allclose(rolled.filter(time=5)["factual"], by_hand["value"], rtol=1e-4)
    data = HERE / STORED[0] / "dataset"
    for question in (
        lambda: run.risk(history, "+2", event="glucose>180"),
        lambda: run.predict(history, "+2", samples=2),
        lambda: run.evaluate(data=data, event="glucose>180"),
        lambda: clef.fit(data, out=tmp_path / "run", from_run=run),
    ):
        with pytest.raises(clef.ClefError, match="Fit it again"):
            question()
