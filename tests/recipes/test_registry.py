import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from clef.datasets.dataset import Dataset
from clef.errors import ClefError
from clef_cli.main import app
from clef_recipes import prepare, registry, sources

TOY = """
from collections.abc import Sequence
from typing import Annotated

import polars as pl

from clef_recipes.cli_option import CliOption
from clef_recipes.sources import table


def recipe(
    raw,
    least_value: Annotated[float, CliOption("The floor.")] = 0.0,
    skip: Annotated[Sequence[str], CliOption("A variable to leave out.")] = (),
    rounded: Annotated[bool, CliOption("Round the values.")] = True,
):
    rows = pl.scan_csv(raw).filter(pl.col("value") >= least_value, ~pl.col("variable").is_in(skip))
    return table.recipe(rows.with_columns(pl.col("value").round(0 if rounded else 9)))
"""


@pytest.fixture
def toy_file(tmp_path, monkeypatch):
    """Add a source as a contributor would, with one file and one entry. Return its raw file."""
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(sources, "__path__", [*sources.__path__, str(tmp_path)])
    monkeypatch.setitem(registry.SOURCES, "toy", registry.Source("toy", "A toy ward."))
    rows = [f"{s},{t},{v},{s + t + 0.25}" for s in range(9) for t in range(4) for v in "abc"]
    (tmp_path / "toy.csv").write_text("\n".join(["subject_id,time,variable,value", *rows]))
    yield tmp_path / "toy.csv"
    sys.modules.pop("clef_recipes.sources.toy", None)


def clef(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_registered_source_works_alike_from_python_and_the_command_line(toy_file, tmp_path):
    def command(*options):
        printed = clef("prepare", "toy", toy_file, "--out", tmp_path / "cli", "--json", *options)
        return json.loads(printed)["fingerprint"]

    plain = prepare("toy", toy_file, tmp_path / "plain")
    chosen = prepare("toy", toy_file, tmp_path / "d", least_value=2, skip=["a", "b"], rounded=False)
    assert list(chosen.variables) == ["c"]
    assert command() == plain.fingerprint
    options = ["--least-value", 2, "--skip", "a", "--skip", "b", "--no-rounded"]
    assert command(*options) == chosen.fingerprint != plain.fingerprint


def test_a_registered_source_brings_its_help(toy_file):
    assert "A toy ward." in clef("prepare", "--help")
    own = clef("prepare", "toy", "--help")
    assert "The floor." in own
    assert "--demo" not in own
    assert "--demo" in clef("prepare", "eicu", "--help")


def test_an_unknown_source_or_demo_is_answered_from_the_registry(toy_file, tmp_path):
    with pytest.raises(ClefError, match=r"no source 'tyo'.*table, toy"):
        prepare("tyo")
    with pytest.raises(ClefError, match=r"no demo of toy.*eicu and mimic"):
        prepare("toy", out=tmp_path / "d", demo=True)


def test_commands_are_listed_without_polars_and_the_manuals_imports_work():
    script = """
import sys
from clef_cli.main import app
for group in ("prepare", "simulate"):
    app([group, "--help"], standalone_mode=False)
assert "polars" not in sys.modules

import clef_recipes
clef_recipes.mimic.recipe
import clef_recipes.eicu
from clef_recipes import icu, prepare, simulation, table
from clef_recipes.coded_events import build_cohort
from clef_recipes.meds import cohort_tables
clef_recipes.eicu.recipe, icu.simulate, simulation.write, table.recipe
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_any_source_merges_codes_and_prints_its_units(raw, tmp_path):
    files = {
        "events.csv": "subject_id,time,variable,value,unit\n1,0,weight,70,kg\n1,1,weight,71,kg",
        "conditions.csv": "subject_id,time,code\n1,0,a\n1,0,b\n1,0,c",
    }
    printed = clef("prepare", "table", raw(files), "--out", tmp_path / "d", "--merge", "ab=a,b")
    assert Dataset.open(tmp_path / "d").codes["code"].to_list() == ["ab", "c"]
    assert re.search(r"weight\W+kg", printed)
    assert "--merge" in clef("prepare", "eicu", "--help")
