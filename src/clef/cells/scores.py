"""Further scores for cells: against the day's typical cell, and without a factor's own gene."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clef.cells.population import variables_named
from clef.cells.programmes import by_time, sample_steps
from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import ranges
from clef.features.histories import Histories
from clef.features.schema import Schema


@dataclass(frozen=True)
class GeneScorer:
    days: np.ndarray  # [D]
    typical: dict[str, np.ndarray]  # [D, V] the training split's median and mean

    @classmethod
    def of(cls, dataset: Dataset, schema: Schema) -> "GeneScorer | None":
        """None unless the dataset's steps are cells."""
        if dataset.extra("cells") is None or not (shards := dataset.shards("train")):
            return None
        training = (schema.align(shard.load(), dataset.variables) for shard in shards)
        steps = sample_steps(training)
        (days, median), (_, mean) = by_time(*steps, np.median), by_time(*steps, np.mean)
        return cls(days, {"day's median": median, "day's mean": mean})

    def sums(
        self,
        histories: Histories,
        origins: np.ndarray,
        rows: np.ndarray,
        values: dict[str, np.ndarray],
    ) -> pl.DataFrame:
        """Error sums of each model's values [P, V] against `values["truth"]`."""
        day = np.abs(histories.rows.times[rows, None] - self.days).argmin(1)
        models = values | {name: table[day] for name, table in self.typical.items()}
        truth, others, sums = models.pop("truth"), ~_own_genes(histories, origins, rows), []
        for name, forecast in models.items():
            errors = np.abs(forecast - truth)
            for genes, kept in [("all", errors), ("without the factor's own", errors[others])]:
                kept = kept[~np.isnan(kept)].astype(np.float64)
                sums.append((genes, name, len(kept), kept.sum(), kept @ kept))
        return pl.DataFrame(sums, ["genes", "model", "targets", "mae", "rmse"], orient="row")


def gene_errors(sums: list[pl.DataFrame]) -> pl.DataFrame | None:
    """`genes, model, targets, mae, rmse`."""
    if not sums:
        return None
    totals = pl.concat(sums).group_by("genes", "model", maintain_order=True).sum()
    means = totals.filter(pl.col("targets") > 0).with_columns(
        pl.col("mae", "rmse") / pl.col("targets")
    )
    return means.with_columns(pl.col("rmse").sqrt()).sort("genes", maintain_order=True)


def _own_genes(histories: Histories, origins: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[P, V] the genes that name a condition between each origin and its target."""
    schema, conditions, times = histories.schema, histories.conditions, histories.rows.times
    owners = histories.owners[rows]
    pair, given = ranges(
        conditions.search(owners, times[origins]), conditions.search(owners, times[rows])
    )
    gene = variables_named(schema)[histories.codes[given]]
    own = np.zeros((len(rows), len(schema.variables)), dtype=bool)
    own[pair[gene >= 0], gene[gene >= 0]] = True
    return own
