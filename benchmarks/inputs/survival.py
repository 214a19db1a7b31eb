"""Cohorts followed in continuous time, with the true risk under each strategy of a trial.

They share nothing with the estimator: no hazard is logistic, the outcome's rises with time, and
the drug's effect differs between patients. Sicker patients are treated and censored more often.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import ndtr

from clef.seqcf import Study

HORIZON = 365
STUDY = Study(
    index=["enrolled"],
    outcome=["death"],
    end=["last seen"],
    competing=["moved"],
    taxonomy={"immutable": ["Diabetes"], "controllable": ["Shock"], "intervention": ["Drug"]},
)


class World(NamedTuple):
    grace: float
    hazard_ratio: float  # of the drug; its square for those with diabetes
    curved: bool = False  # both extremes of age are frail, and so is diabetes in men alone
    shock: bool = False  # may strike in the grace period, and then prompts the drug
    competing: bool = False
    whole_days: bool = False


WORLDS = {
    "at-once": World(0, 0.75),
    "curved": World(0, 1.2, curved=True),
    "immortal": World(90, 1.0, whole_days=True),
    "worsening": World(30, 0.75, shock=True),
    "competing": World(30, 0.75, shock=True, competing=True),
}


class Patients:
    """Everything about some patients but their treatment. Each time is in days."""

    def __init__(self, world: World, count: int, seed: int) -> None:
        self.world, self.rng = world, np.random.default_rng(seed)
        rng = self.rng
        self.age = rng.normal(62, 12, count).clip(20, 95).round()
        self.male, self.diabetes = rng.random((2, count)) < [[0.5], [0.3]]
        self.noise = rng.normal(size=count)
        decades = (self.age - 62) / 10
        if world.curved:
            self.frailty = 0.8 * np.abs(decades) + 1.0 * self.diabetes * self.male - 0.9
        else:
            self.frailty = 0.4 * decades + 0.7 * self.diabetes + 0.2 * self.male - 0.3
        shock = rng.exponential(100, count) * np.exp(-0.5 * self.frailty)
        self.shock = np.where(world.shock & (shock < world.grace), shock, np.inf)
        self.death_draw, self.start_draw = rng.exponential(size=(2, count))
        moved = rng.exponential(400, count) * np.exp(0.5 * self.frailty)
        self.moved = moved if world.competing else np.full(count, np.inf)

    def usual_start(self, treated: float) -> np.ndarray:
        """When each would start if still alive, so that a share `treated` do so in the grace."""

        def start(level: float) -> np.ndarray:
            if not self.world.grace:
                at_once = np.exp(-self.start_draw) < ndtr(level + 0.6 * self.frailty)
                return np.where(at_once, 0, np.inf)
            rate = np.exp(level + 0.8 * self.frailty) / self.world.grace
            return _first_event(self.start_draw, rate, [(self.shock, 4.0)])

        return start(brentq(lambda x: (start(x) <= self.world.grace).mean() - treated, -12, 6))

    def death(self, start: np.ndarray) -> np.ndarray:
        shape, ratio = 1.3, self.world.hazard_ratio ** (1 + self.diabetes)
        changes = [((self.shock / HORIZON) ** shape, 3.0), ((start / HORIZON) ** shape, ratio)]
        rate = 0.3 * np.exp(self.frailty)
        return HORIZON * _first_event(self.death_draw, rate, changes) ** (1 / shape)


def _first_event(draw: np.ndarray, rate: np.ndarray, changes: list[tuple]) -> np.ndarray:
    """When a hazard, which each change multiplies from its time on, adds up to the draw."""
    times = np.array([time for time, _ in changes])
    factors = np.array([np.broadcast_to(factor, draw.shape) for _, factor in changes])
    event = draw / rate
    for order in times.argsort(0):
        time, factor = (np.choose(order, each) for each in (times, factors))
        later = event > time
        event[later] = time[later] + (event[later] - time[later]) / factor[later]
    return event


def records(world: World, count: int, treated: float, seed: int) -> tuple[pl.DataFrame, ...]:
    """The events and the subjects."""
    people = Patients(world, count, seed)
    # Drugs outside the grace period would make the untreated strategy depend on usual care.
    start = people.usual_start(treated)
    start = np.where(start <= world.grace, np.ceil(start) if world.whole_days else start, np.inf)
    death = people.death(start)
    lost = people.rng.exponential(1500, count) * np.exp(-0.7 * people.frailty)
    if world.whole_days:
        death, lost = np.ceil(death), np.ceil(lost)
    last_seen = np.minimum(lost, 2 * HORIZON)
    leaves = np.minimum.reduce([death, last_seen, people.moved])
    times = {
        "Diabetes": np.where(people.diabetes, -100.0, np.inf),
        "enrolled": np.zeros(count),
        "Shock": people.shock,
        "Drug": np.where(start < leaves, start, np.inf),
        "death": death,
        "last seen": last_seen,
        "moved": people.moved,
    }
    ids = np.arange(count)
    events = pl.concat(
        pl.DataFrame({"subject_id": ids, "time": time, "code": code}).filter(time <= leaves)
        for code, time in times.items()
    )
    sex = np.where(people.male, "male", "female")
    subjects = {"subject_id": ids, "age": people.age, "sex": sex, "height": 170 + 9 * people.noise}
    return events, pl.DataFrame(subjects)


@cache
def true_difference(world: World, treated: float, count: int = 400_000) -> float:
    """Under the first strategy, each patient takes the start of a random treated one."""
    people = Patients(world, count, 10**6)
    usual = people.usual_start(treated)
    start = people.rng.choice(usual[usual <= world.grace], count)
    deaths = (people.death(each) for each in (start, np.full(count, np.inf)))
    with_drug, without = ((death <= np.minimum(HORIZON, people.moved)).mean() for death in deaths)
    return with_drug - without
