"""Scoring a run on a split: every value after the warm-up steps is a target."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.scores import TypicalCells, gene_subsets
from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import Trajectories
from clef.errors import ClefError
from clef.evaluation.baselines import Autoregression, as_rows, last_values
from clef.evaluation.counterfactuals import (
    Counterfactuals,
    answer_counterfactuals,
    score_counterfactuals,
)
from clef.evaluation.metrics import (
    MODELS,
    bootstrap,
    by_variable,
    mean_errors,
    overall,
    sum_errors,
    sum_forecast_errors,
)
from clef.evaluation.zero_shot import branch_errors, zero_shot_mae
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.sampling import scored_rows
from clef.features.shard_loader import ShardLoader
from clef.inference.cautions import OutOfRange
from clef.inference.forecast import forecast
from clef.inference.request import require_compatible
from clef.options import Mode
from clef.training.rounds import first_shards
from clef.training.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VALUES_FOR_VAR = 8_000_000


@dataclass(frozen=True, repr=False)
class Evaluation:
    split: str
    mode: Mode
    warmup: int
    subjects: int
    summary: pl.DataFrame  # a row a model
    variables: pl.DataFrame  # a row a variable and model
    horizons: pl.DataFrame  # a row a model and band of gaps, named by the band's upper end
    left_out: list[str]  # variables with no targets or no last-value error
    counterfactuals: Counterfactuals | None
    time_unit: str
    zero_shot: pl.DataFrame | None  # MAE along counterfactual branches, a row a task and mode
    genes: pl.DataFrame | None  # for cells: more baselines, and without each factor's own gene
    cautions: list[str]
    units: Mapping[str, str]

    @property
    def relative_mae(self) -> float | None:
        return self.summary["relative_mae"][0]

    def to_json(self) -> dict[str, Any]:
        models = self.summary.to_dicts()
        return {
            **{name: figure for name, figure in models[0].items() if name != "model"},
            "split": self.split,
            "mode": self.mode,
            "warmup": self.warmup,
            "subjects": self.subjects,
            "variables_left_out": self.left_out,
            "cautions": self.cautions,
            "units": self.units,
            "models": models,
            "variables": self.variables.to_dicts(),
            "horizons": self.horizons.to_dicts(),
            "counterfactuals": self.counterfactuals and self.counterfactuals.to_json(),
            "zero_shot": None if self.zero_shot is None else self.zero_shot.to_dicts(),
            "genes": None if self.genes is None else self.genes.to_dicts(),
        }

    def plot(self) -> "Figure":
        """Error by variable and by horizon, and the coverage of the intervals."""
        from clef.plots.scores import plot_evaluation

        return plot_evaluation(self.variables, self.horizons, self.time_unit)

    def __repr__(self) -> str:
        with pl.Config(tbl_cols=-1, tbl_width_chars=140, float_precision=3):
            return repr(self.summary)


def evaluate(
    trained: Trained, dataset: Dataset, split: str = "test", warmup: int | None = None
) -> Evaluation:
    warmup = dataset.warmup if warmup is None else warmup
    _check(trained, dataset, split, warmup)
    load = ShardLoader.of(dataset, trained.schema)
    schema, mode = load.schema, trained.options.mode
    autoregression = Autoregression.fit(
        Histories.of(load(shard), schema)
        for shard in first_shards(dataset, "train", VALUES_FOR_VAR)
    )
    truth, plans = dataset.counterfactuals(), dataset.plans()
    if plans is not None:  # a plan may give a code that no record has
        schema = schema.knowing(plans.select("code", description="code"))
    typical_cells, seen = TypicalCells.of(load), 0
    of_subjects, of_horizons, of_branches, answers = [], [], [], []
    counts = []
    of_genes: list[pl.DataFrame] = []
    for shard in dataset.shards(split):
        trajectories = load(shard)
        histories = Histories.of(trajectories, schema)
        origins, rows = scored_rows(histories, mode, warmup)
        times = histories.rows.times[rows]
        counts.append(OutOfRange.of(histories, Pairs(origins, times, times), mode))
        targets = _targets(trained, trajectories, histories, autoregression, origins, rows)
        if typical_cells:
            of_genes += _gene_sums(targets, typical_cells, trajectories, histories, origins, rows)
        targets = targets.with_columns(pl.col("subject") + seen)
        of_subjects.append(sum_forecast_errors(targets, ["subject", "variable"]))
        of_horizons.append(sum_forecast_errors(targets, ["horizon", "variable"]))
        if truth is not None:
            answers += answer_counterfactuals(trained, trajectories, histories, truth, plans)
            of_branches += branch_errors(trained, schema, trajectories, truth, plans)
        seen += shard.subjects

    sums = pl.concat(of_subjects)
    if sums.is_empty():
        raise ClefError(
            f"No {split} subject has more than {warmup} steps, so nothing is left to score. "
            "Lower --warmup."
        )
    variables = by_variable(sums)
    scored = set(variables.drop_nulls("relative_mae")["variable"])
    return Evaluation(
        split,
        mode,
        warmup,
        sums["subject"].n_unique(),
        overall(variables).join(bootstrap(sums), on="model", maintain_order="left"),
        variables,
        overall(by_variable(pl.concat(of_horizons), ("horizon",)), ("horizon",)),
        sorted({*schema.variables, *dataset.variables} - scored),
        score_counterfactuals(pl.concat(answers)) if answers else None,
        schema.clock.unit.strip(),
        zero_shot_mae(of_branches) if of_branches else None,
        mean_errors(of_genes, ["genes"]).sort("genes", maintain_order=True) if of_genes else None,
        [*load.cautions, *reduce(add, counts).cautions(schema)],
        schema.units,
    )


def _targets(
    trained: Trained,
    trajectories: Trajectories,
    histories: Histories,
    autoregression: Autoregression,
    origins: np.ndarray,
    rows: np.ndarray,
) -> pl.DataFrame:
    """A row for each value measured at `rows`. It and its forecasts are centred on the median."""
    schema, times = histories.schema, histories.rows.times
    recorded = as_rows(trajectories)
    measured = ~np.isnan(recorded[rows])
    pair, variable = np.nonzero(measured)
    value, lower, upper = forecast(trained, histories, Pairs(origins, times[rows], times[rows]))[:3]
    columns = {
        "truth": recorded[rows],
        "clef": value,
        "last value": last_values(recorded, histories, origins),
        "VAR": autoregression.predict(histories, origins, rows - origins),
    }
    gaps = np.maximum((times[rows] - times[origins]) / schema.tick, 0.25)
    return pl.DataFrame(
        {
            "subject": histories.owners[rows[pair]],
            "variable": pl.Series(schema.variables).gather(variable),
            "horizon": (schema.tick * 2 ** np.ceil(np.log2(gaps) - 1e-6))[pair],
            "covered": ((lower <= recorded[rows]) & (recorded[rows] <= upper))[measured],
            **{name: (array - schema.scaling.median)[measured] for name, array in columns.items()},
        }
    )


def _gene_sums(
    targets: pl.DataFrame,
    typical_cells: TypicalCells,
    trajectories: Trajectories,
    histories: Histories,
    origins: np.ndarray,
    rows: np.ndarray,
) -> Iterator[pl.DataFrame]:
    measured, median = ~np.isnan(as_rows(trajectories)[rows]), histories.schema.scaling.median
    baselines = typical_cells.forecasts(histories.rows.times[rows])
    targets = targets.select("truth", *MODELS).with_columns(
        pl.Series(name, (values - median)[measured]) for name, values in baselines.items()
    )
    for name, subset in gene_subsets(histories, origins, rows).items():
        chosen = targets.filter(subset[measured]).with_columns(genes=pl.lit(name))
        yield sum_errors(chosen, [*MODELS, *baselines], ["genes"])


def _check(trained: Trained, dataset: Dataset, split: str, warmup: int) -> None:
    if warmup < 1:
        raise ClefError(f"--warmup must be 1 or more, not {warmup}.")
    if not dataset.shards(split):
        raise ClefError(
            f"{dataset.path} has no {split} split. Score --split val, or name other --data."
        )
    require_compatible(dataset, trained.schema)
