"""LightGBM with one L1 model a variable. As a command it answers queries, as `clef predict` does:

    python -m peers.lightgbm_per_variable MODELS.json EVENTS CONDITIONS SUBJECTS QUERIES OUT

The tables are Parquet. Shapes: Q questions (an origin step and a time), V variables.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

from peers.features import MOST_PAIRS, Encoding, Features, training_targets
from peers.protocol import Steps, Targets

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
    "seed": 0,
    "verbose": -1,
}
MOST_TREES, PATIENCE = 1_500, 50


def boost(train: lightgbm.Dataset, val: lightgbm.Dataset, **settings: object) -> lightgbm.Booster:
    stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
    return lightgbm.train(SETTINGS | settings, train, MOST_TREES, [val], callbacks=[stopping])


@dataclass(frozen=True)
class Forest:
    encoding: Encoding
    models: dict[int, lightgbm.Booster]  # a variable with nothing to learn from keeps its value

    @classmethod
    def fit(cls, steps: Steps, mode: str, warmup: int, **settings: float) -> "Forest":
        """Learn each variable's change in level on the train split, and stop on val."""
        rng, features = np.random.default_rng(0), Features(steps, Encoding.fit(steps))
        since = features.times_since(steps.owner, steps.time)
        train = training_targets(steps, mode, warmup, rng)
        val = steps.targets(steps.scored("val", mode, warmup))

        def examples(targets: Targets) -> lightgbm.Dataset:
            origin, step, variable = targets.at_most(MOST_PAIRS, rng)
            change = features.levels[step, variable] - features.last[origin, variable]
            return lightgbm.Dataset(_rows(features, origin, steps.time[step], since[step]), change)

        models = {}
        for variable in range(len(steps.variables)):
            parts = [targets.take(targets.variable == variable) for targets in (train, val)]
            if all(len(part.step) > 1 for part in parts):
                models[variable] = boost(*map(examples, parts), **settings)
        return cls(features.encoding, models)

    def forecast(self, steps: Steps, origin: np.ndarray, time: np.ndarray) -> np.ndarray:
        """[Q, V] for questions in order of subject and time."""
        features = Features(steps, self.encoding)
        rows = _rows(features, origin, time, features.times_since(steps.owner[origin], time))
        levels = features.last[origin]
        for variable, model in self.models.items():
            levels[:, variable] += model.predict(rows)
        return features.to_values(levels, slice(None))

    def predict(
        self,
        events: pl.DataFrame,
        conditions: pl.DataFrame,
        subjects: pl.DataFrame,
        at: pl.DataFrame,
    ) -> pl.DataFrame:
        """Every variable at every query. Each query must follow a measurement."""
        steps = Steps.of_tables(events, conditions, subjects)
        known = pl.DataFrame(
            {"subject_id": subjects["subject_id"][steps.owner], "time": steps.time}
        )
        asked = (
            at.sort("subject_id", "time")
            .join_asof(
                known.with_row_index("origin"),
                on="time",
                by="subject_id",
                allow_exact_matches=False,
                check_sortedness=False,
            )
            .sort("origin", "time")
        )
        values = self.forecast(steps, asked["origin"].to_numpy(), asked["time"].to_numpy())
        variables = pl.DataFrame({"variable": steps.variables})
        table = asked.drop("origin").join(variables, how="cross", maintain_order="left_right")
        return table.with_columns(value=values.ravel())

    def write(self, path: Path) -> None:
        models = {variable: model.model_to_string() for variable, model in self.models.items()}
        path.write_text(json.dumps({"encoding": asdict(self.encoding), "models": models}))

    @classmethod
    def read(cls, path: Path) -> "Forest":
        saved = json.loads(path.read_text())
        models = {int(v): lightgbm.Booster(model_str=text) for v, text in saved["models"].items()}
        return cls(Encoding(**saved["encoding"]), models)


def score(steps: Steps, mode: str, warmup: int, split: str, **settings: float) -> dict[str, float]:
    pairs = steps.scored(split, mode, warmup)
    forest = Forest.fit(steps, mode, warmup, **settings)
    values = forest.forecast(steps, pairs[0], steps.time[pairs[1]])
    return steps.score(steps.targets(pairs), values[~np.isnan(steps.values[pairs[1]])])


def _rows(
    features: Features, origin: np.ndarray, time: np.ndarray, since: np.ndarray
) -> np.ndarray:
    gap = (time - features.steps.time[origin]).astype(np.float32)
    history = features.history[origin]
    history[..., -1] += gap[:, None]  # staleness counts up to the target
    statics = features.statics[features.steps.owner[origin]]
    return np.column_stack([history.reshape(len(gap), -1), statics, since, gap])


if __name__ == "__main__":
    saved, *tables, out = map(Path, sys.argv[1:])
    Forest.read(saved).predict(*map(pl.read_parquet, tables)).write_parquet(out)
