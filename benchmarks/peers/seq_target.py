"""pySEQTarget on a trial of treatment at the index event, with a bootstrap.

It is given the cheapest form of the question: the first trial only, in twelve periods, with no
weights for censoring, and its quicker way of fitting. As a command, given
`EVENTS SUBJECTS RESAMPLES OUT`, it writes its answer and the cost of the analysis alone.
"""

import json
import sys
import warnings
from pathlib import Path

import polars as pl
from pySEQTarget import SEQopts, SEQuential

from harness.timing import time_call
from peers.clone_censor_weight import follow_up

PERIODS, HORIZON = 12, 365
COVARIATES = ["age", "sex", "height", "diabetes"]


def difference(events: pl.DataFrame, subjects: pl.DataFrame, resamples: int) -> dict[str, float]:
    diabetes = pl.col("subject_id").is_in(events.filter(code="Diabetes")["subject_id"].implode())
    period, last = pl.col("period"), (pl.col("exit") * PERIODS / HORIZON).floor().cast(pl.Int64)
    rows = (
        follow_up(events, "Drug")
        .join(subjects, "subject_id")
        .with_columns(period=pl.int_ranges(0, (last + 1).clip(upper_bound=PERIODS)))
        .explode("period")
        .select(
            *("subject_id", "period", *COVARIATES[:-1]),
            diabetes=diabetes.cast(pl.Int64),
            eligible=(period == 0).cast(pl.Int64),
            treated=(pl.col("start") == 0).cast(pl.Int64),
            outcome=(pl.col("died") & (period == last)).cast(pl.Int64),
        )
    )
    options = SEQopts(
        km_curves=True,
        selection_first_trial=True,
        trial_include=False,
        bootstrap_nboot=resamples,
        bootstrap_sample=1.0,
        glm_package="glum",
        seed=0,
    )
    with warnings.catch_warnings(action="ignore"):
        model = SEQuential(
            *(rows, "subject_id", "period", "eligible", "treated", "outcome"),
            time_varying_cols=[],
            fixed_cols=COVARIATES,
            method="ITT",
            parameters=options,
        )
        for stage in (model.expand, model.bootstrap, model.fit, model.survival):
            stage()
    answer = model.risk_estimates["risk_difference"].filter(A_x=1)
    names = {"difference": "Risk Difference", "lower": "RD 95% LCI", "upper": "RD 95% UCI"}
    return answer.select(**names).row(0, named=True)


if __name__ == "__main__":
    *files, count, out = sys.argv[1:]
    found: dict[str, float] = {}
    cost = time_call(lambda: found.update(difference(*map(pl.read_parquet, files), int(count))))
    Path(out).write_text(json.dumps({"answer": found, "call": cost}))
