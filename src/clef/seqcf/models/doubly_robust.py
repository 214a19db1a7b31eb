"""The effect of a treatment regimen on a later feature, adjusted for measured confounding.

The estimate has three parts: the indirect effect through the graph's mediators, the direct
effect, and a doubly robust correction, which is valid if either the outcome regression or the
propensity model is right. The last two are noisy, so each is shrunk towards zero according to its
standard error. The interval is always the doubly robust one, which assumes least.
Shapes: N patients.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clef.seqcf.models.design import Design
from clef.seqcf.models.logistic import sigmoid
from clef.seqcf.models.propensity import OutcomeRegression, TreatmentStage
from clef.seqcf.models.relative_risk import Z95

MIN_PROPENSITY = 0.01  # below this, a patient has no comparable treated patient (positivity)


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    robust: float  # the doubly robust estimate, on which the interval is centred
    influence: np.ndarray  # [N] the influence function; its norm is the standard error

    def interval(self) -> tuple[float, float]:
        margin = Z95 * float(np.linalg.norm(self.influence))
        return min(self.robust - margin, self.value), max(self.robust + margin, self.value)


class Regimen:
    """Features set in one or more periods, for a population of the design's patients.

    The other features of a period count as confounders of what is set in it, unless `descendants`
    lists them among its descendants.
    """

    def __init__(
        self,
        design: Design,
        settings: Mapping[int, int],
        descendants: Mapping[int, Collection[int]],
    ) -> None:
        self.design = design
        self.affected = sorted({column for cause in settings for column in descendants[cause]})
        self.stages = []
        for period in sorted({design.nodes[column].period for column in settings}):
            now = {c: value for c, value in settings.items() if design.nodes[c].period == period}
            caused = [
                c for cause in now for c in descendants[cause] if design.nodes[c].period == period
            ]
            self.stages.append(
                TreatmentStage(design, now, design.known_by(period, [*now, *caused]))
            )

    def effect(self, target: int, population: "Population") -> Estimate:
        """The change in a column's rate."""
        stages = [
            stage for stage in self.stages if target not in (*stage.confounders, *stage.settings)
        ]
        nodes = self.design.nodes
        mediators = [
            column
            for column in self.affected
            if nodes[column].period <= nodes[target].period and nodes[column].role != "intervention"
        ]
        mediators = [column for column in mediators if column != target and len(stages) == 1]
        return effect(stages, self.design.values[:, target].astype(float), population, mediators)

    def null_effects(self, targets: list[int], population: "Population") -> list[Estimate]:
        """For columns that the treatment can't reach: zero, with an interval from the data."""
        estimates = {}
        for count in range(len(self.stages), 0, -1):
            stage = self.stages[count - 1]
            later = [c for c in targets if c not in estimates and c not in stage.confounders]
            weights = _corrections(self.stages[:count], population)[-1]
            for column, residuals in zip(later, self.stages[0].residuals(later).T, strict=True):
                estimates[column] = Estimate(0.0, float(weights @ residuals), weights * residuals)
        return [estimates.get(column, Estimate(0.0, 0.0, np.zeros(0))) for column in targets]


@dataclass(frozen=True, eq=False)
class Population:
    """The target population of an effect, as weights [N] that sum to 1.

    Where membership depends on the first stage's own treatment, `expected` holds the weights
    to be expected from the confounders alone. Otherwise the two are equal.
    """

    weights: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, chosen: np.ndarray) -> "Population":
        return cls(chosen / chosen.sum(), chosen / chosen.sum())


def effect(
    stages: list[TreatmentStage],
    target: np.ndarray,
    population: Population,
    mediators: Sequence[int] = (),
) -> Estimate:
    """The change in a target's mean, by regressing backward from the last stage to the first."""
    fits: list[OutcomeRegression] = []
    pseudo_outcome = target
    for stage in reversed(stages):
        fits.insert(0, stage.regress(pseudo_outcome))
        pseudo_outcome = sigmoid(fits[0].changed @ fits[0].model.weights)
    weights = population.weights
    uncorrected = [np.zeros_like(weights)] * len(fits)
    plug_in, plug_in_influence = _one_step(fits, weights, uncorrected)
    robust, influence = _one_step(fits, weights, _corrections(stages, population))
    value = plug_in + _shrunk(robust - plug_in, influence - plug_in_influence)
    if mediators:
        direct, direct_influence = _one_step(
            [stages[0].regress(target, mediators)], weights, uncorrected
        )
        share = np.clip(
            plug_in_influence @ direct_influence / max(direct_influence @ direct_influence, 1e-30),
            0,
            1,
        )
        value -= share * (direct - _shrunk(direct, direct_influence))
    return Estimate(value, robust, max(influence, plug_in_influence, key=np.linalg.norm))


def _shrunk(estimate: float, influence: np.ndarray) -> float:
    """Positive-part James-Stein shrinkage: zero within one standard error, little far beyond."""
    variance = float(influence @ influence)
    return estimate - variance / estimate if estimate**2 > variance else 0.0


def _corrections(stages: list[TreatmentStage], population: Population) -> list[np.ndarray]:
    """Each stage's inverse-propensity weights [N] on its residuals, truncated where extreme."""
    adherent = propensity = np.ones_like(population.weights)
    corrections = []
    for stage in stages:
        adherent, propensity = adherent * stage.adherent, propensity * stage.propensity
        imbalance = adherent * population.expected - propensity * population.weights
        corrections.append(imbalance / np.maximum(propensity, MIN_PROPENSITY))
    return corrections


def _one_step(
    fits: list[OutcomeRegression], weights: np.ndarray, corrections: list[np.ndarray]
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
