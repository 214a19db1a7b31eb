"""Writes the fixture of the current formats: `python tests/formats/fixtures.py`.

A fixture is a tiny simulated dataset, run, study and search, with the answers that they gave when
they were written. Add one when a format's version rises. Never rewrite one that was released.
"""

import json
import shutil
import sqlite3
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import clef
from clef import seqcf
from clef.datasets import dataset
from clef.seqcf.cohort import study
from clef.training import trained
from clef.training.tuning import storage
from clef.training.tuning.spaces import ranges_of
from clef_recipes import prepare
from clef_recipes.simulators import icu, longcovid

HERE = Path(__file__).resolve().parent
FORMATS = {"dataset": dataset, "run": trained, "study": study, "tuning": storage}
CURRENT = HERE / "-".join(f"{kind}{module.FORMAT_VERSION}" for kind, module in FORMATS.items())
CELLS = HERE / f"atlas-run{trained.FORMAT_VERSION}"
TINY = {"members": 1, "width": 16, "layers": 1}
CONCEPTS = "^(E11|N18|Glucose_H|N17|Insulin|Lisinopril)_.*$"


def answers(folder):
    """What the stored folders say, as small tables."""
    data, run = clef.Dataset.open(folder / "dataset"), clef.Run.load(folder / "run")
    fitted, tables = seqcf.load(folder / "study"), data.tables()
    few = data.subjects.filter(split="test")["subject_id"].sort().head(2).implode()
    events, conditions, subjects = (
        table.filter(pl.col("subject_id").is_in(few)).collect()
        for table in (tables.events, tables.conditions, tables.subjects)
    )
    asked = {"events": events, "at": ["+2", "+12"], "conditions": conditions, "subjects": subjects}
    [search] = {file.stem.partition("-")[0] for file in (folder / "tuning").glob("*.csv")}
    trials = storage.TrialStore(folder / "tuning", search, ranges_of("default", TINY), 0).table()
    return {
        "events": _totals(tables.events, "variable"),
        "conditions": _totals(tables.conditions, "code"),
        "ends": tables.conditions.select(pl.col("^end$").sum()).collect(),
        "predictions": run.predict(**asked).table,
        "edits": run.edit(**asked, give="insulin@+0", scale="creatinine=0.5").table,
        "evaluation": run.evaluate(data=data).summary.select(
            "model", "relative_mae", "mae", "rmse"
        ),
        "risks": fitted.risk().head(10),
        "plans": fitted.explain(patients=range(20)).plans.select(
            "patient_id", "plan", "expected_shift"
        ),
        "simulation": fitted.simulate(give="Insulin").table,
        "target_trial": fitted.trials[0].table if fitted.trials else pl.DataFrame(),
        "trials": trials.select("trial", "state", "relative_mae", "learning_rate"),
    }


def _totals(table, by):
    sums = pl.col("subject_id", "time", "value").cast(pl.Float64).sum()
    return table.group_by(pl.col(by).cast(pl.String)).agg(pl.len(), sums).sort(by).collect()


def write():
    shutil.rmtree(CURRENT, ignore_errors=True)
    CURRENT.mkdir()
    with chdir(CURRENT):
        stays = replace(icu.simulate(80), counterfactuals=None, plans=None)
        end = pl.when(pl.col("code").str.ends_with("fluid bolus")).then(pl.col("time") + 1)
        conditions = stays.conditions.with_columns(end=end, system=pl.lit("local"))
        stays = replace(stays, conditions=conditions, units={"glucose": "mg/dL"})
        data = prepare("table", stays, "dataset")
        clef.fit(data, out="run", max_steps=400, **TINY)
        clef.tune(data, out="tuned", trials=2, devices=1, max_steps=5, **TINY)
        records = longcovid.simulate(1_500)
        cohort = seqcf.build([records.events, records.conditions], records.subjects).cohort
        fitted = seqcf.fit(cohort.select("patient_id", "outcome", "age", "sex", CONCEPTS))
        trial = seqcf.trial(records.conditions, treat="Insulin", grace=90, horizon=200)
        fitted.with_trial(trial).save("study")

    (CURRENT / "tuned.trials").rename(CURRENT / "tuning")
    for bulk in ("tuned", "run/logs"):
        shutil.rmtree(CURRENT / bulk)
    for file in CURRENT.glob("tuning/*.safetensors"):
        file.unlink()
    with closing(sqlite3.connect(CURRENT / "tuning" / "trials.db")) as database:
        database.executescript("PRAGMA page_size = 512; VACUUM")  # its many tables are near empty
    _make_portable(CURRENT)
    (CURRENT / "expected").mkdir()
    for name, table in answers(CURRENT).items():
        table.write_csv(CURRENT / "expected" / f"{name}.csv")


def time_course():
    from anndata import AnnData

    day, genotype = np.repeat([0, 1, 2], 24), np.tile(["WT", "WT", "KO"], 24)
    values = np.random.default_rng(0).poisson(1 + np.outer(day * (genotype == "WT"), [4, 2, 0]))
    obs = {"day": day, "genotype": genotype, "fate": np.where(values[:, 0] > 4, "high", "low")}
    return AnnData(values.astype(np.float32), obs)


def cell_answers(folder):
    run = clef.Run.load(folder / "run")
    return run.fates(time_course(), fate="fate", plans=["give KO", "hold 1=0"]).summary


def write_cells():
    """A run with an atlas."""
    shutil.rmtree(CELLS, ignore_errors=True)
    CELLS.mkdir()
    with chdir(CELLS):
        clef.fit(prepare("wot", time_course(), "dataset"), out="run", max_steps=2, **TINY)
    shutil.rmtree(CELLS / "run" / "logs")
    _make_portable(CELLS)
    cell_answers(CELLS).write_csv(CELLS / "fates.csv")


def _make_portable(folder):
    for file in folder.rglob(".*lock"):
        file.unlink()
    manifest = folder / "run" / "manifest.json"  # which names the dataset by its full path
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"dataset": "dataset"}))


if __name__ == "__main__":
    write()
    write_cells()
    print(f"Wrote {CURRENT}")
