"""Finding and opening an expression matrix: h5ad, text, or a folder from 10x Genomics."""

import csv
import gzip
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from clef.errors import ClefError
from clef.extras import require

TEXT = r"\.(txt|tsv|csv)(\.gz)?"
MATRIX_NAME = rf".*\.h5ad|.*\.mtx(\.gz)?|.*(matrix|expr|counts).*{TEXT}"
_MAP_NAME = re.compile(r".*_(\d+(?:\.\d+)?)_(\d+(?:\.\d+)?)\.h5ad")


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


def days_of_map(path: Path) -> tuple[float, float] | None:
    """The two days in the name of a transport map, or None for a name that no map could have."""
    named = _MAP_NAME.fullmatch(path.name)
    return (
        (float(named[1]), float(named[2])) if named and float(named[1]) < float(named[2]) else None
    )


def matrix_path(path: Path) -> Path:
    if not path.exists():
        raise ClefError(f"There is no expression matrix or folder at {path}.")
    if path.is_file():
        return path
    found = files_like(path, MATRIX_NAME)
    if len(found) > 1:
        found = [file for file in found if not days_of_map(file)]
    if len(found) != 1:
        held = " and ".join(file.name for file in found) or "no .h5ad, .mtx or matrix.txt"
        raise ClefError(f"{path} has {held}. Name the expression matrix itself, not its folder.")
    return found[0]


def open_matrix(path: Path, backed: bool = False) -> Any:
    """AnnData. With `backed`, an h5ad file's values stay on disk."""
    anndata = require("anndata", "Reading cells")
    with warnings.catch_warnings(action="ignore"):  # repeated names are dealt with later
        try:
            if path.suffix.lower() == ".h5ad":
                return anndata.read_h5ad(path, backed=(backed and "r") or None)
            if ".mtx" in path.name.lower():
                return _tenx_matrix(path)
            return anndata.AnnData(_text_matrix(path))
        except ClefError:
            raise
        except (OSError, EOFError, KeyError, TypeError, ValueError, csv.Error) as error:
            raise ClefError(f"Can't read {path} as a matrix: {error}") from None


def _tenx_matrix(path: Path) -> Any:
    """Genes are its rows. Their table has ids, symbols and, since Cell Ranger 3, a kind."""
    from scipy.io import mmread

    anndata, pandas = (require(name, "Reading cells") for name in ("anndata", "pandas"))
    prefix = re.escape(re.sub(r"(?i)(matrix)?\.mtx.*", "", path.name))
    tables = []
    for name in ("barcodes", "(genes|features)"):
        if not (files := files_like(path.parent, prefix + r"[._]?" + name + TEXT)):
            raise ClefError(f"{path} needs barcodes.tsv, and features.tsv or genes.tsv, beside it.")
        table = pandas.read_csv(files[0], sep="\t", header=None, dtype=str, keep_default_na=False)
        tables.append(table.set_index(0).rename_axis(index=None))
    barcodes, genes = tables
    genes = genes.iloc[:, :2].rename(columns={1: "gene_symbols", 2: "feature_types"})
    if "gene_symbols" in genes:
        genes = genes.rename_axis("gene_ids").reset_index().set_index("gene_symbols")
    matrix = sparse.csr_matrix(mmread(path).T, dtype=np.float32)
    data = anndata.AnnData(matrix, barcodes.iloc[:, :0], genes.rename_axis(index=None))
    if "feature_types" in genes:  # antibodies and guides are listed among the genes
        data = data[:, (genes["feature_types"] == "Gene Expression").to_numpy()].copy()
    return data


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
