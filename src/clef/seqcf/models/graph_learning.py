"""Learning the graph: the study's own edges, crude associations, and adjusted drug effects."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc

from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.reading import CohortSource, read_cohort
from clef.seqcf.cohort.study import StudySource
from clef.seqcf.cohort.study_edges import Pair, declared_pairs
from clef.seqcf.cohort.table import END, OUTCOME_NODE, Cohort
from clef.seqcf.models.associations import PairCounts, benjamini_hochberg, known_cells
from clef.seqcf.models.design import Design
from clef.seqcf.models.graph import KINDS, Graph
from clef.seqcf.models.propensity import TreatmentStage
from clef.seqcf.models.relative_risk import RATIO_SCHEMA
from clef.seqcf.models.screening import screen_cohort

ADJUSTED_FALSE_DISCOVERY = 0.01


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
    cohort = screen_cohort(replace(cohort, study=cohort.study.changed(**changes)))
    return learn_graph(cohort, Design.of(cohort.carried_forward()))


def learn_graph(cohort: Cohort, design: Design) -> Graph:
    """Crude ratios use the cohort as coded. In `design`, chronic codes are carried forward."""
    study, nodes = cohort.study, design.nodes
    coded = design.encode(cohort)[:, : len(nodes)]
    measurement = np.array([cohort.is_measurement(node) for node in nodes])
    known = known_cells(cohort, coded) if measurement.any() else np.ones_like(coded[:1])
    counts = PairCounts.of(coded, known)
    forward = np.less.outer(*[[node.period for node in nodes]] * 2)
    forward[:, design.outcome] = forward[measurement] = forward[:, measurement] = False
    learned = counts.passing(forward, study.gamma, study.graph)
    require_within(limits.EDGES, int(learned.sum()), cohort.label)
    found: dict[str, list[Pair]] = {
        "forced": declared_pairs(cohort, study.graph.force, "graph.force"),
        "pathway": declared_pairs(cohort, study.pathway_edges),
        "persistence": declared_pairs(cohort, [(c, c) for c in study.taxonomy.immutable]),
        "adjusted": _adjusted_edges(design),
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


def _adjusted_edges(design: Design) -> list[Pair]:
    """Effects of interventions that are significant after adjusting for confounders.

    A crude relative risk misses a protective drug, and confounding by indication can hide one.
    """
    pairs, scores, support = [], [np.zeros(0)], design.cohort.study.graph.min_support
    counts = design.values[:, : design.outcome].sum(0)
    varied = np.minimum(counts, len(design.values) - counts) >= support
    varied &= [not design.cohort.is_measurement(feature) for feature in design.cohort.features]
    for column in design.with_role("intervention"):
        source = design.nodes[column]
        later = [
            c for c, n in enumerate(design.nodes) if source.period < n.period < END and varied[c]
        ]
        if later and varied[column]:
            stage = TreatmentStage(design, {column: 1}, design.known_by(source.period, [column]))
            scores.append(stage.association_z_scores(later))
            pairs += [(source, design.nodes[target]) for target in later]
    passed = benjamini_hochberg(chdtrc(1, np.concatenate(scores) ** 2), ADJUSTED_FALSE_DISCOVERY)
    return [pair for pair, found in zip(pairs, passed, strict=True) if found]
