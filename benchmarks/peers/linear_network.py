"""A knock-out propagated through a linear network, as CellOracle does (Kamimoto and others, 2023).

Each gene is a ridge regression on the others. The held gene's change is passed through that
network three times, and no gene goes below 0.
"""

import numpy as np
from sklearn.linear_model import Ridge

ROUNDS, RIDGE = 3, 10.0


def network(cells: np.ndarray) -> np.ndarray:
    """[regulator, target] from cells [C, G]."""
    slopes = np.zeros((cells.shape[1],) * 2)
    for gene, others in enumerate(~np.eye(len(slopes), dtype=bool)):
        slopes[others, gene] = Ridge(RIDGE).fit(cells[:, others], cells[:, gene]).coef_
    return slopes


def knocked_out(cells: np.ndarray, slopes: np.ndarray, gene: int) -> np.ndarray:
    """[G] the mean change in these cells."""
    change = np.zeros(cells.shape)
    change[:, gene] = -cells[:, gene]
    for _ in range(ROUNDS):
        change = np.maximum(cells + change @ slopes, 0) - cells
        change[:, gene] = -cells[:, gene]
    return change.mean(0)
