"""Each feature's probability given what came before it, and how a change spreads through them.

Shapes: N patients, M cases (a patient under some settings), K draws of the noise.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from clef.seqcf.cohort.table import HISTORY, Cohort
from clef.seqcf.models.dependency import Graph, declared_pairs, learn_graph
from clef.seqcf.models.design import Design
from clef.seqcf.models.effects import FEW_CONFOUNDERS
from clef.seqcf.models.logistic import Logistic, Term, fit_logistic, most_related, sigmoid

UNSET = -1
World = dict[int, np.ndarray]  # the columns that may differ from the factual, each [M, K]


@dataclass(frozen=True, eq=False)
class Mechanisms:
    """A graph with a model for each of its nodes. A model is fitted when first needed."""

    design: Design  # of the filled cohort
    graph: Graph
    models: dict[int, Logistic] = field(default_factory=dict)

    @classmethod
    def learn(cls, cohort: Cohort) -> "Mechanisms":
        design = Design.of(cohort.filled())
        return cls(design, learn_graph(cohort, design))

    def model(self, column: int) -> Logistic:
        if column not in self.models:
            self.models[column] = self._fit(column)
        return self.models[column]

    @cached_property
    def reach(self) -> dict[int, frozenset[int]]:
        """The descendants of each intervention."""
        index, nodes = self.design.index, self.design.nodes
        return {
            column: frozenset(index[name] for name in self.graph.descendants(nodes[column].name))
            for column in self.design.with_role("intervention")
        }

    @cached_property
    def accounts_for(self) -> np.ndarray:
        """1 where an intervention (row) can explain a change to a feature (column)."""
        design, cohort = self.design, self.design.cohort
        table = np.zeros((len(self.reach), len(design.nodes)), np.float32)
        for row, (column, descendants) in zip(table, self.reach.items(), strict=True):
            drug = design.nodes[column]
            # The paper lets a pathway act within its own period too.
            targets = (
                cohort.find(c, drug.period) for c in cohort.study.pathways.get(drug.concept, ())
            )
            direct = [design.index[target.name] for target in targets if target]
            row[
                [column, *descendants, *(c for c in direct if (column, c) not in self.forbidden)]
            ] = 1
        return table[:, : design.outcome]

    @cached_property
    def movable(self) -> list[int]:
        """What a search may change by propagation: never a chronic code, and never context."""
        reached = set().union(*self.reach.values())
        changeable = self.design.with_role("controllable", "intervention")
        return self.in_order(reached.intersection(changeable))

    def in_order(self, columns: set[int]) -> list[int]:
        return [c for name in self.graph.order if (c := self.design.index[name]) in columns]

    @cached_property
    def forbidden(self) -> set[tuple[int, int]]:
        cohort, index = self.design.cohort, self.design.index
        pairs = declared_pairs(cohort, cohort.study.graph.forbid)
        return {(index[source.name], index[target.name]) for source, target in pairs}

    def _fit(self, column: int) -> Logistic:
        design = self.design
        name, values = design.nodes[column].name, design.values
        causes = [
            design.index[p] for p in self.graph.parents(name, "forced", "pathway", "adjusted")
        ]
        if column == design.outcome:
            causes = design.with_role("intervention", "controllable")
        keep: list[Term] = [(cause,) for cause in causes]
        # Whatever decides who is treated stays in, whether or not it has an edge.
        drugs = [cause for cause in causes if cause in self.reach]
        if drugs:
            baseline = design.main(design.known_by(HISTORY, [column]))
            keep += most_related(values, values[:, drugs].sum(1), baseline, FEW_CONFOUNDERS)
        return fit_logistic(values, values[:, column].astype(float), design.before(column), keep)


class Propagation:
    """The paper's operator for some patients [N, D], with the noise shared by both arms.

    A feature is 1 when its noise lies under its probability. The factual value says which side
    the noise is on, so a feature whose probability stays put keeps its value.
    """

    def __init__(
        self, mechanisms: Mechanisms, values: np.ndarray, models: Mapping[int, Logistic]
    ) -> None:
        """`models` holds the columns that may move, in causal order."""
        self.mechanisms, self.values, self.models = mechanisms, values, models
        self._logits: dict[Logistic, np.ndarray] = {}

    def run(
        self,
        rows: np.ndarray,
        settings: Mapping[int, np.ndarray],
        noise: Callable[[int], np.ndarray] | None = None,
    ) -> World:
        """Apply settings ([M] each: 0, 1 or UNSET) to the patients in `rows` [M].

        `noise` gives uniform draws [K] or [M, K] for a column. Without it, the world holds each
        feature's chance of being 1, as if the features moved independently.
        """
        world: World = {}
        acted = {}
        for column, setting in settings.items():
            factual = self.values[rows, column]
            acted[column] = (setting != UNSET) & (setting != factual)
            if acted[column].any():
                world[column] = np.where(acted[column], setting, factual)[:, None]
        for column, model in self.models.items():
            free = np.zeros(len(rows), bool)
            for cause, changed in acted.items():
                if cause in world and column in self.mechanisms.reach[cause]:
                    free |= changed
            if column in settings:
                free &= settings[column] == UNSET
            if free.any():
                factual = self.values[rows, column, None]
                chance = _chance(factual, *self.probabilities(model, column, rows, world))
                moved = chance if noise is None else noise(column) < chance
                world[column] = np.where(free[:, None], moved, world.get(column, factual))
        return world

    def probabilities(
        self, model: Logistic, column: int, rows: np.ndarray, world: World
    ) -> tuple[np.ndarray, np.ndarray]:
        """A column's probability in fact [M, 1] and in this world [M, K]."""
        if model not in self._logits:
            self._logits[model] = model.logit(self.values).astype(np.float32)
        factual = changed = self._logits[model][rows, None]
        moved = {c for c in world if (c, column) not in self.mechanisms.forbidden}
        for term, weight in zip(model.terms, model.weights.astype(np.float32), strict=True):
            if not moved.isdisjoint(term):
                before = after = weight
                for factor in term:
                    cells = self.values[rows, factor, None]
                    before, after = (
                        before * cells,
                        after * (world[factor] if factor in moved else cells),
                    )
                changed = changed + (after - before)
        return sigmoid(factual), sigmoid(changed)


def _chance(factual: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The chance of a 1 at the new probability, given the value seen at the old one."""
    lost = np.maximum(before - after, 0) / np.maximum(before, 1e-7)
    gained = np.maximum(after - before, 0) / np.maximum(1 - before, 1e-7)
    return np.where(factual == 1, 1 - lost, gained)
