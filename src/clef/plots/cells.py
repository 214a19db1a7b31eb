"""Factual and edited paths, drawn over the cells' own embedding."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsRegressor

from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.plots.style import INK, PALETTE, chart

if TYPE_CHECKING:
    from clef.inference.request import Request

COMPONENTS = 30
NEIGHBOURS = 10
MOST_STARTS = 12
MOST_POINTS = 20_000


def plot_paths(request: "Request", arms: dict[str, np.ndarray]) -> Figure:
    """Each arm's forecasts [Q, V] as mean paths, from each day on which cells were measured."""
    steps = request.trajectories.steps
    if min(request.trajectories.values.shape) < 2:
        raise ClefError("An embedding needs two cells and two genes or more. Give it more cells.")
    measured, place, names = _embedding(request)
    asked = np.flatnonzero(steps.lengths[request.subject] > 0)
    last = steps.offsets[request.subject[asked] + 1] - 1
    days, start = np.unique(steps.times[last], return_inverse=True)
    start = start if len(days) <= MOST_STARTS else start * MOST_STARTS // len(days)
    _, query = np.unique(request.label.to_numpy()[asked], return_inverse=True)
    order = np.argsort(np.bincount(query, request.time[asked]) / np.bincount(query))

    with chart(panel=(7.2, 5.6)) as (figure, (axes,)):
        shown = slice(None, None, 1 + len(measured) // MOST_POINTS)
        dots = axes.scatter(
            measured[shown, 0],
            measured[shown, 1],
            c=steps.times[shown],
            s=12,
            alpha=0.45,
            lw=0,
            rasterized=True,
        )
        figure.colorbar(dots, label="day", shrink=0.6)
        for number, (name, values) in enumerate(arms.items()):
            colour, placed = PALETTE[number % len(PALETTE)] if number else INK, place(values[asked])
            for group in (start == index for index in np.unique(start)):
                stops = [placed[group & (query == index)] for index in order]
                path = np.array([a.mean(0) for a in [measured[last[group]], *stops] if len(a)])
                axes.plot(*path[:-1].T, "o-", color=colour)
                arrow = {
                    "arrowstyle": "-|>",
                    "color": colour,
                    "lw": 1.7,
                    "shrinkA": 0,
                    "shrinkB": 0,
                }
                axes.annotate("", tuple(path[-1]), tuple(path[-2]), arrowprops=arrow)
                axes.update_datalim(path)
            axes.plot([], [], color=colour, label=name)
        axes.set(
            title="Mean forecast paths from each day's cells", xlabel=names[0], ylabel=names[1]
        )
        axes.grid(False)
        axes.legend()
    return figure


def _embedding(
    request: "Request",
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], tuple[str, str]]:
    """The measured steps' places [S, 2], a way to place other profiles, and the axes' names.

    A layout such as UMAP has no formula, so a profile goes where its nearest cells lie.
    """
    trajectories, cells, scaling = request.trajectories, request.cells, request.schema.scaling
    values = np.where(np.isnan(trajectories.values), scaling.median, trajectories.values)
    logs = cells.logs if cells else scaling.to_levels
    components = PCA(min(COMPONENTS, *values.shape), random_state=0).fit(logs(values))

    def scores(profiles: np.ndarray) -> np.ndarray:
        return components.transform(logs(profiles))

    if cells is None or cells.layout is None:
        return scores(values)[:, :2], lambda profiles: scores(profiles)[:, :2], ("PC 1", "PC 2")
    ids = request.ids.gather(trajectories.steps.owners).cast(str)
    layout = cells.layout[positions(ids, cells.ids)]
    near = KNeighborsRegressor(min(NEIGHBOURS, len(layout)), weights="distance")
    near.fit(scores(values), layout)
    return layout, lambda profiles: near.predict(scores(profiles)), ("embedding 1", "embedding 2")
