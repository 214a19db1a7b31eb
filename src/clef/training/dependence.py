"""Fitting the copula to held-out subjects, each forecast at many times from one history."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri
from scipy.stats import rankdata

from clef.features.batches import WINDOW, Pairs
from clef.features.histories import Histories
from clef.features.sampling import later_rows, make_examples, measured_at, room_ahead
from clef.model.copula import PARTS, Copula, Timing
from clef.model.forecaster import Forecaster
from clef.model.spread import INTERVAL_KNOT
from clef.training.calibration import misses

NEXT_ROWS, LATER_ROWS = 4, 20  # forecast from each history
HISTORIES, HISTORIES_A_BATCH = 3000, 100
MOST_VALUES = 3_000_000
ROWS_APART = (1, 2, 3, 5, 8, 12, 17)
PRIOR_PAIRS = 100  # a variable with this many takes half its shares from the others
PRIOR_ROWS = 20  # two variables measured together this often keep half their correlation
MOST_PAIRED, MOST_FACTORS = 256, 32  # more variables are correlated through this many factors


class Errors(NamedTuple):
    timing: Timing  # each history is a subject of its own
    sizes: np.ndarray  # [Q, V] as shares of the way to the interval's end; NaN if not measured


def fit_copula(forecaster: Forecaster, held_out: Iterable[tuple[Histories, float]]) -> Copula:
    """From shards, each with the share of the histories to draw from it."""
    parts = list(_errors(forecaster, held_out))
    timing = Timing(*map(np.concatenate, zip(*(part.timing for part in parts), strict=True)))
    ranks = rankdata(np.concatenate([part.sizes for part in parts]), axis=0, nan_policy="omit")
    scores = ndtri((ranks - 0.5) / np.isfinite(ranks).sum(0).clip(1))
    shares = _shares(timing, scores)
    return Copula(shares, _loadings(scores, shares))


def _errors(
    forecaster: Forecaster, held_out: Iterable[tuple[Histories, float]]
) -> Iterator[Errors]:
    rng, drawn = np.random.default_rng(0), 0
    for histories, share in held_out:
        variables = np.arange(len(histories.schema.variables))
        wanted = min(HISTORIES, MOST_VALUES // ((NEXT_ROWS + LATER_ROWS) * len(variables)))
        rows = histories.followed()
        rows = rng.permutation(rows[np.isfinite(histories.rows.times[rows])])
        rows = np.sort(rows[: int(wanted * share) + 1])
        for start in range(0, len(rows), HISTORIES_A_BATCH):
            origins = rows[start : start + HISTORIES_A_BATCH]
            history, targets = _targets(histories, origins, rng)
            origins, times = origins[history], histories.rows.times[targets]
            pairs = Pairs.under_usual_care(histories, origins, times, histories.rows.times[origins])
            pair, variable, value = measured_at(histories, targets)
            # Alike along a path, or rounding would pass for noise between measurements.
            place = rng.random((HISTORIES_A_BATCH, len(variables)))[history[pair], variable]
            above, spread = misses(
                forecaster, make_examples(histories, pairs, pair, variable, value, place)
            )
            sizes = np.full((len(targets), len(variables)), np.nan, np.float32)
            sizes[pair, variable] = above / np.where(above < 0, *spread[:, INTERVAL_KNOT])
            timing = Timing.of(histories, pairs, variables)
            yield Errors(timing._replace(subject=drawn + history), sizes)
            drawn += HISTORIES_A_BATCH


def _targets(histories: Histories, origins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[2, Q] in order: the place of an origin, and a later row of its subject."""
    amounts = room_ahead(histories, origins, WINDOW) * rng.random((LATER_ROWS, len(origins)))
    later = later_rows(histories, origins, amounts)
    nearest = np.minimum(origins + 1 + np.arange(NEXT_ROWS)[:, None], later.max(0))
    rows = np.concatenate([nearest, later])
    return np.unique([np.tile(np.arange(len(origins)), len(rows)), rows.ravel()], axis=1)


def _shares(timing: Timing, scores: np.ndarray) -> np.ndarray:
    """[PARTS, V] by least squares on half the squared difference between scores: a variogram."""
    variables = scores.shape[1]
    gram, moments = np.zeros((variables, PARTS, PARTS)), np.zeros((variables, PARTS))
    counts = np.zeros(variables)
    for apart in ROWS_APART:
        later = apart + np.flatnonzero(timing.subject[apart:] == timing.subject[:-apart])
        likeness = 1 - (scores[later] - scores[later - apart]) ** 2 / 2
        is_known = np.isfinite(likeness)
        parts = timing.correlations(later - apart, later) * is_known[:, None]
        gram += np.einsum("niv,njv->vij", parts, parts)
        moments += np.einsum("niv,nv->vi", parts, np.nan_to_num(likeness))
        counts += is_known.sum(0)
    prior = PRIOR_PAIRS / max(counts.sum(), 1)
    gram += prior * gram.sum(0) + 1e-3 * np.eye(PARTS)
    moments += prior * moments.sum(0)
    roots = np.linalg.cholesky(gram)
    lasting = np.array(
        [
            nnls(root.T, np.linalg.solve(root, m))[0][1:]
            for root, m in zip(roots, moments, strict=True)
        ]
    ).T
    lasting /= lasting.sum(0).clip(1)
    return np.vstack([(1 - lasting.sum(0)).clip(0), lasting])


def _loadings(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[V, factors] from the variables that were measured at the same time."""
    from sklearn.utils.extmath import randomized_svd

    is_known, scores = np.isfinite(scores).astype(np.float32), np.nan_to_num(scores, copy=False)
    if scores.shape[1] > MOST_PAIRED:  # as with genes, which are all measured at once
        _, sizes, axes = randomized_svd(scores, MOST_FACTORS, random_state=0)
        return axes.T * sizes / np.sqrt(is_known.sum(0) + PRIOR_ROWS)[:, None]
    squares = np.square(scores).T @ is_known + PRIOR_ROWS
    # Variables are correlated only as far as their variance lies in the same parts.
    overlap = (np.sqrt(shares).T @ np.sqrt(shares)).clip(0.5)
    correlations = (scores.T @ scores / np.sqrt(squares * squares.T) / overlap).clip(-0.99, 0.99)
    np.fill_diagonal(correlations, 1)
    sizes, axes = np.linalg.eigh(correlations)
    loadings = axes * np.sqrt(sizes.clip(0))
    return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
