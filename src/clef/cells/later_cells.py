"""Cells that a fitted run is asked about, in its genes, on its scale and in its experiments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from clef.cells.atlas import Atlas
from clef.cells.expression import FIRST_DAY, LARGEST_LOGARITHM, Cells
from clef.cells.reading import is_forecast, read_cells
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.tables.columns import shown

FAR_HIGHER = 3  # times the highest in training
MANY_CELLS = 30


@dataclass(frozen=True)
class LaterCells:
    cells: Cells
    values: np.ndarray  # [C, V] NaN for a gene that the matrix lacks
    experiments: pl.Series  # [C] the code of each cell's own arm, or null
    cautions: list[str]

    @classmethod
    def read(cls, source: Any, schema: Schema, atlas: Atlas | None) -> "LaterCells":
        where = (atlas.source.day_column, atlas.source.layer) if atlas else (None, None)
        cells, genes = read_cells(source, None, *where, is_later=True), schema.variables
        cells = _repeats_named_as(cells, atlas.source.repeated_genes if atlas else ())
        is_present = (columns := cells.columns(genes)) >= 0
        if not is_present.any():
            raise ClefError(
                f"The matrix has none of the run's genes, such as {genes[0]!r}: its own look like "
                f"{cells.genes[0]!r}. Name them as in training."
            )
        values = np.where(is_present, cells.values(columns), np.nan)
        _require_same_scale(values[:, is_present], cells, schema, is_present, atlas)
        if atlas and is_present.all():
            _require_same_depth(values, cells, atlas)
        cautions = list(_reading_cautions(cells, atlas))
        if absent := int((~is_present).sum()):
            example = genes[is_present.argmin()]
            cautions.append(f"The matrix lacks {absent:,} of the run's genes, such as {example!r}.")
        experiments = pl.Series([None] * len(cells), dtype=pl.String)
        if atlas and (column := cells.find(atlas.source.condition_column or "")):
            labels = cells.labels(column, "--condition-column")
            experiments = labels.replace_strict({c: c for c in atlas.days if c}, default=None)
            cautions += _unknown_levels(labels.filter(experiments.is_null()), atlas)
        return cls(cells, values, experiments, cautions)

    def tables(self, variable: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The events and the subjects. A cell has one event, whose value is its row."""
        steps = pl.DataFrame({"subject_id": self.cells.ids, "time": self.cells.days})
        events = steps.with_columns(
            variable=pl.lit(variable), value=np.arange(len(steps), dtype=float)
        )
        return events, steps.rename({"time": FIRST_DAY})

    def conditions(self, events: pl.DataFrame, atlas: Atlas) -> pl.DataFrame:
        """Each cell's own experiment, from the first day. The ids are spelt as in the `events`."""
        code = self.experiments.gather(events["value"].cast(pl.Int64))
        rows = events.select("subject_id", time=atlas.days[None][0], code=code, description=code)
        return rows.drop_nulls("code")


def _repeats_named_as(cells: Cells, trained: Sequence[str]) -> Cells:
    """Among other cells, another of the columns that share a name may be the most expressed."""
    if sorted(own := cells.repeated_genes) != sorted(trained):
        return cells
    renamed = dict(zip(own, trained, strict=True))
    return replace(cells, genes=tuple(renamed.get(gene, gene) for gene in cells.genes))


def _reading_cautions(cells: Cells, atlas: Atlas | None) -> Iterator[str]:
    if is_forecast(cells.annotated):
        yield "These cells are forecasts, as of their column 'time'. Their edits do not go on."
    elif atlas and (layer := atlas.source.layer) and layer not in cells.annotated.layers:
        yield f"The run was trained on the layer {layer!r}, which these cells lack, so X is read."
    if atlas and (absent := [name for name in atlas.source.batch_columns if not cells.find(name)]):
        yield f"These cells have no column {absent[0]!r}, so they may follow cells of any batch."
    if atlas and (column := atlas.source.condition_column) and not cells.find(column):
        yield f"These cells have no column {column!r}, so all go on as {atlas.source.control!r}."


def _require_same_depth(values: np.ndarray, cells: Cells, atlas: Atlas) -> None:
    """Linear units differ too, as counts per million do from counts."""
    if atlas.source.is_logged:
        return
    total, totals = np.median(values.sum(1)), atlas.values.sum(1)
    is_low = cells.is_logged and np.quantile(atlas.values.max(1), 0.05) > LARGEST_LOGARITHM
    if is_low or total > FAR_HIGHER * totals.max():
        raise ClefError(
            f"The genes of a typical cell of {cells.label} add up to {total:,.0f}, against "
            f"{np.median(totals):,.0f} in training. Give the cells on the training matrix's scale."
        )


def _unknown_levels(labels: pl.Series, atlas: Atlas) -> Iterator[str]:
    if len(others := labels.filter(labels != atlas.source.control)):
        yield (
            f"{len(others):,} cells have a {labels.name} that the run has not seen "
            f"({shown(others.unique().sort().to_list())}), and go on as "
            f"{atlas.source.control!r} cells."
        )


def _require_same_scale(
    values: np.ndarray, cells: Cells, schema: Schema, is_present: np.ndarray, atlas: Atlas | None
) -> None:
    """Counts, logarithms and z-scores all look like expression, and give different answers."""
    support, lowest, highest = schema.support, values.min(), values.max()
    lows, high = support.seen_low[is_present], support.seen_high[is_present].max()
    was_counts = np.median(support.resolution) >= 1 and not (atlas and atlas.source.is_logged)
    was_logged = high < LARGEST_LOGARITHM and not was_counts
    # A few cells in linear units may all be low, but among many some gene runs high.
    was_linear = was_counts or (high > FAR_HIGHER * LARGEST_LOGARITHM and len(cells) >= MANY_CELLS)
    if lowest < 0 <= lows.min():
        found, trained = "has negative values, as z-scores do", "values of 0 or more"
    elif was_linear and lows.min() >= 0 and cells.is_logged:
        found, trained = "looks like logarithms", "counts or other linear units"
    elif was_logged and not cells.is_logged and highest > FAR_HIGHER * high:
        found, trained = "looks like counts", "logarithms"
    elif np.median(lows) < 0 <= lowest and len(cells) >= MANY_CELLS:
        found, trained = "has no negative value", "z-scores"
    else:
        return
    raise ClefError(
        f"The matrix of {cells.label} {found}, and the run was trained on {trained}. Give the "
        "cells on the scale of the training matrix."
    )
