"""What setting some features would do to a later one, allowing for measured confounding.

The estimate has three parts: what flows through the graph's mediators, what reaches the target
directly, and a doubly robust correction that holds if either the model of the target or the model
of who gets treated is right. The last two are the noisy ones, so each counts as far as it stands
out from its own noise. The interval is always the doubly robust one, which assumes least.
Shapes: N patients, P terms, T targets.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clef.seqcf.models.design import Design
from clef.seqcf.models.logistic import Logistic, Term, basis, fit_logistic, most_related, sigmoid
from clef.seqcf.models.ratios import Z95

RARE = 0.01  # a patient whose like are treated less often has no comparable treated patient
FEW_CONFOUNDERS, MOST_CONFOUNDERS, EVENTS_PER_TERM = 30, 300, 10


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    robust: float  # the doubly robust estimate, on which the interval is centred
    influence: np.ndarray  # [N] each patient's share of its error

    def interval(self) -> tuple[float, float]:
        margin = Z95 * float(np.linalg.norm(self.influence))
        return min(self.robust - margin, self.value), max(self.robust + margin, self.value)


def fit_choice(
    design: Design, values: np.ndarray, chosen: np.ndarray, known: list[int]
) -> Logistic:
    """Who is chosen [N], by as many known columns as the data can bear, and their products."""
    fewer = min(chosen.sum(), len(chosen) - chosen.sum())
    room = int(np.clip(fewer / EVENTS_PER_TERM, 3, MOST_CONFOUNDERS))
    return fit_logistic(
        values, chosen, known, most_related(values, chosen, design.main(known), room)
    )


class Stage:
    """The features set in one period, and a model of who has those values anyway."""

    def __init__(self, design: Design, settings: Mapping[int, int], known: list[int]) -> None:
        self.settings, self.known = settings, known
        self.period = design.nodes[next(iter(settings))].period
        values = design.values
        self.complied = (values[:, list(settings)] == list(settings.values())).all(1).astype(float)
        self.propensity = fit_choice(design, values, self.complied, known)
        logit = self.propensity.logit(values)
        self.chance = sigmoid(logit)
        # The propensity joins as a last column: it carries every confounder that it has seen.
        self._score = (logit - logit.mean()).astype(values.dtype)
        self._design = design

    def regress(self, target: np.ndarray, mediators: Sequence[int] = ()) -> "_Fit":
        """A model of the target [N] on the confounders and the settings."""
        values = np.vstack([self._design.values.T, self._score]).T
        score = values.shape[1] - 1
        events = min(target.sum(), len(target) - target.sum())
        room = int(np.clip(events / EVENTS_PER_TERM, 3, FEW_CONFOUNDERS))
        keep: list[Term] = [(column,) for column in (*self.settings, score)]
        keep += self.propensity.strongest(room)
        model = fit_logistic(values, target, [*self.known, *mediators, *self.settings, score], keep)
        observed = basis(values, model.terms)
        values[:, list(self.settings)] = list(self.settings.values())
        return _Fit(model, observed, basis(values, model.terms), target)

    def residuals(self, targets: list[int]) -> np.ndarray:
        """What is left of many targets [N, T] after a linear fit on the confounders."""
        values = self._design.values
        columns = np.column_stack([basis(values, self.propensity.terms), self.chance])
        columns, wanted = columns.astype(values.dtype), values[:, targets]
        gram = (columns.T @ columns).astype(float) + 1e-2 * np.eye(columns.shape[1])
        return wanted - columns @ np.linalg.solve(gram, columns.T @ wanted).astype(values.dtype)

    def z_scores(self, targets: list[int]) -> np.ndarray:
        """Evidence [T] that complying goes with each target once confounders are allowed for."""
        left, surprise = self.residuals(targets), self.complied - self.chance
        seen, expected = np.stack([surprise**2, self.chance * (1 - self.chance)]) @ left**2
        return surprise @ left / np.sqrt(np.maximum(seen, expected) + 0.25)


class Regimen:
    """Features set in one or more periods, for a population of the design's patients.

    The other features of a period count as confounders of what is set in it, unless `reach`
    lists them among its descendants.
    """

    def __init__(
        self, design: Design, settings: Mapping[int, int], reach: Mapping[int, Collection[int]]
    ) -> None:
        self.design = design
        self.affected = sorted({column for cause in settings for column in reach[cause]})
        self.stages = []
        for period in sorted({design.nodes[column].period for column in settings}):
            now = {c: value for c, value in settings.items() if design.nodes[c].period == period}
            caused = [c for cause in now for c in reach[cause] if design.nodes[c].period == period]
            self.stages.append(Stage(design, now, design.known_by(period, [*now, *caused])))

    def effect(self, target: int, population: "Population") -> Estimate:
        """The change in a column's rate."""
        stages = [stage for stage in self.stages if target not in (*stage.known, *stage.settings)]
        nodes = self.design.nodes
        mediators = [
            column
            for column in self.affected
            if nodes[column].period <= nodes[target].period and nodes[column].role != "intervention"
        ]
        mediators = [column for column in mediators if column != target and len(stages) == 1]
        return effect(stages, self.design.values[:, target].astype(float), population, mediators)

    def screen(self, targets: list[int], population: "Population") -> list[Estimate]:
        """For columns that the graph holds still: no change, and what the data can't rule out."""
        estimates = {}
        for count in range(len(self.stages), 0, -1):
            stage = self.stages[count - 1]
            later = [c for c in targets if c not in estimates and c not in stage.known]
            weights = _corrections(self.stages[:count], population)[-1]
            for column, left in zip(later, self.stages[0].residuals(later).T, strict=True):
                estimates[column] = Estimate(0.0, float(weights @ left), weights * left)
        return [estimates.get(column, Estimate(0.0, 0.0, np.zeros(0))) for column in targets]


@dataclass(frozen=True, eq=False)
class Population:
    """Whom an effect is averaged over, as weights [N] that sum to 1.

    Where the choice depends on the first stage's own features, `expected` holds the weights
    to be expected from the confounders alone. Otherwise the two are equal.
    """

    weights: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, chosen: np.ndarray) -> "Population":
        return cls(chosen / chosen.sum(), chosen / chosen.sum())


def effect(
    stages: list[Stage], target: np.ndarray, population: Population, mediators: Sequence[int] = ()
) -> Estimate:
    """The change in a target's mean, by regressing backward from the last stage to the first."""
    fits: list[_Fit] = []
    pseudo = target
    for stage in reversed(stages):
        fits.insert(0, stage.regress(pseudo))
        pseudo = sigmoid(fits[0].changed @ fits[0].model.weights)
    weights = population.weights
    uncorrected = [np.zeros_like(weights)] * len(fits)
    plain, plain_influence = _one_step(fits, weights, uncorrected)
    robust, influence = _one_step(fits, weights, _corrections(stages, population))
    value = plain + _shrunk(robust - plain, influence - plain_influence)
    if mediators:
        direct, noise = _one_step([stages[0].regress(target, mediators)], weights, uncorrected)
        share = np.clip(plain_influence @ noise / max(noise @ noise, 1e-30), 0, 1)
        value -= share * (direct - _shrunk(direct, noise))
    return Estimate(value, robust, max(influence, plain_influence, key=np.linalg.norm))


def _shrunk(estimate: float, influence: np.ndarray) -> float:
    """James and Stein's positive part: zero within one standard error, and whole far beyond."""
    variance = float(influence @ influence)
    return estimate - variance / estimate if estimate**2 > variance else 0.0


@dataclass(frozen=True, eq=False)
class _Fit:
    model: Logistic
    observed: np.ndarray  # [N, P]
    changed: np.ndarray  # [N, P]
    target: np.ndarray  # [N]


def _corrections(stages: list[Stage], population: Population) -> list[np.ndarray]:
    """Each stage's weights [N] on its residuals. They fade out where nobody is comparable."""
    complied = chance = np.ones_like(population.weights)
    corrections = []
    for stage in stages:
        complied, chance = complied * stage.complied, chance * stage.chance
        surplus = complied * population.expected - chance * population.weights
        corrections.append(surplus / np.maximum(chance, RARE))
    return corrections


def _one_step(
    fits: list[_Fit], weights: np.ndarray, corrections: list[np.ndarray]
) -> tuple[float, np.ndarray]:
    """An estimate and its influence [N], which includes the error of every regression."""
    individual, influence, carried = np.zeros((3, len(weights)))
    corrected = 0.0
    for fit, correction in zip(fits, corrections, strict=True):
        factual = sigmoid(fit.observed @ fit.model.weights)
        changed = sigmoid(fit.changed @ fit.model.weights)
        individual = individual + changed - factual
        corrected += correction @ (fit.target - factual)
        gradient = ((weights + carried) * changed * (1 - changed)) @ fit.changed
        gradient -= ((weights + correction) * factual * (1 - factual)) @ fit.observed
        carried = correction + fit.observed @ (fit.model.covariance @ gradient)
        influence = influence + carried * (fit.target - factual)
    mean = weights @ individual
    return float(mean + corrected), influence + weights * (individual - mean)
