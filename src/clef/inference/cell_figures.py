"""Results about cells, turned into the frames that `clef.plots` draws over their embedding."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from sklearn.cluster import KMeans

from clef.cells.paths import Plane
from clef.errors import ClefError
from clef.inference.forecast import Forecast
from clef.inference.request import Request
from clef.plots.cells import MOST_PLANS, plot_paths
from clef.plots.fates import MOST_FATES, plot_fates

CLUSTERS, CELLS_A_CLUSTER = 24, 10


def plane_of(request: Request) -> Plane:
    cells = request.cells and request.cells.take(request.cell_rows[request.cell_rows >= 0])
    return Plane.of(request.trajectories, request.schema.scaling, cells)


def paths_figure(request: Request, arms: Mapping[str, Forecast], by: str | None = None) -> Figure:
    """The first arm is the factual one, which any others shift the cells from."""
    plane, (factual, *plans) = plane_of(request), arms
    paths = pl.concat(
        plane.mean_paths(request.subject, request.groups.of_query, arm.value).with_columns(
            arm=pl.lit(name, pl.String)
        )
        for name, arm in arms.items()
    )
    last = np.flatnonzero(np.diff(request.subject, append=-1))  # each subject's last query
    last = last[request.trajectories.steps.lengths > 0]
    shifts = {
        plan: plane.shifts(arms[factual].value[last], arms[plan].value[last])
        for plan in plans[:MOST_PLANS]
    }
    for plan, rows in shifts.items():
        shifts[plan] = rows.with_columns(cluster=_clusters(request, rows, by))
    return plot_paths(plane.cells, paths, shifts, plane.axis_names, by is not None)


def fates_figure(
    request: Request, fates: list[str], factual: np.ndarray, arms: Mapping[str, np.ndarray]
) -> Figure:
    plane = plane_of(request)
    shown: dict[str | None, np.ndarray] = {p: arms[p] - factual for p in list(arms)[:MOST_PLANS]}
    shown = shown or {None: factual}
    sizes = sum(np.nansum(np.abs(values), 0) for values in shown.values())
    rows = pl.concat(
        plane.cells.with_columns(
            plan=pl.lit(plan, pl.String), fate=pl.lit(fates[column]), value=values[:, column]
        )
        for plan, values in shown.items()
        for column in np.argsort(-sizes, kind="stable")[: MOST_FATES // len(shown)]
    )
    return plot_fates(rows, plane.axis_names)


def _clusters(request: Request, rows: pl.DataFrame, by: str | None) -> pl.Series:
    if by is None:
        places = rows["x", "y"].to_numpy()
        count = np.clip(len(np.unique(places, axis=0)) // CELLS_A_CLUSTER, 1, CLUSTERS)
        return pl.Series(KMeans(count, random_state=0).fit_predict(places)).cast(pl.String)
    if request.cells is None:
        raise ClefError("--by names a column of obs, so it needs cells as AnnData or .h5ad.")
    return request.cells.labels(by, "--by").gather(request.cell_rows[request.cell_rows >= 0])
