"""`explain` against DiCE, on one cohort of the paper's size: 2,723 patients by 669 features.

Both tools get the same outcome model and a request for three counterfactuals. Neither
is timed on training. Both tools' rows are scored by `audit --counterfactuals`. DiCE runs its
random method, the faster of the two that suit such a model.
"""

import contextlib
import io
import time

import dice_ml
import numpy as np
import polars as pl

from clef import seqcf
from clef_recipes.simulators import longcovid

PATIENTS, CONCEPTS, PLANS = 2_723, 223, 3
DICE_PATIENTS = 10


def wide_cohort():
    """The simulator's 14 concepts, and context that persists and is commoner in the sicker."""
    tables = longcovid.simulate(PATIENTS)
    cohort = seqcf.build([tables.events, tables.conditions], tables.subjects).cohort
    rng = np.random.default_rng(0)
    ills = cohort.select(
        "E11_history", "I10_history", "N18_history", "I50_history"
    ).sum_horizontal()
    context = {}
    for index in range(CONCEPTS - 14):
        chance, before = rng.uniform(0.02, 0.15) * (0.6 + 0.3 * ills.to_numpy()), 0
        for period in ("history", "past", "last"):
            before = (rng.random(PATIENTS) < chance + 0.3 * before).astype(np.int8)
            context[f"C{index}_{period}"] = before
    return cohort.drop("age", "sex").hstack(pl.DataFrame(context))


class Classifier:
    """The study's own trees, behind the interface that DiCE expects."""

    def __init__(self, fitted):
        self.trees = fitted.risk_model

    def predict_proba(self, rows):
        values = np.pad(np.asarray(rows, np.float32), ((0, 0), (0, 1)))  # the unused outcome slot
        risk = self.trees.predict(values)
        return np.column_stack([1 - risk, risk])

    def predict(self, rows):
        return self.predict_proba(rows).argmax(1)


def run_dice(fitted, patients):
    names = [feature.name for feature in fitted.cohort.features]
    filled = fitted.cohort.filled().frame
    table = filled.select(pl.col(names).cast(pl.String), "outcome").to_pandas()
    data = dice_ml.Data(dataframe=table, continuous_features=[], outcome_name="outcome")
    dice = dice_ml.Dice(data, dice_ml.Model(Classifier(fitted), backend="sklearn"), method="random")
    rows, seconds = [], 0.0
    for patient in patients:
        query = table.iloc[[filled["patient_id"].index_of(patient)]][names]
        began = time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()):
            found = dice.generate_counterfactuals(query, PLANS, desired_class=0, random_seed=0)
        seconds += time.perf_counter() - began
        frame = found.cf_examples_list[0].final_cfs_df[names].astype(float)
        rows.append(pl.from_pandas(frame).with_columns(patient_id=patient))
    return pl.concat(rows), seconds / len(patients)


def run_explain(fitted, patients, together):
    began = time.perf_counter()
    batches = [patients] if together else [[patient] for patient in patients]
    rows = [fitted.explain(patients=batch, plans=PLANS).counterfactuals for batch in batches]
    return pl.concat(rows), (time.perf_counter() - began) / len(patients)


def quality(fitted, rows):
    verdicts = fitted.check(rows).counterfactuals
    before = rows.select("patient_id").join(fitted.risk(), on="patient_id", maintain_order="left")
    names = [feature.name for feature in fitted.cohort.features]
    after = Classifier(fitted).predict_proba(rows[names].to_numpy())[:, 1]
    means = verdicts.select(pl.col("plausible", "actionable", "sparsity", "P1", "P2", "P3").mean())
    return {
        "rows": rows.height,
        "shift": (before["risk"] - after).mean(),
        **means.row(0, named=True),
    }


def measure(scratch):
    fitted = seqcf.fit(wide_cohort())
    # DiCE looks for a row under 0.5, so it has work to do only for patients above that.
    risks = fitted.risk()
    few = risks.filter(pl.col("risk") > 0.5)["patient_id"].sample(DICE_PATIENTS, seed=0).to_list()
    runs = {
        ("DiCE", "10 at high risk"): run_dice(fitted, few),
        ("`explain`", "the same 10"): run_explain(fitted, few, together=True),
        ("`explain`", "the same 10, one call each"): run_explain(fitted, few, together=False),
        ("`explain`", "all 2,723"): run_explain(fitted, risks["patient_id"].to_list(), True),
    }
    for (tool, patients), (rows, seconds) in runs.items():
        yield {"tool": tool, "patients": patients, "seconds": seconds} | quality(fitted, rows)
