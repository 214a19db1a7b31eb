"""The measured cells of a time course, and the links by which each day leads to the next.

A run keeps its atlas, and answers what-ifs by moving cells along it. C cells, V genes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.trajectories import positions
from clef.tables.units import first_few

TABLES = ("atlas_cells", "atlas_links", "atlas_genes", "atlas_source")
COMPONENTS = 30
UNEVEN_DEPTH = 3  # times, between the 10th and the 90th percentile
BY_EXPERIMENT = "an experiment. Intervals count distinct cells, and not repeats of the experiment."
BY_BRANCH = (
    "not an experiment, only a branch that cells took, in which that factor rose. It does not "
    "show what overexpression would do."
)


_SOURCE: dict[str, Any] = {
    "is_logged": pl.Boolean,
    **dict.fromkeys(["layer", "day_column", "condition_column", "control"], pl.String),
    **dict.fromkeys(["batch_columns", "repeated_genes"], pl.List(pl.String)),
    "factors_left_out": pl.Int64,
}


@dataclass(frozen=True)
class Source:
    """Where the training matrix kept things, so that later ones are read alike."""

    is_logged: bool
    layer: str | None = None
    day_column: str | None = None
    condition_column: str | None = None
    control: str | None = None
    batch_columns: Sequence[str] = ()
    repeated_genes: Sequence[str] = ()  # what columns with one name were called, in their order
    factors_left_out: int = 0  # listed, but not among the genes kept


@dataclass(frozen=True)
class Atlas:
    # `cell, day, arm, batch, split`. The arm is an experiment's code, or null for the control.
    cells: pl.DataFrame
    values: np.ndarray  # [C, V] in the data's own units
    # `source, target, weight, branch`. A source's weights add up to its descendants. The branch is
    # the factor that rises, where one does.
    links: pl.DataFrame
    genes: pl.DataFrame  # `gene, is_factor, loadings`, the last on the principal components
    source: Source
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def read(cls, table: Callable[[str], pl.DataFrame | None]) -> "Atlas | None":
        """From a dataset's or a run's tables, by name. None where it has no atlas."""
        cells, links, genes, source = map(table, TABLES)
        if cells is None or links is None or genes is None or source is None:
            return None
        values = cells["values"].to_numpy()
        return cls(cells.drop("values"), values, links, genes, Source(**source.row(0, named=True)))

    def tables(self) -> Mapping[str, pl.DataFrame]:
        cells = self.cells.with_columns(values=pl.Series(self.values))
        source = pl.DataFrame([asdict(self.source)], _SOURCE)
        return dict(zip(TABLES, (cells, self.links, self.genes, source), strict=True))

    def where(self, kept: pl.Expr) -> "Atlas":
        """These cells alone, and the links among them."""
        is_kept = self.cells.select(kept).to_series().to_numpy()
        place = pl.lit(pl.Series(np.where(is_kept, is_kept.cumsum() - 1, -1).astype(np.int32)))
        links = self.links.with_columns(
            place.gather(end).alias(end) for end in ("source", "target")
        )
        links = links.filter(pl.min_horizontal("source", "target") >= 0)
        return replace(
            self, cells=self.cells.filter(is_kept), values=self.values[is_kept], links=links
        )

    @cached_property
    def days(self) -> dict[str | None, np.ndarray]:
        """By arm. Every arm starts from the control's first day."""
        first = self.cells["day"].min()
        listed = self.cells.group_by("arm").agg(pl.col("day").unique()).sort("arm").rows()
        return {arm: np.union1d(days, [first]) for arm, days in listed}

    def members(self, arm: str | None, day: float) -> np.ndarray:
        """The rows of an arm's cells on one of its days."""
        arm = None if day == self.days[None][0] else arm
        return np.flatnonzero((self.cells["day"] == day) & self.cells["arm"].eq_missing(arm))

    @cached_property
    def batches(self) -> np.ndarray:
        return self.batch_numbers(self.cells["batch"])

    def batch_numbers(self, names: pl.Series) -> np.ndarray:
        """-1 for a batch that the atlas lacks."""
        return positions(names, self.cells["batch"].unique().sort())

    def is_measured_alike(self, arm: str, time: float) -> bool:
        """Whether the arm and the control both have this day, or the same days on either side.

        Past its last day an arm repeats its last step, so that must be the same.
        """

        def around(days: np.ndarray) -> tuple[float, ...]:
            if time > days[-1]:
                return *days[-2:], np.inf
            return days[days <= time].max(initial=-np.inf), days[days >= time].min(initial=np.inf)

        return around(self.days[arm]) == around(self.days[None])

    def is_experiment(self, code: str) -> bool:
        return code in self.days

    @cached_property
    def evidence(self) -> dict[str, int]:
        """By code, the distinct cells that were measured after it."""
        arms = self.cells.drop_nulls("arm").group_by("arm").len()
        branches = self.links.drop_nulls("branch").group_by("branch").agg(pl.n_unique("target"))
        return dict([*arms.rows(), *branches.rows()])

    def bases(self, codes: Sequence[str]) -> Iterator[str]:
        """What a result must say of its codes: whether each was an experiment or only a branch."""
        for is_experiment in (True, False):
            if own := [code for code in codes if self.is_experiment(code) == is_experiment]:
                named = first_few([f"{c!r} ({self.evidence.get(c, 0):,} cells)" for c in own])
                yield f"{named}: {BY_EXPERIMENT if is_experiment else BY_BRANCH}"
        if not all(map(self.is_experiment, codes)) and self.depth_caution:
            yield self.depth_caution

    @cached_property
    def depth_caution(self) -> str | None:
        low, high = np.quantile(self.values.sum(1), [0.1, 0.9])
        if self.source.is_logged or high <= UNEVEN_DEPTH * low:
            return None
        return (
            f"The cells' totals run from {low:,.0f} to {high:,.0f} (the central 80%), so a branch "
            "may only mark deeper sequencing, and seem to raise every gene. Normalise them first."
        )

    def logs(self, values: np.ndarray) -> np.ndarray:
        return values if self.source.is_logged else np.log1p(np.maximum(values, 0))

    def shifted(self, values: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Values after a change in their logarithms, and no lower than any that was measured."""
        change = change if self.source.is_logged else (values + 1) * np.expm1(change)
        return np.maximum(values + change, np.minimum(values, self.lowest), dtype=np.float32)

    @cached_property
    def lowest(self) -> np.ndarray:
        return self.values.min(0).clip(max=0)

    @cached_property
    def deviation(self) -> np.ndarray:
        return self.values.std(0)

    @cached_property
    def loadings(self) -> np.ndarray:
        return self.genes["loadings"].to_numpy()

    def place(self, values: np.ndarray) -> np.ndarray:
        """[n, components] where cells are compared."""
        return self.logs(values) @ self.loadings

    @cached_property
    def places(self) -> np.ndarray:
        return self.place(self.values)


def principal_loadings(logs: np.ndarray) -> np.ndarray:
    """[V, components]"""
    from sklearn.utils.extmath import randomized_svd

    if logs.shape[1] <= COMPONENTS:
        return np.eye(logs.shape[1], dtype=np.float32)
    axes = randomized_svd(logs - logs.mean(0), min(COMPONENTS, len(logs)), random_state=0)[2]
    return np.ascontiguousarray(axes.T, dtype=np.float32)


def nearest_cells(
    points: np.ndarray, among: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """[n, count] the squared distances to each point's nearest, and their rows."""
    count, among = min(count, len(among)), among.astype(float)
    sizes, distances, rows = np.square(among).sum(1), [], []
    for part in np.array_split(points.astype(float), 1 + len(points) * len(among) // 4_000_000):
        squared = sizes - 2 * part @ among.T
        rows.append(squared.argpartition(count - 1, axis=1)[:, :count])
        own = np.square(part).sum(1, keepdims=True)
        distances.append(np.take_along_axis(squared, rows[-1], 1) + own)
    return np.concatenate(distances).clip(0), np.concatenate(rows)
