"""The temporal dependency graph: Eq. 3, the study's own edges, and adjusted drug effects."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import polars as pl
from scipy.special import chdtrc

from clef.errors import ClefError, nearest
from clef.limits import require_within
from clef.outputs import TABLE_SUFFIXES, check_output, replacing_file, write_table
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.study import PERIODS, StudySource, split_feature
from clef.seqcf.cohort.table import (
    END,
    OUTCOME,
    OUTCOME_NODE,
    Cohort,
    CohortSource,
    Feature,
    read_cohort,
)
from clef.seqcf.models.design import Design
from clef.seqcf.models.effects import Stage
from clef.seqcf.models.pairs import PairCounts, discoveries
from clef.seqcf.models.ratios import RATIO_SCHEMA
from clef.seqcf.models.screening import screened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GRAPH_SUFFIXES = (*TABLE_SUFFIXES, ".graphml", ".svg", ".png", ".pdf")
KINDS = ("forced", "pathway", "persistence", "adjusted", "learned", "outcome")  # the first wins
ADJUSTED_FALSE_DISCOVERY = 0.01
Pair = tuple[Feature, Feature]


@dataclass(frozen=True, eq=False)
class Graph:
    """`edges` has `source, target, kind`, then the crude counts and ratio of each edge."""

    edges: pl.DataFrame
    nodes: tuple[Feature, ...]
    source: str = ""  # the cohort's file, which `save` must leave alone

    def descendants(self, name: str) -> set[str]:
        """The columns that a change to this one can reach."""
        return nx.descendants(self._flow, name)

    @cached_property
    def order(self) -> list[str]:
        """Every column after its causes."""
        place = {node.name: index for index, node in enumerate(self.nodes)}
        return list(nx.lexicographical_topological_sort(self._flow, place.get))

    def parents(self, name: str, *kinds: str) -> list[str]:
        into = self._flow.in_edges(name, data="kind")
        return [source for source, _, kind in into if kind in kinds]

    def counts(self) -> dict[str, int]:
        return {kind: int((self.edges["kind"] == kind).sum()) for kind in KINDS}

    def to_networkx(self) -> nx.DiGraph:
        network: nx.DiGraph = nx.DiGraph()
        for node in self.nodes:
            period = (*PERIODS, OUTCOME)[node.period]
            network.add_node(node.name, concept=node.concept, period=period, role=node.role)
        for edge in self.edges.iter_rows(named=True):
            ends = edge.pop("source"), edge.pop("target")
            network.add_edge(*ends, **{k: v for k, v in edge.items() if v is not None})
        return network

    def to_dict(self) -> dict[str, Any]:
        return {"nodes": len(self.nodes), "counts": self.counts(), "edges": self.edges.to_dicts()}

    def plot(self) -> "Figure":
        from clef.plots.study import graph_figure

        return graph_figure(self)

    def save(self, path: str | Path) -> None:
        """Write a table of edges, GraphML or a picture, by suffix."""
        suffix = check_output(path, [self.source], GRAPH_SUFFIXES).suffix.lower()
        if suffix in TABLE_SUFFIXES:
            write_table(self.edges, path)
        elif suffix == ".graphml":
            with replacing_file(path) as scratch:
                nx.write_graphml(self.to_networkx(), scratch)
        else:
            from clef.plots.style import save

            save(self.plot(), path)

    @cached_property
    def _flow(self) -> nx.DiGraph:
        """The edges that carry a change. A crude ratio is no ground to move a chronic code."""
        chronic = [node.name for node in self.nodes if node.role == "immutable"]
        crude = (pl.col("kind") == "learned") & pl.col("target").is_in(chronic)
        flow: nx.DiGraph = nx.DiGraph()
        flow.add_nodes_from(node.name for node in self.nodes)
        rows = self.edges.filter(~crude).select("source", "target", "kind").iter_rows()
        flow.add_edges_from((source, target, {"kind": kind}) for source, target, kind in rows)
        return flow


def graph(
    cohort: CohortSource,
    study: StudySource = None,
    *,
    gamma: float | None = None,
    two_sided: bool | None = None,
) -> Graph:
    """Learn the graph. `gamma` and `two_sided` override the study's."""
    cohort = read_cohort(cohort, study)
    changes: dict[str, Any] = {} if gamma is None else {"gamma": gamma}
    if two_sided is not None:
        changes["graph"] = cohort.study.graph.model_dump() | {"two_sided": two_sided}
    cohort = screened(replace(cohort, study=cohort.study.changed(**changes)))
    return learn_graph(cohort, Design.of(cohort.filled()))


def learn_graph(cohort: Cohort, design: Design) -> Graph:
    """Ratios are counted in the cohort as coded; adjustment uses the filled design."""
    study, nodes = cohort.study, design.nodes
    coded = design.encode(cohort)[:, : len(nodes)]
    counts = PairCounts.of(coded, np.ones_like(coded[:1]))
    forward = np.less.outer(*[[node.period for node in nodes]] * 2)
    forward[:, design.outcome] = False
    learned = counts.passing(forward, study.gamma, study.graph)
    require_within(limits.EDGES, int(learned.sum()), cohort.label)
    found: dict[str, list[Pair]] = {
        "forced": declared_pairs(cohort, study.graph.force, "graph.force"),
        "pathway": declared_pairs(cohort, study.pathway_edges),
        "persistence": declared_pairs(cohort, [(c, c) for c in study.taxonomy.immutable]),
        "adjusted": _adjusted(design),
        "learned": [(nodes[i], nodes[j]) for i, j in np.argwhere(learned)],
        "outcome": [(feature, OUTCOME_NODE) for feature in cohort.features],
    }
    forbidden = set(declared_pairs(cohort, study.graph.forbid, "graph.forbid"))
    kinds = {pair: kind for kind in reversed(KINDS) for pair in found[kind]}
    rows = [
        {"source": source.name, "target": target.name, "kind": kind}
        | counts.table(design.index[source.name], design.index[target.name]).row()
        for (source, target), kind in kinds.items()
        if (source, target) not in forbidden
    ]
    schema = {"source": pl.String, "target": pl.String, "kind": pl.String, **RATIO_SCHEMA}
    edges = pl.DataFrame(rows, schema).sort(
        pl.col("kind").cast(pl.Enum(KINDS)),
        -pl.col("relative_risk").fill_null(0),
        "source",
        "target",
    )
    return Graph(edges, nodes, cohort.label)


def declared_pairs(
    cohort: Cohort, edges: Iterable[tuple[str, str]], place: str | None = None
) -> list[Pair]:
    """The pairs of columns that edges stand for. A concept stands for each of its periods.

    With a `place`, a name that neither the cohort nor the study knows is refused as a slip.
    """
    known = {name.casefold() for name in (*cohort.study.roles, *cohort.study.concepts)}

    def columns(name: str) -> list[Feature]:
        key = split_feature(name)
        concept = key[0] if key else name
        periods = [OUTCOME_NODE] if name == OUTCOME else cohort.periods_of(concept)
        if place and not periods and concept.casefold() not in known:
            close = nearest(name, [feature.name for feature in cohort.features])
            raise ClefError(
                f"The study's {place} names {name!r}, which {cohort.label} lacks. Nearest: {close}."
            )
        return [feature for feature in periods if not key or feature.period == key[1]]

    return [
        (start, end)
        for source, target in edges
        for start in columns(source)
        for end in columns(target)
        if start.period < end.period or (split_feature(source) and split_feature(target))
    ]


def _adjusted(design: Design) -> list[Pair]:
    """Effects of interventions that show once confounders are allowed for.

    Eq. 3 misses a drug that protects, and one that is given to the sicker can look inert.
    """
    pairs, scores, support = [], [np.zeros(0)], design.cohort.study.graph.min_support
    counts = design.values[:, : design.outcome].sum(0)
    varied = np.minimum(counts, len(design.values) - counts) >= support
    for column in design.with_role("intervention"):
        source = design.nodes[column]
        later = [
            c for c, n in enumerate(design.nodes) if source.period < n.period < END and varied[c]
        ]
        if later and varied[column]:
            stage = Stage(design, {column: 1}, design.known_by(source.period, [column]))
            scores.append(stage.z_scores(later))
            pairs += [(source, design.nodes[target]) for target in later]
    passed = discoveries(chdtrc(1, np.concatenate(scores) ** 2), ADJUSTED_FALSE_DISCOVERY)
    return [pair for pair, found in zip(pairs, passed, strict=True) if found]
