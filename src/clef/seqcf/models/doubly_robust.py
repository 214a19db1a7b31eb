"""The effect of a treatment regimen on a later feature, adjusted for measured confounding.

The estimate has three parts: the indirect effect through the graph's mediators, the direct
effect, and a doubly robust correction, which is valid if either the outcome regression or the
propensity model is right. The last two are noisy, so each is shrunk towards zero according to its
standard error. The interval is always the doubly robust one, which assumes least.
Shapes: N patients.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clef.seqcf.models.contrast import Risk, blended_variance
from clef.seqcf.models.design import Design
from clef.seqcf.models.evidence import propensity_floor
from clef.seqcf.models.logistic import sigmoid
from clef.seqcf.models.propensity import OutcomeRegression, TreatmentStage


@dataclass(frozen=True, eq=False)
class Influence:
    values: np.ndarray  # [N] the influence function; its norm is the standard error
    expected_squares: np.ndarray  # [N] what the outcome regression expects their squares to be

    def risk(
        self, estimate: float, effective_size: float, among: np.ndarray | slice = slice(None)
    ) -> Risk:
        """A risk whose error is the influence of some of the patients [N]."""
        observed, expected = (self.values[among] ** 2).sum(), self.expected_squares[among].sum()
        return Risk(float(estimate), float(blended_variance(observed, expected)), effective_size)

    def scaled(self, factor: float) -> "Influence":
        return Influence(self.values * factor, self.expected_squares * factor**2)

    def plus(self, other: np.ndarray) -> "Influence":
        total = self.values + other
        return Influence(total, np.maximum(self.expected_squares + total**2 - self.values**2, 0))


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    robust: float  # the doubly robust estimate, on which the interval is built
    influence: Influence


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

    def stages_before(self, target: int) -> list[TreatmentStage]:
        return [s for s in self.stages if target not in (*s.confounders, *s.settings)]

    def effect(self, target: int, population: "Population") -> Estimate:
        """The change in a column's rate."""
        stages = self.stages_before(target)
        nodes = self.design.nodes
        mediators = [
            column
            for column in self.affected
            if nodes[column].period <= nodes[target].period and nodes[column].role != "intervention"
        ]
        mediators = [column for column in mediators if column != target and len(stages) == 1]
        return effect(stages, self.design.values[:, target].astype(float), population, mediators)

    def null_effects(self, targets: list[int], population: "Population") -> Iterator[Estimate]:
        """For later columns that the graph lets no treatment reach: zero, with the data's error."""
        weights = corrections(self.stages, population)
        for column, residuals in zip(targets, self.stages[0].residuals(targets).T, strict=True):
            own = weights[len(self.stages_before(column)) - 1]
            observed = self.design.values[:, column]
            fitted = np.clip(observed - residuals, observed.mean() / 10, 1)
            influence = Influence(own * residuals, own**2 * fitted * (1 - fitted))
            yield Estimate(0.0, float(own @ residuals), influence)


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
    robust, influence = _one_step(fits, weights, corrections(stages, population))
    value = plug_in + _shrunk(robust - plug_in, influence.values - plug_in_influence.values)
    if mediators:
        direct, direct_influence = _one_step(
            [stages[0].regress(target, mediators)], weights, uncorrected
        )
        total, own = plug_in_influence.values, direct_influence.values
        share = np.clip(total @ own / max(own @ own, 1e-30), 0, 1)
        value -= share * (direct - _shrunk(direct, own))
    return Estimate(
        value, robust, max(influence, plug_in_influence, key=lambda each: each.values @ each.values)
    )


def _shrunk(estimate: float, influence: np.ndarray) -> float:
    """Positive-part James-Stein shrinkage: zero within one standard error, little far beyond."""
    variance = float(influence @ influence)
    return estimate - variance / estimate if estimate**2 > variance else 0.0


def corrections(stages: list[TreatmentStage], population: Population) -> list[np.ndarray]:
    """Each stage's inverse-propensity weights [N] on its residuals, truncated where extreme.

    They are positive for the patients treated as set, and make those resemble the others.
    """
    adherent = propensity = np.ones_like(population.weights)
    found = []
    for stage in stages:
        adherent, propensity = adherent * stage.adherent, propensity * stage.propensity
        imbalance = adherent * population.expected - propensity * population.weights
        found.append(imbalance / np.maximum(propensity, propensity_floor(adherent.mean())))
    return found


def _one_step(
    fits: list[OutcomeRegression], weights: np.ndarray, corrections: list[np.ndarray]
) -> tuple[float, Influence]:
    """An estimate and its influence, which includes the error of every regression."""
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
    influence = influence + weights * (individual - mean)
    # Only the last regression has a 0/1 target, whose variance the model knows.
    others = influence - carried * (fit.target - factual)
    expected_squares = others**2 + carried**2 * factual * (1 - factual)
    return float(mean + corrected), Influence(influence, expected_squares)
