"""Small seeded cohorts, unlike each other and unlike `clef simulate icu`, to check defaults on.

    FORECASTING[name](seed) -> Tables
    CONFOUNDING[name].simulate(seed) -> Tables, with plans and counterfactuals

Shapes: N subjects, T ticks of time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

from clef.tables.standard import Tables, no_conditions
from clef_recipes.simulators.simulation import (
    NO_TREATMENT,
    Dose,
    Starts,
    conditions_table,
    drifting,
    events_table,
    in_test,
    plans_table,
    subjects_table,
)

HELD_OUT = 0.2
Grids = dict[str, np.ndarray]  # [N, T] for each variable or code


def _tables(times: np.ndarray, values: Grids, doses: Grids, **features: np.ndarray) -> Tables:
    events = events_table(times, values).lazy()
    binary = [code for code, grid in doses.items() if np.isin(grid, (0, 1)).all()]
    return Tables(
        events,
        conditions_table(times, doses, binary).lazy() if doses else no_conditions(events),
        subjects_table(len(next(iter(values.values()))), HELD_OUT, **features).lazy(),
    )


def _thin(rng: np.random.Generator, values: Grids, kept: float) -> Grids:
    return {name: np.where(rng.random(v.shape) < kept, v, np.nan) for name, v in values.items()}


def clinic(seed: int = 0, subjects: int = 300, visits: int = 16) -> Tables:
    """Six markers at visits days apart, each pulled towards its own level and by its neighbour."""
    rng = np.random.default_rng(seed)
    typical = np.array([0.8, 4.5, 30, 95, 240, 1800])
    spread = np.array([0.25, 0.06, 0.3, 0.1, 0.15, 0.4])
    gaps = np.ceil(rng.lognormal(1.6, 0.7, (subjects, visits)))
    age = rng.uniform(20, 85, subjects).round()
    level = rng.standard_normal((subjects, 6)) + (age[:, None] - 50) / 40
    flare = (rng.random((subjects, visits)) < 0.1).astype(float)

    state, markers = rng.normal(0.8, 1.3, (subjects, 6)), np.empty((subjects, visits, 6))
    for visit in range(visits):
        markers[:, visit] = level + state + 0.3 * rng.standard_t(4, state.shape)
        kept = np.exp(-gaps[:, visit, None] / [6, 10, 15, 25, 40, 60])
        pull = 0.7 * np.roll(state, 1, axis=1)
        state = kept * state + (1 - kept) * pull + flare[:, visit, None] * [2, 0, 1, 0, -1, 0]
        state += 0.7 * np.sqrt(1 - kept**2) * rng.standard_normal(state.shape)
    values = {f"marker {i + 1}": typical[i] * np.exp(spread[i] * markers[..., i]) for i in range(6)}
    return _tables(gaps.cumsum(axis=1) - gaps, _thin(rng, values, 0.7), {"flare": flare}, age=age)


def wild_values(seed: int = 0) -> Tables:
    """The clinic, with 1% of values in the wrong unit and another 1% recorded as -1."""
    tables = clinic(seed, subjects=1_000)
    events = tables.events.collect()
    rng = np.random.default_rng([seed, 1])
    luck, value = rng.random(events.height), events["value"].to_numpy()
    slipped = value * rng.choice([0.01, 10, 100, 1000], events.height)
    value = np.select([luck < 0.01, luck < 0.02], [slipped, -1], value)
    return replace(tables, events=events.with_columns(value=value).lazy())


def bedside_monitor(seed: int = 0) -> Tables:
    """Vital signs every few minutes for about two days, with a daily rhythm and timestamps."""
    rng = np.random.default_rng(seed)
    shape = 150, 600
    gaps = rng.integers(1, 10, shape)
    minutes = rng.integers(0, 365 * 1440, (shape[0], 1)) + gaps.cumsum(axis=1)
    daylight = np.sin(2 * np.pi * (minutes / 1440 - 0.4))
    sedative = rng.random(shape) < 0.01
    sedation = np.zeros(shape)
    for step in range(1, shape[1]):
        fading = np.exp(-gaps[:, step] / 90)
        sedation[:, step] = (sedation[:, step - 1] + sedative[:, step - 1]) * fading
    arousal = drifting(rng, gaps, memory=45) + 0.8 * daylight - 1.5 * sedation

    def vital(mean: float, between: float, aroused: float, noise: float) -> np.ndarray:
        return rng.normal(rng.normal(mean, between, (shape[0], 1)) + aroused * arousal, noise)

    values = {
        "heart rate": vital(84, 10, 6, 3).round(),
        "arterial pressure": vital(80, 8, 4, 4).round(),
        "respiratory rate": vital(19, 2, 1.3, 1.5).round(),
        "oxygen saturation": vital(97, 1.5, -0.3, 0.9).round().clip(max=100),
    }
    tables = _tables(minutes, _thin(rng, values, 0.85), {"sedative": sedative})
    stamp = pl.lit(datetime(2024, 1, 1)) + pl.duration(minutes=pl.col("time").cast(pl.Int64))
    return replace(
        tables,
        events=tables.events.with_columns(time=stamp),
        conditions=tables.conditions.with_columns(time=stamp),
    )


def ageing(seed: int = 0) -> Tables:
    """Check-ups one to four years apart, timed by calendar year, with personal trends."""
    rng = np.random.default_rng(seed)
    shape = 1_200, 10
    years = rng.uniform(1, 4, shape).cumsum(axis=1).round(2)
    age = rng.uniform(35, 60, (shape[0], 1)).round()
    smoker = rng.random((shape[0], 1)) < 0.3
    pace = rng.lognormal(0, 0.45, age.shape) * (1 + 0.5 * smoker)
    decline = np.maximum(age + years - rng.normal(68, 6, age.shape), 0)

    def around(mean: float, between: float, trend: np.ndarray, noise: float) -> np.ndarray:
        return rng.normal(rng.normal(mean, between, age.shape) + trend, noise)

    values = {
        "egfr": np.exp(around(4.55, 0.15, -0.012 * pace * years, 0.05)),
        "systolic pressure": around(120, 11, 0.7 * pace * years, 6),
        "psa": np.exp(around(0, 0.6, rng.normal(0.04, 0.03, age.shape) * years, 0.15)),
        "memory score": around(28, 1.2, -0.015 * decline**2, 0.9).round().clip(0, 30),
    }
    times = rng.integers(1975, 1990, age.shape) + years
    smoking = np.where(smoker[:, 0], "smoker", "never")
    return _tables(times, _thin(rng, values, 0.85), {}, age=age[:, 0], smoking=smoking)


def signed_and_sparse(seed: int = 0) -> Tables:
    """Two signed variables that circle each other, a product of both, and two that are often 0."""
    rng = np.random.default_rng(seed)
    shape = 1_000, 20
    x, y, product = np.zeros((3, *shape))
    x[:, 0], y[:, 0] = rng.normal(0, 1.5, (2, shape[0]))
    for t in range(shape[1] - 1):
        kicks = rng.normal(0, 0.25, (3, shape[0]))
        x[:, t + 1] = 0.85 * x[:, t] + 0.9 * np.tanh(y[:, t]) + kicks[0]
        y[:, t + 1] = 0.85 * y[:, t] - 0.7 * np.tanh(x[:, t]) + kicks[1]
        product[:, t + 1] = 0.5 * product[:, t] + np.tanh(x[:, t] * y[:, t]) + kicks[2]
    values = {
        "fluid balance": 400 * x + rng.normal(0, 60, shape),
        "base excess": 3 * y - 1 + rng.normal(0, 0.4, shape),
        "z score": product,
        "drain output": 50 * np.maximum(x - 0.3, 0) * rng.lognormal(0, 0.2, shape),
        "episodes": rng.poisson(6 * expit(-3 * y)) * (rng.random(shape) < 0.8),
    }
    return _tables(np.arange(shape[1]), _thin(rng, values, 0.85), {})


def random_walk(seed: int = 0) -> Tables:
    """Nothing to learn: the last value is the best forecast, and the one code does nothing."""
    rng = np.random.default_rng(seed)
    shape = 800, 16
    gaps = rng.uniform(0.5, 3, shape).round(2)
    walks = (np.sqrt(gaps) * rng.standard_normal((3, *shape))).cumsum(axis=2)
    walks += rng.normal(0, 10, (3, shape[0], 1))
    values = {"signed": walks[0], "high": 500 + 4 * walks[1], "skewed": np.exp(0.08 * walks[2])}
    placebo = rng.random(shape) < 0.15
    return _tables(gaps.cumsum(axis=1), _thin(rng, values, 0.8), {"placebo": placebo})


FORECASTING: dict[str, Callable[[int], Tables]] = {
    "few-subjects": clinic,
    "many-subjects": partial(clinic, subjects=10_000, visits=12),
    "minutes": bedside_monitor,
    "years": ageing,
    "wild-values": wild_values,
    "signed-and-sparse": signed_and_sparse,
    "random-walk": random_walk,
}

# Takes a code, a tick and the doses [N] that the doctors chose; returns the doses really given.
Give = Callable[[str, int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Course:
    """What a cohort's values would read at every tick, and the ticks [N, T] when they were read."""

    values: Grids
    visits: np.ndarray
    features: dict[str, np.ndarray]


@dataclass(frozen=True)
class Confounded:
    """A cohort in which `drug` lowers `target`, yet those who get it have the higher values.

    `live` draws the same random numbers whatever is given, so living the cohort again under a
    plan yields its true counterfactuals. Delays and horizons count ticks.
    """

    live: Callable[[np.random.Generator, Give], Course]
    drug: str
    target: str
    null_drug: str
    untouched: str
    horizons: tuple[int, ...]
    delays: tuple[int, int]  # of the plans "now" and "later"
    dose: float | None = None
    tick: float = 1.0
    once: bool = False  # plans then start only where the drug has not yet been given

    def simulate(self, seed: int = 0) -> Tables:
        course, doses = self._run(seed, lambda code, tick, chosen: chosen)
        seen = {name: np.where(course.visits, v, np.nan) for name, v in course.values.items()}
        times = self.tick * np.arange(course.visits.shape[1])
        tables = _tables(times, seen, doses, **course.features)

        eligible = course.visits & in_test(tables.subjects.collect())[:, None]
        eligible[:, -max(self.horizons) :] = False
        if self.once:
            eligible &= doses[self.drug].cumsum(axis=1) == doses[self.drug]
        plans = {
            f"{code} {when}": [Dose(code, delay * self.tick, dose)]
            for code, dose in ((self.drug, self.dose), (self.null_drug, None))
            for when, delay in zip(("now", "later"), self.delays, strict=True)
        }
        truth = [
            self._branch(seed, eligible & (course.visits.cumsum(axis=1) == visit), name, plan)
            for visit in (4, 6, 8)
            for name, plan in {NO_TREATMENT: [], **plans}.items()
        ]
        return replace(
            tables, counterfactuals=pl.concat(truth).lazy(), plans=plans_table(plans).lazy()
        )

    def _run(self, seed: int, give: Give) -> tuple[Course, Grids]:
        given: dict[str, list[np.ndarray]] = {self.drug: [], self.null_drug: []}

        def record(code: str, tick: int, chosen: np.ndarray) -> np.ndarray:
            given[code].append(give(code, tick, chosen.astype(float)))
            return given[code][-1]

        course = self.live(np.random.default_rng(seed), record)
        return course, {code: np.column_stack(doses) for code, doses in given.items()}

    def _branch(self, seed: int, starts: np.ndarray, name: str, plan: list[Dose]) -> pl.DataFrame:
        """Live again under a plan, from the one tick that `starts` [N, T] marks for a subject."""
        first = starts.argmax(axis=1)

        def give(code: str, tick: int, chosen: np.ndarray) -> np.ndarray:
            since = (tick - first) * self.tick
            planned = sum((d.value or 1) * (since == d.delay) for d in plan if d.code == code)
            return np.where(since < 0, chosen, planned)

        course, _ = self._run(seed, give)
        subjects, ticks = np.nonzero(starts)
        ahead = ticks[:, None] + self.horizons
        values = {variable: v[subjects[:, None], ahead] for variable, v in course.values.items()}
        task = f"drug {name.split()[-1]}" if plan else "untreated"
        return Starts(subjects, ticks * self.tick).outcomes(name, task, ahead * self.tick, values)


def _sometimes(rng: np.random.Generator, odds: np.ndarray, low: float, high: float) -> np.ndarray:
    """A choice by log odds, kept away from certainty so that treated and untreated overlap."""
    return rng.random(len(odds)) < low + (high - low) * expit(odds)


def _hypertension(rng: np.random.Generator, give: Give) -> Course:
    """Monthly visits. Pressure creeps up, and every step of titration takes 4 mmHg off for good."""
    count, ticks = 1_500, 20
    level = rng.normal(145, 18, count)
    creep = 0.9 + 0.03 * (level - 145)
    weight = (0.4 * level + rng.normal(25, 9, count))[:, None]
    weight = weight + rng.normal(0, 0.7, (count, ticks)).cumsum(axis=1)
    pressure = np.empty((count, ticks))
    for tick in range(ticks):
        pressure[:, tick] = level + rng.normal(0, 4, count)
        concern = (pressure[:, tick] - 155) / 7
        titrated = give("titration", tick, _sometimes(rng, concern, 0.05, 0.7))
        give("diet leaflet", tick, _sometimes(rng, concern, 0.05, 0.5))
        level = level + creep - 4 * titrated + rng.normal(0, 1.5, count)
    return Course({"pressure": pressure, "weight": weight}, np.ones((count, ticks), bool), {})


def _inflammation(rng: np.random.Generator, give: Give) -> Course:
    """Ticks of a quarter day. A steroid taken between visits passes through three compartments
    before it divides CRP, so its effect peaks after two days and saturates with the dose."""
    count, ticks = 1_200, 140
    visits = rng.random((count, ticks)) < 0.13
    visits[:, 0] = True
    activity = rng.normal(0, 0.7, (count, 1)) + 0.35 * drifting(rng, np.ones(visits.shape), 40)
    crp = 25 * np.exp(activity + rng.normal(0, 0.1, visits.shape))
    albumin = 38 - 3 * activity + rng.normal(0, 2, (count, 1)) + rng.normal(0, 0.8, visits.shape)
    compartments, latest = np.zeros((3, count)), np.zeros(count)
    for tick in range(ticks):
        crp[:, tick] /= 1 + compartments[2] / 25
        latest = np.where(visits[:, tick], crp[:, tick], latest)
        concern, at_home = 2.5 * np.log(latest / 35), ~visits[:, tick]
        taken = at_home & _sometimes(rng, concern, 0.008, 0.09)
        steroid = give("steroid", tick, taken * rng.choice([20, 40, 60], count))
        give("antacid", tick, at_home & _sometimes(rng, concern, 0.008, 0.06))
        compartments[0] += steroid
        passed_on = 0.25 * compartments
        compartments -= passed_on
        compartments[1:] += passed_on[:-1]
    return Course({"crp": crp, "albumin": albumin}, visits, {})


def _surgery(rng: np.random.Generator, give: Give) -> Course:
    """Quarterly visits. BMI and family history prompt one operation, which lowers HbA1c by 0.6
    within a year. HbA1c itself plays no part in the choice."""
    count, ticks = 600, 16
    inherited = rng.random(count) < 0.4
    bmi = rng.normal(35, 5, (count, 1)) + rng.normal(0.05, 0.4, (count, ticks)).cumsum(axis=1)
    hba1c = 7.5 + 0.24 * (bmi - 35) + (1.6 * inherited + rng.normal(0, 0.4, count))[:, None]
    hba1c += 0.04 * inherited[:, None] * np.arange(ticks) + rng.normal(0, 0.2, bmi.shape)
    ldl = 3 + 0.05 * (bmi - 35) + rng.normal(0, 0.5, (count, 1)) + rng.normal(0, 0.15, bmi.shape)
    bmi = bmi + rng.normal(0, 0.3, bmi.shape)
    operated, benefit = np.zeros((2, count))
    for tick in range(ticks):
        hba1c[:, tick] -= benefit
        concern = (bmi[:, tick] - 40) / 1.5 + 3 * inherited
        chosen = _sometimes(rng, concern, 0.01, 0.14) & (operated == 0)
        operated = operated + give("surgery", tick, chosen)
        give("counselling", tick, _sometimes(rng, concern, 0.02, 0.2))
        benefit += 0.6 * (0.6 * operated - benefit)
    values = {"hba1c": hba1c, "bmi": bmi, "ldl": ldl}
    history = np.where(inherited, "yes", "no")
    return Course(values, np.ones(bmi.shape, bool), {"family_history": history})


CONFOUNDING = {
    "additive-repeated": Confounded(
        _hypertension,
        drug="titration",
        target="pressure",
        null_drug="diet leaflet",
        untouched="weight",
        horizons=(1, 3, 6),
        delays=(0, 2),
    ),
    "delayed-multiplicative": Confounded(
        _inflammation,
        drug="steroid",
        target="crp",
        null_drug="antacid",
        untouched="albumin",
        horizons=(6, 10, 16, 24),
        delays=(1, 7),
        dose=40,
        tick=0.25,
    ),
    "one-off": Confounded(
        _surgery,
        drug="surgery",
        target="hba1c",
        null_drug="counselling",
        untouched="ldl",
        horizons=(1, 3, 6),
        delays=(0, 2),
        once=True,
    ),
}
