import os
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from typer.testing import CliRunner

import clef
from clef import seqcf
from clef.datasets.writing import write_dataset
from clef_cli.main import app
from clef_recipes import prepare
from clef_recipes.simulators import icu, longcovid
from clef_recipes.sources import table

from .driver import LONG_CODES, MARKUP, RARE, UNSEEN, Lab

SMALL = {"members": 1, "width": 16, "layers": 1}


def awkward(column):
    """Ids as text, with one that is HTML and one that is a spreadsheet's formula."""
    return pl.col(column).cast(pl.String).replace({"1": MARKUP, "2": "=1+2"})


def fitted(folder, name, tables, max_steps):
    data = write_dataset(table.recipe(*tables), folder / f"{name}-data", source="table")
    return clef.fit(data, out=folder / name, max_steps=max_steps, **SMALL)


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Simulated stays, with awkward names and six static features. Subject 7 is held out."""
    stays = icu.simulate(200)
    events, conditions, subjects = (
        frame.with_columns(awkward("subject_id")).collect()
        for frame in (
            stays.events,
            stays.conditions.drop("description", strict=False),
            stays.subjects,
        )
    )
    rare = conditions.filter(pl.col("subject_id").is_in([MARKUP, *map(str, range(3, 20))]))
    anywhen = events.select("subject_id", "time").unique(maintain_order=True)
    added = [
        rare.with_columns(code=pl.lit(RARE)),
        anywhen.filter(subject_id="7").with_columns(code=pl.lit(UNSEEN)),
        *(
            anywhen.sample(150, seed=n).with_columns(code=pl.lit(c))
            for n, c in enumerate(LONG_CODES)
        ),
    ]
    row = pl.int_range(pl.len())
    subjects = subjects.with_columns(
        split=pl.when(subject_id="7").then(pl.lit("test")).otherwise("split"),
        height=150 + row % 40,
        weight=60.25 + row % 30,
        smoker=row % 5 == 0,
        ward=pl.when(row % 4 == 0).then(pl.lit("cardiac surgery")).otherwise(pl.lit("medical")),
    )
    variable = pl.col("variable").cast(pl.String).replace({"sodium": "<b>Na</b>"})
    earlier = pl.col("time") - 1 / 12
    tables = (
        events.with_columns(variable, earlier),
        pl.concat([conditions, *added], how="diagonal_relaxed").with_columns(earlier),
        subjects,
    )
    return fitted(tmp_path_factory.mktemp("ward"), "ward", tables, 60)


@pytest.fixture(scope="session")
def dated_run(tmp_path_factory):
    """Daily glucose with timestamps, which 4 units of insulin lower by 20 on the next day."""
    rng, (subject, day) = np.random.default_rng(0), np.divmod(np.arange(60 * 8), 8)
    dose = 4 * rng.integers(3, size=len(day))
    rows = pl.select(
        subject_id=1000 + subject,
        time=datetime(2024, 3, 1, tzinfo=UTC) + pl.duration(days=pl.Series(day)),
        glucose=rng.normal(160, 10, len(day)) - 5 * np.roll(dose, 1) * (day > 0),
        value=dose,
    )
    given = rows.filter(pl.col("value") > 0).drop("glucose")
    tables = rows.drop("value"), given.with_columns(code=pl.lit("insulin"), unit=pl.lit("units"))
    return fitted(tmp_path_factory.mktemp("clinic"), "clinic", tables, 2)


@pytest.fixture(scope="session")
def wide_run(tmp_path_factory):
    """210 variables, and no conditions."""
    subject, time = np.divmod(np.arange(30 * 6), 6)
    values = np.random.default_rng(0).lognormal(0, 0.2, (len(time), 210))
    events = pl.DataFrame(values, [f"protein {n}" for n in range(210)])
    tables = [events.with_columns(subject_id=5000 + subject, time=time)]
    return fitted(tmp_path_factory.mktemp("panel"), "panel", tables, 2)


@pytest.fixture(scope="session")
def cells(tmp_path_factory):
    """Two lineages over three days. TFA rises in the one that becomes muscle, with its targets."""
    rng, day = np.random.default_rng(0), np.repeat([0.0, 1.0, 2.0], 60)
    is_muscle = np.arange(len(day)) % 3 > 0
    rises = np.column_stack([is_muscle, ~is_muscle]).repeat(3, axis=1)
    values = rng.uniform(0, 1, rises.shape) + rises * (0.3 + day[:, None])
    obs = {"day": day, "depth": rng.random(len(day)), "batch": np.arange(len(day)) % 2}
    obs["cell_type"] = np.where(is_muscle, "muscle", MARKUP)
    data = AnnData(values.astype(np.float32), pd.DataFrame(obs).rename(index="cell{}".format))
    data.var_names = ["TFA", "a1", "a2", "TFB", "b1", "b2"]
    data.write_h5ad(path := tmp_path_factory.mktemp("course") / "cells.h5ad")
    return path


@pytest.fixture(scope="session")
def cell_run(cells):
    data = prepare("wot", cells, cells.with_name("data"), factors=["TFA", "TFB"], trajectories=120)
    return clef.fit(data, out=cells.with_name("course"), max_steps=2, **SMALL)


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("records"), longcovid.simulate(3000)
    for name in ("events", "conditions", "subjects"):
        getattr(tables, name).sink_parquet(folder / f"{name}.parquet")
    return folder


@pytest.fixture(scope="session")
def study(records, tmp_path_factory):
    """It has one concept with a long name, and keeps one trial."""
    folder = tmp_path_factory.mktemp("cohort") / "study"
    long_name = "Creatinine_above_the_upper_limit_of_normal_on_two_occasions_a_week_apart_H"
    rules = folder.with_suffix(".toml")
    rules.write_text(seqcf.study_text().replace("Creatinine_H", long_name))
    events, subjects = sorted(records.glob("[ec]*")), records / "subjects.parquet"
    cohort = seqcf.build(events, subjects, rules).cohort.with_columns(awkward("patient_id"))
    trial = seqcf.trial(events, subjects, treat="Metoprolol", grace=60, horizon=200)
    seqcf.fit(cohort, rules).with_trial(trial).save(folder)
    return folder


@pytest.fixture(scope="session")
def address(run, dated_run, wide_run, cell_run, cells, study, records):
    """Of one real `clef lab`. Its second study has no records."""
    twin = shutil.copytree(study, study.with_name("twin"))
    words = [Path(sys.executable).with_name("clef"), "lab", "--port", "0"]
    words += [run.path, dated_run.path, wide_run.path, cell_run.path, study, twin]
    words += ["--data", dated_run.dataset().path, "--records", records, "--cells", cells]
    words += ["--unit", "time=hours", "--unit", "glucose=<i>mg/dL"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            printed = (re.search(r"http://\S+", line) for line in server.stderr)
            yield next(filter(None, printed))[0]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in this thread, so it must not outlive a module."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which(os.environ.get("CLEF_BROWSER", "chromium"))):
        pytest.skip("no chromium on PATH, nor one named in CLEF_BROWSER")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = launched.new_page(viewport={"width": 1366, "height": 900})
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        yield page


@pytest.fixture
def lab(browser, address, reproduce):
    """Every test also checks that no request left the origin, and that nothing went wrong."""
    requests, problems = [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "console": lambda message: message.type == "error" and problems.append(message.text),
        "pageerror": lambda error: problems.append(error),
    }
    for event, listener in listeners.items():
        browser.on(event, listener)
    browser.goto(address)
    yield Lab(browser, reproduce).settle()
    # The page is used again, and a late redraw must not save this test's question for the next.
    browser.evaluate("sessionStorage.clear(); Storage.prototype.setItem = () => {}")
    for event, listener in listeners.items():
        browser.remove_listener(event, listener)
    assert requests
    assert [url for url in requests if not url.removeprefix("blob:").startswith(address)] == []
    assert problems == []


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Run a command from the page beside its downloaded inputs, for the tables that it writes."""
    monkeypatch.chdir(tmp_path)

    def run_lines(command, inputs=None):
        if inputs:
            ZipFile(BytesIO(inputs)).extractall(tmp_path)
        written = {}
        for _, *words in map(shlex.split, command.splitlines()):
            assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
            written[words[-1]] = pl.read_csv(words[-1], infer_schema_length=None)
        return written

    return run_lines
