"""DiCE's random method, the faster of its two that suit a study's outcome model."""

import contextlib
import io
import time

import dice_ml
import numpy as np
import polars as pl

from clef import seqcf


class Classifier:
    """The study's own trees, behind the interface that DiCE expects."""

    def __init__(self, fitted: seqcf.FittedStudy) -> None:
        self.trees = fitted.risk_model
        self.names = [feature.name for feature in fitted.cohort.features]

    def risk(self, rows: pl.DataFrame) -> np.ndarray:
        return self.predict_proba(rows[self.names].to_numpy())[:, 1]

    def predict_proba(self, rows: object) -> np.ndarray:
        values = np.pad(np.asarray(rows, np.float32), ((0, 0), (0, 1)))  # the unused outcome slot
        risk = self.trees.predict(values)
        return np.column_stack([1 - risk, risk])

    def predict(self, rows: object) -> np.ndarray:
        return self.predict_proba(rows).argmax(1)


def explain(fitted: seqcf.FittedStudy, patients: list, plans: int) -> tuple[pl.DataFrame, float]:
    """The counterfactual rows, and the CPU seconds of search for each patient."""
    model, filled = Classifier(fitted), fitted.cohort.carried_forward().frame
    names = model.names
    table = filled.select(pl.col(names).cast(pl.String), "outcome").to_pandas()
    data = dice_ml.Data(dataframe=table, continuous_features=[], outcome_name="outcome")
    dice = dice_ml.Dice(data, dice_ml.Model(model, backend="sklearn"), method="random")
    rows, seconds = [], 0.0
    for patient in patients:
        query = table.iloc[[filled["patient_id"].index_of(patient)]][names]
        began = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            found = dice.generate_counterfactuals(query, plans, desired_class=0, random_seed=0)
        seconds += time.process_time() - began
        frame = found.cf_examples_list[0].final_cfs_df[names].astype(float)
        rows.append(pl.from_pandas(frame).with_columns(patient_id=patient))
    return pl.concat(rows), seconds / len(patients)
