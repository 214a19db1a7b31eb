"""LightGBM on the first day's summaries: a model for each variable and loss, or for each event.

Models learn on the train split, and stop on val.
"""

from collections.abc import Callable

import lightgbm
import numpy as np
import polars as pl

from peers.day_summaries import DaySummaries
from peers.lightgbm_per_variable import boost
from peers.physionet_protocol import KEYS, NextDay

# A subject's hourly values are much alike, so more rows would add time and little else.
MOST_ROWS = 40_000
SETTINGS = {  # chosen on PhysioNet's validation split
    "learning_rate": 0.08,
    "num_leaves": 10,
    "min_data_in_leaf": 15,
    "extra_trees": True,
    "feature_fraction": 0.5,
    "feature_pre_filter": False,
    "bagging_freq": 0,
    "max_bin": 63,
}
_SLOWER = {"learning_rate": 0.04, "min_data_in_leaf": 40}
# The best on PhysioNet's validation split and on eICU's. Each event takes the better of the two.
CLASSIFIERS = (_SLOWER | {"feature_fraction": 0.8}, _SLOWER | {"extra_trees": False})
LOSSES = {"mean": "l2", "value": "l1"}
SLIPS = 0.0005  # this share of a variable's values at each end is clipped, in training only


def forecast(task: NextDay, *splits: str) -> pl.DataFrame:
    """`mean` and `value` (the median) for every target of these splits."""
    summaries = DaySummaries(task)
    tables = task.targets("train"), task.targets("val"), pl.concat(map(task.targets, splits))
    return pl.concat(
        _forecast_variable(summaries, name, *(table.filter(variable=name) for table in tables))
        for name in tables[-1]["variable"].unique().sort()
    )


def _forecast_variable(
    summaries: DaySummaries, name: str, train: pl.DataFrame, val: pl.DataFrame, asked: pl.DataFrame
) -> pl.DataFrame:
    """Each model learns the change from the last value, or else from the median."""
    ends = np.quantile(train["truth"], [SLIPS, 1 - SLIPS])
    start = pl.coalesce("last", "median").clip(*ends)
    change = pl.col("truth").clip(*ends) - start
    examples = _examples(summaries, [name], change, train, val)
    rows = summaries.rows(asked, [name])
    return asked.select(
        *KEYS,
        **{
            column: start + pl.Series(_boost(*examples, loss).predict(rows))
            for column, loss in LOSSES.items()
        },
    )


def classifier(
    summaries: DaySummaries, variables: list[str], train: pl.DataFrame, val: pl.DataFrame
) -> Callable[[pl.DataFrame], pl.Series]:
    """The chance of an event on these variables, learnt from `subject_id, time, happened`."""
    examples = _examples(summaries, variables, pl.col("happened"), train, val)
    models = (_boost(*examples, "binary", **settings) for settings in CLASSIFIERS)
    model = min(models, key=lambda model: model.best_score["valid_0"]["binary_logloss"])
    return lambda asked: pl.Series(model.predict(summaries.rows(asked, variables)))


def _examples(
    summaries: DaySummaries, variables: list[str], label: pl.Expr, *tables: pl.DataFrame
) -> list[lightgbm.Dataset]:
    drawn = (table.sample(min(table.height, MOST_ROWS), seed=0) for table in tables)
    return [
        lightgbm.Dataset(
            summaries.rows(table, variables), table.select(label).to_series().to_numpy()
        )
        for table in drawn
    ]


def _boost(
    train: lightgbm.Dataset, val: lightgbm.Dataset, loss: str, **settings: object
) -> lightgbm.Booster:
    return boost(train, val, objective=loss, **SETTINGS | settings)
