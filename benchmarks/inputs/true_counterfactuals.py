"""Counterfactual rows, judged by the equations of the Long COVID simulator.

With a patient's noise held fixed, a feature can turn on only if its causes have changed so as to
make it likelier, and off only if they make it less likely. A drug may be set at will. A feature
outside the equations has no drug among its causes, so it can't change.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from clef_recipes.simulators.longcovid import DRUGS, EQUATIONS


def judge(records: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """For each row: whether it is `possible` and `actionable`, its `sparsity`, and `true_shift`,
    the fall in the outcome's true probability. `records` has chronic codes carried forward."""
    before = rows.select("patient_id").join(records, on="patient_id", maintain_order="left")
    features = [name for name in before.columns if name.endswith(("_history", "_past", "_last"))]
    after = before.with_columns(rows[features].cast(pl.Int8))
    possible, actionable, sparsity = np.ones(len(rows), bool), np.zeros(len(rows), bool), 0
    for name in features:
        change = (after[name] - before[name]).to_numpy()
        sparsity += change != 0
        if name.rpartition("_")[0] in DRUGS:
            actionable |= change != 0
        else:
            possible &= (change == 0) | (change * (_logit(name, after) - _logit(name, before)) > 0)
    shift = expit(_logit("outcome", before)) - expit(_logit("outcome", after))
    return pl.DataFrame(
        {"possible": possible, "actionable": actionable, "sparsity": sparsity, "true_shift": shift}
    )


def _logit(name: str, rows: pl.DataFrame) -> np.ndarray:
    """Less the terms of sex and reinfection, which never change and don't enter the outcome's."""
    intercept, causes = EQUATIONS.get(name, (0.0, {}))
    known = rows.with_columns(age=(pl.col("age") - 60) / 10)
    terms = (weight * known[cause].to_numpy() for cause, weight in causes.items() if cause in known)
    return sum(terms, np.full(len(rows), intercept))
