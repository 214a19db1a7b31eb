"""The map between two days: Waddington-OT's own from a file, or else one computed here."""

import logging
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from clef.cells.expression import MAP_NAME, Cells, open_matrix
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef_recipes.sources.wot.transport import transport_map
from clef_recipes.sources.wot.walks import Coupling

log = logging.getLogger(__name__)

MOST_CELL_PAIRS = 250_000_000  # 2 GB for each copy of a map

Files = dict[tuple[float, float], Path]


def map_files(folder: Path) -> Files:
    """By their two days; beside the matrix, or in a folder there such as `tmaps`."""
    files: Files = {}
    for path in sorted([*folder.glob("[!.]*.h5ad"), *folder.glob("[!.]*/[!.]*.h5ad")]):
        if named := MAP_NAME.fullmatch(path.name):
            other = files.setdefault((float(named[1]), float(named[2])), path)
            if other != path:
                raise ClefError(f"{other} and {path} are maps between the same days. Keep one.")
    return files


def stored(cells: Cells, files: Files) -> Coupling:
    def coupling(today: np.ndarray, tomorrow: np.ndarray) -> np.ndarray:
        days = float(cells.days[today[0]]), float(cells.days[tomorrow[0]])
        if days not in files:
            raise ClefError(
                f"There is no map from day {days[0]:g} to day {days[1]:g}. Add one named like "
                f"{next(iter(files.values())).name}, or move the maps away to have them computed."
            )
        data = open_matrix(files[days])
        plan = data.X.toarray() if sparse.issparse(data.X) else np.asarray(data.X)
        rows, columns = (
            positions(cells.ids.gather(day), pl.Series(names.tolist()))
            for day, names in [(today, data.obs_names), (tomorrow, data.var_names)]
        )
        if rows.max() < 0 or columns.max() < 0:
            raise ClefError(
                f"{files[days]} does not have cells of day {days[0]:g} as rows and of day "
                f"{days[1]:g} as columns. Use the maps made from this matrix."
            )
        if not (plan >= 0).all():
            raise ClefError(f"{files[days]} has negative or empty values. Compute it again.")
        return plan[np.ix_(rows, columns)] * (rows >= 0)[:, None] * (columns >= 0)

    return coupling


def computed(cells: Cells, values: np.ndarray, growth: np.ndarray) -> Coupling:
    """From the chosen genes' `values` [C, V], and each cell's descendants a day."""
    days, counts = np.unique(cells.days, return_counts=True)
    if (sizes := counts[1:] * counts[:-1]).max() > MOST_CELL_PAIRS:
        raise ClefError(
            f"The map from day {days[sizes.argmax()]:g} would have {sizes.max():,} entries, and "
            f"the limit is {MOST_CELL_PAIRS:,}. Keep at most 15,000 cells a day."
        )

    def coupling(today: np.ndarray, tomorrow: np.ndarray) -> np.ndarray:
        start, end = cells.days[today[0]], cells.days[tomorrow[0]]
        if len(today) * len(tomorrow) > 1_000_000:
            log.info("Computing the map from day %g to day %g", start, end)
        source, target = cells.logs(values[today]), cells.logs(values[tomorrow])
        return transport_map(source, target, growth[today] ** (end - start))

    return coupling
