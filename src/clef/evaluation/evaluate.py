"""Scoring a run on a split: every value after the warm-up steps is a target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.atlas import Atlas
from clef.cells.atlas_effects import atlas_effects
from clef.cells.scores import TypicalCells, gene_subsets
from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import Trajectories, positions
from clef.errors import ClefError
from clef.evaluation.baselines import Autoregression, as_rows, last_values
from clef.evaluation.counterfactuals import (
    Counterfactuals,
    answer_counterfactuals,
    score_counterfactuals,
)
from clef.evaluation.event_scores import calibration, event_outcomes, score_events
from clef.evaluation.metrics import (
    MODELS,
    by_variable,
    mean_errors,
    overall,
    sum_errors,
    sum_forecast_errors,
    summarise,
)
from clef.evaluation.populations import held_out_days, perturbations
from clef.evaluation.subgroups import subgroups
from clef.evaluation.zero_shot import as_other_draws, branch_errors, zero_shot_mae
from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.features.sampling import scored_rows
from clef.features.shard_loader import ShardLoader
from clef.inference.cautions import OutOfRange
from clef.inference.events import Event
from clef.inference.forecast import forecast
from clef.inference.request import require_compatible
from clef.model.distribution import Distribution
from clef.options import Mode
from clef.training.rounds import first_shards
from clef.training.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WALKS = (
    "No cell was measured twice. Errors of single cells are against draws from the transport "
    "maps, and intervals over those walks are too narrow."
)
VALUES_FOR_VAR = 8_000_000
OPTIONAL_TABLES = (
    "zero_shot",
    "genes",
    "subgroups",
    "events",
    "calibration",
    "days",
    "perturbations",
)
BY_SUBJECT = ["subject", "variable"]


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
    usual_care: pl.DataFrame | None  # Clef's row of `summary`, with later treatment unknown
    subgroups: pl.DataFrame | None  # Clef's row for each
    events: pl.DataFrame | None  # a row an event, and one for each of any subgroups
    calibration: pl.DataFrame | None  # a row an event and band of chances
    # For a time course, whose counterfactuals are only other draws from its transport maps:
    is_time_course: bool
    days: pl.DataFrame | None  # each held-out day's distance from its forecast
    perturbations: pl.DataFrame | None  # a row an experiment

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
            "usual_care": None if self.usual_care is None else self.usual_care.row(0, named=True),
            **{
                name: None if (table := getattr(self, name)) is None else table.to_dicts()
                for name in OPTIONAL_TABLES
            },
        }

    def plot(self) -> "Figure":
        """Error by variable and by horizon, and the coverage of the intervals."""
        from clef.plots.scores import plot_evaluation

        return plot_evaluation(self.variables, self.horizons, self.time_unit)

    def plot_calibration(self) -> "Figure":
        """For each event, how often it happened against its forecast chance."""
        from clef.plots.risk import plot_calibration

        if self.calibration is None:
            raise ClefError("No event was scored. Name one, as in --event 'potassium<3.5'.")
        return plot_calibration(self.calibration)

    def __repr__(self) -> str:
        with pl.Config(tbl_cols=-1, tbl_width_chars=140, float_precision=3):
            return repr(self.summary)


def evaluate(
    trained: Trained,
    dataset: Dataset,
    split: str = "test",
    warmup: int | None = None,
    events: Sequence[Event] = (),
    by: str | None = None,
) -> Evaluation:
    warmup = dataset.warmup if warmup is None else warmup
    _check(trained, dataset, split, warmup)
    if events:
        trained.require_copula("--event")
    trained = _fitted_on_training_cells(trained)
    in_split = dataset.subjects.filter(split=split)
    groups = None if by is None else subgroups(in_split, by)
    load = ShardLoader.of(dataset, trained.schema)
    schema, mode = load.schema, trained.options.mode
    autoregression = Autoregression.fit(
        Histories.of(load(shard), schema)
        for shard in first_shards(dataset, "train", VALUES_FOR_VAR)
    )
    truth, plans = dataset.counterfactuals(), dataset.plans()
    is_time_course = dataset.extra("cells") is not None
    if truth is not None and is_time_course:
        truth = as_other_draws(truth)
    if plans is not None:  # a plan may give a code that no record has
        schema = schema.knowing(plans.select("code", description="code"))
    typical_cells = TypicalCells.of(load)
    has_usual_care = trained.copula is not None and schema.vocabulary.slot_count > 0
    of_subjects, of_horizons, of_branches, answers = [], [], [], []
    counts, of_usual_care, outcomes = [], [], []
    of_genes: list[pl.DataFrame] = []
    for shard in dataset.shards(split):
        trajectories = load(shard)
        histories = Histories.of(trajectories, schema)
        origins, rows = scored_rows(histories, mode, warmup)
        times = histories.rows.times[rows]
        told = Pairs(origins, times, times)
        recorded_to = np.nextafter(histories.rows.times[origins], np.inf)
        live = Pairs.under_usual_care(histories, origins, times, recorded_to)
        counts.append(OutOfRange.of(histories, told, mode))
        recorded = as_rows(trajectories)
        baselines = _baselines(histories, autoregression, recorded, origins, rows)
        targets = baselines.hstack(_forecasts(trained, histories, told, recorded[rows]))
        if typical_cells:
            of_genes += _gene_sums(targets, typical_cells, trajectories, histories, origins, rows)
        places = pl.Series(positions(trajectories.subjects["subject_id"], in_split["subject_id"]))
        subject = pl.lit(places).gather("subject").alias("subject")
        of_subjects.append(sum_forecast_errors(targets.with_columns(subject), BY_SUBJECT))
        if has_usual_care:
            untold = baselines.hstack(_forecasts(trained, histories, live, recorded[rows]))
            of_usual_care.append(sum_forecast_errors(untold.with_columns(subject), BY_SUBJECT))
        outcomes += [
            event_outcomes(trained, histories, live, recorded[rows], event).with_columns(subject)
            for event in events
        ]
        of_horizons.append(sum_forecast_errors(targets, ["horizon", "variable"]))
        if truth is not None:
            answers += answer_counterfactuals(trained, trajectories, histories, truth, plans)
            of_branches += branch_errors(trained, schema, trajectories, truth, plans)

    sums = pl.concat(of_subjects)
    if sums.is_empty():
        raise ClefError(
            f"No {split} subject has more than {warmup} steps, so nothing is left to score. "
            "Lower --warmup."
        )
    variables = by_variable(sums)
    scored = set(variables.drop_nulls("relative_mae")["variable"])
    happened = pl.concat(outcomes) if events else pl.DataFrame({"event": []})
    unscored = [event.text for event in events if event.text not in set(happened["event"].unique())]
    cautions = [*load.cautions, *reduce(add, counts).cautions(schema)]
    cautions += [
        f"{text!r} has no score: its variables are never measured together." for text in unscored
    ]
    if is_time_course:
        cautions.append(WALKS)
    if trained.atlas:
        cautions += trained.atlas.bases(trained.schema.vocabulary.table["code"].to_list())
    return Evaluation(
        split,
        mode,
        warmup,
        sums["subject"].n_unique(),
        summarise(sums),
        variables,
        overall(by_variable(pl.concat(of_horizons), ("horizon",)), ("horizon",)),
        sorted({*schema.variables, *dataset.variables} - scored),
        score_counterfactuals(pl.concat(answers)) if answers else None,
        schema.time_unit,
        zero_shot_mae(of_branches) if of_branches else None,
        mean_errors(of_genes, ["genes"]).sort("genes", maintain_order=True) if of_genes else None,
        cautions,
        schema.units,
        summarise(pl.concat(of_usual_care)).head(1).drop("model") if has_usual_care else None,
        None if groups is None else _by_subgroup(sums, groups),
        _event_scores(happened, groups) if happened.height else None,
        calibration(happened) if happened.height else None,
        is_time_course,
        *_populations(trained, dataset, split),
    )


def _fitted_on_training_cells(trained: Trained) -> Trained:
    """A run's atlas holds the cells of every split, so its scores need one without them."""
    if trained.atlas is None:
        return trained
    atlas = trained.atlas.where(pl.col("split") == "train")
    effects = atlas_effects(atlas, trained.schema.vocabulary.table["code"].to_list())
    return replace(trained, atlas=atlas, effects=replace(effects, lends=trained.effects.lends))


def _populations(trained: Trained, dataset: Dataset, split: str) -> list[pl.DataFrame | None]:
    fitted, whole = trained.atlas, Atlas.read(dataset.extra)
    if not (fitted and whole and fitted.genes["gene"].equals(whole.genes["gene"])):
        return [None, None]
    return [
        held_out_days(fitted, whole),
        perturbations(fitted, whole.where(pl.col("split") == split)),
    ]


def _forecasts(
    trained: Trained, histories: Histories, pairs: Pairs, recorded: np.ndarray
) -> pl.DataFrame:
    """`clef, covered, inside, crps` for each of the values [P, V] that was measured."""
    schema, measured = histories.schema, ~np.isnan(recorded)
    found, variable = forecast(trained, histories, pairs, whole=True), np.nonzero(measured)[1]
    # In single precision, as a score's interval ends exactly on a recorded value.
    lower, upper = (end[measured].astype(np.float32) for end in (found.lower, found.upper))
    truth = recorded[measured]
    inside = crps = np.full((1, len(truth)), np.nan)
    if trained.copula:
        quantiles, last = found.quantiles[:, None, measured], found.anchor[None, measured]
        distribution, values = Distribution(quantiles, last, schema.support, variable), truth[None]
        inside, crps = distribution.share_inside_interval(values), distribution.crps(values)
    return pl.DataFrame(
        {
            "clef": (found.value - schema.scaling.median)[measured],
            "covered": (lower <= truth) & (truth <= upper),
            "inside": inside[0],
            "crps": crps[0],
        }
    )


def _by_subgroup(sums: pl.DataFrame, groups: pl.Series) -> pl.DataFrame:
    parts = sums.with_columns(groups.gather(sums["subject"])).partition_by("subgroup")
    rows = [
        summarise(part)
        .head(1)
        .select(
            pl.lit(part["subgroup"].head(1)),
            pl.lit(part["subject"].n_unique()).alias("subjects"),
            pl.exclude("model"),
        )
        for part in parts
    ]
    return pl.concat(rows, how="vertical_relaxed").sort("subgroup").cast({"subgroup": pl.String})


def _event_scores(outcomes: pl.DataFrame, groups: pl.Series | None) -> pl.DataFrame:
    if groups is None:
        return score_events(outcomes, ["event"])
    grouped = outcomes.with_columns(groups.gather(outcomes["subject"])).sort("subgroup")
    everyone = outcomes.with_columns(subgroup=pl.lit(None, groups.dtype))
    scores = score_events(pl.concat([everyone, grouped]), ["event", "subgroup"])
    order = pl.col("event").cast(pl.Enum(outcomes["event"].unique(maintain_order=True)))
    return scores.sort(order, maintain_order=True).cast({"subgroup": pl.String})


def _baselines(
    histories: Histories,
    autoregression: Autoregression,
    recorded: np.ndarray,
    origins: np.ndarray,
    rows: np.ndarray,
) -> pl.DataFrame:
    """A row for each value measured at `rows`. It and its forecasts are centred on the median."""
    schema, times = histories.schema, histories.rows.times
    measured = ~np.isnan(recorded[rows])
    pair, variable = np.nonzero(measured)
    columns = {
        "truth": recorded[rows],
        "last value": last_values(recorded, histories, origins),
        "VAR": autoregression.predict(histories, origins, rows - origins),
    }
    gaps = np.maximum((times[rows] - times[origins]) / schema.tick, 0.25)
    return pl.DataFrame(
        {
            "subject": histories.owners[rows[pair]],
            "variable": pl.Series(schema.variables).gather(variable),
            "horizon": (schema.tick * 2 ** np.ceil(np.log2(gaps) - 1e-6))[pair],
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
