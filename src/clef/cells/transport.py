"""Waddington-OT's transport map between the cells of two days."""

import numpy as np
from scipy.special import rel_entr

from clef.extras import require

COMPONENTS = 30
ENTROPY = 0.05
PENALTIES = (1.0, 50.0)  # on the source's margin, which growth may move, and on the target's
LARGEST_COST = 300.0  # in entropies: past it the kernel of an outlying cell would underflow
LINKS_A_CELL = 16  # to each of the days on either side


def transport_map(
    source: np.ndarray,
    target: np.ndarray,
    growth: np.ndarray | None = None,
    entropy: float = ENTROPY,
) -> np.ndarray:
    """[I, J] how many of each target cell descend from each source cell.

    Both days are log expression [cells, genes]. `growth` [I] is each source cell's expected
    number of descendants over the gap.
    """
    growth = np.ones(len(source)) if growth is None else growth
    return couple(costs(source, target), growth, entropy)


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


def couple(cost: np.ndarray, growth: np.ndarray, entropy: float = ENTROPY) -> np.ndarray:
    """Unbalanced entropic transport, against a uniform reference measure."""
    ot = require("ot", "Computing transport maps")
    sources, targets = cost.shape
    margins = growth / sources, np.full(targets, growth.mean() / targets)
    cost, uniform = (
        np.minimum(cost, LARGEST_COST * entropy),
        np.broadcast_to(1 / cost.size, cost.shape),
    )
    plan = ot.unbalanced.sinkhorn_unbalanced(
        *margins, cost, entropy, PENALTIES, method="sinkhorn_translation_invariant", c=uniform
    )
    # That solver is several times quicker than the plain one, but leaves the total mass up to a
    # thousandth out. The objective's slope along the plan's own scale gives the exact factor.
    slope = np.vdot(plan, cost) + entropy * rel_entr(plan, uniform).sum()
    for penalty, found, wanted in zip(PENALTIES, (plan.sum(1), plan.sum(0)), margins, strict=True):
        slope += penalty * rel_entr(found, wanted).sum()
    plan *= sources * np.exp(-slope / (plan.sum() * (entropy + sum(PENALTIES))))
    return plan


def thinned(plan: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The row, column and weight of some entries, which stand for the plan and keep its rows' sums.

    An entry is kept with a chance that follows its share of its row and of its column, so every
    cell keeps both descendants and ancestors.
    """
    shares, of_column = (plan / plan.sum(axis, keepdims=True).clip(1e-300) for axis in (1, 0))
    chance = np.minimum(LINKS_A_CELL * (shares + of_column), 1)
    row, column = np.nonzero(rng.random(plan.shape) < chance)
    weight = plan[row, column] / chance[row, column]
    return row, column, weight * plan.sum(1)[row] / np.bincount(row, weight)[row]
