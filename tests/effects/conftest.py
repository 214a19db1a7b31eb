from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import clef
import clef_recipes

TINY = {"max_steps": 2, "members": 1, "width": 16, "layers": 1}  # effects need no forecaster


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    def fitted(events, conditions, subjects=None):
        folder = tmp_path_factory.mktemp("effects")
        tables = {"conditions": conditions, "subjects": subjects}
        dataset = clef_recipes.prepare("table", events, folder / "data", **tables)
        return clef.fit(dataset, out=folder / "run", **TINY)

    return fitted


def long_events(times, **grids):
    subject, step = np.indices(next(iter(grids.values())).shape).reshape(2, -1)
    wide = {"subject_id": subject, "time": np.asarray(times, float)[step]}
    wide = pl.DataFrame(wide | {name: grid.ravel() for name, grid in grids.items()})
    return wide.unpivot(index=["subject_id", "time"]).drop_nans("value")


def long_doses(times, **grids):
    rows = [
        (int(subject), float(times[step]), code, float(grid[subject, step]))
        for code, grid in grids.items()
        for subject, step in zip(*np.nonzero(grid), strict=True)
    ]
    return pl.DataFrame(rows, ["subject_id", "time", "code", "value"], orient="row")


@pytest.fixture(scope="session")
def tables():
    return SimpleNamespace(events=long_events, doses=long_doses)


def make_ward(subjects=400, seed=0, steps=12):
    """Low potassium prompts a salt and a sham. 20 mEq of salt adds 0.5, which halves each step."""
    rng = np.random.default_rng(seed)
    health = rng.normal(0, 0.3, (subjects, 1)) + rng.normal(0, 0.1, (subjects, steps)).cumsum(1)
    potassium = 4 + health + rng.normal(0, 0.15, health.shape)
    sodium = 140 + 4 * health + rng.normal(0, 2, health.shape)
    salt, sham = np.zeros((2, *health.shape))
    for step in range(steps):
        chance = expit(4 * (3.8 - potassium[:, step])).clip(0.05, 0.85)
        salt[:, step], sham[:, step] = 20 * (rng.random((2, subjects)) < chance)
        potassium[:, step + 1 :] += salt[:, [step]] / 40 * 0.5 ** np.arange(steps - step - 1)
    times = np.arange(steps)
    doses = long_doses(times, **{"drug//potassium chloride": salt, "drug//sham": sham})
    return SimpleNamespace(
        events=long_events(times, potassium=potassium, sodium=sodium),
        conditions=doses.with_columns(unit=pl.lit("mEq")),
    )


@pytest.fixture(scope="session", name="make_ward")
def make_ward_fixture():
    return make_ward


@pytest.fixture(scope="session")
def ward():
    return make_ward()


@pytest.fixture(scope="session")
def run(fit, ward):
    rare = ward.conditions.filter(pl.col("subject_id") < 3).with_columns(code=pl.lit("drug//rare"))
    lasix = ward.conditions.filter(code="drug//sham").sample(300, seed=0)
    lasix = lasix.with_columns(code=pl.lit("drug//furosemide"), value=2000.0, unit=pl.lit("mg"))
    return fit(ward.events, pl.concat([ward.conditions, rare, lasix]))
