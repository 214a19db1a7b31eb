"""Static features, such as age and sex, as numbers for the model."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.tables.columns import shown

NOT_FEATURES = ("subject_id", "split", "group")
MOST_CATEGORIES = 16
FEWEST_SUBJECTS_A_CATEGORY = 10


@dataclass(frozen=True)
class Statics:
    numbers: dict[str, list[float]]  # column -> centre, spread
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, subjects: pl.DataFrame) -> "Statics":
        numbers, categories = {}, {}
        for column in subjects.drop(NOT_FEATURES, strict=False):
            if column.dtype.is_numeric():
                values = column.cast(pl.Float64).drop_nulls().to_numpy()
                values = values[np.isfinite(values)]
                if len(np.unique(values)) > 1:
                    low, centre, high = np.quantile(values, [0.05, 0.5, 0.95])
                    numbers[column.name] = [centre, (high - low) / 3 or float(np.ptp(values))]
            elif not column.dtype.is_temporal():
                names, counts = np.unique(_folded(column.drop_nulls()), return_counts=True)
                common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
                if kept := [names[i] for i in common if counts[i] >= FEWEST_SUBJECTS_A_CATEGORY]:
                    categories[column.name] = kept
        return cls(numbers, categories)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @property
    def names(self) -> list[str]:
        """The column behind each encoded feature."""
        return [*self.numbers, *(name for name, kept in self.categories.items() for _ in kept)]

    @property
    def labels(self) -> list[str]:
        """Of each encoded feature, such as `age` or `sex=female`."""
        levels = (f"{name}={level}" for name, kept in self.categories.items() for level in kept)
        return [*self.numbers, *levels]

    @property
    def width(self) -> int:
        return len(self.names)

    def cautions(self, subjects: pl.DataFrame) -> list[str]:
        """One for each feature with levels that the run does not know, such as M beside male."""
        cautions = []
        for name, kept in self.categories.items():
            levels = subjects.get_column(name, default=pl.Series([])).cast(pl.String).drop_nulls()
            unknown = levels.filter(~np.isin(_folded(levels), [*kept, ""]))
            if len(unknown):
                cautions.append(
                    f"For {len(unknown):,} of the subjects, {name!r} is treated as unknown: "
                    f"{shown(sorted(set(unknown)))} (absent or rare in training). The run knows "
                    f"{shown(kept)}."
                )
        return cautions

    def encode(self, subjects: pl.DataFrame) -> np.ndarray:
        """[N, width], with 0 for whatever is missing."""
        features = []
        blank = pl.Series([None] * subjects.height, dtype=pl.Float64)
        for name, (centre, spread) in self.numbers.items():
            column = subjects.get_column(name, default=blank)
            numbers = column.cast(pl.Float64, strict=False)  # a column such as site_id is text
            if numbers.null_count() > column.null_count():
                raise ClefError(
                    f"The subjects column '{name}' holds text; in training it was numbers."
                )
            scaled = (numbers.to_numpy() - centre) / spread
            features.append(np.nan_to_num(scaled).clip(-4, 4))
        for name, kept in self.categories.items():
            folded = _folded(subjects.get_column(name, default=blank))
            features.extend(folded == category for category in kept)
        return np.array(features, dtype=np.float32).reshape(self.width, subjects.height).T


def _folded(column: pl.Series) -> np.ndarray:
    return column.cast(pl.String).str.strip_chars().str.to_lowercase().to_numpy()
