"""The structural causal model: the graph, and each feature's probability given earlier ones."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from clef.seqcf.cohort.study_edges import declared_pairs
from clef.seqcf.cohort.table import HISTORY, Cohort
from clef.seqcf.models.design import Design
from clef.seqcf.models.evidence import Arm, Evidence
from clef.seqcf.models.graph import Graph
from clef.seqcf.models.graph_learning import learn_graph
from clef.seqcf.models.logistic import Logistic, Term, fit_logistic, most_related
from clef.seqcf.models.propensity import FEW_CONFOUNDERS


@dataclass(frozen=True, eq=False)
class StructuralModel:
    """A graph with a model for each of its nodes. A model is fitted when first needed."""

    design: Design  # with chronic codes carried forward
    graph: Graph
    models: dict[int, Logistic] = field(default_factory=dict)

    @classmethod
    def learn(cls, cohort: Cohort) -> "StructuralModel":
        design = Design.of(cohort.carried_forward())
        return cls(design, learn_graph(cohort, design))

    def model(self, column: int) -> Logistic:
        if column not in self.models:
            self.models[column] = self._fit(column)
        return self.models[column]

    @cached_property
    def descendants(self) -> dict[int, frozenset[int]]:
        """The descendants of each intervention."""
        index, nodes = self.design.index, self.design.nodes
        return {
            column: frozenset(index[name] for name in self.graph.descendants(nodes[column].name))
            for column in self.design.with_role("intervention")
        }

    @cached_property
    def supported(self) -> np.ndarray:
        """Whether each intervention has the patients and the events that any estimate needs."""
        values = self.design.values
        outcome, given = values[:, self.design.outcome], values[:, list(self.descendants)].T == 1
        arms = ((Arm.of(treated, outcome), Arm.of(~treated, outcome)) for treated in given)
        return np.array([not Evidence(*pair).shortfall for pair in arms], bool)

    @cached_property
    def explains(self) -> np.ndarray:
        """1 where an intervention (row) can explain a change to a feature (column)."""
        design, cohort = self.design, self.design.cohort
        table = np.zeros((len(self.descendants), len(design.nodes)), np.float32)
        for row, (column, affected) in zip(table, self.descendants.items(), strict=True):
            drug = design.nodes[column]
            # The paper lets a pathway act within its own period too.
            targets = (
                cohort.find(c, drug.period) for c in cohort.study.pathways.get(drug.concept, ())
            )
            direct = [design.index[target.name] for target in targets if target]
            row[[column, *affected, *(c for c in direct if (column, c) not in self.forbidden)]] = 1
        return table[:, : design.outcome]

    @cached_property
    def modifiable(self) -> list[int]:
        """The features that a plan may change indirectly: no chronic or unclassified ones."""
        reached = set().union(*self.descendants.values())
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
        # Predictors of treatment are adjusted for, whether or not they have an edge.
        drugs = [cause for cause in causes if cause in self.descendants]
        if drugs:
            baseline = design.linear(design.known_by(HISTORY, [column]))
            keep += most_related(values, values[:, drugs].sum(1), baseline, FEW_CONFOUNDERS)
        return fit_logistic(values, values[:, column].astype(float), design.before(column), keep)
