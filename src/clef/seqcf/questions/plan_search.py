"""The search for each patient's best plans.

A beam search scores plans with the structural model, which is quick. Each candidate is then
simulated over draws of the shared noise and scored by the outcome model, so a plan must lower
the risk by both. Shapes: A interventions, M plans, K draws.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.special import ndtri

from clef.seqcf.cohort.study import PERIODS
from clef.seqcf.models.outcome_model import predict_risk
from clef.seqcf.models.propagation import UNSET, Propagation, World
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.plausibility import violates_coherence, violates_plausibility

if TYPE_CHECKING:
    from lightgbm import Booster

BEAM, DRAWS = 3, 32
MIN_RISK_REDUCTION = 0.02  # the share of a patient's risk that each intervention must remove


class PlanSearch:
    """A plan is a patient's row number with a mask [A] of the interventions to give."""

    def __init__(self, structural_model: StructuralModel, values: np.ndarray) -> None:
        self.structural_model, self.values, self.design = (
            structural_model,
            values,
            structural_model.design,
        )
        self.options = list(structural_model.descendants)
        models = {column: structural_model.model(column) for column in structural_model.modifiable}
        self.propagation = Propagation(structural_model, values, models)
        outcome = structural_model.model(self.design.outcome)
        direct = [
            len(term) == 1 and term[0] in structural_model.descendants for term in outcome.terms
        ]
        # A drug's direct effect guides the search only if it is significant among all those tried.
        bonferroni_z = ndtri(1 - 0.025 / len(self.options))
        self.adjusted_outcome = outcome.without(direct & (outcome.z_scores < bonferroni_z))

    def candidates(self, count: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` plans for each patient, grown one intervention at a time."""
        concepts = np.array([self.design.nodes[column].concept for column in self.options])
        same_drug = concepts[:, None] == concepts
        propensities = [
            self.structural_model.model(c).probability(self.values) for c in self.options
        ]
        allowed = (self.values[:, self.options] == 0) & self.structural_model.supported
        allowed &= np.column_stack(propensities) > self.design.cohort.study.epsilon

        rows, given = np.arange(len(self.values)), np.zeros_like(allowed)
        gain, kept = np.zeros(len(rows)), []
        for size in range(1, min(most, len(set(concepts))) + 1):
            parent, option = np.nonzero(allowed[rows] & ~(given @ same_drug))
            rows, given, floor = rows[parent], given[parent], gain[parent] + MIN_RISK_REDUCTION
            given[np.arange(len(rows)), option] = True
            first = _distinct(rows, given)[0]
            rows, given, floor = rows[first], given[first], floor[first]
            world = self._run(rows, given)
            before, after = self.propagation.probabilities(
                self.adjusted_outcome, self.design.outcome, rows, world
            )
            gain = (1 - after / np.maximum(before, 1e-7))[:, 0]
            good = np.flatnonzero(gain > floor)
            kept.append((rows[good], given[good], gain[good] - size * MIN_RISK_REDUCTION))
            beam = good[_best_of_each(rows[good], gain[good], BEAM)]
            rows, given, gain = rows[beam], given[beam], gain[beam]
        rows, given, score = map(np.concatenate, zip(*kept, strict=True))
        best = _best_of_each(rows, score, count)
        return rows[best], given[best]

    def evaluate(
        self, rows: np.ndarray, given: np.ndarray, risk_model: "Booster", count: int
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Each patient's best plans, and for each the likeliest row in which it helps."""
        plan, chance, after = self._counterfactual_rows(rows, given)
        before, risk = self.values[rows[plan]], predict_risk(risk_model, self.values)[rows]
        shift = risk[plan] - predict_risk(risk_model, after) if len(plan) else np.zeros(0)
        expected = np.bincount(plan, chance * shift, len(rows))
        violated = violates_coherence(self.structural_model, before, after) | violates_plausibility(
            self.structural_model, before, after
        )
        score = expected - MIN_RISK_REDUCTION * risk * given.sum(1)
        helps = np.flatnonzero(
            ~violated.any(1) & (shift > MIN_RISK_REDUCTION * risk[plan]) & (score[plan] > 0)
        )
        shown = helps[_best_of_each(plan[helps], chance[helps] + 1e-3 * shift[helps], 1)]
        shown = shown[_best_of_each(rows[plan[shown]], score[plan[shown]], count)]
        best, changed = plan[shown], before[shown] != after[shown]
        table = pl.DataFrame(
            {
                "patient": rows[best],
                "plan": pl.Series([self._name(mask) for mask in given[best]], dtype=pl.String),
                "changes": self._changes(changed, given[best], after[shown]),
                "risk": risk[best],
                "counterfactual_risk": risk[best] - shift[shown],
                "predictive_shift": shift[shown],
                "expected_shift": expected[best],
                "chance": chance[shown],
                "plausible": ~violated[shown].any(1),
                "actionable": changed[:, self.options].any(1),
                "sparsity": changed.sum(1),
            }
        )
        rank = pl.int_range(1, pl.len() + 1).over("patient").alias("rank")
        return table.select(rank, pl.all()), after[shown]

    def _counterfactual_rows(self, rows: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
        """The distinct rows that the plans lead to: whose plan, how likely, and the row."""
        world = self._run(rows, given, draws=True)
        cells = np.zeros((len(rows), DRAWS, len(world)), bool)
        for index, column in enumerate(world.values()):
            cells[:, :, index] = column
        plan = np.arange(len(rows)).repeat(DRAWS)
        drawn = cells.reshape(len(plan), len(world))
        first, times = _distinct(plan, drawn)
        after = np.ascontiguousarray(self.values)[rows[plan[first]]]
        after[:, list(world)] = drawn[first]
        return plan[first], times / DRAWS, after

    def _run(self, rows: np.ndarray, given: np.ndarray, draws: bool = False) -> World:
        masks = np.where(given, 1, UNSET).astype(np.int8).T
        settings = dict(zip(self.options, masks, strict=True))
        return self.propagation.run(rows, settings, _stratified_noise if draws else None)

    def _name(self, mask: np.ndarray) -> str:
        drugs = (self.design.nodes[self.options[index]] for index in np.flatnonzero(mask))
        return " + ".join(f"{drug.concept}@{PERIODS[drug.period]}" for drug in drugs)

    def _changes(self, changed: np.ndarray, given: np.ndarray, after: np.ndarray) -> pl.Series:
        propagated = changed.copy()
        propagated[:, self.options] &= ~given
        listed = [
            "; ".join(f"{self.design.nodes[c].name}={row[c]:.0f}" for c in np.flatnonzero(moved))
            for moved, row in zip(propagated, after, strict=True)
        ]
        return pl.Series(listed, dtype=pl.String)


@cache
def _stratified_noise(column: int) -> np.ndarray:
    """Evenly spread draws [K], the same for every patient, so a plan never depends on the batch."""
    return (np.random.default_rng(column).permutation(DRAWS) + 0.5) / DRAWS


def _distinct(groups: np.ndarray, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct pair of a group [M] and a mask [M, any] first occurs, and how often."""
    keys = np.hstack([groups.astype(">u4")[:, None].view(np.uint8), np.packbits(bits, axis=1)])
    whole = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
    return np.unique(whole, return_index=True, return_counts=True)[1:]


def _best_of_each(groups: np.ndarray, score: np.ndarray, count: int) -> np.ndarray:
    """The positions of each group's highest scores, group by group and best first."""
    order = np.lexsort((-score, groups))
    place = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[place < count]
