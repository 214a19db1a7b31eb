"""Measured cells and forecasts placed in one plane, to draw paths through it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsRegressor

from clef.cells.expression import Cells
from clef.datasets.trajectories import Timeline, Trajectories
from clef.errors import ClefError
from clef.features.scaling import Scaling

COMPONENTS = 30
NEIGHBOURS = 10
MOST_PATHS = 12


@dataclass(frozen=True)
class Plane:
    steps: Timeline
    measured: np.ndarray  # [S, 2] each step's place
    place: Callable[[np.ndarray], np.ndarray]  # from expression [n, V] to [n, 2]
    logs: Callable[[np.ndarray], np.ndarray]
    axis_names: tuple[str, str]

    @classmethod
    def of(cls, trajectories: Trajectories, scaling: Scaling, cells: Cells | None) -> "Plane":
        """The cells' own layout if they have one, or else two principal components.

        There is a cell for each step. A layout such as UMAP has no formula, so a forecast goes
        where its nearest cells lie.
        """
        if min(trajectories.values.shape) < 2:
            raise ClefError(
                "An embedding needs two cells and two genes or more. Give it more cells."
            )
        steps = trajectories.steps
        values = np.where(np.isnan(trajectories.values), scaling.median, trajectories.values)
        logs = cells.logs if cells else scaling.to_levels
        components = PCA(min(COMPONENTS, *values.shape), random_state=0).fit(logs(values))

        def scores(expression: np.ndarray) -> np.ndarray:
            return components.transform(logs(expression))

        if cells is None or cells.layout is None:
            return cls(
                steps, scores(values)[:, :2], lambda x: scores(x)[:, :2], logs, ("PC 1", "PC 2")
            )
        layout = cells.layout
        near = KNeighborsRegressor(min(NEIGHBOURS, len(layout)), weights="distance")
        near.fit(scores(values), layout)
        return cls(
            steps, layout, lambda x: near.predict(scores(x)), logs, ("embedding 1", "embedding 2")
        )

    @property
    def cells(self) -> pl.DataFrame:
        x, y = self.measured.T
        return pl.DataFrame({"x": x, "y": y, "day": self.steps.times})

    def mean_paths(self, subject: np.ndarray, stop: np.ndarray, values: np.ndarray) -> pl.DataFrame:
        """`path, x, y`: from each day's cells through their forecasts [Q, V], ordered by `stop`.

        A forecast with an effect that cannot be estimated has no place, and is left out.
        """
        schema = {"path": pl.Int64, "x": pl.Float64, "y": pl.Float64}
        return pl.DataFrame(list(self._points(subject, stop, values)), schema, orient="row")

    def shifts(self, factual: np.ndarray, edited: np.ndarray) -> pl.DataFrame:
        """`x, y, dx, dy, size` of each measured subject, from its two forecasts [n, V]."""
        x, y = self.measured[self.steps.offsets[1:][self.steps.lengths > 0] - 1].T
        moved, is_known = np.full((len(x), 2), np.nan), ~np.isnan(factual + edited).any(axis=1)
        if is_known.any():
            moved[is_known] = self.place(edited[is_known]) - self.place(factual[is_known])
        size = np.linalg.norm(self.logs(edited) - self.logs(factual), axis=1)
        return pl.DataFrame({"x": x, "y": y, "dx": moved[:, 0], "dy": moved[:, 1], "size": size})

    def _points(
        self, subject: np.ndarray, stop: np.ndarray, values: np.ndarray
    ) -> Iterator[tuple[int, float, float]]:
        asked = (self.steps.lengths[subject] > 0) & ~np.isnan(values).any(axis=1)
        if not asked.any():
            return
        last = self.steps.offsets[subject[asked] + 1] - 1
        placed, stop = self.place(values[asked]), stop[asked]
        days, day = np.unique(self.steps.times[last], return_inverse=True)
        path = day if len(days) <= MOST_PATHS else day * MOST_PATHS // len(days)
        for number in np.unique(path).tolist():
            own = path == number
            yield number, *self.measured[last[own]].mean(0).tolist()
            for index in np.unique(stop[own]):
                yield number, *placed[own & (stop == index)].mean(0).tolist()
