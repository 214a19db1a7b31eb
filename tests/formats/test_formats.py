"""Folders written by every version of the formats still open, and give the same answers."""

import runpy
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

HERE = Path(__file__).resolve().parent
STORED = sorted(folder.name for folder in HERE.glob("dataset*"))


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
        actual = found[file.stem].select(expected.columns)
        assert expected.height
        assert_frame_equal(actual, expected, check_dtypes=False, rel_tol=1e-3, abs_tol=1e-4)


@pytest.mark.parametrize("name", STORED)
def test_a_fixture_is_small_and_names_no_place_on_a_machine(name):
    contents = [file.read_bytes() for file in (HERE / name).rglob("*") if file.is_file()]
    assert sum(map(len, contents)) < 400_000
    assert not any(b'": "/' in content or bytes(HERE) in content for content in contents)
