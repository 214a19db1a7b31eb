from datetime import datetime

import numpy as np
import polars as pl
import pytest

import clef
from clef.datasets.writing import write_dataset
from clef_recipes.simulators import icu
from clef_recipes.sources import table


@pytest.fixture(scope="session")
def icu_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("icu")
    data = write_dataset(table.recipe(icu.simulate(400)), folder / "data", source="table")
    return clef.fit(data, out=folder / "run", max_steps=150, members=1, width=16, layers=1)


@pytest.fixture(scope="session")
def clinic_run(tmp_path_factory):
    """Daily labs with timestamps and no test split. Every fifth patient has twice the glucose."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("clinic")
    number = np.arange(60)
    ids = pl.Series([f"<b>{n}</b>" for n in number])
    patient, day = np.divmod(np.arange(60 * 14), 14)
    time = datetime(2024, 3, 1) + pl.duration(days=pl.Series(day))
    events = pl.select(
        subject_id=ids.gather(patient),
        time=time,
        glucose=np.where(patient % 5, 100, 200) * rng.lognormal(0, 0.05, len(day)),
        wbc=rng.lognormal(2, 0.1, len(day)),
        sodium=rng.normal(140, 2, len(day)),
    )
    drugs = events.select("subject_id", "time", code=pl.lit("<script>alert(1)</script> $_$"))
    billed = pl.select(
        subject_id=ids[::5], time=datetime(2024, 3, 20), code=pl.lit("diagnosis//E10.9")
    )
    subjects = pl.DataFrame(
        {
            "subject_id": ids,
            "split": np.where(number < 45, "train", "val"),
            "age": 40 + number % 7,
            "sex": np.where(number % 2, "f", "m"),
        }
    )
    tables = table.recipe(events, pl.concat([drugs.sample(200, seed=0), billed]), subjects)
    data = write_dataset(tables, folder / "data", source="table")
    return clef.fit(data, out=folder / "run", max_steps=10, members=1, width=16, layers=1)
