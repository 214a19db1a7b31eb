"""One what-if for some patients: the change in each column's rate, and the evidence for it.

The patients asked about may be of another cohort. The evidence always comes from the fitted one.
Shapes: N fitted patients, M patients asked about, D columns.
"""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from clef.seqcf.cohort.subgroups import Criterion, selected
from clef.seqcf.cohort.table import Cohort, Feature
from clef.seqcf.models.contrast import Contrast, Interval
from clef.seqcf.models.design import Design
from clef.seqcf.models.doubly_robust import Estimate, Population, Regimen, corrections
from clef.seqcf.models.evidence import (
    EVIDENCE_SCHEMA,
    FEWEST_PATIENTS,
    Arm,
    Balance,
    Evidence,
    effective_size,
    propensity_floor,
)
from clef.seqcf.models.propagation import Propagation
from clef.seqcf.models.propensity import fit_propensity
from clef.seqcf.models.relative_risk import Z95
from clef.seqcf.models.structural import StructuralModel

log = logging.getLogger(__name__)

MODEL_DRAWS = 60
ROUNDING = 1e-6  # of the single-precision design
SET, UNCHANGED = "set", "unchanged"  # the verdicts of rows that need no estimate
Row = dict[str, Any]


class Scenario:
    def __init__(
        self,
        structural_model: StructuralModel,
        cohort: Cohort,
        settings: dict[int, int],
        criteria: list[Criterion],
        design: Design | None = None,
    ) -> None:
        self.structural_model, self.design = structural_model, design or structural_model.design
        self.cohort, self.settings, self.criteria = cohort, settings, criteria
        self.chosen = selected(cohort, criteria)
        self.is_fitted_cohort = cohort.frame.equals(self.design.cohort.frame)
        everyone = self.design.values if self.is_fitted_cohort else self.design.encode(cohort)
        self.values = everyone[self.chosen]  # [M, D]
        self.differs = ~self._adherent(self.values, self.design.outcome)
        reached = (structural_model.descendants[column] for column in settings)
        self.affected = set().union(*reached) - set(settings)

    def among_measured(self, measured: Feature) -> "Scenario":
        """The same question, for the patients who have a result of one lab."""
        design = self.design.among(self.design.values[:, self.design.index[measured.name]] == 1)
        cohort = self.cohort.take((self.cohort.frame[measured.name] == 1).arg_true())
        return Scenario(self.structural_model, cohort, self.settings, self.criteria, design)

    @property
    def method(self) -> str:
        if not self.differs.any():
            return "none"
        return "propagation" if self._later_criteria else "doubly robust"

    def warn_of_later_criteria(self) -> None:
        if self.method == "propagation":
            log.warning(
                "%s comes after the intervention, so the answer relies on the fitted models of "
                "each feature being right, and is not doubly robust.",
                " and ".join(criterion.column for criterion in self._later_criteria),
            )

    @cached_property
    def without_comparable(self) -> int:
        """How many of the patients whose treatment would change have nobody comparable."""
        adherent = self._adherent(self.design.values, self.design.outcome)
        if not (self.differs.any() and adherent.any()):
            return int(self.differs.sum())
        models = (stage.propensity_model for stage in self._regimen.stages)
        propensity = np.prod([model.probability(self.values) for model in models], 0)
        return int((self.differs & (propensity < propensity_floor(adherent.mean()))).sum())

    def rows(self, columns: list[int]) -> Iterator[Row]:
        """Each column's rates, their difference with its interval, and the evidence."""
        needs_estimate = [
            column
            for column in columns
            if column not in self.settings
            and self._is_later(column)
            and not self._is_spared(column)
        ]
        evidence = {column: self._evidence(column) for column in needs_estimate}
        is_group = len(self.values) >= FEWEST_PATIENTS
        changes = self._changes([c for c in evidence if is_group and not evidence[c].shortfall])
        for column in columns:
            cells = self.values[:, column]
            factual, row = _mean(cells), dict.fromkeys(EVIDENCE_SCHEMA)
            change = changes.get(column)
            if column in evidence:
                # The whole change comes from the patients whose treatment differs.
                reference = float(cells[self.differs].sum()) / max(len(cells), 1)
                row = evidence[column].row(change, reference)
                if not (is_group or row["caution"]):
                    row["caution"] = f"too few patients were chosen ({len(cells)})"
            elif factual is not None:
                row["verdict"] = SET if column in self.settings else UNCHANGED
                change = (self.settings.get(column, factual) - factual,) * 3
            row |= {"factual": factual, "crude_as_asked": _mean(cells[~self.differs])}
            row["crude_others"] = _mean(cells[self.differs])
            if change and factual is not None:
                row |= dict(zip(("difference", "lower", "upper"), change, strict=True))
                row["counterfactual"] = factual + change[0]
            yield row

    def _changes(self, columns: list[int]) -> dict[int, Interval]:
        if not columns:
            return {}
        if self._later_criteria:
            found = {column: self._propagated.get(column, (0.0, 0.0, 0.0)) for column in columns}
        else:
            regimen, population = self._regimen, self._population
            unaffected = [column for column in columns if column not in self.affected]
            nulls = zip(unaffected, regimen.null_effects(unaffected, population), strict=True)
            found = {column: self._interval(column, estimate) for column, estimate in nulls}
            for column in self.affected.intersection(columns):
                found[column] = self._interval(column, regimen.effect(column, population))
        return {column: self._possible(column, change) for column, change in found.items()}

    def _possible(self, column: int, change: Interval) -> Interval:
        """No rate can leave 0..1. Other patients' own rate says little of the expected change."""
        factual = self.values[:, column].mean(dtype=float)
        value, lower, upper = (float(x) if abs(x) > ROUNDING else 0.0 for x in change)
        value = float(np.clip(value, -factual, 1 - factual)) + 0.0
        if self.is_fitted_cohort:
            lower, upper = max(lower, -factual), min(upper, 1 - factual)
        return value, min(lower, value), max(upper, value)

    def _interval(self, column: int, estimate: Estimate) -> Interval:
        """Compare what the patients whose treatment differs would have had with what they had."""
        adherent = self._adherent(self.design.values, column)
        others = self._population.weights * ~adherent
        share, weights = others.sum(), self._weights(column)
        had = others @ self.design.values[:, column] / share
        influence = estimate.influence.scaled(1 / share)
        _, lower, upper = Contrast(
            influence.risk(
                had + estimate.robust / share, effective_size(weights[adherent]), adherent
            ),
            influence.risk(had, effective_size(others), ~adherent),
        ).difference()
        return estimate.value, share * lower, share * upper

    def _evidence(self, column: int) -> Evidence:
        adherent, eligible = self._adherent(self.design.values, column), self._eligible
        arms = [adherent & eligible, ~adherent & eligible]
        if not any(self.settings.values()):
            arms.reverse()
        target = self.design.values[:, column]
        counted = Evidence(Arm.of(arms[0], target), Arm.of(arms[1], target))
        if counted.shortfall or not len(self.values):  # too few to fit any model to
            return counted
        weights, stages = self._weights(column), len(self._regimen.stages_before(column))
        return Evidence(
            Arm.of(arms[0], target, weights),
            Arm.of(arms[1], target, weights),
            max(filter(None, self._balances[:stages]), default=None),
            self.without_comparable / int(self.differs.sum()),
        )

    @cached_property
    def _balances(self) -> list[Balance | None]:
        """At each stage, among the patients who were treated as asked until then."""
        found, before = [], self._population.expected
        for stage in self._regimen.stages:
            floor = propensity_floor(stage.adherent.mean())
            after = before * stage.adherent / np.maximum(stage.propensity, floor)
            as_set, others = after * (1 - stage.propensity), before * (1 - stage.adherent)
            found.append(stage.balance(as_set, others) if as_set.any() and others.any() else None)
            before = after
        return found

    def _adherent(self, values: np.ndarray, column: int) -> np.ndarray:
        """The rows that were treated as asked in the periods before a column."""
        earlier = {c: value for c, value in self.settings.items() if self._follows(column, c)}
        return (values[:, list(earlier)] == list(earlier.values())).all(1)

    def _weights(self, column: int) -> np.ndarray:
        return np.abs(self._corrections[len(self._regimen.stages_before(column)) - 1])

    def _is_spared(self, column: int) -> bool:
        """Whether every patient asked about was already treated as asked before a column."""
        return len(self.values) > 0 and bool(self._adherent(self.values, column).all())

    def _is_later(self, column: int) -> bool:
        return any(self._follows(column, cause) for cause in self.settings)

    def _follows(self, column: int, cause: int) -> bool:
        """Whether a column comes after the period in which `cause` is set, or is caused in it."""
        nodes, descendants = self.design.nodes, self.structural_model.descendants
        period = nodes[cause].period
        return nodes[column].period > period or any(
            column in descendants[c] for c in self.settings if nodes[c].period == period
        )

    @cached_property
    def _regimen(self) -> Regimen:
        return Regimen(self.design, self.settings, self.structural_model.descendants)

    @cached_property
    def _corrections(self) -> list[np.ndarray]:
        return corrections(self._regimen.stages, self._population)

    @cached_property
    def _later_criteria(self) -> list[Criterion]:
        index = self.design.index
        return [c for c in self.criteria if c.column in index and self._is_later(index[c.column])]

    @cached_property
    def _treatment_criteria(self) -> list[Criterion]:
        on_settings = (c for c in self.criteria if self.design.index.get(c.column) in self.settings)
        return [criterion for criterion in on_settings if criterion not in self._later_criteria]

    @cached_property
    def _eligible(self) -> np.ndarray:
        """The fitted patients [N] who meet the criteria that precede the treatment."""
        others = (*self._later_criteria, *self._treatment_criteria)
        return selected(self.design.cohort, (c for c in self.criteria if c not in others))

    @cached_property
    def _population(self) -> Population:
        """The fitted cohort, weighted to stand for the chosen patients."""
        design, first = self.design, self._regimen.stages[0]
        if self._later_criteria:
            return Population.of(self._eligible)
        if not self.is_fitted_cohort:
            columns = [*first.confounders, *first.settings], first.confounders
            return Population(*map(self._transport_weights, columns))
        if not self._treatment_criteria:
            return Population.of(self.chosen)
        treated = selected(design.cohort, self._treatment_criteria).astype(float)
        model = fit_propensity(design, design.values, treated, first.confounders)
        expected = model.probability(design.values) * self._eligible
        return Population(self.chosen / self.chosen.sum(), expected / expected.sum())

    def _transport_weights(self, columns: list[int]) -> np.ndarray:
        """Odds weights that make the fitted cohort resemble the chosen one in these columns."""
        fitted = self.design.values
        selection = np.repeat([0.0, 1.0], [len(fitted), len(self.values)])
        model = fit_propensity(self.design, np.vstack([fitted, self.values]), selection, columns)
        odds = np.exp(model.logit(fitted))
        return odds / odds.sum()

    @cached_property
    def _propagated(self) -> dict[int, Interval]:
        """Propagate the settings patient by patient, under many draws of the fitted models."""
        rng, rows = np.random.default_rng(0), np.arange(len(self.values))
        affected = self.structural_model.in_order(self.affected)
        settings = {column: np.full(len(rows), value) for column, value in self.settings.items()}
        differences = np.zeros((MODEL_DRAWS, len(affected)))
        for draw in differences:
            models = {
                column: self.structural_model.model(column).sampled(rng) for column in affected
            }
            propagation = Propagation(self.structural_model, self.values, models)
            world = propagation.run(rows, settings, lambda _: rng.random((len(rows), 1)))
            draw[:] = [
                (world[c][:, 0] - self.values[:, c]).mean() if c in world else 0 for c in affected
            ]
        centres, margins = differences.mean(0), Z95 * differences.std(0, ddof=1)
        bounds = zip(centres, centres - margins, centres + margins, strict=True)
        return dict(zip(affected, bounds, strict=True))


def _mean(cells: np.ndarray) -> float | None:
    return float(cells.mean(dtype=float)) if len(cells) else None
