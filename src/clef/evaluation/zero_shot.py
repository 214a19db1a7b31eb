"""Zero-shot scores: forecasts along counterfactual branches, which no training subject took."""

import numpy as np
import polars as pl

from clef.datasets.trajectories import Timeline, Trajectories, offsets, positions, ranges
from clef.evaluation.baselines import as_rows, last_values
from clef.evaluation.counterfactuals import forecast_with_doses
from clef.evaluation.metrics import mean_errors, sum_errors
from clef.features.batches import Pairs
from clef.features.doses import Doses
from clef.features.histories import Histories
from clef.features.schema import Schema
from clef.inference.forecast import forecast
from clef.options import Mode
from clef.tables.standard import ZERO_SHOT
from clef.training.trained import Trained

METHODS = ("predict", "edit", "last value")
OTHER_DRAW = "another draw"


def as_other_draws(truth: pl.DataFrame) -> pl.DataFrame:
    """A time course's branches are no counterfactuals, and mostly of factors seen in training."""
    return truth.with_columns(pl.col("task").str.replace(ZERO_SHOT, OTHER_DRAW))


def branch_errors(
    trained: Trained,
    schema: Schema,
    trajectories: Trajectories,
    truth: pl.DataFrame,
    plans: pl.DataFrame | None,
) -> list[pl.DataFrame]:
    """Each method's error sums by task and mode, along these subjects' branches.

    `predict` is told the branch's conditions; `edit` adds their estimated effects.
    """
    if plans is None or "task" not in truth:
        return []
    ids = trajectories.subjects["subject_id"]
    truth = truth.filter(
        pl.col("subject_id").is_in(ids.implode()),
        pl.col("task").str.contains(f"^({ZERO_SHOT}|{OTHER_DRAW})"),
    )
    if truth.is_empty():
        return []
    keys = ["subject_id", "start", "plan", "task"]
    named = truth.select(keys).unique(maintain_order=True).with_row_index("branch")
    start = schema.clock.to_numbers(named["start"]).to_numpy()
    events = truth.join(named, keys).with_columns(subject_id="branch")
    given = named.with_columns(start=start).join(plans, "plan")
    given = given.select(
        "code", "value", subject_id="branch", time=pl.col("start") + pl.col("delay")
    )
    events = events.with_columns(time=schema.clock.to_numbers(events["time"]))
    after = Trajectories.from_frames(
        named.select(subject_id="branch"), events, given, schema.variables
    )
    branches = _spliced(trajectories.take(positions(named["subject_id"], ids)), start, after)

    histories, recorded = Histories.of(branches, schema), as_rows(branches)
    targets = np.flatnonzero(histories.rows.times > start[histories.owners])
    branch = histories.owners[targets]
    origins = {
        Mode.IMMEDIATE: targets - 1,
        Mode.DELAYED: histories.last_rows(branch, start[branch]),
    }
    sums = []
    for mode in dict.fromkeys([Mode.IMMEDIATE, trained.options.mode]):
        cutoffs = np.maximum(histories.rows.times[origins[mode]], start[branch])
        pairs = Pairs(origins[mode], histories.rows.times[targets], cutoffs)
        values = [
            recorded[targets],
            *_forecasts(trained, histories, pairs),
            last_values(recorded, histories, pairs.origins),
        ]
        measured = ~np.isnan(values[0])
        answers = pl.DataFrame([a[measured] for a in values], ["truth", *METHODS]).with_columns(
            named["task"].gather(branch.repeat(measured.sum(1))), mode=pl.lit(str(mode))
        )
        sums.append(sum_errors(answers, METHODS, ["task", "mode"]))
    return sums


def zero_shot_mae(sums: list[pl.DataFrame]) -> pl.DataFrame:
    """`task, mode, targets, predict, edit, last value`."""
    errors = mean_errors(sums, ["task", "mode"])
    by_method = errors.pivot("model", index=["task", "mode", "targets"], values="mae")
    return by_method.sort("task", "mode", descending=[False, True])


def _forecasts(trained: Trained, histories: Histories, pairs: Pairs) -> list[np.ndarray]:
    """[P, V] values with the conditions since each cutoff observed, and with them given."""
    subjects = histories.owners[pairs.origins]
    pair, dose = ranges(
        *(histories.conditions.search(subjects, t) for t in (pairs.cutoffs, pairs.times))
    )
    doses = Doses.recorded(histories).take(dose)._replace(owner=pair)
    observed = forecast(trained, histories, pairs._replace(cutoffs=pairs.times)).value
    untreated = forecast(trained, histories, pairs)
    return [observed, forecast_with_doses(trained, histories, pairs, untreated, doses)]


def _spliced(before: Trajectories, start: np.ndarray, after: Trajectories) -> Trajectories:
    """Steps up to each subject's start and conditions before it, then those of `after`."""
    shared = before.steps.times <= start[before.steps.owners]
    earlier = before.conditions.times < start[before.conditions.owners]
    steps, step_rows = _joined(before.steps, shared, after.steps)
    conditions, rows = _joined(before.conditions, earlier, after.conditions)
    return Trajectories(
        before.subjects,
        steps,
        np.concatenate([before.values, after.values])[step_rows],
        conditions,
        pl.concat([before.codes, after.codes]).gather(rows),
        np.append(before.doses, after.doses)[rows],
        None if before.ends is None else np.append(before.ends, after.doses * np.nan)[rows],
    )


def _joined(first: Timeline, kept: np.ndarray, second: Timeline) -> tuple[Timeline, np.ndarray]:
    """The timeline, and its rows among all of `first` and then `second`."""
    rows = np.flatnonzero(np.append(kept, np.ones(len(second.times), dtype=bool)))
    rows = rows[np.argsort(np.append(first.owners, second.owners)[rows], kind="stable")]
    lengths = first.where(kept).lengths + second.lengths
    return Timeline(offsets(lengths), np.append(first.times, second.times)[rows]), rows
