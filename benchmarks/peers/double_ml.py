"""DoubleML's partially linear model, for the effect of each code on a lab's next value."""

import time

import numpy as np
import polars as pl
from doubleml import DoubleMLData, DoubleMLPLR
from sklearn.linear_model import Ridge

SAMPLED_CODES = 1  # of each lab; the time is then scaled up to all of them


def next_values(
    events: pl.DataFrame,
    conditions: pl.DataFrame,
    subjects: pl.DataFrame,
    lab: str,
    codes: list[str],
) -> pl.DataFrame:
    """A row for each result with a next one: every lab's last value, and each code's doses."""
    wide = events.pivot("variable", index=["subject_id", "time"], values="value").sort(
        "subject_id", "time"
    )
    labs = pl.exclude("subject_id", "time")
    filled = wide.with_columns(labs.forward_fill().over("subject_id")).with_columns(
        labs.fill_null(labs.median())
    )
    pairs = (
        filled.filter(wide[lab].is_not_null())
        .with_columns(
            outcome=pl.col(lab).shift(-1).over("subject_id"),
            gap=-pl.col("time").diff(-1).over("subject_id"),
        )
        .drop_nulls("outcome")
        .with_row_index()
    )
    given = conditions.filter(pl.col("code").is_in(codes)).join(
        pairs, "subject_id", suffix="_origin"
    )
    given = given.filter((pl.col("time") - pl.col("time_origin")).is_between(0, "gap", "left"))
    doses = given.pivot("code", index="index", values="time", aggregate_function="len")
    people = subjects.select(
        "subject_id", "age", male=pl.col("sex") == "male", group=pl.col("group").rank("dense")
    )
    return (
        pairs.join(doses, "index", "left")
        .join(people, "subject_id")
        .drop("index", "subject_id")
        .cast(pl.Float64)
        .fill_null(0)
    )


def seconds(pairs: pl.DataFrame, codes: list[str], adjusted: bool) -> float:
    """With linear learners, its quickest, and for one lag where Clef gives a whole curve."""
    chosen = np.random.default_rng(0).permutation(codes)[:SAMPLED_CODES].tolist()
    frame, began = pairs.to_pandas(), time.perf_counter()
    for code in chosen:
        left_out = {"outcome", "group", *([code] if adjusted else codes)}
        controls = [name for name in pairs.columns if name not in left_out]
        data = DoubleMLData(frame, "outcome", code, controls, cluster_cols="group")
        DoubleMLPLR(data, Ridge(), Ridge()).fit().confint()
    return (time.perf_counter() - began) * len(codes) / max(len(chosen), 1)
