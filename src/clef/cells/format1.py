"""A gene model of run format 1 stored its effects on programmes."""

from collections.abc import Mapping

import numpy as np

from clef.cells.programmes import LARGEST_LOADING, Programmes
from clef.features.schema import Schema


def effects_on_genes(
    programmes: Programmes,
    schema: Schema,
    weights: Mapping[str, np.ndarray],
    code: int,
    curves: np.ndarray,
) -> np.ndarray:
    """[knots, 8, K] to [knots, 8, V], in typical changes."""
    principal = programmes.loadings(schema.scaling)
    reach = np.linalg.norm(principal, axis=1, keepdims=True)
    curves = curves @ (principal + weights["effects.loadings.correction"] * reach).T
    if (gene := schema.own_variables[code]) >= 0:
        headroom = min(programmes.highest[gene] / schema.scaling.change[gene], LARGEST_LOADING)
        curves[:, :, gene] += weights["effects.own_gene.responses.own"][0, :, 1:] * headroom
    return curves
