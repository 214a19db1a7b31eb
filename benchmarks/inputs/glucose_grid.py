"""The ICU simulator's glucose and insulin, on the regular grid that the g-formula's tools need.

Every subject is measured every four hours, and has the usual dose or none. Shapes: N subjects.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.special import expit

from clef_recipes.simulators import icu
from clef_recipes.simulators.simulation import conditions_table, drifting, events_table

STEP, CHECKS, DOSE = 4, 8, 6.0
HOURS = STEP * np.arange(CHECKS + 1)
GLUCOSE, INSULIN = icu.LABS["glucose"], icu.DRUGS["insulin"]


def untreated_logs(rng: np.random.Generator, count: int) -> np.ndarray:
    """[N, CHECKS + 1]"""
    gaps = np.full((count, len(HOURS)), STEP)
    return (
        np.log(GLUCOSE.typical)
        + GLUCOSE.set_point * rng.standard_normal((count, 1))
        + GLUCOSE.severity * drifting(rng, gaps, memory=60)
        + GLUCOSE.drift * drifting(rng, gaps, memory=10)
        + GLUCOSE.noise * rng.standard_normal(gaps.shape)
    )


def treated(
    logs: np.ndarray, gives: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The measurements and doses [N, CHECKS + 1], when each dose is decided on the last value."""
    logs, doses = logs.copy(), np.zeros(logs.shape)
    for check, hour in enumerate(HOURS[:-1]):
        doses[:, check] = DOSE * gives(np.exp(logs[:, check]).round())
        logs += doses[:, [check]] * INSULIN.effect(HOURS - hour)
    return np.exp(logs).round(), doses


def usual_care(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)

    def gives(glucose: np.ndarray) -> np.ndarray:
        chance = expit(2 * GLUCOSE.unusualness(glucose) - 0.5).clip(*icu.CHANCE_RANGE)
        return rng.random(count) < chance

    return treated(untreated_logs(rng, count), gives)


def true_mean(first: np.ndarray, threshold: float) -> float:
    """The last measurement's mean under a rule, for subjects with these first ones [N]."""
    logs = untreated_logs(np.random.default_rng(0), 200 * len(first))
    # Jointly normal, so moving each along its regression on the first value conditions on it.
    slopes = np.cov(logs.T)[0] / logs[:, 0].var(ddof=1)
    logs += (np.log(np.tile(first, 200)) - logs[:, 0])[:, None] * slopes
    return float(treated(logs, lambda glucose: glucose > threshold)[0][:, -1].mean())


def tables(glucose: np.ndarray, doses: np.ndarray) -> dict[str, pl.DataFrame]:
    return {
        "events": events_table(HOURS, {"glucose": glucose}),
        "conditions": conditions_table(HOURS, {"insulin": doses}),
    }
