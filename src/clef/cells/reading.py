"""From AnnData, or a matrix on disk, to checked cells that each have a day."""

import logging
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from clef.cells.annotated import KEY
from clef.cells.day_labels import as_days
from clef.cells.expression import Cells, as_labels
from clef.cells.matrix_files import (
    MATRIX_NAME,
    TEXT,
    files_like,
    matrix_path,
    only_file,
    open_matrix,
)
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.tables.columns import find_column, require_column, shown
from clef.tables.conversions import as_names, exactly
from clef.tables.reading import TableSource, label_of, read_table

log = logging.getLogger(__name__)

_DAYS_NAME = rf".*days?{TEXT}"
_DAY_COLUMNS = ("day", "days", "time", "timepoint", "time_info")
_SYMBOL_COLUMNS = ("feature_name", "gene_symbols", "gene_symbol", "gene_name", "symbol")
_ENSEMBL_ID = r"^ENS[A-Z]*G\d+"


def is_cells(source: object) -> bool:
    """Whether this is AnnData, its file, or the folder of a time course."""
    if isinstance(source, str | Path):
        is_matrix = re.fullmatch(r"(?i).*\.(h5ad|mtx(\.gz)?)", Path(source).name)
        return bool(is_matrix or files_like(source, MATRIX_NAME))
    return isinstance(source, Cells) or type(source).__name__ == "AnnData"


def is_forecast(data: Any) -> bool:
    """Whether `predict` or `edit` wrote it. Its values are then of its queries' times."""
    return KEY in data.uns and {"subject_id", "time"} <= set(data.obs.columns)


def read_cells(
    source: Any,
    days: TableSource | None = None,
    day_column: str | None = None,
    layer: str | None = None,
    is_later: bool = False,
) -> Cells:
    """The cells that have a day. `source` is AnnData, a matrix file, or a folder with one.

    A matrix that `is_later` than the training one need not have its day column or its layer.
    """
    if isinstance(source, Cells):
        return source
    label, folder = "the AnnData", None
    if isinstance(source, str | Path):
        path = matrix_path(Path(source).expanduser())
        label, folder, source = str(path), path.parent, open_matrix(path)
    elif source.isbacked:
        source = source.to_memory()
    if is_forecast(source):
        day_column = "time"
    elif is_later:
        day_column = day_column and find_column(map(str, source.obs.columns), day_column)
    layer = None if is_later and layer not in source.layers else layer
    if folder and days is None and day_column is None and _own_day_column(source.obs) is None:
        days = only_file(folder, _DAYS_NAME, "--days")
    if days is None:
        source, dates = _with_own_days(source, day_column, label)
    else:
        source, dates = _with_listed_days(source, days, day_column or "day", label)
    cells = _checked(source, _layer(source, layer, label), dates, label)
    is_dated = np.isfinite(dates)
    if not is_dated.any():
        raise ClefError(f"No cell of {label} has a day. Fill in the days.")
    if undated := int((~is_dated).sum()):
        example = cells.ids[int(is_dated.argmin())]
        log.warning("Left out %s cells with no day, such as %r.", f"{undated:,}", example)
        return cells.take(np.flatnonzero(is_dated))
    return cells


def by_cell(source: TableSource, column: str) -> tuple[pl.Series, pl.Series]:
    """The ids in a table's `id` or first column, and their entries in `column`."""
    frame, label = read_table(source, column), label_of(source, column)
    key = find_column(frame, "id", label) or frame.collect_schema().names()[0]
    value = require_column(frame, column, label)
    if key == value:
        raise ClefError(f"{label} has no column of cell ids. Name its first column id.")
    rows = frame.select(id=as_names(frame, key, label), value=exactly(value))
    table = rows.drop_nulls("id").unique(maintain_order=True).collect()
    if len(repeated := table["id"].filter(table["id"].is_duplicated())):
        raise ClefError(f"{label} gives cell {repeated[0]!r} more than one {column}. Keep one.")
    return table["id"], table["value"].rename(value)


def _layer(data: Any, name: str | None, label: str) -> Any:
    matrix = data.X if name is None else data.layers.get(name)
    if matrix is None:
        lacking = "no matrix in X" if name is None else f"no layer {name!r}"
        layers = shown([str(layer) for layer in data.layers]) or "none"
        raw = " To use its .raw, save `adata.raw.to_adata()`." * (data.raw is not None)
        raise ClefError(
            f"{label} has {lacking}. Its layers are: {layers}. Name one with --layer.{raw}"
        )
    return matrix


def _own_day_column(annotations: Any) -> str | None:
    names = [str(name) for name in annotations.columns]
    return next(filter(None, (find_column(names, name) for name in _DAY_COLUMNS)), None)


def _with_own_days(data: Any, column: str | None, label: str) -> tuple[Any, np.ndarray]:
    if column is None and _own_day_column(data.obs) is None and _own_day_column(data.var):
        data = _transposed(data, label)
    fix = "Add it. `clef prepare wot` also takes --day-column, or a file of id and day as --days."
    column = column or _own_day_column(data.obs)
    if column is None:
        raise ClefError(
            f"{label} has no column 'day' in obs, and no cell_days.txt beside it. {fix}"
        )
    column = require_column(map(str, data.obs.columns), column, f"obs of {label}", fix)
    return data, as_days(as_labels(data.obs[column]), label)


def _with_listed_days(
    data: Any, days: TableSource, column: str, label: str
) -> tuple[Any, np.ndarray]:
    ids, listed = by_cell(days, column)
    as_rows, as_columns = (positions(as_labels(n), ids) for n in (data.obs_names, data.var_names))
    if np.count_nonzero(as_columns >= 0) > np.count_nonzero(as_rows >= 0):
        data, as_rows = _transposed(data, label), as_columns
    if (as_rows < 0).all():
        raise ClefError(
            f"No id in {label_of(days, 'days')} is a cell of {label}, whose rows look like "
            f"{data.obs_names[0]!r}. Write the ids one way in both."
        )
    return data, np.append(as_days(listed, label_of(days, "days")), np.nan)[as_rows]


def _transposed(data: Any, label: str) -> Any:
    log.info("%s has genes as rows, so it is read the other way round.", label)
    with warnings.catch_warnings(action="ignore"):
        return data.T


def _checked(data: Any, stored: Any, days: np.ndarray, label: str) -> Cells:
    ids = as_labels(data.obs_names).fill_null("")
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise ClefError(f"{label} has two cells named {repeated[0]!r}. Give each its own id.")
    matrix = (sparse.csr_array if sparse.issparse(stored) else np.asarray)(stored, dtype=np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(matrix.sum(axis=1)))):
        raise ClefError(
            f"Cell {ids[int(broken[0])]!r} of {label} has an empty or infinite value. Write 0 for "
            "a gene that was not detected."
        )
    symbols = _symbols(data.var)
    genes = _distinct(symbols.to_list(), matrix.sum(axis=0), label)
    shared = pl.Series(genes).filter(symbols.is_duplicated()).to_list()
    return Cells(ids, genes, matrix, days, data, np.arange(len(ids)), label, shared)


def _symbols(genes: Any) -> pl.Series:
    """The genes' names, with each Ensembl id replaced by its symbol if `var` has one."""
    names, columns = as_labels(genes.index).fill_null(""), [str(name) for name in genes.columns]
    column = next(filter(None, (find_column(columns, name) for name in _SYMBOL_COLUMNS)), None)
    if column is None:
        return names
    symbols = as_labels(genes[column])
    return symbols.zip_with(names.str.contains(_ENSEMBL_ID) & symbols.is_not_null(), names)


def _distinct(genes: list[str], totals: np.ndarray, label: str) -> tuple[str, ...]:
    """Of repeated names the most expressed keeps its own, and the rest get -1, -2 and so on."""
    repeated = {gene for gene, count in Counter(genes).items() if count > 1}
    if not repeated:
        return tuple(genes)
    log.warning(
        "%s repeats %d gene names, such as %r. The most expressed keeps each name, and the others "
        "are numbered.",
        label,
        len(repeated),
        min(repeated),
    )
    named, taken = list(genes), set(genes) - repeated
    for column in np.argsort(-totals, kind="stable"):
        if (gene := genes[column]) in repeated:
            number = 0
            while named[column] in taken:
                number += 1
                named[column] = f"{gene}-{number}"
            taken.add(named[column])
    return tuple(named)
