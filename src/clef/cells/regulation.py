"""How other genes respond when one is held at a level that no experiment gave it.

Each gene is regressed on the regulators, among all the atlas's cells. These are the listed
factors or, with no list, all genes. C cells, V genes, H held genes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clef.cells.atlas import Atlas

RIDGE = 0.3  # on standardised genes; chosen on simulated networks


class Clamp(NamedTuple):
    """Keeps a gene at `factor` times its own value, plus `level`."""

    gene: int
    factor: float
    level: float


def is_regulator(atlas: Atlas) -> np.ndarray:
    listed = atlas.genes["is_factor"].to_numpy()
    return listed | ~listed.any()


def responses(atlas: Atlas, held: Sequence[int]) -> np.ndarray:
    """[H, V] each gene's change for a unit rise of a held one, in logs. A held gene's own is 0."""
    regulators = np.union1d(np.flatnonzero(is_regulator(atlas)), held)
    if (key := ("responses", regulators.tobytes())) not in atlas.cache:
        atlas.cache[key] = _slopes(atlas.logs(atlas.values), regulators)
    return atlas.cache[key][np.searchsorted(regulators, held)]


def clamped(
    atlas: Atlas, arm: str | None, values: np.ndarray, clamps: Sequence[Clamp], is_steering: bool
) -> np.ndarray:
    """An arm's cells [n, V] under these clamps.

    As they are measured, every gene has responded. Where they steer a cell's next step, other
    regulators have not: a regression can't tell a regulator's targets from its causes, so
    those are left to follow from the day's step.
    """
    if not clamps:
        return values
    genes, factors, levels = map(np.array, zip(*clamps, strict=True))
    held = (factors * values[:, genes] + levels).astype(np.float32)
    slopes = responses(atlas, genes.tolist()) * _freedom(atlas, arm)
    slopes = slopes * ~is_regulator(atlas) if is_steering else slopes
    found = atlas.shifted(values, (atlas.logs(held) - atlas.logs(values[:, genes])) @ slopes)
    found[:, genes] = held
    return found


def _freedom(atlas: Atlas, arm: str | None) -> np.ndarray | float:
    """[V] a gene responds less in an experiment where it varies less, as a knocked-out one does."""
    if arm is None:
        return 1.0
    if (key := ("freedom", arm)) not in atlas.cache:
        logs = atlas.logs(atlas.values)
        own = logs[atlas.cells["arm"].eq_missing(arm).to_numpy()]
        atlas.cache[key] = (own.std(0) / logs.std(0).clip(1e-6)).clip(max=1)
    return atlas.cache[key]


def _slopes(logs: np.ndarray, regulators: np.ndarray) -> np.ndarray:
    deviation = logs.std(0).clip(1e-6)
    scores = (logs - logs.mean(0)) / deviation
    correlations = (scores[:, regulators].T @ scores / len(scores)).astype(float)
    precision = np.linalg.inv(correlations[:, regulators] + RIDGE * np.eye(len(regulators)))
    slopes = precision @ correlations
    # A regulator is regressed on the others alone.
    slopes[:, regulators] = np.eye(len(regulators)) - precision / precision.diagonal()
    return (slopes * deviation / deviation[regulators, None]).astype(np.float32)
