"""Cells in and out: each cell of a matrix as a history of one step, and results as AnnData."""

import logging
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.cells.expression import FIRST_DAY, Cells
from clef.errors import ClefError
from clef.extras import require
from clef.outputs import replacing_file
from clef.tables.dense import Dense

if TYPE_CHECKING:
    from clef.inference.request import Request
    from clef.inference.results import Edited, Prediction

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


def prediction_anndata(result: "Prediction") -> Any:
    arm = result.arm
    layers = {"lower": arm.lower, "upper": arm.upper, "concept": arm.concept}
    return _anndata(result.request, _queries(result.request), arm.value, layers)


def edited_anndata(result: "Edited") -> Any:
    arms, queries = result.arms.values(), _queries(result.request)
    edited = np.concatenate([arm.value for arm in arms])
    factual = np.tile(result.factual.value, (len(arms), 1))
    concept = np.concatenate([arm.concept for arm in arms])
    rows = pl.concat(queries.with_columns(plan=pl.lit(name, pl.String)) for name in result.arms)
    layers = {"factual": factual, "difference": edited - factual, "concept": concept}
    return _anndata(result.request, rows, edited, layers)


def write_anndata(data: Any, path: str | Path) -> None:
    anndata, h5py = (require(name, "Writing AnnData") for name in ("anndata", "h5py"))
    data = data.copy()
    data.strings_to_categoricals()
    # In memory first: on a full disk, h5py prints tracebacks from its destructors.
    with h5py.File(buffer := BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", data)
    with replacing_file(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def _queries(request: "Request") -> pl.DataFrame:
    time = request.as_written(request.time)
    written = time.cast(pl.String) if time.dtype.is_temporal() else time  # h5ad has no timestamps
    return pl.DataFrame({"subject_id": request.ids.gather(request.subject), "time": written})


def _anndata(
    request: "Request", rows: pl.DataFrame, values: np.ndarray, layers: dict[str, np.ndarray]
) -> Any:
    anndata, pandas = (require(name, "Writing AnnData") for name in ("anndata", "pandas"))
    return anndata.AnnData(
        values.astype(np.float32),
        obs=rows.to_pandas().rename(index=str),
        var=pandas.DataFrame(index=list(request.schema.variables)),
        layers={name: layer.astype(np.float32) for name, layer in layers.items()},
    )
