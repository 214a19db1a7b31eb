"""SPECTRA (Ektefaie and others): how error grows as test subjects get less like training ones."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors

from clef.datasets.dataset import Dataset
from clef.datasets.splits import SPLITS
from clef.datasets.trajectories import Trajectories
from clef.datasets.writing import write_dataset
from clef.errors import ClefError
from clef.evaluation.evaluate import evaluate
from clef.evaluation.forecasts_only import fit_forecasts
from clef.options import Head, Options
from clef.outputs import newest
from clef.tables.dense import Dense
from clef.tables.standard import Tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

CHANCES = (0.0, 0.1, 0.3, 0.6, 1.0)
NEIGHBOURS = 8  # of the median subject
TEST_SHARE = 0.2
FEWEST_SUBJECTS = 10
MOST_SUBJECTS = 5_000
MOST_VALUES = 150_000_000
STAGES = 4  # parts of a trajectory that are compared


@dataclass(frozen=True)
class Split:
    chance: float  # of deleting each neighbour of a kept subject
    train: np.ndarray
    test: np.ndarray
    overlap: float  # the share of test subjects with a neighbour in training


@dataclass(frozen=True, repr=False)
class Spectrum:
    table: pl.DataFrame  # p, overlap, train, test, head, relative_mae, mae

    @property
    def areas(self) -> dict[str, float]:
        """By head: the area under relative MAE against overlap, over the range of overlap seen."""
        areas = {}
        for (head,), rows in self.table.group_by("head", maintain_order=True):
            curve = rows.group_by("overlap").agg(pl.col("relative_mae").mean()).sort("overlap")
            overlap, error = curve.to_numpy().T
            span = np.ptp(overlap)
            areas[head] = float(np.trapezoid(error, overlap) / span if span else error[0])
        return areas

    def to_json(self) -> dict[str, Any]:
        return {"areas": self.areas, "splits": self.table.to_dicts()}

    def plot(self) -> "Figure":
        from clef.plots.spectra import plot_spectrum

        return plot_spectrum(self.table, self.areas)

    def __repr__(self) -> str:
        return repr(self.table)


def spectra(
    data: str | Path | Dataset | None = None,
    chances: Sequence[float] = CHANCES,
    neighbours: int = NEIGHBOURS,
    **options: Any,
) -> Spectrum:
    """Fit and score both heads on a split for each chance. The options are those of `Options`."""
    chosen = Options.named(options)
    if neighbours < 1 or not all(0 <= chance <= 1 for chance in chances):
        raise ClefError("Give --neighbours of 1 or more, and each --p from 0 to 1.")
    dataset = data if isinstance(data, Dataset) else Dataset.open(data or newest("data", "dataset"))
    pool, rng, rows = _pool(dataset), np.random.default_rng(chosen.seed), []
    groups = _groups(pool.subjects.collect())
    assert pool.dense
    graph = similarity_graph(profiles(pool.dense), neighbours)
    # Walks reuse cells, and only the dataset's own splits keep those apart.
    is_held_out = pool.subjects.collect()["split"].to_numpy() != "train"
    tested = None if dataset.extra("cells") is None else is_held_out
    for split in (thin(graph, groups, chance, rng, tested) for chance in chances):
        train, test = len(split.train), len(split.test)
        if train + test < FEWEST_SUBJECTS or not (train and test):
            log.warning("Skipped p = %g, which leaves too few subjects.", split.chance)
            continue
        log.info("p = %g, overlap %.2f: fitting both heads", split.chance, split.overlap)
        described = {"p": split.chance, "overlap": split.overlap, "train": train, "test": test}
        with TemporaryDirectory() as scratch:
            part = _write(pool, split, Path(scratch, "data"), dataset)
            heads = (Head.CLEF, Head.DIRECT)
            rows += [described | _score(part, replace(chosen, head=head)) for head in heads]
    if not rows:
        raise ClefError(f"{dataset.path} has too few subjects to split. Lower --p or --neighbours.")
    return Spectrum(pl.DataFrame(rows))


def profiles(dense: Dense) -> np.ndarray:
    """[N, STAGES * V] each variable's mean standard score in each part of a trajectory."""
    subject = dense.steps["subject_id"].to_numpy()
    lengths = np.bincount(subject)
    place = np.arange(len(subject)) - (np.cumsum(lengths) - lengths)[subject]
    bins = subject * STAGES + place * STAGES // lengths[subject]
    shape = (len(lengths) * STAGES, len(bins))
    summing = csr_array((np.ones(len(bins), np.float32), (bins, np.arange(len(bins)))), shape=shape)
    means = np.empty((shape[0], len(dense.variables)), dtype=np.float32)
    for column, values in enumerate(dense.values.T):
        measured = ~np.isnan(values)
        known = values[measured] if measured.any() else np.zeros(1)
        scores = np.where(measured, (values - known.mean()) / (known.std() or 1), 0).clip(-4, 4)
        means[:, column] = summing @ scores / np.maximum(summing @ measured, 1)
    return means.reshape(len(lengths), -1)


def similarity_graph(points: np.ndarray, neighbours: int) -> csr_array:
    """Joins points within the cosine distance at which the median point has these neighbours."""
    index = NearestNeighbors(n_neighbors=min(neighbours, len(points) - 1), metric="cosine")
    distances, _ = index.fit(points).kneighbors()
    graph = index.radius_neighbors_graph(radius=np.median(distances[:, -1]) + 1e-6)
    return csr_array((graph + graph.T) > 0)


def thin(
    graph: csr_array,
    groups: np.ndarray,
    chance: float,
    rng: np.random.Generator,
    tested: np.ndarray | None = None,
) -> Split:
    """Delete each kept node's neighbours by chance, then split the rest, keeping groups whole.

    The nodes to be `tested` are drawn, unless they are given.
    """
    kept, deleted = np.zeros((2, graph.shape[0]), dtype=bool)
    for node in rng.permutation(len(kept)):
        if not deleted[node]:
            kept[node] = True
            near = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
            deleted[near[rng.random(len(near)) < chance]] = True
    if tested is None:
        left = rng.permutation(np.unique(groups[kept]))
        tested = np.isin(groups, left[: round(TEST_SHARE * len(left))])
    train, test = np.flatnonzero(kept & ~tested), np.flatnonzero(kept & tested)
    touching = graph[test][:, train].sum(axis=1) > 0
    return Split(float(chance), train, test, float(touching.mean()) if len(test) else 0.0)


def _score(dataset: Dataset, options: Options) -> dict[str, Any]:
    scores = evaluate(fit_forecasts(dataset, options), dataset, "test", None)
    figures = scores.summary.select("relative_mae", "mae").row(0, named=True)
    return {"head": str(options.head), **figures}


def _groups(subjects: pl.DataFrame) -> np.ndarray:
    own = pl.col("subject_id")
    if "group" not in subjects:
        return subjects["subject_id"].to_numpy()
    first = pl.when(pl.col("group").is_null()).then(own).otherwise(own.min().over("group"))
    return subjects.select(first).to_series().to_numpy()


def _sample(dataset: Dataset) -> Iterator[Trajectories]:
    """The same share of every shard; subjects lie in them in random order."""
    shards = [shard for split in SPLITS for shard in dataset.shards(split)]
    values = sum(shard.steps for shard in shards) * len(dataset.variables)
    share = min(1, MOST_SUBJECTS / dataset.subjects.height, MOST_VALUES / values)
    if share < 1:
        log.info("Using a random %.0f%% of the subjects.", 100 * share)
    return (s.load().take(np.arange(int(np.ceil(share * s.subjects)))) for s in shards)


def _pool(dataset: Dataset) -> Tables:
    """Subjects of all splits, numbered from 0, with their steps in order."""
    parts, steps, conditions, first = list(_sample(dataset)), [], [], 0
    for part in parts:
        steps.append(
            pl.DataFrame({"subject_id": first + part.steps.owners, "time": part.steps.times})
        )
        given = {"subject_id": first + part.conditions.owners, "time": part.conditions.times}
        ends = {} if part.ends is None else {"end": pl.Series(part.ends, nan_to_null=True)}
        conditions.append(pl.DataFrame(given | {"code": part.codes, "value": part.doses} | ends))
        first += len(part)
    if first < FEWEST_SUBJECTS:
        raise ClefError(
            f"{dataset.path} has {first} subjects, and SPECTRA needs {FEWEST_SUBJECTS}."
        )
    values = np.concatenate([part.values for part in parts])
    dense = Dense(pl.concat(steps).with_row_index("row"), dataset.variables, values)
    described = pl.concat(conditions, how="diagonal").join(
        dataset.codes.select("code", "description"), "code"
    )
    subjects = pl.concat(part.subjects for part in parts).with_columns(subject_id=np.arange(first))
    return Tables(dense.events(), described.lazy(), subjects.lazy(), dense=dense)


def _write(pool: Tables, split: Split, out: Path, dataset: Dataset) -> Dataset:
    assert pool.dense
    subject = pl.col("subject_id")
    kept = subject.is_in([*split.train, *split.test])
    side = pl.when(subject.is_in([*split.test])).then(pl.lit("test")).otherwise(pl.lit("train"))
    dense = Dense(pool.dense.steps.filter(kept), pool.dense.variables, pool.dense.values)
    embeddings = dataset.extra("embeddings")
    tables = Tables(
        dense.events(),
        pool.conditions,
        pool.subjects.filter(kept).with_columns(split=side),
        dense=dense,
        extras={} if embeddings is None else {"embeddings": embeddings},
        dose_units=dataset.dose_units,
    )
    return write_dataset(tables, out, source=dataset.source, warmup=dataset.warmup)
