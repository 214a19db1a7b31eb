"""The forecaster to beat: one LightGBM model a variable, scored without any of Clef's code.

    python benchmarks/lightgbm_peer.py FOLDER

FOLDER holds events.parquet, subjects.parquet and, optionally, conditions.parquet.
Shapes: S steps of all subjects, V variables, P pairs of an origin step and a target step.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

MODES = ("immediate", "delayed")
COMMON_CONDITIONS = 60
ORIGINS_PER_TARGET = 6
MOST_PAIRS = 150_000  # for each variable
SETTINGS = {
    "objective": "l1",
    "learning_rate": 0.04,
    "num_leaves": 15,
    "min_data_in_leaf": 60,
    "feature_fraction": 0.8,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "max_bin": 127,
    "force_col_wise": True,
    "verbose": -1,
}
MOST_TREES, PATIENCE = 1_500, 50


@dataclass(frozen=True)
class Score:
    relative_mae: float
    mae: float
    last_value_mae: float
    targets: int
    fit_seconds: float  # building the features included
    predict_seconds: float


@dataclass(frozen=True)
class _Steps:
    """Every step of every subject, in order, and what is known there."""

    split: np.ndarray  # [S]
    position: np.ndarray  # [S] within the subject
    time: np.ndarray  # [S]
    values: np.ndarray  # [S, V], NaN where not measured
    last: np.ndarray  # [S, V] up to and including the step; else the training median
    positive: np.ndarray  # [V]
    history: np.ndarray  # [S, V, F] features of an origin
    context: np.ndarray  # [S, G] features of a target

    def features(self, origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        gap = (self.time[targets] - self.time[origins]).astype(np.float32)
        history = self.history[origins]
        history[..., -1] += gap[:, None]  # staleness counts up to the target
        return np.column_stack([history.reshape(len(gap), -1), self.context[targets], gap])

    def change(self, variable: int, origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        new, old = self.values[targets, variable], self.last[origins, variable]
        return np.log(new / old) if self.positive[variable] else new - old

    def apply(self, variable: int, origins: np.ndarray, change: np.ndarray) -> np.ndarray:
        old = self.last[origins, variable]
        return old * np.exp(change) if self.positive[variable] else old + change

    def measured(self, variable: int, pairs: np.ndarray) -> np.ndarray:
        return pairs[:, ~np.isnan(self.values[pairs[1], variable])]


def score(
    events: pl.DataFrame,
    conditions: pl.DataFrame | None,
    subjects: pl.DataFrame,
    mode: str,
    warmup: int = 4,
    *,
    seed: int = 0,
    threads: int = 1,
) -> Score:
    """Fit on the train split, stop on val, and score every test value after the warm-up."""
    if mode not in MODES or warmup < 1:
        raise ValueError(f"The mode must be one of {MODES}, and the warm-up at least 1.")
    began = time.perf_counter()
    rng = np.random.default_rng(seed)
    steps = _tabulate(events, conditions, subjects)
    train = _training_pairs(rng, steps, mode, warmup)
    val, test = (_scored_pairs(steps, split, mode, warmup) for split in ("val", "test"))
    settings = SETTINGS | {"seed": seed, "num_threads": threads}
    models = [_fit(rng, steps, v, train, val, settings) for v in range(len(steps.positive))]
    fitted = time.perf_counter()

    errors = []
    for variable, model in enumerate(models):
        origins, targets = steps.measured(variable, test)
        if len(targets):
            forecast = last = steps.last[origins, variable]
            if model is not None:
                change = model.predict(steps.features(origins, targets), num_threads=threads)
                forecast = steps.apply(variable, origins, change)
            errors.append(np.abs(np.stack([forecast, last]) - steps.values[targets, variable]))
    predicted = time.perf_counter()

    ratios = [ours.mean() / naive.mean() for ours, naive in errors if naive.any()]
    pooled = np.concatenate(errors, axis=1)
    return Score(
        relative_mae=float(np.mean(ratios)),
        mae=float(pooled[0].mean()),
        last_value_mae=float(pooled[1].mean()),
        targets=pooled.shape[1],
        fit_seconds=fitted - began,
        predict_seconds=predicted - fitted,
    )


def _fit(
    rng: np.random.Generator,
    steps: _Steps,
    variable: int,
    train: np.ndarray,
    val: np.ndarray,
    settings: dict,
) -> lightgbm.Booster | None:
    """None where there is nothing to learn from or stop on, which leaves the last value."""
    datasets = []
    for pairs in (steps.measured(variable, train), steps.measured(variable, val)):
        if pairs.shape[1] < 2:
            return None
        pairs = rng.permutation(pairs, axis=1)[:, :MOST_PAIRS]
        datasets.append(lightgbm.Dataset(steps.features(*pairs), steps.change(variable, *pairs)))
    stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
    return lightgbm.train(settings, datasets[0], MOST_TREES, datasets[1:], callbacks=[stopping])


def _scored_pairs(steps: _Steps, split: str, mode: str, warmup: int) -> np.ndarray:
    """Origins and targets [2, P] by the scoring protocol."""
    targets = np.flatnonzero((steps.split == split) & (steps.position >= warmup))
    back = 1 if mode == "immediate" else steps.position[targets] - warmup + 1
    return np.stack([targets - back, targets])


def _training_pairs(rng: np.random.Generator, steps: _Steps, mode: str, warmup: int) -> np.ndarray:
    """Immediate: every next step. Delayed: the protocol's pairs, and random earlier origins."""
    following = _scored_pairs(steps, "train", "immediate", warmup=1)
    if mode == "immediate":
        return following
    draws = min(ORIGINS_PER_TARGET, max(1, MOST_PAIRS // following.shape[1]))
    targets = following[1].repeat(draws)
    sampled = np.stack([targets - 1 - rng.integers(steps.position[targets]), targets])
    return np.unique(np.hstack([sampled, _scored_pairs(steps, "train", mode, warmup)]), axis=1)


def _in_numbers(table: pl.DataFrame) -> pl.DataFrame:
    if table.schema["time"].is_temporal():
        return table.with_columns(pl.col("time").dt.epoch("us") / 3.6e9)
    return table.cast({"time": pl.Float64})


def _tabulate(
    events: pl.DataFrame, conditions: pl.DataFrame | None, subjects: pl.DataFrame
) -> _Steps:
    numbered = _in_numbers(events).with_columns(
        pl.col("value").cast(pl.Float64),
        variable=pl.format("v{}", pl.col("variable").rank("dense")),
    )
    wide = numbered.pivot(
        "variable", index=["subject_id", "time"], values="value", aggregate_function="median"
    ).sort("subject_id", "time")
    names = sorted(wide.columns[2:])
    people = wide.select("subject_id").join(subjects, "subject_id", "left", maintain_order="left")
    in_training = people["split"] == "train"

    # Judged over all splits only so that no logarithm meets a zero.
    positive = [wide[name].min() > 0 for name in names]
    history = [
        feature.forward_fill().over("subject_id").alias(f"{name} {index}")
        for name, logged in zip(names, positive, strict=True)
        for index, feature in enumerate(_history(pl.col(name).log() if logged else pl.col(name)))
    ]
    last = wide.select(
        pl.col(name).forward_fill().over("subject_id").fill_null(pl.lit(median, pl.Float64))
        for name, median in zip(names, wide.filter(in_training)[names].median().row(0), strict=True)
    )
    statics = people.drop("subject_id", "split", "group", strict=False).with_columns(
        pl.col(pl.String).rank("dense")
    )
    context = [column.cast(pl.Float32).to_numpy() for column in statics]
    if conditions is not None and conditions.height:
        trained_on = subjects.filter(split="train")
        context += _times_since(wide.select("subject_id", "time"), conditions, trained_on)
    return _Steps(
        split=people["split"].to_numpy(),
        position=wide.select(pl.int_range(pl.len()).over("subject_id")).to_series().to_numpy(),
        time=wide["time"].to_numpy(),
        values=wide[names].to_numpy(),
        last=last.to_numpy(),
        positive=np.array(positive),
        history=wide.select(history).cast(pl.Float32).to_numpy(order="c").reshape(*last.shape, -1),
        context=np.array(context, dtype=np.float32).reshape(len(context), wide.height).T.copy(),
    )


def _history(value: pl.Expr) -> list[pl.Expr]:
    """A variable's last value, last change, distance from its running mean, and staleness."""
    measured_at = pl.when(value.is_not_null()).then("time").forward_fill()
    return [
        value,
        value - value.forward_fill().shift(),
        value - value.cum_sum() / value.cum_count(),
        pl.col("time") - measured_at,
    ]


def _times_since(
    steps: pl.DataFrame, conditions: pl.DataFrame, trained_on: pl.DataFrame
) -> list[np.ndarray]:
    """For each common code, how long strictly before each step [S] it was last given."""
    counts = conditions.join(trained_on, "subject_id", "semi")["code"].value_counts()
    common = counts.sort("count", "code", descending=True)["code"].head(COMMON_CONDITIONS)
    given = _in_numbers(conditions).select("subject_id", "time", "code", at="time").sort("time")
    latest = (
        steps.join_asof(
            given.filter(code=code),
            on="time",
            by="subject_id",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        for code in common
    )
    return [(frame["time"] - frame["at"]).to_numpy() for frame in latest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--warmup", type=int, default=4)
    options = parser.parse_args()
    tables = {path.stem: pl.read_parquet(path) for path in options.folder.glob("*.parquet")}
    for mode in MODES:
        frames = tables["events"], tables.get("conditions"), tables["subjects"]
        print(mode, score(*frames, mode, options.warmup))


if __name__ == "__main__":
    main()
