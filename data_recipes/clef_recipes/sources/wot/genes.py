"""Which genes to keep, and which of them are transcription factors."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from clef.cells.expression import Cells
from clef.datasets.trajectories import positions
from clef.errors import ClefError, nearest
from clef_recipes.sources.wot.groups import first_words

log = logging.getLogger(__name__)


def variable_genes(cells: Cells, among: np.ndarray, count: int) -> np.ndarray:
    """The columns whose log expression varies most among some of the cells."""
    if len(cells.genes) > count and cells.stored.min(initial=0) < 0:
        log.warning(
            "The matrix has negative values. If each gene was scaled, the most variable can't be "
            "told: name an unscaled --layer, or keep every gene with --genes."
        )
    logs = cells.matrix[np.flatnonzero(among)].astype(np.float32)
    stored = logs.data if sparse.issparse(logs) else logs
    stored[...] = cells.logs(stored)
    variance = (logs * logs).mean(axis=0, dtype=float) - logs.mean(axis=0, dtype=float) ** 2
    ranked = np.argsort(-variance.round(5), kind="stable")[:count]
    if not (varying := ranked[variance[ranked] > 1e-6]).size:
        raise ClefError("No gene varies between cells. Check that the matrix holds expression.")
    return np.sort(varying)


def listed(factors: str | Path | Sequence[str] | None) -> list[str]:
    if not isinstance(factors, str | Path):
        return list(factors or ())
    if not (path := Path(factors).expanduser()).is_file():
        raise ClefError(f"There is no list of factors at {path}.")
    return first_words(path)


def named_as(cells: Cells, factors: list[str]) -> Cells:
    """Genes keep their Ensembl ids where the factors are listed by those."""
    ids = cells.annotated.var_names
    is_by_id = ids.is_unique and not set(factors).isdisjoint(set(ids) - set(cells.genes))
    return replace(cells, genes=tuple(ids)) if is_by_id else cells


def factor_columns(cells: Cells, factors: list[str], has_experiments: bool) -> np.ndarray:
    columns = cells.columns(factors)
    if not factors and not has_experiments:
        log.warning("No list of factors, such as TFs.txt or --factors, so steps get no conditions.")
    elif factors and not (columns >= 0).any():
        raise ClefError(
            "No name in the list of factors is a gene of the matrix, whose genes look like "
            f"{cells.genes[0]!r}. Use one kind of name in both."
        )
    if absent := [name for name, column in zip(factors, columns, strict=True) if column < 0]:
        log.info("%d factors are not in the matrix, such as %r.", len(absent), absent[0])
    return np.unique(columns[columns >= 0])


def held_out(wanted: Sequence[str], factors: pl.Series) -> np.ndarray:
    if wanted and factors.is_empty():
        raise ClefError(
            "--hold-out takes a factor whose rise marks a branch, and this time course has none. "
            "To leave out an experiment, use --cell-filter."
        )
    folded = pl.Series(wanted, dtype=pl.String).str.to_lowercase()
    found = positions(folded, factors.str.to_lowercase())
    if len(unknown := np.flatnonzero(found < 0)):
        name = wanted[unknown[0]]
        raise ClefError(
            f"--hold-out {name} is not a listed factor. Near it: {nearest(name, factors)}."
        )
    return found
