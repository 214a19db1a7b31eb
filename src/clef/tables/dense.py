"""Steps that are whole rows of a matrix, which can be sharded with no long table between."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clef.datasets.trajectories import Trajectories

POINTER = "row"


@dataclass(frozen=True)
class Dense:
    steps: pl.DataFrame  # subject_id, time, row; any number of steps may share a row
    variables: tuple[str, ...]
    values: np.ndarray  # [rows, V] float32, NaN where not measured

    def events(self) -> pl.LazyFrame:
        """The same as a long table, not yet computed."""
        return (
            self.steps.lazy()
            .join(pl.LazyFrame({"variable": self.variables}).with_row_index("column"), how="cross")
            .select(
                "subject_id",
                "time",
                "variable",
                value=pl.struct(POINTER, "column").map_batches(
                    self._look_up, pl.Float64, is_elementwise=True
                ),
            )
            .drop_nans("value")
        )

    def pointers(self) -> pl.LazyFrame:
        """Events with one variable, whose value is the step's row."""
        return self.steps.lazy().select(
            "subject_id", "time", variable=pl.lit(POINTER), value=pl.col(POINTER).cast(pl.Float64)
        )

    def followed(self, pointers: Trajectories) -> Trajectories:
        return replace(pointers, values=self.values[pointers.values[:, 0].astype(np.int64)])

    def _look_up(self, places: pl.Series) -> pl.Series:
        row, column = (field.to_numpy() for field in places.struct.unnest())
        return pl.Series(self.values[row, column], dtype=pl.Float64)
