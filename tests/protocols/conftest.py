"""A ward whose equations are known, so that any protocol's truth can be simulated."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import clef
import clef_recipes

STEPS, KEPT, RISE = 14, 0.7, 0.02  # a mEq of salt adds RISE, of which KEPT is left each step later


def untreated(rng, first, steps):
    """[steps + 1, ...] each value keeps 80% of its distance from 3.8."""
    values = [first]
    for _ in range(steps):
        values.append(3.8 + 0.8 * (values[-1] - 3.8) + rng.normal(0, 0.25, first.shape))
    return np.array(values)


def treated(values, doses_for):
    values, doses = values.copy(), np.zeros(values.shape)
    for step in range(len(values) - 1):
        doses[step] = doses_for(step, values[step])
        fading = KEPT ** np.arange(len(values) - step - 1)
        values[step + 1 :] += RISE * np.multiply.outer(fading, doses[step])
    return values, doses


@pytest.fixture(scope="session")
def truth():
    def under(first, steps, doses_for):
        """[steps + 1, futures] the values and doses of a subject that starts untreated."""
        return treated(
            untreated(np.random.default_rng(1), np.full(20_000, first), steps), doses_for
        )

    return under


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Low potassium prompts salt, never given above 4.6, and a sham. Sodium is pure noise."""
    rng, count = np.random.default_rng(0), 1200

    def needs(values):
        return rng.random(values.shape) < expit(5 * (3.7 - values)).clip(0.05, 0.8) * (values < 4.6)

    potassium, salt = treated(
        untreated(rng, rng.normal(3.8, 0.42, count), STEPS),
        lambda _, values: needs(values) * rng.choice([10, 20, 30], count),
    )
    time, subject = np.indices(potassium.shape).reshape(2, -1)
    keys = {"subject_id": subject, "time": time}
    sodium = rng.normal(140, 2, potassium.size)
    events = pl.DataFrame(keys | {"potassium": potassium.ravel(), "sodium": sodium})
    given = {"salt": salt.ravel(), "sham": 1.0 * needs(potassium).ravel()}
    given["rare"] = 1.0 * ((subject < 2) & (time == 1))
    conditions = pl.DataFrame(keys | given).unpivot(index=[*keys], variable_name="code")
    conditions = conditions.filter(pl.col("value") > 0).with_columns(
        unit=pl.when(code="salt").then(pl.lit("mEq"))
    )
    folder = tmp_path_factory.mktemp("protocols")
    dataset = clef_recipes.prepare("table", events, folder / "data", conditions=conditions)
    return clef.fit(dataset, out=folder / "run", max_steps=150, width=32, members=1, layers=1)


@pytest.fixture(scope="session")
def admitted():
    def events(*potassium):
        ids = range(len(potassium))
        return pl.DataFrame({"subject_id": ids, "time": 0, "potassium": potassium, "sodium": 140.0})

    return events
