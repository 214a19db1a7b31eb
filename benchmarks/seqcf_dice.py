"""`explain` against DiCE, on one cohort of the paper's size: 2,723 patients by 669 features.

    python benchmarks/seqcf_dice.py [--dice-patients 10] [--genetic]

Both tools get the same outcome model, one thread, and a request for three counterfactuals. Neither
is timed on training. Both tools' rows are scored by `audit --counterfactuals`.
"""

import argparse
import contextlib
import io
import time

import dice_ml
import numpy as np
import polars as pl

from clef import seqcf
from clef_recipes import longcovid

PATIENTS, CONCEPTS, PLANS = 2_723, 223, 3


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
        risk = self.trees.predict(values, num_threads=1)
        return np.column_stack([1 - risk, risk])

    def predict(self, rows):
        return self.predict_proba(rows).argmax(1)


def run_dice(fitted, patients, method):
    names = [feature.name for feature in fitted.cohort.features]
    filled = fitted.cohort.filled().frame
    table = filled.select(pl.col(names).cast(pl.String), "outcome").to_pandas()
    data = dice_ml.Data(dataframe=table, continuous_features=[], outcome_name="outcome")
    dice = dice_ml.Dice(data, dice_ml.Model(Classifier(fitted), backend="sklearn"), method=method)
    seed = {"random_seed": 0} if method == "random" else {}
    rows, seconds = [], 0.0
    for patient in patients:
        query = table.iloc[[filled["patient_id"].index_of(patient)]][names]
        began = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            found = dice.generate_counterfactuals(query, PLANS, desired_class=0, **seed)
        seconds += time.process_time() - began
        frame = found.cf_examples_list[0].final_cfs_df[names].astype(float)
        rows.append(pl.from_pandas(frame).with_columns(patient_id=patient))
    return pl.concat(rows), seconds / len(patients)


def run_explain(fitted, patients, together):
    began = time.process_time()
    batches = [patients] if together else [[patient] for patient in patients]
    rows = [fitted.explain(patients=batch, plans=PLANS).counterfactuals for batch in batches]
    return pl.concat(rows), (time.process_time() - began) / len(patients)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dice-patients", type=int, default=10)
    parser.add_argument("--genetic", action="store_true", help="time DiCE's slower method too")
    options = parser.parse_args()
    began = time.process_time()
    fitted = seqcf.fit(wide_cohort())
    print(f"{len(fitted.cohort.features)} features, fitted in {time.process_time() - began:.1f} s")
    # DiCE looks for a row under 0.5, so it has work to do only for patients above that.
    risks = fitted.risk()
    high = risks.filter(pl.col("risk") > 0.5)["patient_id"]
    few = high.sample(options.dice_patients, seed=0).to_list()
    runs = {
        "DiCE, random": run_dice(fitted, few, "random"),
        **({"DiCE, genetic": run_dice(fitted, few, "genetic")} if options.genetic else {}),
        "explain, the same patients": run_explain(fitted, few, together=True),
        "explain, one call each": run_explain(fitted, few, together=False),
        "explain, all 2,723": run_explain(fitted, risks["patient_id"].to_list(), together=True),
    }
    slowest = runs["DiCE, random"][1]
    table = pl.DataFrame(
        {"tool": name, "CPU ms a patient": 1000 * seconds, "speed-up": slowest / seconds}
        | quality(fitted, rows)
        for name, (rows, seconds) in runs.items()
    )
    with pl.Config(
        tbl_cols=-1, tbl_width_chars=200, float_precision=2, tbl_hide_dataframe_shape=True
    ):
        print(table)


if __name__ == "__main__":
    main()
