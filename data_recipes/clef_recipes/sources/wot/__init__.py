"""Single-cell time courses: cells of each day, joined into trajectories by optimal transport."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from scipy import sparse

from clef.cells.expression import FIRST_DAY, Cells, by_cell, only_file, read_cells
from clef.datasets.splits import HELD_OUT_SHARE, SPLITS
from clef.datasets.trajectories import positions
from clef.errors import ClefError, nearest
from clef.tables.fasta import FASTA_NAME, read_fasta
from clef.tables.reading import TableSource
from clef.tables.standard import Tables
from clef_recipes.cli_option import CliOption
from clef_recipes.sources.wot import authors as wot_authors
from clef_recipes.sources.wot import maps as wot_maps
from clef_recipes.sources.wot.paths import Paths
from clef_recipes.sources.wot.walks import NO_FACTOR, NOWHERE, Course, Walks, split_cells, walk
from clef_recipes.splits import splits_in_order

log = logging.getLogger(__name__)

RAW_HELP = "An expression matrix, or the folder that holds it."
MOST_WALKS = 2_000
WALKS_PER_CELL = 4
_GROWTH_NAME = r".*growth.*\.(txt|tsv|csv)"
_FACTORS_NAME = r"(.*[_.-])?(tfs?|factors)([_.-].*)?\.(txt|tsv|csv)"


def _file(meaning: str, default: str) -> CliOption:
    return CliOption(meaning, shown_default=default, heading="Your files")


def recipe(
    raw: Any,
    *,
    days: Annotated[
        TableSource | None, _file("A table of each cell's id and day.", "cell_days.txt")
    ] = None,
    day_column: Annotated[str | None, _file("The column that holds the day.", "day")] = None,
    growth: Annotated[
        TableSource | None, _file("A table of each cell's id and cell_growth_rate.", "*growth*.txt")
    ] = None,
    factors: Annotated[
        str | Path | Sequence[str] | None,
        _file("A list of transcription factors, one on each line.", "TFs.txt"),
    ] = None,
    sequences: Annotated[
        str | Path | None, _file("The factors' protein sequences, for ESM-2 to embed.", "*.fasta")
    ] = None,
    genes: Annotated[int, CliOption("How many of the most variable genes to keep.")] = 1_479,
    trajectories: Annotated[
        int | None,
        CliOption("How many trajectories to sample.", shown_default="4 for each cell, up to 2,000"),
    ] = None,
    pairs: Annotated[int, CliOption("How many test trajectories get a counterfactual.")] = 100,
    hold_out: Annotated[
        Sequence[str],
        CliOption("A factor to keep out of training; repeat it for more.", metavar="FACTOR"),
    ] = (),
    least_rise: Annotated[
        float,
        CliOption("The rise in log expression that makes a factor a step's condition."),
    ] = 0.7,  # about a doubling
    diverge: Annotated[
        bool, CliOption("Among the Clef authors' files, read the counterfactual pairs.")
    ] = False,
    seed: int = 0,
) -> Tables:
    """`raw` is a folder, a matrix file or AnnData. Files left as None are looked for beside it."""
    _require_at_least("--genes", genes, 1)
    _require_at_least("--trajectories", trajectories, 3)
    _require_at_least("--pairs", pairs, 0)
    _require_at_least("--least-rise", least_rise, 0)
    folder = None
    if isinstance(raw, str | Path):
        raw = Path(raw).expanduser()
        if wot_authors.holds_simulations(raw):
            return wot_authors.recipe(raw, diverge)
        folder = raw if raw.is_dir() else raw.parent
    cells = read_cells(raw, days, day_column)
    maps = wot_maps.map_files(folder) if folder else {}
    if maps:
        log.info("Using the %d transport maps in %s.", len(maps), folder)
        cells = cells.take(np.flatnonzero(np.isin(cells.days, list(maps))))

    rng, by_day = np.random.default_rng(seed), _days(cells)
    split = split_cells(by_day, HELD_OUT_SHARE, rng)
    columns = variable_genes(cells, split == 0, genes)
    values = cells.values(columns)
    factor_columns = _factors(cells, factors or _beside(folder, _FACTORS_NAME, "--factors"))
    names = pl.Series(cells.genes).gather(factor_columns)
    expressed = cells.logs(cells.values(factor_columns))
    course = Course(by_day, split, expressed, least_rise, _held_out(hold_out, names))
    extras = _sequences(sequences or _beside(folder, FASTA_NAME, "--sequences"))
    if maps:
        coupling = wot_maps.stored(cells, maps)
    else:
        rates = _growth(cells, growth or _beside(folder, _GROWTH_NAME, "--growth"))
        coupling = wot_maps.computed(cells, values, rates)

    count = trajectories or min(MOST_WALKS, WALKS_PER_CELL * len(cells))
    wanted = positions(pl.Series(splits_in_order(count, HELD_OUT_SHARE)), pl.Series(SPLITS))
    walks = walk(course, coupling, wanted, pairs if len(names) else 0, rng)
    steps, branches = _steps(walks, cells, names)
    subjects = steps.group_by("subject_id", maintain_order=True).agg(
        pl.col("split").first(), pl.col("time").min().alias(FIRST_DAY)
    )
    paths = Paths(steps, subjects, tuple(cells.genes[column] for column in columns), values)
    visited = steps.select("subject_id", "time", cell=cells.ids.gather(steps["row"]))
    counts = {"with a day": len(cells), "on some trajectory": steps["row"].n_unique()}
    return paths.with_branches(paths.tables(counts, cells=visited, **extras), branches)


def _require_at_least(flag: str, value: float | None, least: int) -> None:
    if value is not None and not value >= least:
        raise ClefError(f"{flag} is {value}. Give {least} or more.")


def variable_genes(cells: Cells, among: np.ndarray, count: int) -> np.ndarray:
    """The columns whose log expression varies most among some of the cells."""
    logs = cells.matrix[np.flatnonzero(among)].astype(np.float32)
    stored = logs.data if sparse.issparse(logs) else logs
    stored[...] = cells.logs(stored)
    variance = (logs * logs).mean(axis=0, dtype=float) - logs.mean(axis=0, dtype=float) ** 2
    ranked = np.argsort(-variance.round(5), kind="stable")[:count]
    if not (varying := ranked[variance[ranked] > 1e-6]).size:
        raise ClefError("No gene varies between cells. Check that the matrix holds expression.")
    return np.sort(varying)


def _days(cells: Cells) -> list[np.ndarray]:
    days, counts = np.unique(cells.days, return_counts=True)
    if len(days) < 2:
        raise ClefError("A time course needs cells from two days or more. Check the days.")
    if counts.min() < 3:
        raise ClefError(
            f"Day {days[counts.argmin()]:g} has only {counts.min()} of the 3 cells that train, val "
            "and test need. Merge it with a day near it, or leave its cells without a day."
        )
    return [np.flatnonzero(cells.days == day) for day in days]


def _beside(folder: Path | None, pattern: str, option: str) -> Path | None:
    return folder and only_file(folder, pattern, option)


def _factors(cells: Cells, listed: str | Path | Sequence[str] | None) -> np.ndarray:
    if listed is None:
        log.warning("No list of factors, such as TFs.txt or --factors, so steps get no conditions.")
        return np.empty(0, dtype=np.int64)
    label = "the list of factors"
    if isinstance(listed, str | Path):
        label, listed = str(listed), _first_words(Path(listed).expanduser())
    columns = cells.columns(listed)
    if not (columns >= 0).any():
        raise ClefError(
            f"No name in {label} is a gene of the matrix, whose genes look like "
            f"{cells.genes[0]!r}. Use one kind of name in both."
        )
    if absent := [name for name, column in zip(listed, columns, strict=True) if column < 0]:
        log.info("%d factors are not in the matrix, such as %r.", len(absent), absent[0])
    return np.unique(columns[columns >= 0])


def _first_words(path: Path) -> list[str]:
    if not path.is_file():
        raise ClefError(f"There is no list of factors at {path}.")
    return re.findall(r'(?m)^[ \t"]*([^\s,;"]+)', path.read_text("utf-8-sig", "replace"))


def _held_out(wanted: Sequence[str], factors: pl.Series) -> np.ndarray:
    folded = pl.Series(wanted, dtype=pl.String).str.to_lowercase()
    found = positions(folded, factors.str.to_lowercase())
    if len(unknown := np.flatnonzero(found < 0)):
        name = wanted[unknown[0]]
        raise ClefError(
            f"--hold-out {name} is not a listed factor. Near it: {nearest(name, factors)}."
        )
    return found


def _sequences(fasta: str | Path | None) -> dict[str, pl.DataFrame]:
    return {} if fasta is None else {"embeddings": read_fasta(fasta)}


def _growth(cells: Cells, source: TableSource | None) -> np.ndarray:
    rates = np.ones(len(cells)) if cells.growth is None else cells.growth
    if source is not None:
        ids, listed = by_cell(source, "cell_growth_rate")
        rates = np.append(listed, np.nan)[positions(cells.ids, ids)]
    if np.isnan(rates).all() or (rates <= 0).any() or np.isinf(rates).any():
        raise ClefError(
            "cell_growth_rate must give cells of the matrix their descendants a day, above 0: "
            "1 is no growth, and 2 a daily doubling."
        )
    if missing := int(np.isnan(rates).sum()):
        log.warning("%s cells have no growth rate, and get the median one.", f"{missing:,}")
    return np.nan_to_num(rates, nan=np.nanmedian(rates))


def _steps(walks: Walks, cells: Cells, factors: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The steps of the walks and of their counterfactuals, which bear their original's id."""
    lasting = (walks.cells != NOWHERE).sum(1, keepdims=True) > 1
    walker, day = np.nonzero((walks.cells != NOWHERE) & lasting)
    rows, original = walks.cells[walker, day], walks.original[walker]
    steps = pl.DataFrame(
        {
            "subject_id": np.where(original == NOWHERE, walker, original),
            "time": cells.days[rows],
            "row": rows,
            "code": factors.gather(
                pl.Series(walks.step_factors[walker, day]).replace(NO_FACTOR, None)
            ),
            "split": pl.Series(SPLITS).gather(walks.split[walker]),
        }
    )
    factual = steps.filter(original == NOWHERE)
    branches = steps.filter(original != NOWHERE).join(factual, "subject_id", "semi")
    return factual, branches
