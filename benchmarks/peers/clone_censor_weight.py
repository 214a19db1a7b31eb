"""The textbook estimator of a trial with a grace period, written apart from Clef's.

Patients are cloned into both strategies, censored when they depart from one, and weighted by a
logistic model of being treated on covariates and earlier codes. Each arm is a Kaplan-Meier.
"""

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression


def follow_up(events: pl.DataFrame, treatment: str) -> pl.DataFrame:
    """`subject_id, start, exit, died`, from events whose times count from the index."""
    time, code = pl.col("time"), pl.col("code")
    people = events.group_by("subject_id").agg(
        start=time.filter(code == treatment).min().cast(pl.Float64).fill_null(np.inf),
        exit=time.filter(code.is_in(["death", "last seen"])).min(),
        died=(code == "death").any(),
    )
    return people.filter(pl.col("exit") > 0).sort("subject_id")


def difference(
    events: pl.DataFrame, subjects: pl.DataFrame, treatment: str, grace: float, horizon: float
) -> float:
    people = follow_up(events, treatment)
    start, leaves, died = (people[name].to_numpy() for name in ("start", "exit", "died"))
    covariates = people.select("subject_id").join(subjects, "subject_id", maintain_order="left")
    history = events.filter(pl.col("time") < 0).group_by("code").agg("subject_id").sort("code")
    covariates = covariates.with_columns(
        pl.col("subject_id").is_in(ids).alias(code) for code, ids in history.rows()
    ).drop("subject_id")
    values = covariates.to_dummies(pl.selectors.string(), drop_first=True).to_numpy().astype(float)
    values = (values - values.mean(0)) / values.std(0)
    treated, survived = start <= grace, leaves > grace
    model = LogisticRegression(C=1e6).fit(values[survived], treated[survived])
    chance = model.predict_proba(values)[:, 1]

    everyone = np.ones(len(start))
    after_grace = [
        1 - _survival(leaves, died, survived * weights, horizon)
        for weights in (treated / chance, ~treated / (1 - chance))
    ]
    in_grace = [
        _survival(leaves, died, everyone, grace),
        _survival(np.minimum(leaves, start), died & (leaves < start), everyone, grace),
    ]
    first, second = (1 - s * (1 - risk) for s, risk in zip(in_grace, after_grace, strict=True))
    return first - second


def _survival(time: np.ndarray, died: np.ndarray, weights: np.ndarray, until: float) -> float:
    distinct, at = np.unique(time, return_inverse=True)
    at_risk = np.cumsum(np.bincount(at, weights)[::-1])[::-1]
    hazard = np.bincount(at, weights * died) / np.maximum(at_risk, 1e-12)
    return float(np.prod(1 - hazard[distinct <= until]))
