"""Events held as a matrix, such as cells by genes, which is far smaller than their long table."""

from dataclasses import dataclass

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Dense:
    steps: pl.DataFrame  # subject_id, time, row; any number of steps may share a row
    variables: tuple[str, ...]
    values: np.ndarray  # [rows, V] float32, NaN where not measured

    def events(self) -> pl.LazyFrame:
        """The same as a long table, not yet computed."""
        return (
            self.steps.lazy()
            .join(
                pl.LazyFrame({"variable": self.variables}).with_row_index("column"),
                how="cross",
                maintain_order="left_right",
            )
            .select(
                "subject_id",
                "time",
                "variable",
                value=pl.struct("row", "column").map_batches(
                    self._look_up, pl.Float64, is_elementwise=True
                ),
            )
            .drop_nans("value")
        )

    def row_numbers(self) -> pl.LazyFrame:
        """One event a step, whose value is the step's row: what is sorted in the matrix's place."""
        return self.steps.lazy().select(
            "subject_id", "time", variable=pl.lit("row"), value=pl.col("row").cast(pl.Float64)
        )

    def _look_up(self, places: pl.Series) -> pl.Series:
        row, column = (field.to_numpy() for field in places.struct.unnest())
        return pl.Series(self.values[row, column], dtype=pl.Float64)
