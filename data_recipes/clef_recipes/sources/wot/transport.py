"""Waddington-OT's transport map between the cells of two days."""

import numpy as np
from scipy.special import rel_entr

from clef.extras import require

COMPONENTS = 30
ENTROPY = 0.05
PENALTIES = (1.0, 50.0)  # on the source's margin, which growth may move, and on the target's
LARGEST_COST = 15.0  # in medians: past it the kernel of an outlying cell would underflow


def transport_map(
    source: np.ndarray, target: np.ndarray, growth: np.ndarray | None = None
) -> np.ndarray:
    """[I, J] how many of each target cell descend from each source cell.

    Both days are log expression [cells, genes]. `growth` [I] is each source cell's expected
    number of descendants over the gap.
    """
    return couple(costs(source, target), np.ones(len(source)) if growth is None else growth)


def costs(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """[I, J] squared distances in the two days' own principal components, over their median."""
    from sklearn.decomposition import PCA
    from sklearn.metrics.pairwise import euclidean_distances

    both = np.vstack([source, target])
    if min(both.shape) > COMPONENTS:
        both = PCA(COMPONENTS, random_state=0, copy=False).fit_transform(both)
    both = both.astype(np.float64)
    squared = euclidean_distances(both[: len(source)], both[len(source) :], squared=True)
    squared /= np.median(squared) or squared.mean() or 1.0
    return squared


def couple(cost: np.ndarray, growth: np.ndarray) -> np.ndarray:
    """Unbalanced entropic transport, against a uniform reference measure."""
    ot = require("ot", "Computing transport maps")
    sources, targets = cost.shape
    margins = growth / sources, np.full(targets, growth.mean() / targets)
    cost, uniform = np.minimum(cost, LARGEST_COST), np.broadcast_to(1 / cost.size, cost.shape)
    plan = ot.unbalanced.sinkhorn_unbalanced(
        *margins, cost, ENTROPY, PENALTIES, method="sinkhorn_translation_invariant", c=uniform
    )
    # That solver is several times quicker than the plain one, but leaves the total mass up to a
    # thousandth out. The objective's slope along the plan's own scale gives the exact factor.
    slope = np.vdot(plan, cost) + ENTROPY * rel_entr(plan, uniform).sum()
    for penalty, found, wanted in zip(PENALTIES, (plan.sum(1), plan.sum(0)), margins, strict=True):
        slope += penalty * rel_entr(found, wanted).sum()
    plan *= sources * np.exp(-slope / (plan.sum() * (ENTROPY + sum(PENALTIES))))
    return plan
