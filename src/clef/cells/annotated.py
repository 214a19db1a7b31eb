"""Results as AnnData, with the names, annotations and embeddings of the cells asked about."""

from collections.abc import Mapping
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef.cells.expression import Cells
from clef.extras import require
from clef.outputs import replacing_file

KEY = "clef"  # in `uns`


def as_anndata(rows: pl.DataFrame, genes: tuple[str, ...], layers: Mapping[str, np.ndarray]) -> Any:
    """`layers` [rows, genes] with `rows` as their annotations. The one named X is the matrix."""
    anndata, pandas = (require(name, "Writing AnnData") for name in ("anndata", "pandas"))
    arrays = {name: layer.astype(np.float32, copy=False) for name, layer in layers.items()}
    obs, var = _writable(rows), pandas.DataFrame(index=list(genes))
    return anndata.AnnData(arrays.pop("X"), obs=obs, var=var, layers=arrays)


def annotated_like(result: Any, cells: Cells, cell: np.ndarray) -> Any:
    """A result whose rows are about these cells, in the order of the user's cells and genes.

    A cell with several rows has a number added to its name.
    """
    anndata, own = require("anndata", "Writing AnnData"), cells.annotated
    columns = cells.columns(result.var_names.tolist())
    order, by_gene = np.argsort(cell, kind="stable"), np.lexsort((columns, columns < 0))
    rows, columns = cells.rows[cell[order]], columns[by_gene]
    named = [("X", result.X), *result.layers.items()]
    layers = {name: layer[order].take(by_gene, axis=1) for name, layer in named}

    clashing = {name: f"measured_{name}" for name in result.obs if name in own.obs}
    obs = own.obs.iloc[rows].rename(columns=clashing)
    obs = obs.assign(**{name: column.array for name, column in result.obs.iloc[order].items()})
    if not obs.index.is_unique:
        obs.index = obs.index + ":" + obs.groupby(rows).cumcount().astype(str).to_numpy()
    var = own.var.iloc[columns[columns >= 0]]
    if len(absent := result.var_names[by_gene][columns < 0]):
        var = (
            var.convert_dtypes(convert_string=False, convert_floating=False)
            .reset_index(drop=True)
            .reindex(range(len(columns)))
        )
        var = var.astype(dict.fromkeys(var.select_dtypes(object), "category"))
        var.index = [*own.var_names[columns[columns >= 0]], *absent]
    measured = np.where(columns >= 0, cells.values(columns)[cell[order]], np.nan)
    is_one_each = obs.shape[0] == len(np.unique(rows))
    return anndata.AnnData(
        layers.pop("X"),
        obs,
        var,
        uns=deepcopy({n: kept for n, kept in own.uns.items() if is_one_each or n != "neighbors"}),
        obsm={
            n: p.iloc[rows].set_axis(obs.index) if hasattr(p, "iloc") else p[rows]
            for n, p in own.obsm.items()
        },
        obsp={n: graph[rows][:, rows] for n, graph in own.obsp.items() if is_one_each},
        layers={**layers, "measured": measured},
    )


def with_columns(cells: Cells, cell: np.ndarray, columns: Mapping[str, np.ndarray]) -> Any:
    """A copy of the user's whole AnnData, with new columns of `obs` for these cells."""
    data = cells.annotated.copy()
    for name, values in columns.items():
        whole = np.full(data.n_obs, np.nan)
        whole[cells.rows[cell]] = values
        data.obs[name.replace("/", "_")] = whole  # in h5ad, a slash would start a group
    return data


def with_notes(data: Any, cautions: list[str], **tables: pl.DataFrame) -> Any:
    data.uns[KEY] = {"cautions": np.array(cautions, dtype=object)}
    data.uns[KEY] |= {name: _writable(table) for name, table in tables.items()}
    return data


def write_anndata(data: Any, path: str | Path) -> None:
    """Its text columns become categories, as scanpy's do."""
    anndata, h5py = (require(name, "Writing AnnData") for name in ("anndata", "h5py"))
    data.strings_to_categoricals()
    # In memory first: on a full disk, h5py prints tracebacks from its destructors.
    settings = anndata.settings.override(allow_write_nullable_strings=True)
    with settings, h5py.File(buffer := BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", data)
    with replacing_file(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def _writable(table: pl.DataFrame) -> Any:
    """h5ad has no timestamps, and no empty text."""
    table = table.with_columns(pl.selectors.temporal().cast(pl.String))
    return table.with_columns(pl.selectors.string().fill_null("")).to_pandas().rename(index=str)
