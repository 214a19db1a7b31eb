"""Each patient's best plans: which interventions to give, and when."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.study import CAVEAT
from clef.seqcf.cohort.table import ID, OUTCOME, Cohort
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.plan_search import PlanSearch

if TYPE_CHECKING:
    from lightgbm import Booster
    from matplotlib.figure import Figure

BATCH = 512  # patients searched at once
METRICS = ("predictive_shift", "plausible", "actionable", "sparsity")


@dataclass(frozen=True, eq=False)
class Explanation:
    """`plans` and `counterfactuals` have the same rows, best first for each patient."""

    plans: pl.DataFrame
    counterfactuals: pl.DataFrame  # in cohort format
    without_plan: pl.Series  # patients whose risk no plausible plan lowers
    patients: int

    def table(self) -> pl.DataFrame:
        """Both frames side by side, in the form that `audit --counterfactuals` reads."""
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
    structural_model: StructuralModel,
    risk_model: "Booster",
    patients: Cohort,
    plans: int,
    most: int,
) -> Explanation:
    design = structural_model.design
    if min(plans, most) < 1:
        raise ClefError("--plans and --most-interventions must each be at least 1.")
    if not structural_model.descendants:
        raise ClefError(
            "The fitted cohort has no column for any intervention of the study, so there is "
            "nothing to search. List its interventions in the study's taxonomy, and fit again."
        )
    found, rows, changeable = (
        [],
        [],
        sorted({*structural_model.descendants, *structural_model.modifiable}),
    )
    for start in range(0, len(patients), BATCH):
        batch = patients.take(pl.int_range(start, min(start + BATCH, len(patients)), eager=True))
        search = PlanSearch(structural_model, design.encode(batch))
        best, after = search.evaluate(*search.candidates(2 * plans, most), risk_model, plans)
        found.append(best.with_columns(pl.col("patient") + start))
        rows.append(after[:, changeable].astype(np.int8))
    best = pl.concat(found)
    planned = patients.frame[best["patient"]]
    changed = zip(changeable, np.concatenate(rows).T, strict=True)
    rewritten = [pl.Series(design.nodes[column].name, cells) for column, cells in changed]
    ids = patients.frame[ID]
    return Explanation(
        plans=planned[ID].to_frame().hstack(best.drop("patient")),
        counterfactuals=planned.drop(OUTCOME, strict=False).with_columns(rewritten),
        without_plan=ids.filter(~ids.is_in(planned[ID].implode())),
        patients=len(patients),
    )
