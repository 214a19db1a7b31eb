"""The cumulative risk under a strategy, by cloning, censoring and weighting, made doubly robust.

Every patient begins in both strategies, and leaves one when their treatment departs from it. Those
who remain are weighted by the inverse of their chance of remaining. Beside that weight, each spell
carries a mass: its share of the patients who would still be free of the outcome under the strategy.
The outcome model moves the mass, and the weighted patients correct it at every step. A patient's
accumulated risk is then their influence on the estimate, which gives intervals with no bootstrap.
Shapes: N patients, S spells, K steps, T reported times.
"""

from dataclasses import dataclass, field

import numpy as np

from clef.seqcf.models.contrast import Contrast, Risk, blended_variance
from clef.seqcf.models.evidence import effective_size, propensity_floor
from clef.seqcf.trials.hazards import Hazards
from clef.seqcf.trials.participants import Ending
from clef.seqcf.trials.spells import NEVER, Spells

LEAST_UNCENSORED = 0.05  # the chance of staying for one step, below which weights are truncated


class _State:
    """The patients of one strategy who are waiting, or who have started. All arrays are [S]."""

    def __init__(self, spells: Spells, started: bool) -> None:
        self.spells, self.started = spells, int(started)
        self.weight = np.zeros(len(spells.first)) if started else (spells.first == 0).astype(float)
        self.mass = self.weight.copy()
        self.risk, self.final_weight = np.zeros((2, len(self.mass)))
        # The outcomes' own noise as it fell, and the variance that the model expected of it.
        self._noise, self._expected_noise = np.zeros((2, len(self.mass)))

    @property
    def unseen_variance(self) -> float:
        return float(self._expected_noise.sum() - self._noise @ self._noise)

    @property
    def reached_horizon(self) -> np.ndarray:
        return self.final_weight * (self.spells.ending == Ending.HORIZON)

    def follow(self, hazards: Hazards, leaving: np.ndarray, censoring: np.ndarray | None) -> None:
        """One step, at whose end the spells `leaving` (positions) are over."""
        spells, ending = self.spells, self.spells.ending[leaving]
        exposed = self.weight.copy()
        exposed[leaving] *= spells.last_exposure[leaving]
        before = self.mass.copy()
        for kind in hazards.endings.keys() - {Ending.CENSORED}:
            events, relative = leaving[ending == kind], hazards.endings[kind][self.started]
            if not (observed := self.weight[events].sum()):
                continue
            # The weighted Breslow estimate, with the weights scaled to the mass that they stand for
            at_risk = exposed @ relative
            hazard = np.minimum(relative * (observed / at_risk), 1)
            scale = max(before @ relative, 0) / at_risk
            residual = -scale * exposed * hazard
            residual[events] += scale * self.weight[events]
            change = before * hazard + residual
            self.mass -= change
            if kind == Ending.OUTCOME:
                self.risk += change
                spared = 1 - hazard
                self._noise = self._noise * spared + residual
                added = scale**2 * self.weight * exposed * hazard
                self._expected_noise = (self._expected_noise * spared + added) * spared

        over = leaving[ending != Ending.CENSORED]
        renewed = over[spells.is_followed_by_another[over]]
        self.final_weight[over] = self.weight[over]
        self.final_weight[renewed] = 0
        if censoring is not None:
            self.weight /= np.maximum(1 - censoring[self.started], LEAST_UNCENSORED)
        # A new spell takes over the patient's weight. Any other mass stays, since the model may
        # move it only by what was known when it arose.
        self.weight[renewed + 1] = self.mass[renewed + 1] = self.weight[renewed]
        self.mass[renewed] -= self.weight[renewed]
        self.weight[leaving] = 0


@dataclass(eq=False)
class Comparison:
    """The two strategies' risks, and the weights behind them."""

    at_starts: np.ndarray  # [2, 2, S] unadjusted and adjusted weights, of starters and of the rest
    contrasts: list[Contrast] = field(default_factory=list)  # [T]
    final_weights: list[np.ndarray] = field(default_factory=list)  # [N] in each strategy
    extrapolated: float = 0.0


def compare_strategies(spells: Spells, hazards: Hazards, reported: np.ndarray) -> Comparison:
    waiting, started, untreated = (_State(spells, each) for each in (False, True, False))
    strategies = (waiting, started), (untreated,)
    found = Comparison(np.zeros((2, 2, len(spells.first))))
    schedule, by_last = start_schedule(spells), np.argsort(spells.last, kind="stable")
    leaving = np.split(by_last, np.searchsorted(spells.last[by_last], np.arange(1, spells.steps)))
    found.contrasts.append(_contrast(spells, strategies))
    for step in range(spells.steps):
        if schedule[step]:
            _decide(step, schedule[step], hazards, (waiting, started, untreated), found)
        censoring = _censoring(spells, hazards, step, leaving[step])
        for state in (waiting, started, untreated):
            if state.weight.any():
                state.follow(hazards, leaving[step], censoring)
        if spells.grid[step + 1] in reported:
            found.contrasts.append(_contrast(spells, strategies))
    found.final_weights = [
        np.bincount(spells.patient, state.final_weight) for state in (started, untreated)
    ]
    found.extrapolated /= max(found.at_starts[1].sum() / 2, 1e-300)
    return found


def start_schedule(spells: Spells) -> np.ndarray:
    """The chance [K] of starting at each step under the strategy, for a patient still waiting.

    Starts are spread over the grace period as they are in the records, by Kaplan and Meier's
    estimate, and everyone has started by the end.
    """
    steps, until = spells.steps, np.minimum(spells.start, spells.last) + 1
    at_risk = np.cumsum(
        np.bincount(spells.first, None, steps + 1) - np.bincount(until, None, steps + 1)
    )
    starts = np.bincount(spells.start[spells.start < NEVER], minlength=steps)
    hazard = starts / np.maximum(at_risk[:-1], 1)
    density = hazard * np.append(1, np.cumprod(1 - hazard)[:-1])
    return density / np.maximum(np.cumsum(density[::-1])[::-1], 1e-300)


def _decide(
    step: int, chance: float, hazards: Hazards, states: tuple[_State, ...], found: Comparison
) -> None:
    """Under the first strategy, each waiting patient starts at this step with this `chance`."""
    (waiting, started, untreated), spells = states, hazards.spells
    rows = np.flatnonzero((spells.first <= step) & (np.minimum(spells.start, spells.last) >= step))
    starts, propensity = spells.start[rows] == step, hazards.propensity(step, rows)
    floor, other_floor = propensity_floor(starts.mean()), propensity_floor(1 - starts.mean())
    if_started = starts / np.maximum(propensity, floor)
    if_not = ~starts / np.maximum(1 - propensity, other_floor)

    due = waiting.weight[rows] * chance
    found.at_starts[0][:, rows] += starts, ~starts * starts.sum() / max((~starts).sum(), 1)
    found.at_starts[1][:, rows] += due * if_started, due * if_not
    found.extrapolated += due @ ((propensity < floor) | (1 - propensity < other_floor))

    started.weight[rows] = due * if_started
    waiting.weight[rows] *= (1 - chance) * if_not
    untreated.weight[rows] *= if_not
    started.mass += chance * waiting.mass
    waiting.mass *= 1 - chance


def _censoring(
    spells: Spells, hazards: Hazards, step: int, leaving: np.ndarray
) -> np.ndarray | None:
    """The chance [2, S] of being censored in this step, for those with no other ending in it."""
    ending = spells.ending[leaving]
    if not (censored := (ending == Ending.CENSORED).sum()):
        return None
    at_risk = (spells.first <= step) & (spells.last >= step)
    at_risk[leaving[(ending == Ending.OUTCOME) | (ending == Ending.COMPETING)]] = False
    relative = hazards.endings[Ending.CENSORED]
    return relative * (censored / (at_risk @ np.where(spells.start <= step, *relative[::-1])))


def _contrast(spells: Spells, strategies: tuple[tuple[_State, ...], ...]) -> Contrast:
    risks, influences, count = [], [], spells.patients
    for states in strategies:
        own = np.bincount(spells.patient, sum(state.risk for state in states))
        influences.append((own - own.mean()) / count)
        observed = float(influences[-1] @ influences[-1])
        expected = observed + sum(state.unseen_variance for state in states) / count**2
        weights = sum(state.weight + state.final_weight for state in states)
        size = effective_size(np.asarray(weights))
        # However quiet those still followed have been, half an event among them is in doubt.
        followed = np.asarray(sum(state.weight + state.reached_horizon for state in states))
        event_free = sum(state.mass.sum() for state in states) / count
        least = 0.5 * (event_free / max(effective_size(followed), 1)) ** 2
        variance = max(blended_variance(observed, expected), least)
        risks.append(Risk(float(own.mean()), variance, size))
    spread = np.sqrt(risks[0].variance * risks[1].variance)
    correlation = float(np.clip(influences[0] @ influences[1] / max(spread, 1e-300), -1, 1))
    return Contrast(risks[0], risks[1], correlation)
