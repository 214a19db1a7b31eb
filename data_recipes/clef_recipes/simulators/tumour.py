"""Lung tumours under chemotherapy and radiotherapy (Geng et al. 2017), with true counterfactuals.

Shapes: N patients, D days, M starts of a plan.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit, ndtr, ndtri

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
    events_table,
    in_test,
    plans_table,
    subjects_table,
)

Amount = np.ndarray | float

DAYS = 60
LONG_HORIZON = 6
POLICY_WINDOW = 15
NOISE = 0.01
CELLS_PER_CM3 = 5.8e8
SMALLEST_DIAMETER = 0.3
DEATH_DIAMETER = 13.0
DEATH_VOLUME = np.pi / 6 * DEATH_DIAMETER**3
CAPACITY = np.pi / 6 * 30.0**3
CHEMOTHERAPY, RADIOTHERAPY = "chemotherapy", "radiotherapy"
DOSES = {CHEMOTHERAPY: 5.0, RADIOTHERAPY: 2.0}

# Stages I, II, IIIA, IIIB and IV: weight, then mu, sigma and the top of the first diameter.
STAGES = np.array(
    [
        [1432, 1.72, 4.70, 5.0],
        [128, 1.96, 1.63, 13.0],
        [1306, 1.91, 9.40, 13.0],
        [7248, 2.76, 6.87, 13.0],
        [12840, 3.86, 8.82, 13.0],
    ]
)
DAILY_CHOICES = {
    NO_TREATMENT: (),
    CHEMOTHERAPY: (CHEMOTHERAPY,),
    RADIOTHERAPY: (RADIOTHERAPY,),
    "both": (CHEMOTHERAPY, RADIOTHERAPY),
}


@dataclass(frozen=True)
class Tumours:
    """Each tumour's hidden rates [N]: of growth, and of response to each treatment."""

    rho: np.ndarray
    alpha: np.ndarray
    beta_c: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, types: np.ndarray) -> "Tumours":
        alpha, rho = np.zeros((2, len(types)))
        while (redraw := (alpha <= 0) | (rho <= 0)).any():
            shared, own = rng.standard_normal((2, redraw.sum()))
            alpha[redraw] = 0.0398 + 0.168 * shared
            rho[redraw] = 7e-5 + 7.23e-3 * (0.87 * shared + np.sqrt(1 - 0.87**2) * own)
        beta_c = rng.normal(0.028, 0.0007, len(types))
        return cls(rho, alpha + 0.00398 * (types == 1), beta_c + 0.0028 * (types == 3))

    def take(self, rows: np.ndarray) -> "Tumours":
        return Tumours(self.rho[rows], self.alpha[rows], self.beta_c[rows])

    def grow(self, volume: np.ndarray, drug: np.ndarray, gray: Amount, noise: Amount) -> np.ndarray:
        """Tomorrow's volume, given today's drug concentration and radiation dose."""
        growth = self.rho * np.log(CAPACITY / np.maximum(volume, 1e-30))
        killed = self.beta_c * drug + self.alpha * (gray + gray**2 / 10)
        return volume * np.maximum(1 + growth - killed + noise, 0)


@dataclass(frozen=True)
class _Record:
    tumours: Tumours
    noise: np.ndarray  # [N, D + LONG_HORIZON], on the step from each day to the next
    volume: np.ndarray  # [N, D], NaN after death or recovery
    doses: dict[str, np.ndarray]  # [N, D] for each code
    leftover: np.ndarray  # [N, D], the drug concentration before that day's dose


def simulate(subjects: Subjects = 12_000, seed: Seed = 0, gamma: Gamma = 0.0) -> Tables:
    """Daily tumour volumes. The larger `gamma`, the more treatment favours large tumours."""
    check_options(subjects, seed, gamma)
    rng = np.random.default_rng(seed)
    types = rng.integers(1, 4, subjects)
    record = _treat(rng, Tumours.draw(rng, types), gamma)
    people = subjects_table(subjects, 1 / 12, patient_type=np.char.add("type ", types.astype(str)))

    followed_up = ~np.isnan(record.volume[:, 1:]) & in_test(people)[:, None]
    starts = Starts(*np.nonzero(followed_up))
    plans, outcomes = {}, []
    for name, doses, task, horizon, branching in _questions(record, starts):
        plans[name] = doses
        volume = _follow(record, branching, doses, horizon)
        times = branching.times[:, None] + horizon
        outcomes.append(branching.outcomes(name, task, times, {"volume": volume[:, None]}))
    return Tables(
        events=events_table(np.arange(DAYS), {"volume": record.volume}).lazy(),
        conditions=conditions_table(np.arange(DAYS), record.doses).lazy(),
        subjects=people.lazy(),
        counterfactuals=pl.concat(outcomes).lazy(),
        plans=plans_table(plans).lazy(),
    )


def _first_volumes(rng: np.random.Generator, count: int) -> np.ndarray:
    weights = STAGES[:, 0] / STAGES[:, 0].sum()
    _, mu, sigma, top = STAGES[rng.choice(len(STAGES), count, p=weights)].T
    low, high = (ndtr((np.log(bound) - mu) / sigma) for bound in (SMALLEST_DIAMETER, top))
    return np.pi / 6 * np.exp(mu + sigma * ndtri(rng.uniform(low, high))) ** 3


def _treat(rng: np.random.Generator, tumours: Tumours, gamma: float) -> _Record:
    count = len(tumours.rho)
    noise = rng.normal(0, NOISE, (count, DAYS + LONG_HORIZON))
    volume, diameter = np.full((2, count, DAYS), np.nan)
    volume[:, 0] = _first_volumes(rng, count)
    doses = {code: np.zeros((count, DAYS)) for code in DOSES}
    leftover = np.zeros((count, DAYS))
    in_care = np.ones(count, dtype=bool)
    for day in range(DAYS - 1):
        diameter[:, day] = np.cbrt(volume[:, day] * 6 / np.pi)
        recent = diameter[:, max(0, day + 1 - POLICY_WINDOW) : day + 1].mean(axis=1)
        chance = expit(gamma * (recent / DEATH_DIAMETER - 0.5))
        for code, dose in DOSES.items():
            doses[code][:, day] = dose * (in_care & (rng.random(count) < chance))

        drug = leftover[:, day] + doses[CHEMOTHERAPY][:, day]
        leftover[:, day + 1] = drug / 2
        grown = tumours.grow(volume[:, day], drug, doses[RADIOTHERAPY][:, day], noise[:, day])
        recovered = rng.random(count) < np.exp(-CELLS_PER_CM3 * grown)
        measured = np.where(recovered, 0, np.minimum(grown, DEATH_VOLUME))
        volume[in_care, day + 1] = measured[in_care]
        in_care &= ~recovered & (grown < DEATH_VOLUME)
    return _Record(tumours, noise, volume, doses, leftover)


def _questions(
    record: _Record, starts: Starts
) -> Iterator[tuple[str, list[Dose], str | None, int, Starts]]:
    """Each plan's name, doses, task and horizon, and the starts at which it is asked."""
    yield NO_TREATMENT, [], None, LONG_HORIZON, starts
    for choice, codes in DAILY_CHOICES.items():
        today = [Dose(code, 0, DOSES[code]) for code in codes]
        yield choice, today, "one step", 1, starts

        # As published, a six-step plan keeps the first day's factual choice and adds one treatment.
        chosen = starts.take(_received(record, starts, today))
        for code, delay in product(DOSES, range(1, LONG_HORIZON)):
            doses = [*today, Dose(code, delay, DOSES[code])]
            yield f"{choice} now, {code} at +{delay}", doses, "six steps", LONG_HORIZON, chosen


def _dose_on(doses: Sequence[Dose], code: str, delay: int) -> float:
    return sum(DOSES[code] for dose in doses if (dose.code, dose.delay) == (code, delay))


def _received(record: _Record, starts: Starts, doses: Sequence[Dose]) -> np.ndarray:
    """Whether the plan's first day is what the patient really had, at each start [M]."""
    at = starts.subjects, starts.times
    return np.all([record.doses[code][at] == _dose_on(doses, code, 0) for code in DOSES], axis=0)


def _follow(record: _Record, starts: Starts, doses: Sequence[Dose], horizon: int) -> np.ndarray:
    """The volume [M] some days into a plan. As published, death does not end a branch."""
    patient, day = starts.subjects, starts.times
    tumours = record.tumours.take(patient)
    volume, drug = record.volume[patient, day], record.leftover[patient, day]
    for delay in range(horizon):
        drug = drug + _dose_on(doses, CHEMOTHERAPY, delay)
        gray = _dose_on(doses, RADIOTHERAPY, delay)
        volume = tumours.grow(volume, drug, gray, record.noise[patient, day + delay])
        if delay == 0:
            factual = record.volume[patient, day + 1]
            volume = np.where(_received(record, starts, doses), factual, volume)
        drug = drug / 2
    return volume
