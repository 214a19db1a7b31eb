import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from clef.errors import ClefError
from clef_cli.main import app
from clef_recipes.simulators import icu, tumour


def run(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(("name", "twin"), [("icu", icu), ("tumour", tumour)])
def test_the_command_writes_what_its_python_twin_returns(tmp_path, name, twin):
    result = run(name, "--out", tmp_path, "--subjects", 3, "--seed", 7, "--gamma", 1, "--json")
    rows = json.loads(result.stdout)["rows"]
    assert set(rows) == {"events", "conditions", "subjects", "plans", "counterfactuals"}
    tables = twin.simulate(3, seed=7, gamma=1)
    for table, count in rows.items():
        written = pl.read_parquet(tmp_path / f"{table}.parquet")
        assert_frame_equal(written, getattr(tables, table).collect())
        assert written.height == count


@pytest.mark.parametrize(
    ("option", "value"), [("--subjects", 2), ("--seed", -1), ("--gamma", -1), ("--gamma", "nan")]
)
def test_a_bad_option_is_named_and_nothing_is_written(tmp_path, option, value):
    with pytest.raises(ClefError, match=option):
        run("icu", "--out", tmp_path / "raw", option, value)
    assert not (tmp_path / "raw").exists()


def test_a_folder_of_the_users_own_tables_is_left_alone(tmp_path):
    (tmp_path / "events.parquet").write_text("real patients")
    with pytest.raises(ClefError, match="--out"):
        run("icu", "--out", tmp_path, "--subjects", 3)
    assert (tmp_path / "events.parquet").read_text() == "real patients"
