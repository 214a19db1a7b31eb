"""What setting some features would do to a later one, allowing for measured confounding.

Two estimates are made from the same regressions. The g-formula is precise, but rests on the
model of the target. Its doubly robust correction holds if either that model or the model of who
gets treated is right. The correction is applied as far as it stands out from its own noise, and
the interval is always the doubly robust one. Shapes: N patients, T targets.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from clef.seqcf.design import Design
from clef.seqcf.logistic import Logistic, Term, basis, fit_logistic, most_related, sigmoid
from clef.seqcf.ratios import Z95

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


class Stage:
    """The features set in one period, and a model of who has those values anyway."""

    def __init__(self, design: Design, settings: Mapping[int, int], known: list[int]) -> None:
        self.settings, self.known = settings, known
        self.period = design.nodes[next(iter(settings))].period
        values, self._main = design.values, design.main(known)
        self.complied = (values[:, list(settings)] == list(settings.values())).all(1).astype(float)
        self.propensity = self.model_of(design, self.complied)
        logit = self.propensity.logit(values)
        self.chance = sigmoid(logit)
        # The propensity joins as a last column: it carries every confounder that it has seen.
        self._score = (logit - logit.mean()).astype(values.dtype)
        self._design = design

    def model_of(self, design: Design, treated: np.ndarray) -> Logistic:
        fewer = min(treated.sum(), len(treated) - treated.sum())
        room = int(np.clip(fewer / EVENTS_PER_TERM, 3, MOST_CONFOUNDERS))
        keep = most_related(design.values, treated, self._main, room)
        return fit_logistic(design.values, treated, self.known, keep)

    def regress(self, target: np.ndarray) -> tuple[Logistic, np.ndarray, np.ndarray]:
        """A model of the target [N], with its terms as observed and as set."""
        values = np.vstack([self._design.values.T, self._score]).T
        score = values.shape[1] - 1
        events = min(target.sum(), len(target) - target.sum())
        room = int(np.clip(events / EVENTS_PER_TERM, 3, FEW_CONFOUNDERS))
        keep: list[Term] = [(column,) for column in (*self.settings, score)]
        keep += self.propensity.strongest(room)
        model = fit_logistic(values, target, [*self.known, *self.settings, score], keep)
        observed = basis(values, model.terms)
        values[:, list(self.settings)] = list(self.settings.values())
        return model, observed, basis(values, model.terms)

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

    Features of the same period count as confounders, unless they are among `affected`.
    """

    def __init__(
        self, design: Design, settings: Mapping[int, int], affected: Collection[int] = ()
    ) -> None:
        self.design = design
        self.stages = []
        for period in sorted({design.nodes[column].period for column in settings}):
            now = {c: value for c, value in settings.items() if design.nodes[c].period == period}
            caused = [c for c in affected if design.nodes[c].period == period]
            self.stages.append(Stage(design, now, design.known_by(period, [*now, *caused])))

    def effect(self, target: int, population: "Population") -> Estimate:
        """The change in a column's rate."""
        stages = [stage for stage in self.stages if target not in (*stage.known, *stage.settings)]
        return effect(stages, self.design.values[:, target].astype(float), population)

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


def effect(stages: list[Stage], target: np.ndarray, population: Population) -> Estimate:
    """The change in a target's mean, by regressing backward from the last stage to the first."""
    fits, pseudo = [], target
    for stage in reversed(stages):
        model, observed, changed = stage.regress(pseudo)
        fits.append(_Fit(model, observed, changed, pseudo))
        pseudo = sigmoid(changed @ model.weights)
    fits.reverse()
    weights = population.weights
    plain, plain_influence = _one_step(fits, weights, [np.zeros_like(weights)] * len(fits))
    robust, influence = _one_step(fits, weights, _corrections(stages, population))
    gap, noise = robust - plain, np.sum((influence - plain_influence) ** 2)
    trust = max(0.0, 1 - noise / gap**2) if gap else 0.0  # James and Stein's positive part
    wider = max(influence, plain_influence, key=np.linalg.norm)
    return Estimate(plain + trust * gap, robust, wider)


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
