"""How a run reads a step. This is the one place where the gene model meets the rest of Clef."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from clef.features.scaling import Scaling


class Population(NamedTuple):
    """Where N targets stand among the training subjects."""

    to_median: np.ndarray  # [N] from the last value, in typical changes
    distances: np.ndarray  # [N, any] further ones, in typical changes


class Representation:
    """Variable by variable. With `--programmes`, `clef.cells.programmes.Programmes` stands in."""

    # Whether the encoder reads a few scores in place of the variables.
    has_scores: ClassVar[bool] = False
    # How many of each subject's variables training asks about, if not all.
    variables_a_subject: ClassVar[int | None] = None

    def channels(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        """What the encoder reads, and conditions act on."""
        return variables

    def scores(self, values: np.ndarray, scaling: Scaling) -> np.ndarray:
        """[S, K] from values [S, V]."""
        return np.empty((len(values), 0), np.float32)

    def population(
        self, histories: Any, pairs: Any, pair: np.ndarray, variable: np.ndarray, level: np.ndarray
    ) -> Population | None:
        """For the targets of `make_batch`, if the training median alone says too little."""
        return None

    def own_variables(self, codes: pl.Series, variables: tuple[str, ...]) -> np.ndarray:
        """For each code, the variable that it raises by definition, or -1."""
        return np.full(len(codes), -1)

    def ceiling(self, scaling: Scaling) -> np.ndarray:
        """[V] values that no effect lifts a variable past."""
        return np.full(len(scaling.median), np.inf)

    def compared(self, channel_count: int, statics: Sequence[str]) -> np.ndarray:
        """The channels, then static features, by which a subject can be unlike those treated."""
        return np.ones(channel_count + len(statics), dtype=bool)

    def to_json(self) -> dict[str, Any] | None:
        return None
