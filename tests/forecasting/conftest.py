from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import clef
import clef_recipes
from clef.options import Encoder, Mode


def make_ward(subjects=120, seed=0, most_steps=14):
    """Glucose is positive, balance is signed, marker is mostly zero; insulin lowers glucose."""
    rng = np.random.default_rng(seed)
    events, conditions = [], []
    for subject in range(subjects):
        usual, balance, time, lowered = rng.normal(5, 0.2), rng.normal(0, 2), 0.0, 0.0
        for _ in range(rng.integers(6, most_steps + 1)):
            glucose = float(np.exp(usual - lowered + rng.normal(0, 0.05)))
            balance = 0.7 * balance + rng.normal(0, 1) + 3 * lowered
            marker = max(rng.normal(0, 1), 0)
            events.append((subject, time, "glucose", glucose))
            for name, value in [("balance", balance), ("marker", marker)]:
                if rng.random() < 0.6:
                    events.append((subject, time, name, float(value)))
            lowered *= 0.5
            if rng.random() < 0.3:
                conditions.append((subject, time, "drug//insulin", 10.0))
                lowered += 0.3
            if rng.random() < 0.2:
                conditions.append((subject, time + 0.5, "drug//saline", None))
            time += float(rng.integers(1, 5))
    return SimpleNamespace(
        events=pl.DataFrame(events, ["subject_id", "time", "variable", "value"], orient="row"),
        conditions=pl.DataFrame(conditions, ["subject_id", "time", "code", "value"], orient="row"),
        subjects=pl.DataFrame(
            {
                "subject_id": range(subjects),
                "age": rng.uniform(20, 90, subjects),
                "sex": rng.choice(["f", "m"], subjects),
            }
        ),
    )


def prepare(folder, **tables):
    (folder / "raw").mkdir(parents=True)
    for name, table in tables.items():
        table.write_parquet(folder / "raw" / f"{name}.parquet")
    return clef_recipes.prepare("table", folder / "raw", out=folder / "data")


@pytest.fixture(scope="session", name="make_ward")
def make_ward_fixture():
    return make_ward


@pytest.fixture(scope="session", name="prepare")
def prepare_fixture():
    return prepare


@pytest.fixture(scope="session")
def ward():
    return make_ward()


@pytest.fixture(scope="session")
def ward_data(ward, tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("ward"), **vars(ward))


@pytest.fixture(scope="session")
def fitted(ward_data, tmp_path_factory):
    runs = {}

    def fit(encoder, mode):
        if (encoder, mode) not in runs:
            out = tmp_path_factory.mktemp("run") / "run"
            runs[encoder, mode] = clef.fit(
                ward_data, out=out, encoder=encoder, mode=mode, max_steps=100
            )
        return runs[encoder, mode]

    return fit


@pytest.fixture(scope="session")
def run(fitted):
    return fitted("transformer", "delayed")


@pytest.fixture(
    scope="session",
    # MOMENT needs a model, and has these tests in tests/cells.
    params=[(e, m) for e in Encoder if e is not Encoder.MOMENT for m in Mode],
    ids="-".join,
)
def any_run(request, fitted):
    return fitted(*request.param)
