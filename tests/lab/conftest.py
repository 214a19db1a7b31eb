import shlex
from io import BytesIO
from zipfile import ZipFile

import polars as pl
import pytest
from typer.testing import CliRunner

import clef
from clef import seqcf
from clef.datasets.writing import write_dataset
from clef_cli.main import app
from clef_recipes.simulators import icu, longcovid
from clef_recipes.sources import table

MARKUP = '<img src="x" onerror="alert(1)">'


def awkward(column):
    """Ids as text, with one that is HTML and one that is a spreadsheet's formula."""
    return pl.col(column).cast(pl.String).replace({"1": MARKUP, "2": "=1+2"})


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    folder, stays = tmp_path_factory.mktemp("ward"), icu.simulate(200)
    events, conditions, subjects = (
        frame.with_columns(awkward("subject_id")).collect()
        for frame in (stays.events, stays.conditions, stays.subjects)
    )
    rare = conditions.filter(pl.col("subject_id").is_in([MARKUP, *map(str, range(3, 20))]))
    conditions = pl.concat([conditions, rare.with_columns(code=pl.lit(f"rare; {MARKUP}"))])
    events = events.with_columns(
        pl.col("variable").cast(pl.String).replace({"sodium": "<b>Na</b>"})
    )
    tables = table.recipe(events, conditions.drop("description", strict=False), subjects)
    data = write_dataset(tables, folder / "data", source="table")
    return clef.fit(data, out=folder / "run", max_steps=100, members=1, width=16, layers=1)


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("cohort") / "study", longcovid.simulate(3000)
    cohort = seqcf.build([tables.events, tables.conditions], tables.subjects).cohort
    seqcf.fit(cohort.with_columns(awkward("patient_id"))).save(folder)
    return folder


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Run a command from the page beside its downloaded inputs, and return the tables written."""
    monkeypatch.chdir(tmp_path)

    def run_lines(command, inputs=None):
        if inputs:
            ZipFile(BytesIO(inputs)).extractall(tmp_path)
        written = []
        for _, *words in map(shlex.split, command.splitlines()):
            assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
            written.append(pl.read_csv(words[-1]))
        return pl.concat(written)

    return run_lines
