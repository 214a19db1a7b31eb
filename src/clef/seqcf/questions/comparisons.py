"""The relative risk of some targets with and without one feature, crude and adjusted."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from clef.seqcf.cohort.table import HISTORY, Cohort, Feature
from clef.seqcf.models.contrast import Contrast, Interval
from clef.seqcf.models.design import Design
from clef.seqcf.models.doubly_robust import Population, effect
from clef.seqcf.models.evidence import (
    EVIDENCE_SCHEMA,
    Arm,
    Evidence,
    effective_size,
    propensity_floor,
)
from clef.seqcf.models.propensity import TreatmentStage
from clef.seqcf.models.relative_risk import RATIO_SCHEMA, TwoByTwo

MOST_ADJUSTED = 50_000  # a larger cohort's adjusted ratios come from a sample this big,
SAMPLED_EVENTS = 100  # or one big enough to hold this many of each arm's events
ADJUSTED = ("adjusted_relative_risk", "adjusted_lower", "adjusted_upper")
CRUDE_SCHEMA = dict.fromkeys(["source", "target", "among"], pl.String) | RATIO_SCHEMA
STEP_SCHEMA = CRUDE_SCHEMA | dict.fromkeys(ADJUSTED, pl.Float64) | EVIDENCE_SCHEMA
Group = tuple[Feature, int] | None  # the patients who have this value of a feature
Row = dict[str, Any]


def crude(cohort: Cohort, source: Feature, targets: Iterable[Feature], group: Group) -> list[Row]:
    rows = []
    for target in targets:
        conditions = _conditions(cohort, source, target, group)
        members = _members(cohort, conditions)
        cells = (cohort.frame[feature.name].filter(members) for feature in (source, target))
        among = " and ".join(f"{name}={value}" for name, value in conditions) or "everyone"
        names = {"source": source.name, "target": target.name, "among": among}
        rows.append(names | TwoByTwo.count(*cells).row())
    return rows


def compare(cohort: Cohort, source: Feature, targets: list[Feature], group: Group) -> list[Row]:
    """Crude relative risks, and adjusted ones that are standardised to the whole group."""
    rows = crude(cohort, source, targets, group)
    words = ("treated", "untreated") if source.role == "intervention" else ("exposed", "unexposed")
    supported: dict[tuple, list[tuple[Row, Evidence]]] = {}
    for target, row in zip(targets, rows, strict=True):
        arms = (Arm(row[arm], row[f"{arm}_events"]) for arm in ("exposed", "unexposed"))
        counted = Evidence(next(arms), next(arms), words=words)
        row |= counted.row()
        if not counted.shortfall:
            conditions = _conditions(cohort, source, target, group)
            supported.setdefault(conditions, []).append((row, counted))
    for conditions, pairs in supported.items():
        members = _members(cohort, conditions).arg_true()
        fewest = min(arm.events for _, each in pairs for arm in (each.treated, each.untreated))
        size = max(MOST_ADJUSTED, len(members) * SAMPLED_EVENTS // max(fewest, 1))
        sample = cohort.take(members.sample(min(len(members), size), seed=0).sort())
        adjustment = _Adjustment(Design.of(sample), source, targets)
        for row, counted in pairs:
            row |= adjustment.row(row["target"], counted)
    return rows


def _conditions(
    cohort: Cohort, source: Feature, target: Feature, group: Group
) -> tuple[tuple[str, int], ...]:
    """Whom a comparison counts: the group, less those in whom its labs were not measured."""
    measured = filter(None, map(cohort.measurement_of, (source, target)))
    conditions = [*([group] if group else []), *((feature, 1) for feature in measured)]
    return tuple(dict.fromkeys((feature.name, value) for feature, value in conditions))


def _members(cohort: Cohort, conditions: Iterable[tuple[str, int]]) -> pl.Series:
    members = pl.repeat(True, len(cohort), eager=True)
    for name, value in conditions:
        members &= cohort.frame[name] == value
    return members


class _Adjustment:
    """The weights that make the exposed and the unexposed each resemble the whole group."""

    def __init__(self, design: Design, source: Feature, targets: list[Feature]) -> None:
        self.design, exposure = design, design.index[source.name]
        confounders = design.known_by(
            max(source.period - 1, HISTORY), [exposure, *(design.index[t.name] for t in targets)]
        )
        self.arms = [TreatmentStage(design, {exposure: value}, confounders) for value in (1, 0)]
        self.weights, incomparable = [], np.zeros(len(design.values), bool)
        for arm in self.arms:
            floor = propensity_floor(arm.adherent.mean())
            self.weights.append(arm.adherent / np.maximum(arm.propensity, floor))
            incomparable |= arm.propensity < floor
        self.extrapolated = float(incomparable.mean())
        self.balance = self.arms[0].balance(*self.weights)

    def row(self, target: str, counted: Evidence) -> Row:
        exposed, unexposed = map(effective_size, self.weights)
        evidence = replace(
            counted,
            treated=replace(counted.treated, effective=exposed),
            untreated=replace(counted.untreated, effective=unexposed),
            balance=self.balance,
            extrapolated=self.extrapolated,
        )
        if evidence.shortfall:
            return evidence.row()
        ratio = self._ratio(self.design.values[:, self.design.index[target]].astype(float))
        if ratio is None:
            return evidence.row() | {"caution": f"the risk of the {counted.words[1]} may be 0"}
        relative_change = (ratio[0] - 1, ratio[1] - 1, ratio[2] - 1)
        return evidence.row(relative_change, 1.0) | dict(zip(ADJUSTED, ratio, strict=True))

    def _ratio(self, target: np.ndarray) -> Interval | None:
        everyone, rate = Population.of(np.ones(len(target))), target.mean()
        estimates = [effect([arm], target, everyone) for arm in self.arms]
        one, other = (each.influence.plus((target - rate) / len(target)) for each in estimates)
        norms = np.linalg.norm(one.values) * np.linalg.norm(other.values)
        return Contrast(
            one.risk(rate + estimates[0].robust, effective_size(self.weights[0])),
            other.risk(rate + estimates[1].robust, effective_size(self.weights[1])),
            float(one.values @ other.values / max(norms, 1e-300)),
        ).ratio()
