"""The temporal dependency graph: which features depend on which earlier ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx
import polars as pl

from clef.errors import ClefError, nearest
from clef.outputs import TABLE_SUFFIXES, check_output, replacing_file, write_table
from clef.seqcf.cohort.study import PERIODS
from clef.seqcf.cohort.table import OUTCOME, OUTCOME_NODE, Feature
from clef.seqcf.cohort.titles import concept_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GRAPH_SUFFIXES = (*TABLE_SUFFIXES, ".graphml", ".svg", ".png", ".pdf")
KINDS = ("forced", "pathway", "persistence", "adjusted", "learned", "outcome")  # by precedence


@dataclass(frozen=True, eq=False)
class Graph:
    """`edges` has `source, target, kind`, then the crude counts and ratio of each edge."""

    edges: pl.DataFrame
    nodes: tuple[Feature, ...]
    source: str = ""  # the cohort's file, which `save` must leave alone

    def descendants(self, name: str) -> set[str]:
        """The columns that a change to this one can reach."""
        return nx.descendants(self._causal, name)

    @cached_property
    def order(self) -> list[str]:
        """Every column after its causes."""
        place = {node.name: index for index, node in enumerate(self.nodes)}
        return list(nx.lexicographical_topological_sort(self._causal, place.get))

    def parents(self, name: str, *kinds: str) -> list[str]:
        into = self._causal.in_edges(name, data="kind")
        return [source for source, _, kind in into if kind in kinds]

    def around(self, feature: str) -> "Graph":
        """With only the edges into and out of one column."""
        names = {node.name.casefold(): node.name for node in self.nodes}
        if not (name := names.get(feature.strip().casefold())):
            close = nearest(feature, names.values())
            raise ClefError(
                f"--feature names {feature!r}, which the graph lacks. Nearest: {close}."
            )
        touching = (pl.col("source") == name) | (pl.col("target") == name)
        return replace(self, edges=self.edges.filter(touching))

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

        nodes = pl.DataFrame([node for node in self.nodes if node != OUTCOME_NODE])
        nodes = nodes.with_columns(title=pl.Series(map(concept_title, nodes["concept"])))
        between = self.edges.filter(pl.col("target") != OUTCOME)
        return graph_figure(nodes, between, [period.title() for period in PERIODS])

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
    def _causal(self) -> nx.DiGraph:
        """The edges that an intervention acts along: all but crude ones into a chronic code."""
        chronic = [node.name for node in self.nodes if node.role == "immutable"]
        crude = (pl.col("kind") == "learned") & pl.col("target").is_in(chronic)
        causal: nx.DiGraph = nx.DiGraph()
        causal.add_nodes_from(node.name for node in self.nodes)
        rows = self.edges.filter(~crude).select("source", "target", "kind").iter_rows()
        causal.add_edges_from((source, target, {"kind": kind}) for source, target, kind in rows)
        return causal
