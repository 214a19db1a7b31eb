"""Scoring edits against a simulator's true counterfactuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.trajectories import Trajectories, positions
from clef.evaluation.baselines import as_rows, last_values
from clef.evaluation.metrics import mean_errors, sum_errors
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.factual import factual
from clef.inference.forecast import Forecast
from clef.inference.intervene import Intervention, intervene
from clef.inference.queries import shifted
from clef.training.trained import Trained

UNTREATED = "none"
ROWS_A_PART = 200_000


@dataclass(frozen=True)
class Counterfactuals:
    errors: pl.DataFrame  # task, variable, targets, rmse, no_change_rmse, ratio
    effects: pl.DataFrame  # plan, variable, targets, true, estimated: mean differences from "none"

    def to_json(self) -> dict[str, Any]:
        return {"errors": self.errors.to_dicts(), "effects": self.effects.to_dicts()}


def score_counterfactuals(answers: pl.DataFrame) -> Counterfactuals:
    """Score any model's answers: rows of the truth, with the columns `estimate` and `no_change`.

    The truth has `subject_id, start, plan, time, variable, value, task`. Rows with no task count
    towards the effects only.
    """
    tasked, by = answers.drop_nulls("task").rename({"value": "truth"}), ["task", "variable"]
    ours, no_change = (
        mean_errors([sum_errors(tasked, [model], by)], by) for model in ("estimate", "no_change")
    )
    baseline = pl.col("no_change_rmse")
    errors = (
        ours.select(*by, "targets", "rmse")
        .join(no_change.select(*by, no_change_rmse="rmse"), by)
        .with_columns(ratio=pl.when(baseline > 0).then(pl.col("rmse") / baseline))
    )
    untreated, keys = pl.col("plan") == UNTREATED, ["subject_id", "start", "time", "variable"]
    effects = (
        answers.filter(~untreated)
        .join(answers.filter(untreated).unique(keys), on=keys, suffix="_untreated")
        .group_by("plan", "variable")
        .agg(
            targets=pl.len(),
            true=(pl.col("value") - pl.col("value_untreated")).mean(),
            estimated=(pl.col("estimate") - pl.col("estimate_untreated")).mean(),
        )
    )
    return Counterfactuals(errors.sort(by), effects.sort("plan", "variable"))


def answer_counterfactuals(
    trained: Trained,
    trajectories: Trajectories,
    histories: Histories,
    truth: pl.DataFrame,
    plans: pl.DataFrame | None,
) -> list[pl.DataFrame]:
    """The run's answers to these subjects' rows of the truth, in parts."""
    schema = histories.schema
    rows = truth.with_columns(
        subject=positions(truth["subject_id"], trajectories.subjects["subject_id"]),
        column=positions(truth["variable"], pl.Series(schema.variables)),
        start=schema.clock.to_numbers(truth["start"]),
        time=schema.clock.to_numbers(truth["time"]),
        task=truth.get_column("task", default=pl.Series(["all"] * truth.height)),
    ).filter(pl.col("subject") >= 0, pl.col("column") >= 0)
    recorded = as_rows(trajectories)
    return [
        _answer(trained, histories, recorded, part, plans)
        for part in rows.sort("subject", "start", "time").iter_slices(ROWS_A_PART)
    ]


def forecast_with_doses(
    trained: Trained, histories: Histories, pairs: Pairs, untreated: Forecast, doses: Doses
) -> np.ndarray:
    """[P, V] as `edit` answers, except that an effect that cannot be estimated is scored as 0."""
    intervention = Intervention.giving(trained, histories, pairs, doses)
    variables = np.arange(len(histories.schema.variables))
    return intervene(trained, histories, untreated, intervention, variables, True)[0].value


def _answer(
    trained: Trained,
    histories: Histories,
    recorded: np.ndarray,
    rows: pl.DataFrame,
    plans: pl.DataFrame | None,
) -> pl.DataFrame:
    """A forecast from the conditions before each start, which all of that start's plans share."""
    column = rows["column"].to_numpy()
    queries, query_of_row = _distinct(rows, ["subject", "start", "time"])
    pairs = _pairs(histories, queries)
    untreated = factual(trained, histories, pairs)
    estimate = untreated.value[query_of_row, column]
    if plans is not None:
        planned, planned_of_row = _distinct(rows, ["subject", "start", "time", "plan"])
        query = np.empty(planned.height, dtype=np.int64)
        query[planned_of_row] = query_of_row
        doses = _planned_doses(histories.schema, planned, plans)
        values = forecast_with_doses(
            trained, histories, pairs.take(query), untreated.take(query), doses
        )
        estimate = values[planned_of_row, column]
    no_change = last_values(recorded, histories, pairs.origins)[query_of_row, column]
    return rows.with_columns(estimate=estimate, no_change=no_change)


def _planned_doses(schema: Schema, planned: pl.DataFrame, plans: pl.DataFrame) -> Doses:
    """Each row of `planned` owns the doses of its plan."""
    given = planned.with_row_index("owner").join(plans, on="plan")
    code, amount = schema.vocabulary.encode(
        given["code"], given["value"].cast(pl.Float64).to_numpy()
    )
    time = shifted(given["start"].to_numpy(), given["delay"].to_numpy(), schema.clock)
    return (
        Doses(given["owner"].to_numpy(), time, code, amount)
        .take(code >= 0)
        .as_usually_given(schema)
    )


def _distinct(rows: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, np.ndarray]:
    distinct = rows.select(keys).unique(maintain_order=True)
    indexed = rows.select(keys).join(distinct.with_row_index(), on=keys, maintain_order="left")
    return distinct, indexed["index"].to_numpy()


def _pairs(histories: Histories, asked: pl.DataFrame) -> Pairs:
    subject, start, time = (asked[name].to_numpy() for name in ("subject", "start", "time"))
    return Pairs(histories.last_rows(subject, start), time, start)
