"""Who starts the treatment, has the outcome, or leaves follow-up at each step.

Each is a pooled logistic model with an intercept for every step. Sampling the steps without an
event in proportion to those intercepts cancels them, which leaves a plain logistic regression on a
bounded number of rows. Shapes: S spells, R periods at risk, K steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clef.seqcf.cohort.table import LAST
from clef.seqcf.models.logistic import Logistic, Term, fit_logistic, most_related, sigmoid
from clef.seqcf.models.propensity import EVENTS_PER_TERM, FEW_CONFOUNDERS, MOST_CONFOUNDERS
from clef.seqcf.trials.participants import Ending
from clef.seqcf.trials.spells import NEVER, Spells

# The estimator is doubly robust, so a model's own error matters only in second order. A large
# cohort's models are fitted on this many events, or this share of its size, and twice the controls.
SAMPLED_EVENTS, SAMPLED_SHARE, CONTROLS_PER_EVENT = 8_000, 0.1, 50
FEWEST_EVENTS = 5  # for a model with any covariate
INTERCEPT_ROUNDS = 3
FLAT = Logistic(((),), np.zeros(1), np.ones((1, 1)))


@dataclass(frozen=True, eq=False)
class _AtRisk:
    """Periods [R] at risk of one kind of event, which can only come at a period's last step."""

    spell: np.ndarray
    started: np.ndarray
    first: np.ndarray
    last: np.ndarray
    event: np.ndarray

    def sample(self, relative: np.ndarray, steps: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Periods with the event, and controls, given each period's relative odds [R]."""
        until = self.last + ~self.event  # past the last step that had no event

        def by_step(weights: np.ndarray) -> np.ndarray:
            entering, leaving = (np.bincount(at, weights, steps + 1) for at in (self.first, until))
            return np.cumsum(entering - leaving)[:-1]

        events, controls = np.bincount(self.last, self.event, steps), by_step(np.ones(len(until)))
        informative = (events > 0) & (controls > 0)
        odds = np.where(informative, events / np.maximum(by_step(relative), 1e-12), 0)
        passed = np.append(0, np.cumsum(odds))
        cases = np.flatnonzero(self.event & informative[self.last])
        cases = cases[_evenly(np.ones(len(cases)), most)]
        count = min(controls[informative].sum(), CONTROLS_PER_EVENT * len(cases), 2 * most)
        return cases, _evenly(passed[until] - passed[self.first], round(count), repeat=True)


def _evenly(weights: np.ndarray, count: int, repeat: bool = False) -> np.ndarray:
    """Systematic sampling: positions in proportion to their weights."""
    count = count if repeat else min(count, len(weights))
    return np.searchsorted(
        weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / (count or 1)
    )


class Hazards:
    """`endings` holds each kind's relative hazards [2, S], before and after treatment starts."""

    def __init__(self, spells: Spells) -> None:
        self.spells, self._started = spells, spells.design.outcome
        self.confounders = spells.design.known_by(LAST, [])
        outcome = self._ending_model(Ending.OUTCOME, FEW_CONFOUNDERS)
        # What predicts the outcome is what must be balanced, however weakly it predicts treatment.
        self._prognostic = [t for t in outcome.strongest(FEW_CONFOUNDERS) if self._started not in t]
        self.endings = {Ending.OUTCOME: self._relative(outcome)}
        for kind in (Ending.COMPETING, Ending.CENSORED):
            if (spells.ending == kind).any():
                self.endings[kind] = self._relative(self._ending_model(kind, FEW_CONFOUNDERS))
        # Those treated at once are often chosen on other grounds than those treated later.
        at_once, later = (spells.start == 0).sum(), ((spells.start > 0) & (spells.start < NEVER))
        if min(at_once, later.sum()) >= 3 * EVENTS_PER_TERM:
            self._start_logits = self._start_logit(0, 0), self._start_logit(1, spells.steps)
        else:
            self._start_logits = (self._start_logit(0, spells.steps),) * 2

    def propensity(self, step: int, waiting: np.ndarray) -> np.ndarray:
        """The chance that each of the waiting spells (positions) starts treatment at this step."""
        logit = self._start_logits[step > 0][waiting]
        starts = int((self.spells.start[waiting] == step).sum())
        if starts == len(waiting):
            return np.ones(starts)
        intercept = np.log(starts / np.exp(logit).sum())  # too low, so that Newton's steps rise
        for _ in range(50):
            chance = sigmoid(logit + intercept)
            change = (starts - chance.sum()) / max(chance @ (1 - chance), 1e-9)
            if abs(change) < 1e-3:
                break
            intercept += np.clip(change, -1, 1)
        return chance

    def _start_logit(self, first_step: int, last_step: int) -> np.ndarray:
        spells = self.spells
        first = np.maximum(spells.first, first_step)
        last = np.minimum(np.minimum(spells.start, spells.last), last_step)
        rows = np.flatnonzero(first <= last)
        event = (spells.start == last)[rows]
        at_risk = _AtRisk(rows, np.zeros(len(rows)), first[rows], last[rows], event)
        model = self._fit(at_risk, MOST_CONFOUNDERS, [], self._prognostic)
        return _centred(model.logit(spells.values))

    def _ending_model(self, kind: Ending, most_terms: int) -> Logistic:
        spells, ends = self.spells, self.spells.ending == kind
        waits = np.flatnonzero(spells.first < spells.start)
        starts = np.flatnonzero(spells.start < NEVER)
        at_risk = _AtRisk(
            np.append(waits, starts),
            np.repeat([0, 1], [len(waits), len(starts)]),
            np.append(spells.first[waits], spells.start[starts]),
            np.append(np.minimum(spells.last, spells.start - 1)[waits], spells.last[starts]),
            np.append((ends & (spells.start == NEVER))[waits], ends[starts]),
        )
        return self._fit(at_risk, most_terms, [self._started], [])

    def _fit(
        self, at_risk: _AtRisk, most_terms: int, forced: list[int], wanted: Iterable[Term]
    ) -> Logistic:
        design, relative = self.spells.design, np.ones(len(at_risk.spell))
        linear = design.linear(self.confounders)
        most = max(SAMPLED_EVENTS, round(SAMPLED_SHARE * self.spells.patients))
        for remaining in reversed(range(INTERCEPT_ROUNDS)):
            cases, controls = at_risk.sample(relative, self.spells.steps, most)
            if (fewest := min(len(cases), len(controls))) < FEWEST_EVENTS:
                return FLAT
            periods, target = np.append(cases, controls), np.zeros(len(cases) + len(controls))
            target[: len(cases)] = 1
            # Only the last round searches the splines and the interactions.
            width = design.first_nonlinear if remaining else None
            values = self.spells.values.T[:width].take(at_risk.spell[periods], axis=1).T
            values[:, self._started] = at_risk.started[periods]
            count = int(np.clip(fewest / EVENTS_PER_TERM, 3, most_terms))
            keep = [*((c,) for c in forced), *most_related(values, target, linear, count)]
            if remaining:
                logits = self._logits(fit_logistic(values, target, [], keep))
                relative = np.exp(logits[at_risk.started.astype(int), at_risk.spell])
        keep += list(wanted)[:count]
        return fit_logistic(values, target, [*self.confounders, *forced], keep)

    def _relative(self, model: Logistic) -> np.ndarray:
        return np.exp(self._logits(model))

    def _logits(self, model: Logistic) -> np.ndarray:
        """[2, S] before and after treatment starts."""
        logits = np.zeros((2, len(self.spells.values)))
        for term, weight in zip(model.terms, model.weights, strict=True):
            factors = [column for column in term if column != self._started]
            logits[int(self._started in term) :] += weight * self.spells.values[:, factors].prod(1)
        return _centred(logits)


def _centred(logits: np.ndarray) -> np.ndarray:
    return np.clip(logits - logits.mean(), -20, 20)
