"""Cells in and out: each cell of a matrix as a history of one step, and results as AnnData."""

import logging
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef.cells.expression import FIRST_DAY, Cells
from clef.errors import ClefError
from clef.extras import require
from clef.outputs import replacing_file
from clef.tables.dense import Dense

log = logging.getLogger(__name__)


def cell_tables(cells: Cells, genes: tuple[str, ...]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The events and subjects of these cells, in a run's genes."""
    columns = cells.columns(genes)
    present = tuple(gene for gene, column in zip(genes, columns, strict=True) if column >= 0)
    if not present:
        raise ClefError(
            f"The matrix has none of the run's genes, such as {genes[0]!r}: its own look like "
            f"{cells.genes[0]!r}. Name them as in training."
        )
    if absent := sorted(set(genes) - set(present)):
        log.warning("The matrix lacks %d of the run's genes, such as %r.", len(absent), absent[0])
    steps = pl.DataFrame({"subject_id": cells.ids, "time": cells.days}).with_row_index("row")
    events = Dense(steps, present, cells.values(columns[columns >= 0])).events().collect()
    return events, steps.select("subject_id", pl.col("time").alias(FIRST_DAY))


def as_anndata(
    rows: pl.DataFrame, genes: tuple[str, ...], values: np.ndarray, layers: dict[str, np.ndarray]
) -> Any:
    """Values and layers [rows, genes], with `rows` as their annotations."""
    anndata, pandas = (require(name, "Writing AnnData") for name in ("anndata", "pandas"))
    rows = rows.with_columns(pl.selectors.temporal().cast(pl.String))  # h5ad has no timestamps
    return anndata.AnnData(
        values.astype(np.float32),
        obs=rows.to_pandas().rename(index=str),
        var=pandas.DataFrame(index=list(genes)),
        layers={name: layer.astype(np.float32) for name, layer in layers.items()},
    )


def write_anndata(data: Any, path: str | Path) -> None:
    anndata, h5py = (require(name, "Writing AnnData") for name in ("anndata", "h5py"))
    data = data.copy()
    data.strings_to_categoricals()
    # In memory first: on a full disk, h5py prints tracebacks from its destructors.
    with h5py.File(buffer := BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", data)
    with replacing_file(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())
