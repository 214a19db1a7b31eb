"""Each patient's best plans: which interventions, and when.

A beam search scores plans by the adjusted conditional models, which is quick. The finalists are
then played out over draws of the shared noise and scored by the outcome model, so a plan must
lower the risk by both. Shapes: B patients, A interventions, M plans, K draws.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from clef.errors import ClefError
from clef.seqcf.cohort.study import CAVEAT, PERIODS
from clef.seqcf.cohort.table import ID, OUTCOME, Cohort
from clef.seqcf.models.conditionals import UNSET, Mechanisms, Propagation, World
from clef.seqcf.models.risk import predict_risk
from clef.seqcf.questions.plausibility import uncaused, unlikely

if TYPE_CHECKING:
    from lightgbm import Booster
    from matplotlib.figure import Figure

BATCH, BEAM, DRAWS = 512, 3, 32
WORTHWHILE = 0.02  # each intervention in a plan must remove this share of the patient's risk
METRICS = ("predictive_shift", "plausible", "actionable", "sparsity")


@dataclass(frozen=True, eq=False)
class Explanation:
    """`plans` and `counterfactuals` have the same rows, best first for each patient."""

    plans: pl.DataFrame
    counterfactuals: pl.DataFrame  # in cohort format
    without_plan: pl.Series  # patients whose risk no plausible plan lowers
    patients: int

    def table(self) -> pl.DataFrame:
        """Both frames side by side, which `audit --counterfactuals` reads."""
        names = [name for name in self.plans.columns if name != ID]
        clashing = {name: f"plan_{name}" for name in names if name in self.counterfactuals.columns}
        return self.plans.rename(clashing).hstack(self.counterfactuals.drop(ID))

    def metrics(self) -> dict[str, float | None]:
        """The paper's four metrics, averaged over every plan."""
        return self.plans.select(pl.col(METRICS).mean()).row(0, named=True)

    def to_dict(self) -> dict[str, Any]:
        return {
            "patients": self.patients,
            "with_plan": self.patients - len(self.without_plan),
            "without_plan": self.without_plan.to_list(),
            "metrics": self.metrics(),
            "plans": self.plans.to_dicts(),
            "caveat": CAVEAT,
        }

    def plot(self) -> "Figure":
        from clef.plots.study import plans_figure

        return plans_figure(self.plans)


def explain(
    mechanisms: Mechanisms, risk_model: "Booster", patients: Cohort, plans: int, most: int
) -> Explanation:
    design = mechanisms.design
    if min(plans, most) < 1:
        raise ClefError("--plans and --most-interventions must each be at least 1.")
    if not mechanisms.reach:
        raise ClefError(
            "The fitted cohort has no column for any intervention of the study, so there is "
            "nothing to search. List its interventions in the study's taxonomy, and fit again."
        )
    found, rows, moving = [], [], sorted({*mechanisms.reach, *mechanisms.movable})
    for start in range(0, len(patients), BATCH):
        batch = patients.take(pl.int_range(start, min(start + BATCH, len(patients)), eager=True))
        search = _Search(mechanisms, design.encode(batch))
        best, after = search.play(*search.finalists(2 * plans, most), risk_model, plans)
        found.append(best.with_columns(pl.col("patient") + start))
        rows.append(after[:, moving].astype(np.int8))
    best = pl.concat(found)
    theirs = patients.frame[best["patient"]]
    changed = zip(moving, np.concatenate(rows).T, strict=True)
    rewritten = [pl.Series(design.nodes[column].name, cells) for column, cells in changed]
    ids = patients.frame[ID]
    return Explanation(
        plans=theirs[ID].to_frame().hstack(best.drop("patient")),
        counterfactuals=theirs.drop(OUTCOME, strict=False).with_columns(rewritten),
        without_plan=ids.filter(~ids.is_in(theirs[ID].implode())),
        patients=len(patients),
    )


class _Search:
    """A plan is a patient's row number with a mask [A] of the interventions to give."""

    def __init__(self, mechanisms: Mechanisms, values: np.ndarray) -> None:
        self.mechanisms, self.values, self.design = mechanisms, values, mechanisms.design
        self.options = list(mechanisms.reach)
        models = {column: mechanisms.model(column) for column in mechanisms.movable}
        self.propagation = Propagation(mechanisms, values, models)
        outcome = mechanisms.model(self.design.outcome)
        direct = [len(term) == 1 and term[0] in mechanisms.reach for term in outcome.terms]
        # A drug's direct effect steers the search only if chance is unlikely to give any so large.
        convincing = ndtri(1 - 0.025 / len(self.options))
        self.guide = outcome.without(direct & (outcome.strength < convincing))

    def finalists(self, count: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` plans for each patient, grown one intervention at a time."""
        concepts = np.array([self.design.nodes[column].concept for column in self.options])
        same_drug = concepts[:, None] == concepts
        likely = [self.mechanisms.model(c).probability(self.values) for c in self.options]
        allowed = self.values[:, self.options] == 0
        allowed &= np.column_stack(likely) > self.design.cohort.study.epsilon

        rows, given = np.arange(len(self.values)), np.zeros_like(allowed)
        gain, kept = np.zeros(len(rows)), []
        for size in range(1, min(most, len(set(concepts))) + 1):
            parent, option = np.nonzero(allowed[rows] & ~(given @ same_drug))
            rows, given, floor = rows[parent], given[parent], gain[parent] + WORTHWHILE
            given[np.arange(len(rows)), option] = True
            first = _distinct(rows, given)[0]
            rows, given, floor = rows[first], given[first], floor[first]
            world = self._run(rows, given)
            before, after = self.propagation.probabilities(
                self.guide, self.design.outcome, rows, world
            )
            gain = (1 - after / np.maximum(before, 1e-7))[:, 0]
            good = np.flatnonzero(gain > floor)
            kept.append((rows[good], given[good], gain[good] - size * WORTHWHILE))
            beam = good[_best_of_each(rows[good], gain[good], BEAM)]
            rows, given, gain = rows[beam], given[beam], gain[beam]
        rows, given, score = map(np.concatenate, zip(*kept, strict=True))
        best = _best_of_each(rows, score, count)
        return rows[best], given[best]

    def play(
        self, rows: np.ndarray, given: np.ndarray, risk_model: "Booster", count: int
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Each patient's best plans, and for each the likeliest row in which it helps."""
        plan, chance, after = self._futures(rows, given)
        before, risk = self.values[rows[plan]], predict_risk(risk_model, self.values)[rows]
        shift = risk[plan] - predict_risk(risk_model, after) if len(plan) else np.zeros(0)
        expected = np.bincount(plan, chance * shift, len(rows))
        broken = uncaused(self.mechanisms, before, after) | unlikely(self.mechanisms, before, after)
        score = expected - WORTHWHILE * risk * given.sum(1)
        helps = np.flatnonzero(
            ~broken.any(1) & (shift > WORTHWHILE * risk[plan]) & (score[plan] > 0)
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
                "plausible": ~broken[shown].any(1),
                "actionable": changed[:, self.options].any(1),
                "sparsity": changed.sum(1),
            }
        )
        rank = pl.int_range(1, pl.len() + 1).over("patient").alias("rank")
        return table.select(rank, pl.all()), after[shown]

    def _futures(self, rows: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
        """The distinct rows that the plans lead to: whose plan, how likely, and the row."""
        world = self._run(rows, given, draws=True)
        cells = np.zeros((len(rows), DRAWS, len(world)), bool)
        for index, column in enumerate(world.values()):
            cells[:, :, index] = column
        plan = np.arange(len(rows)).repeat(DRAWS)
        futures = cells.reshape(len(plan), len(world))
        first, times = _distinct(plan, futures)
        after = np.ascontiguousarray(self.values)[rows[plan[first]]]
        after[:, list(world)] = futures[first]
        return plan[first], times / DRAWS, after

    def _run(self, rows: np.ndarray, given: np.ndarray, draws: bool = False) -> World:
        masks = np.where(given, 1, UNSET).astype(np.int8).T
        settings = dict(zip(self.options, masks, strict=True))
        return self.propagation.run(rows, settings, _even_noise if draws else None)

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
def _even_noise(column: int) -> np.ndarray:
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
