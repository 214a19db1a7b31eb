"""The map between two days: Waddington-OT's own from a file, or else one computed here."""

import logging
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from clef.cells.expression import Cells, as_labels
from clef.cells.matrix_files import days_of_map, open_matrix
from clef.cells.reading import by_cell
from clef.cells.transport import transport_map
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.tables.columns import shown
from clef.tables.conversions import as_numbers
from clef.tables.reading import TableSource, label_of
from clef_recipes.sources.wot.groups import Groups
from clef_recipes.sources.wot.walks import Coupling

log = logging.getLogger(__name__)

MOST_CELL_PAIRS = 250_000_000  # 2 GB for each copy of a map

Files = dict[tuple[float, float], Path]


def map_files(folder: Path, cells: Cells) -> Files:
    """By their two days; beside the matrix, or in a folder there such as `tmaps`."""
    files: Files = {}
    for path in sorted([*folder.glob("[!.]*.h5ad"), *folder.glob("[!.]*/[!.]*.h5ad")]):
        days = days_of_map(path)
        if days and not _has_genes(path, cells) and files.setdefault(days, path) != path:
            raise ClefError(f"{files[days]} and {path} are maps between the same days. Keep one.")
    return files


def _has_genes(path: Path, cells: Cells) -> bool:
    """A matrix may be named like a map, as `cells_1_2.h5ad` is."""
    names = as_labels(open_matrix(path, backed=True).var_names).drop_nulls()
    return bool(
        (cells.columns(names.head(100).to_list()) >= 0).any()
        and not names.is_in(cells.ids.implode()).any()
    )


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


def computed(
    cells: Cells, groups: Groups, places: np.ndarray, growth: np.ndarray, entropy: float
) -> Coupling:
    """From the cells' `places` [C, any], and each one's descendants a day."""
    steps = [step for arm in groups.arms for step in pairwise(arm.days)]
    today, tomorrow = max(steps, key=lambda step: len(step[0]) * len(step[1]))
    if (size := len(today) * len(tomorrow)) > MOST_CELL_PAIRS:
        raise ClefError(
            f"The map from day {cells.days[today[0]]:g} would have {size:,} entries, and "
            f"the limit is {MOST_CELL_PAIRS:,}. Keep at most 15,000 cells a day."
        )

    def coupling(today: np.ndarray, tomorrow: np.ndarray) -> np.ndarray:
        start, end = cells.days[today[0]], cells.days[tomorrow[0]]
        if len(today) * len(tomorrow) > 1_000_000:
            log.info("Computing the map from day %g to day %g", start, end)
        plan = np.zeros((len(today), len(tomorrow)))
        for rows, columns in groups.blocks(today, tomorrow):
            source, target = today[rows], tomorrow[columns]
            descendants = growth[source] ** (end - start)
            block = transport_map(places[source], places[target], descendants, entropy)
            block *= (descendants / block.sum(1).clip(1e-300))[:, None]
            if block.shape == plan.shape:
                return block
            plan[np.ix_(rows, columns)] = block
        return plan

    return coupling


def representation(cells: Cells, name: str) -> np.ndarray:
    entries = cells.annotated.obsm
    if (key := next((key for key in (name, f"X_{name}") if key in entries), None)) is None:
        raise ClefError(
            f"obsm of {cells.label} has no entry {name!r}. Its entries are: "
            f"{shown(list(entries)) or 'none'}. Name one with --use-rep."
        )
    stored = entries[key]
    places = np.asarray(stored.toarray() if sparse.issparse(stored) else stored, np.float32)[
        cells.rows
    ]
    if not np.isfinite(places).all():
        raise ClefError(
            f"obsm[{key!r}] has empty values. Leave those cells out with --cell-filter."
        )
    return places


def growth_rates(cells: Cells, source: TableSource | None) -> np.ndarray:
    obs = cells.annotated.obs
    rates = np.asarray(obs.get("cell_growth_rate", np.ones(len(obs))), dtype=float)[cells.rows]
    if source is not None:
        ids, listed = by_cell(source, "cell_growth_rate")
        table, label = listed.to_frame(), label_of(source, "growth")
        numbers = table.select(as_numbers(table, listed.name, label, allow_few=False)).to_numpy()
        rates = np.append(numbers, np.nan)[positions(cells.ids, ids)]
    if np.isnan(rates).all() or (rates <= 0).any() or np.isinf(rates).any():
        raise ClefError(
            "cell_growth_rate must give cells of the matrix their descendants a day, above 0: "
            "1 is no growth, and 2 a daily doubling."
        )
    if missing := int(np.isnan(rates).sum()):
        log.warning("%s cells have no growth rate, and get the median one.", f"{missing:,}")
    return np.nan_to_num(rates, nan=np.nanmedian(rates))
