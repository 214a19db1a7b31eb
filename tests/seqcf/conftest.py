import numpy as np
import polars as pl
import pytest

from clef import seqcf
from clef_recipes.simulators import longcovid
from inputs import structural_models


@pytest.fixture(scope="session")
def worlds():
    return structural_models


@pytest.fixture(scope="session")
def covid_cohort():
    def make(patients, seed=0):
        tables = longcovid.simulate(patients, seed)
        return seqcf.build([tables.events, tables.conditions], tables.subjects).cohort

    return make


@pytest.fixture(scope="session")
def cohort(covid_cohort):
    """4,000 simulated patients, with one concept outside the taxonomy that insulin prevents."""
    frame, rng = covid_cohort(4_000), np.random.default_rng(0)
    thirst = rng.random(frame.height) < 0.5 - 0.3 * frame["Insulin_history"].to_numpy()
    return frame.with_columns(Thirst_last=pl.Series(thirst).cast(pl.Int8))


@pytest.fixture(scope="session")
def fitted(cohort):
    return seqcf.fit(cohort)


@pytest.fixture(scope="session")
def paper(real_data):
    return real_data / "seqcf-paper-counts.csv"


@pytest.fixture
def study_file(tmp_path):
    def write(text):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        return tmp_path / "study.toml"

    return write
