"""Intensive-care stays with irregular labs, and drugs whose effects are known.

Every lab has a value at every hour, of which few are measured. Drugs multiply that value, so
a counterfactual is the same stay under other doses. Shapes: N stays, T hours, M starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from clef.tables.standard import Tables
from clef_recipes.simulators.simulation import (
    NO_TREATMENT,
    Dose,
    Gamma,
    Seed,
    Starts,
    Subjects,
    check_options,
    conditions_table,
    drifting,
    events_table,
    in_test,
    plans_table,
    subjects_table,
)

LONGEST_STAY = 120
HORIZONS = np.array([2, 6, 12, 24])
LATER = 4
BRANCHING_STEPS = (4, 8, 12)
CHANCE_RANGE = (0.04, 0.85)  # anyone may get a drug, and anyone may go without


@dataclass(frozen=True)
class Lab:
    """A typical value, and the standard deviations of what moves its logarithm."""

    typical: float
    decimals: int
    measured_share: float
    set_point: float
    severity: float
    drift: float
    noise: float
    per_decade: float = 0.0
    if_male: float = 0.0

    def unusualness(self, value: np.ndarray) -> np.ndarray:
        spread = np.linalg.norm([self.set_point, self.severity, self.drift, self.noise])
        return np.log(value / self.typical) / spread


@dataclass(frozen=True)
class Drug:
    """Given when `lab` is worrying; its usual dose moves that lab's logarithm by `peak` at most."""

    lab: str
    worrying: int  # +1 if high values prompt the drug, -1 if low ones do
    peak: float
    onset: float
    wear_off: float
    doses: tuple[float, ...] = ()  # from least to most; empty if no dose is recorded

    @property
    def usual_dose(self) -> float | None:
        return self.doses[len(self.doses) // 2] if self.doses else None

    def effect(self, hours: np.ndarray) -> np.ndarray:
        """The change in the lab's logarithm, some hours after one unit of the drug."""
        ratio = self.onset / self.wear_off
        height = (1 - ratio) * ratio ** (ratio / (1 - ratio))
        since = np.maximum(hours, 0)
        shape = (np.exp(-since / self.wear_off) - np.exp(-since / self.onset)) / height
        return self.peak * shape / (self.usual_dose or 1)


LABS = {
    "glucose": Lab(150, 0, 0.90, 0.28, 0.18, 0.12, 0.06, per_decade=0.02),  # mg/dL
    "potassium": Lab(3.9, 2, 0.70, 0.11, 0.03, 0.05, 0.025),  # mmol/L
    "lactate": Lab(2.0, 2, 0.55, 0.30, 0.42, 0.15, 0.08),  # mmol/L
    "wbc": Lab(12, 1, 0.55, 0.35, 0.25, 0.10, 0.05),  # 1000/uL
    "creatinine": Lab(1.1, 2, 0.60, 0.35, 0.22, 0.08, 0.04, per_decade=0.05, if_male=0.2),  # mg/dL
    "hemoglobin": Lab(10.2, 1, 0.55, 0.14, -0.06, 0.04, 0.025, if_male=0.08),  # g/dL
    "sodium": Lab(139, 0, 0.65, 0.022, 0.004, 0.012, 0.008),  # mmol/L
}
DRUGS = {
    "insulin": Drug("glucose", +1, -0.18, 1.0, 7.0, doses=(2, 4, 6, 8, 10)),
    "potassium chloride": Drug("potassium", -1, 0.06, 1.5, 9.0, doses=(10, 20, 30)),
    "fluid bolus": Drug("lactate", +1, -0.20, 1.0, 8.0),
    "antibiotic": Drug("wbc", +1, -0.10, 5.0, 12.0),
    "pantoprazole": Drug("hemoglobin", -1, 0.0, 1.0, 8.0),
}


@dataclass(frozen=True)
class _Record:
    untreated: dict[str, np.ndarray]  # [N, T] log values for each lab, with measurement noise
    measured: dict[str, np.ndarray]  # [N, T] for each lab, NaN where not measured
    doses: dict[str, np.ndarray]  # [N, T] for each drug


def simulate(subjects: Subjects = 1_500, seed: Seed = 0, gamma: Gamma = 2.0) -> Tables:
    """Stays timed in hours. The larger `gamma`, the more drugs go to those with worrying labs."""
    check_options(subjects, seed, gamma)
    rng = np.random.default_rng(seed)
    age = rng.normal(63, 15, subjects).clip(18, 95).round()
    male = rng.random(subjects) < 0.55
    people = subjects_table(subjects, 0.15, age=age, sex=np.where(male, "male", "female"))
    drawn = _blood_draws(rng, subjects)
    record = _treat(rng, _untreated_labs(rng, age, male), drawn, gamma)

    branching = drawn & np.isin(drawn.cumsum(axis=1), BRANCHING_STEPS) & in_test(people)[:, None]
    starts = Starts(*np.nonzero(branching))
    plans: dict[str, list[Dose]] = {}
    outcomes = [_follow(record, starts, NO_TREATMENT, "untreated", [])]
    for code, drug in DRUGS.items():
        for when, delay in (("now", 0), ("later", LATER)):
            name = f"{code} {when}"
            plans[name] = [Dose(code, delay, drug.usual_dose)]
            outcomes.append(_follow(record, starts, name, f"drug {when}", plans[name]))

    hours = np.arange(LONGEST_STAY)
    without_dose = [code for code, drug in DRUGS.items() if not drug.doses]
    return Tables(
        events=events_table(hours, record.measured).lazy(),
        conditions=conditions_table(hours, record.doses, without_dose).lazy(),
        subjects=people.lazy(),
        counterfactuals=pl.concat(outcomes).lazy(),
        plans=plans_table(plans).lazy(),
    )


def _blood_draws(rng: np.random.Generator, count: int) -> np.ndarray:
    """The hours [N, T] at which anything is measured: from admission on, 1 to 12 hours apart."""
    gaps = np.ceil(rng.gamma(2.0, 2.2, (count, LONGEST_STAY))).clip(1, 12).astype(int)
    hours = gaps.cumsum(axis=1) - gaps
    stay, draw = np.nonzero(hours < rng.integers(48, LONGEST_STAY + 1, (count, 1)))
    drawn = np.zeros((count, LONGEST_STAY), dtype=bool)
    drawn[stay, hours[stay, draw]] = True
    return drawn


def _untreated_labs(
    rng: np.random.Generator, age: np.ndarray, male: np.ndarray
) -> dict[str, np.ndarray]:
    hourly = np.ones((len(age), LONGEST_STAY + HORIZONS.max()))
    decades = (age[:, None] - 63) / 10
    recovery = 0.6 * np.exp(-np.arange(hourly.shape[1]) / 36) - 0.2
    severity = drifting(rng, hourly, memory=60) + recovery + 0.1 * decades
    return {
        name: np.log(lab.typical)
        + lab.per_decade * decades
        + lab.if_male * (male[:, None] - 0.5)
        + lab.set_point * rng.standard_normal((len(age), 1))
        + lab.severity * severity
        + lab.drift * drifting(rng, hourly, memory=10)
        + lab.noise * rng.standard_normal(hourly.shape)
        for name, lab in LABS.items()
    }


def _treat(
    rng: np.random.Generator, untreated: dict[str, np.ndarray], drawn: np.ndarray, gamma: float
) -> _Record:
    """Walk through the hours: measure, then prescribe from the latest measured values alone."""
    count = len(drawn)
    measured = {name: np.full(drawn.shape, np.nan) for name in LABS}
    doses = {code: np.zeros(drawn.shape) for code in DRUGS}
    latest = {name: np.full(count, float(lab.typical)) for name, lab in LABS.items()}
    for hour in range(LONGEST_STAY):
        logs = {name: values[:, hour].copy() for name, values in untreated.items()}
        for code, drug in DRUGS.items():
            logs[drug.lab] += doses[code] @ drug.effect(hour - np.arange(LONGEST_STAY))

        ordered = rng.random((len(LABS), count)) < [[lab.measured_share] for lab in LABS.values()]
        ordered[0] |= ~ordered.any(axis=0)  # a draw always measures something
        for (name, lab), taken in zip(LABS.items(), ordered & drawn[:, hour], strict=True):
            result = np.exp(logs[name][taken]).round(lab.decimals)
            measured[name][taken, hour] = latest[name][taken] = result

        for code, drug in DRUGS.items():
            concern = gamma * drug.worrying * LABS[drug.lab].unusualness(latest[drug.lab])
            doses[code][:, hour] = drawn[:, hour] * _prescribe(rng, drug, concern)
    return _Record(untreated, measured, doses)


def _prescribe(rng: np.random.Generator, drug: Drug, concern: np.ndarray) -> np.ndarray:
    """Doses [N], or 0. More concern makes the drug likelier, and its dose larger."""
    given = rng.random(len(concern)) < expit(concern - 1.5).clip(*CHANCE_RANGE)
    amounts = np.array(drug.doses or (1,))
    return given * amounts[rng.binomial(len(amounts) - 1, expit(concern / 4 - 0.2))]


def _follow(
    record: _Record, starts: Starts, plan: str, task: str, doses: Sequence[Dose]
) -> pl.DataFrame:
    times = starts.times[:, None] + HORIZONS
    logs = {name: grid[starts.subjects[:, None], times] for name, grid in record.untreated.items()}
    hours = np.arange(LONGEST_STAY)
    for code, drug in DRUGS.items():
        earlier = record.doses[code][starts.subjects] * (hours < starts.times[:, None])
        logs[drug.lab] += np.einsum("mt,mht->mh", earlier, drug.effect(times[..., None] - hours))
    for dose in doses:
        drug = DRUGS[dose.code]
        logs[drug.lab] += (dose.value or 1) * drug.effect(HORIZONS - dose.delay)
    values = {name: np.exp(logs[name]).round(lab.decimals) for name, lab in LABS.items()}
    return starts.outcomes(plan, task, times, values)
