"""Scoring edits against a simulator's true counterfactuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.trajectories import Trajectories, positions
from clef.evaluation.baselines import as_rows, last_values
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.forecast import forecast
from clef.inference.intervene import moved, planned_changes
from clef.inference.when import shifted
from clef.training.trained import Trained

UNTREATED = "none"
ROWS_A_PART = 200_000


@dataclass(frozen=True)
class Counterfactuals:
    errors: pl.DataFrame  # task, variable, targets, rmse, no_change_rmse, ratio
    effects: pl.DataFrame  # plan, variable, targets, true, estimated: mean differences from "none"

    def to_json(self) -> dict[str, Any]:
        return {"errors": self.errors.to_dicts(), "effects": self.effects.to_dicts()}

    @staticmethod
    def answer(
        trained: Trained,
        trajectories: Trajectories,
        histories: Histories,
        truth: pl.DataFrame,
        plans: pl.DataFrame | None,
    ) -> pl.DataFrame:
        """These subjects' rows of the truth, with the columns `estimate` and `no_change`."""
        schema = histories.schema
        rows = truth.with_columns(
            subject=positions(truth["subject_id"], trajectories.subjects["subject_id"]),
            column=positions(truth["variable"], pl.Series(schema.variables)),
            start=schema.clock.to_numbers(truth["start"]),
            time=schema.clock.to_numbers(truth["time"]),
            task=truth.get_column("task", default=pl.Series(["all"] * truth.height)),
        ).filter(pl.col("subject") >= 0, pl.col("column") >= 0)
        recorded = as_rows(trajectories)
        parts = [
            _answer(trained, histories, recorded, part, plans)
            for part in rows.sort("subject", "start", "time").iter_slices(ROWS_A_PART)
        ]
        return pl.concat(parts) if parts else pl.DataFrame()

    @classmethod
    def score(cls, answered: list[pl.DataFrame]) -> "Counterfactuals | None":
        if not (parts := [part for part in answered if part.height]):
            return None
        rows, value = pl.concat(parts), pl.col("value")
        errors = (
            rows.drop_nulls("task")
            .group_by("task", "variable")
            .agg(
                targets=pl.len(),
                rmse=((pl.col("estimate") - value) ** 2).mean().sqrt(),
                no_change_rmse=((pl.col("no_change") - value) ** 2).mean().sqrt(),
            )
            .with_columns(
                ratio=pl.when(pl.col("no_change_rmse") > 0).then(
                    pl.col("rmse") / pl.col("no_change_rmse")
                )
            )
        )
        untreated = pl.col("plan") == UNTREATED
        keys = ["subject_id", "start", "time", "variable"]
        effects = (
            rows.filter(~untreated)
            .join(rows.filter(untreated).unique(keys), on=keys, suffix="_untreated")
            .group_by("plan", "variable")
            .agg(
                targets=pl.len(),
                true=(value - pl.col("value_untreated")).mean(),
                estimated=(pl.col("estimate") - pl.col("estimate_untreated")).mean(),
            )
        )
        return cls(errors.sort("task", "variable"), effects.sort("plan", "variable"))


def _answer(
    trained: Trained,
    histories: Histories,
    recorded: np.ndarray,
    rows: pl.DataFrame,
    plans: pl.DataFrame | None,
) -> pl.DataFrame:
    """As `edit` would on the conditions before each start: a forecast, then the plan's effect."""
    schema, column = histories.schema, rows["column"].to_numpy()
    untreated, of_row = _distinct(rows, ["subject", "start", "time"])
    planned, plan_of_row = _distinct(rows, ["subject", "start", "time", "plan"])
    pairs = _pairs(histories, untreated)
    values = schema.scaling.to_values(forecast(trained, histories, pairs).level)[of_row, column]
    if plans is not None:
        pair = np.empty(planned.height, dtype=np.int64)
        pair[plan_of_row] = of_row
        doses = _planned_doses(schema, planned, plans)
        changes = planned_changes(trained, histories, pairs.take(pair), doses)
        values = moved(schema, values, changes[plan_of_row, column], column)
    return rows.with_columns(
        estimate=values,
        no_change=last_values(recorded, histories, pairs.origins)[of_row, column],
    )


def _planned_doses(schema: Schema, planned: pl.DataFrame, plans: pl.DataFrame) -> Doses:
    """Each row of `planned` owns the doses of its plan."""
    given = planned.with_row_index("owner").join(plans, on="plan")
    code, amount = schema.vocabulary.encode(
        given["code"], given["value"].cast(pl.Float64).to_numpy()
    )
    time = shifted(given["start"].to_numpy(), given["delay"].to_numpy(), schema.clock)
    return Doses(given["owner"].to_numpy(), time, code, amount).take(code >= 0)


def _distinct(rows: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, np.ndarray]:
    distinct = rows.select(keys).unique(maintain_order=True)
    indexed = rows.select(keys).join(distinct.with_row_index(), on=keys, maintain_order="left")
    return distinct, indexed["index"].to_numpy()


def _pairs(histories: Histories, asked: pl.DataFrame) -> Pairs:
    subject, start, time = (asked[name].to_numpy() for name in ("subject", "start", "time"))
    return Pairs(histories.last_rows(subject, start), time, start)
