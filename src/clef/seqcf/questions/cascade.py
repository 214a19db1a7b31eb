"""Chains of risk from History to the outcome, and confounding by indication."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.reading import CohortSource, read_cohort
from clef.seqcf.cohort.study import CAVEAT, StudySource
from clef.seqcf.cohort.study_edges import declared_pairs
from clef.seqcf.cohort.table import END, HISTORY, LAST, OUTCOME_NODE, Cohort, Feature
from clef.seqcf.cohort.titles import feature_title
from clef.seqcf.models.associations import PairCounts, known_cells
from clef.seqcf.models.evidence import CANNOT_BE_ESTIMATED, RAISES, flag_prognosis
from clef.seqcf.models.relative_risk import format_ratio
from clef.seqcf.models.screening import screen_cohort
from clef.seqcf.questions.comparisons import (
    CRUDE_SCHEMA,
    MOST_ADJUSTED,
    STEP_SCHEMA,
    Group,
    compare,
    crude,
)
from clef.seqcf.questions.indications import flag_indications

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

MOST_IMBALANCES, MOST_CASCADES = 8, 1_000
Chain = tuple[Feature, ...]


@dataclass(frozen=True, eq=False)
class Cascades:
    paths: pl.DataFrame  # rank, path, excess_risk: the product of its steps' risk differences
    steps: pl.DataFrame  # each path's steps, with crude and adjusted ratios
    indication: pl.DataFrame  # each intervention against its pathways' targets and the outcome
    imbalance: pl.DataFrame  # how its treated and untreated patients differ in History

    def to_dict(self) -> dict[str, Any]:
        cascades = [
            path | {"steps": self.steps.filter(rank=path["rank"]).drop("rank").to_dicts()}
            for path in self.paths.to_dicts()
        ]
        confounding = {
            "effects": self.indication.to_dicts(),
            "imbalance": self.imbalance.to_dicts(),
        }
        return {"cascades": cascades, "confounding_by_indication": confounding, "caveat": CAVEAT}

    def plot(self) -> "Figure":
        from clef.plots.study import cascade_figure

        labelled = [
            step
            | {
                "source_label": feature_title(step["source"], "\n"),
                "target_label": feature_title(step["target"], "\n"),
                "crude": format_ratio(step),
                "adjusted": format_ratio(step, "adjusted_"),
                "supported": step["verdict"] != CANNOT_BE_ESTIMATED,
            }
            for step in self.steps.to_dicts()
        ]
        if not labelled:
            raise ClefError("There is nothing to draw: no cascade was found. Name one with --path.")
        return cascade_figure(pl.DataFrame(labelled, infer_schema_length=None))


def cascade(
    cohort: CohortSource,
    study: StudySource = None,
    *,
    path: str | Sequence[str] | None = None,
    top: int = 10,
) -> Cascades:
    """Measure one path of columns, or find the `top` cascades to the outcome."""
    cohort = screen_cohort(read_cohort(cohort, study))
    cohort.require_outcome()
    if not 1 <= top <= MOST_CASCADES:
        raise ClefError(f"--top is {top}. Give from 1 to {MOST_CASCADES}.")
    chains = _discover(cohort, top) if path is None else [_parse(cohort, path)]
    if len(cohort) > MOST_ADJUSTED:
        log.info(
            "Adjusted ratios use a sample of %d patients, or more for rare events.", MOST_ADJUSTED
        )

    @cache
    def step(source: Feature, target: Feature) -> dict[str, Any]:
        prior = _prior_episode(cohort, source, target)
        return _compared(cohort, source, [target], (prior, 0) if prior else None)[0]

    rows = [
        {"rank": rank} | step(*pair)
        for rank, chain in enumerate(chains, 1)
        for pair in pairwise(chain)
    ]
    steps = pl.DataFrame(rows, {"rank": pl.Int64, **STEP_SCHEMA})
    paths = steps.group_by("rank", maintain_order=True).agg(
        path=pl.col("source").str.join(",") + "," + pl.col("target").last(),
        excess_risk=(pl.col("exposed_risk") - pl.col("unexposed_risk")).fill_null(0).product(),
    )
    return Cascades(paths, steps, *_confounding_by_indication(cohort))


def _parse(cohort: Cohort, path: str | Sequence[str]) -> Chain:
    names = path.split(",") if isinstance(path, str) else path
    chain = tuple(cohort.named(name, "--path") for name in names)
    if len(set(chain)) < max(len(chain), 2):
        raise ClefError("--path needs two or more different columns, as in N17_last,outcome.")
    for source, target in pairwise(chain):
        if source.period > target.period:
            raise ClefError(
                f"--path goes backward in time, from {source.name} to {target.name}. "
                "List History first, then Past, Last and outcome."
            )
    return chain


def _prior_episode(cohort: Cohort, source: Feature, target: Feature) -> Feature | None:
    """The History column that a step's patients must be free of, if there is one."""
    prior = cohort.find(target.concept, HISTORY) if target.period != END else None
    return None if prior in (source, target) else prior


def _discover(cohort: Cohort, top: int) -> list[Chain]:
    """Chains from History whose steps pass gamma, and whose end raises the outcome's risk."""
    nodes, study = (*cohort.features, OUTCOME_NODE), cohort.study
    values = cohort.frame[[node.name for node in nodes]].to_numpy().astype(np.float32)
    at_risk, place = known_cells(cohort, values), {n: column for column, n in enumerate(nodes)}
    for node, column in place.items():
        if prior := _prior_episode(cohort, OUTCOME_NODE, node):
            at_risk[:, column] *= 1 - values[:, place[prior]]
    counts = PairCounts.of(values, at_risk)
    period, concept = np.array([n.period for n in nodes]), np.array([n.concept for n in nodes])
    is_condition = np.array(
        [n.role not in ("intervention", "outcome") and not cohort.is_measurement(n) for n in nodes]
    )
    allowed = (
        np.less.outer(period, period)
        & np.outer(is_condition, is_condition)
        & (concept[:, None] != concept)
    )
    for source, target in declared_pairs(cohort, study.graph.forbid):
        allowed[place[source], place[target]] = False
    excess = np.maximum(np.subtract(*counts.risks()), 0)
    step_excess, outcome_excess = (
        excess * counts.passing(allowed, study.gamma, study.graph),
        excess[:, -1],
    )

    def best(scores: np.ndarray) -> list[tuple[int, ...]]:
        found = np.argwhere(scores > 0)
        return [tuple(pair) for pair in found[np.argsort(-scores[scores > 0])[:top]].tolist()]

    from_history = step_excess * (period == HISTORY)[:, None]
    scored = {
        pair: step_excess[pair] * outcome_excess[pair[1]]
        for pair in best(from_history * outcome_excess)
    }
    for middle in np.flatnonzero(from_history.any(0) & (period < LAST)).tolist():
        # A score is a product, so the best chains join the best starts to the best ends.
        before, after = from_history[:, middle], step_excess[middle] * outcome_excess
        starts, ends = (np.argsort(-part, kind="stable")[:top].tolist() for part in (before, after))
        through = np.outer(before[starts], after[ends])
        scored |= {(starts[i], middle, ends[j]): through[i, j] for i, j in best(through)}
    ranked = sorted(scored, key=lambda chain: -scored[chain])[:top]
    return [(*(nodes[column] for column in chain), OUTCOME_NODE) for chain in ranked]


def _confounding_by_indication(cohort: Cohort) -> tuple[pl.DataFrame, pl.DataFrame]:
    study, effects, imbalance = cohort.study, [], []
    for concept in study.taxonomy.intervention:
        if not (drug := cohort.find(concept, HISTORY)):
            continue
        indication = cohort.find(study.indications.get(concept, ""), HISTORY)
        group = (indication, 1) if indication else None
        periods = (cohort.periods_of(target) for target in study.pathways.get(concept, ()))
        targets = [found[-1] for found in periods if found and found[-1].period > HISTORY]
        effects += _compared(cohort, drug, [*targets, OUTCOME_NODE], group)
        others = [f for f in cohort.features if f.period == HISTORY and f not in (drug, indication)]
        rows = [row for row in crude(cohort, drug, others, group) if row["relative_risk"]]
        rows.sort(key=lambda row: -abs(row["exposed_risk"] - row["unexposed_risk"]))
        imbalance += rows[:MOST_IMBALANCES]
    return pl.DataFrame(effects, STEP_SCHEMA), pl.DataFrame(imbalance, CRUDE_SCHEMA)


def _compared(
    cohort: Cohort, source: Feature, targets: list[Feature], group: Group
) -> list[dict[str, Any]]:
    rows = compare(cohort, source, targets, group)
    if source.role == "intervention":
        found = zip(targets, rows, strict=True)
        flag_indications(cohort, source, {t: row for t, row in found if row["verdict"] == RAISES})
        if targets[-1] == OUTCOME_NODE and (adjusted := rows[-1].get("adjusted_relative_risk")):
            flag_prognosis(rows[-1], rows[-1]["relative_risk"] / adjusted)
    return rows
