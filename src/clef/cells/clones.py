"""Fates against lineage barcodes: what a cell's clone had become by the last day."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from clef.cells.expression import Cells
from clef.errors import ClefError


def observed_fates(cells: Cells, clones: str, labels: np.ndarray) -> np.ndarray:
    """[C, F] the shares of each fate among a cell's labelled relatives; NaN where it has none.

    `labels` [C] is -1 but for the last day's cells. `clones` names a column of `obs`, or a matrix
    of cells by barcodes in `obsm`.
    """
    if clones in cells.annotated.obsm:
        members = csr_array(cells.annotated.obsm[clones], dtype=float)[cells.rows]
    else:
        barcode = cells.labels(clones, "--clones").rank("dense").fill_null(0).to_numpy()
        members = csr_array((barcode > 0, (np.arange(len(cells)), barcode)), dtype=float)
    counts = members @ (members.T @ (labels[:, None] == np.arange(labels.max() + 1)))
    totals = counts.sum(1, keepdims=True)
    return counts / np.where((totals > 0) & (labels[:, None] < 0), totals, np.nan)


def clone_agreement(
    cells: Cells, clones: str, labels: np.ndarray, chances: np.ndarray
) -> pl.DataFrame:
    """By day, for these chances [C, F] and for the last day's shares given to every cell."""
    observed = observed_fates(cells, clones, labels)
    is_scored = ~np.isnan(observed + chances).any(1)
    if not is_scored.any():
        raise ClefError(f"No clone of {clones} has cells both on the last day and before it.")
    shares = np.bincount(labels[labels >= 0]) / (labels >= 0).sum()
    models = {"clef": chances, "last day's shares": np.broadcast_to(shares, chances.shape)}

    def rows() -> Iterator[dict[str, Any]]:
        for day in np.unique(cells.days[is_scored]):
            own = is_scored & (cells.days == day)
            for model, found in models.items():
                yield {"day": day, "cells": int(own.sum()), "model": model} | agreement(
                    found[own], observed[own]
                )

    return pl.DataFrame(list(rows()))


def agreement(chances: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    """The squared error, the correlation, and the share of relatives with the likeliest fate."""
    return {
        "error": float(np.square(chances - observed).sum(1).mean()),
        "correlation": float(np.corrcoef(chances.ravel(), observed.ravel())[0, 1]),
        "likeliest": float(observed[np.arange(len(chances)), chances.argmax(1)].mean()),
    }
