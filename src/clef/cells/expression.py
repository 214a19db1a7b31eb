"""An expression matrix and each cell's day, from AnnData or from Waddington-OT's text files."""

import csv
import gzip
import logging
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.extras import require
from clef.tables.columns import find_column, require_column
from clef.tables.conversions import as_names, as_numbers
from clef.tables.reading import TableSource, label_of, read_table

log = logging.getLogger(__name__)

MAP_NAME = re.compile(r".*_(\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)\.h5ad")
_TEXT = r"\.(txt|tsv|csv)(\.gz)?"
_MATRIX_NAME = rf".*\.h5ad|.*(matrix|expr|counts).*{_TEXT}"
_DAYS_NAME = rf".*days?{_TEXT}"
_DAY_COLUMNS = ("day", "days", "time", "timepoint")
_LAYOUTS = ("X_umap", "X_fle", "X_draw_graph_fa", "X_tsne")
LARGEST_LOGARITHM = 30
FIRST_DAY = "first_day"  # the static feature that tells a run how old a trajectory's first cell is


@dataclass(frozen=True)
class Cells:
    ids: pl.Series  # [C]
    genes: tuple[str, ...]
    matrix: Any  # [C, G] float32, an array or a CSR array, in the file's own units
    days: np.ndarray  # [C] NaN where unknown
    layout: np.ndarray | None = None  # [C, 2] such as a UMAP
    growth: np.ndarray | None = None  # [C] descendants a day, NaN where unknown

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_logged(self) -> bool:
        """False for counts and other linear units, which are whole or run high."""
        values = self.matrix.data if sparse.issparse(self.matrix) else self.matrix.ravel()
        if values.min(initial=0) < 0:
            return True
        return bool(values.max(initial=0) < LARGEST_LOGARITHM and (values[:1_000_000] % 1).any())

    def take(self, rows: np.ndarray) -> "Cells":
        layout, growth = (None if a is None else a[rows] for a in (self.layout, self.growth))
        return Cells(
            self.ids.gather(rows), self.genes, self.matrix[rows], self.days[rows], layout, growth
        )

    def values(self, columns: np.ndarray) -> np.ndarray:
        """[C, columns] as a dense array."""
        chosen = self.matrix[:, columns]
        return np.ascontiguousarray(chosen.toarray() if sparse.issparse(chosen) else chosen)

    def logs(self, values: np.ndarray) -> np.ndarray:
        """Some of this matrix's values, on the log scale where cells are compared."""
        return values if self.is_logged else np.log1p(values)

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """Each gene's column, in any case if not in this one, or -1."""
        known = {gene.casefold(): i for i, gene in enumerate(self.genes)}
        exact = {gene: i for i, gene in enumerate(self.genes)}
        return np.array([exact.get(n, known.get(n.casefold(), -1)) for n in names], dtype=np.int64)


def is_cells(source: object) -> bool:
    """Whether this is AnnData, its file, or the folder of a time course."""
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() == ".h5ad" or bool(files_like(source, _MATRIX_NAME))
    return isinstance(source, Cells) or type(source).__name__ == "AnnData"


def read_cells(
    source: Any, days: TableSource | None = None, day_column: str | None = None
) -> Cells:
    """The cells that have a day. `source` is AnnData, a matrix file, or a folder with one."""
    if isinstance(source, Cells):
        return source
    label = "the AnnData"
    if isinstance(source, str | Path):
        path = _matrix_path(Path(source).expanduser())
        label, source = str(path), open_matrix(path)
        if days is None and day_column is None and _own_day_column(source.obs) is None:
            days = only_file(path.parent, _DAYS_NAME, "--days")
    if source.X is None:
        raise ClefError(f"{label} has no matrix in X. Copy the layer to use into X.")
    if days is None:
        source, dates = _with_own_days(source, day_column, label)
    else:
        source, dates = _with_listed_days(source, days, day_column or "day", label)
    cells = _checked(source, dates, label)
    undated = int(np.isnan(dates).sum())
    if undated == len(cells):
        raise ClefError(f"No cell of {label} has a day. Fill in the days.")
    if undated:
        example = cells.ids[int(np.isnan(dates).argmax())]
        log.warning("Left out %s cells with no day, such as %r.", f"{undated:,}", example)
        return cells.take(np.flatnonzero(~np.isnan(dates)))
    return cells


def files_like(folder: str | Path, pattern: str) -> list[Path]:
    files = sorted(Path(folder).glob("[!.]*"))
    return [file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE)]


def only_file(folder: Path, pattern: str, option: str) -> Path | None:
    files = files_like(folder, pattern)
    if len(files) > 1:
        raise ClefError(
            f"{folder} has both {files[0].name} and {files[1].name}. Choose one with {option}."
        )
    return files[0] if files else None


def by_cell(source: TableSource, column: str) -> tuple[pl.Series, np.ndarray]:
    """The ids in a table's `id` or first column, and their numbers in `column`."""
    frame, label = read_table(source, column), label_of(source, column)
    key = find_column(frame, "id", label) or frame.collect_schema().names()[0]
    value = require_column(frame, column, label)
    if key == value:
        raise ClefError(f"{label} has no column of cell ids. Name its first column id.")
    rows = frame.select(
        id=as_names(frame, key, label), value=as_numbers(frame, value, label, allow_few=False)
    )
    table = rows.drop_nulls("id").unique(maintain_order=True).collect()
    if len(repeated := table["id"].filter(table["id"].is_duplicated())):
        raise ClefError(f"{label} gives cell {repeated[0]!r} more than one {column}. Keep one.")
    return table["id"], table["value"].to_numpy()


def open_matrix(path: Path) -> Any:
    """AnnData from an h5ad file or from a text matrix with names on both sides."""
    anndata = require("anndata", "Reading cells")
    with warnings.catch_warnings(action="ignore"):  # repeated names are dealt with later
        try:
            if path.suffix.lower() == ".h5ad":
                return anndata.read_h5ad(path)
            return anndata.AnnData(_text_matrix(path))
        except ClefError:
            raise
        except (OSError, EOFError, KeyError, TypeError, ValueError, csv.Error) as error:
            raise ClefError(f"Can't read {path} as a matrix: {error}") from None


def _matrix_path(path: Path) -> Path:
    if not path.exists():
        raise ClefError(f"There is no expression matrix or folder at {path}.")
    if path.is_file():
        return path
    found = [file for file in files_like(path, _MATRIX_NAME) if not MAP_NAME.fullmatch(file.name)]
    if len(found) != 1:
        held = " and ".join(file.name for file in found) or "no .h5ad file or matrix.txt"
        raise ClefError(f"{path} has {held}. Name the expression matrix itself, not its folder.")
    return found[0]


def _text_matrix(path: Path) -> Any:
    pandas = require("pandas", "Reading cells")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        header = file.readline()
    separator = next((mark for mark in "\t,;" if mark in header), " ")
    frame = pandas.read_csv(
        path, sep=separator, header=None, skiprows=1, index_col=0, converters={0: str}
    )
    # R leaves out the corner cell, and pandas would rename repeated genes.
    names = next(csv.reader([header], delimiter=separator))
    if len(names) - frame.shape[1] not in (0, 1):
        raise ClefError(f"{path} has {len(names):,} names for {frame.shape[1]:,} columns.")
    frame.columns = names[len(names) - frame.shape[1] :]
    # Spreadsheets leave rows and columns with neither a name nor a value.
    frame = frame.loc[frame.index.notna() | frame.notna().any(axis=1)]
    frame = frame.loc[:, (frame.columns != "") | frame.notna().any().to_numpy()]
    if worded := frame.select_dtypes(exclude="number").columns.tolist():
        raise ClefError(
            f"Column {worded[0]!r} of {path} holds text. Keep only names in the first row and "
            "column, and numbers with a decimal point elsewhere."
        )
    return frame.astype(np.float32).rename_axis(index=None)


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
    written = data.obs[column].astype(str).str.replace(r"(?i)^(day|d)[ _]?", "", regex=True)
    frame = pl.DataFrame({column: written.where(data.obs[column].notna(), "").tolist()})
    return data, frame.select(
        as_numbers(frame, column, label, allow_few=False)
    ).to_series().to_numpy()


def _with_listed_days(
    data: Any, days: TableSource, column: str, label: str
) -> tuple[Any, np.ndarray]:
    ids, listed = by_cell(days, column)
    as_rows, as_columns = (positions(_names(n), ids) for n in (data.obs_names, data.var_names))
    if np.count_nonzero(as_columns >= 0) > np.count_nonzero(as_rows >= 0):
        data, as_rows = _transposed(data, label), as_columns
    if (as_rows < 0).all():
        raise ClefError(
            f"No id in {label_of(days, 'days')} is a cell of {label}, whose rows look like "
            f"{data.obs_names[0]!r}. Write the ids one way in both."
        )
    return data, np.append(listed, np.nan)[as_rows]


def _transposed(data: Any, label: str) -> Any:
    log.info("%s has genes as rows, so it is read the other way round.", label)
    with warnings.catch_warnings(action="ignore"):
        return data.T


def _names(index: Any) -> pl.Series:
    return pl.Series(index.astype(str).tolist(), dtype=pl.String).str.strip_chars()


def _checked(data: Any, days: np.ndarray, label: str) -> Cells:
    ids, is_sparse = _names(data.obs_names), sparse.issparse(data.X)
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise ClefError(f"{label} has two cells named {repeated[0]!r}. Give each its own id.")
    matrix = (sparse.csr_array if is_sparse else np.asarray)(data.X, dtype=np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(matrix.sum(axis=1)))):
        raise ClefError(
            f"Cell {ids[int(broken[0])]!r} of {label} has an empty or infinite value. Write 0 for "
            "a gene that was not detected."
        )
    layout = next((np.asarray(data.obsm[key])[:, :2] for key in _LAYOUTS if key in data.obsm), None)
    genes = _distinct(_names(data.var_names).to_list(), matrix.sum(axis=0), label)
    cells = Cells(ids, genes, matrix, np.where(np.isfinite(days), days, np.nan), layout)
    if "cell_growth_rate" in data.obs:
        return replace(cells, growth=data.obs["cell_growth_rate"].to_numpy(dtype=float))
    return cells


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
