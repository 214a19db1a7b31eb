"""Single-cell time courses: cells of each day, joined into trajectories by optimal transport."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl

from clef.cells.atlas import Source
from clef.cells.expression import FIRST_DAY, Cells
from clef.cells.matrix_files import only_file
from clef.cells.reading import read_cells
from clef.cells.transport import ENTROPY
from clef.datasets.splits import HELD_OUT_SHARE, SPLITS
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.tables.fasta import FASTA_NAME, read_fasta
from clef.tables.reading import TableSource
from clef.tables.standard import Tables
from clef_recipes.cli_option import CliOption
from clef_recipes.sources.wot import authors as wot_authors
from clef_recipes.sources.wot import genes as wot_genes
from clef_recipes.sources.wot import maps as wot_maps
from clef_recipes.sources.wot.atlas import AtlasBuilder
from clef_recipes.sources.wot.branches import FAINT_RISE, NO_FACTOR, Branches
from clef_recipes.sources.wot.groups import Arm, Groups, filtered
from clef_recipes.sources.wot.paths import Paths
from clef_recipes.sources.wot.walks import NOWHERE, Course, Walks, split_cells, walk
from clef_recipes.splits import splits_in_order

log = logging.getLogger(__name__)

RAW_HELP = "An expression matrix, or the folder that holds it."
MOST_WALKS, FEWEST_WALKS_AN_ARM, WALKS_PER_CELL = 2_000, 60, 4
_GROWTH_NAME = r".*growth.*\.(txt|tsv|csv)"
_FACTORS_NAME = r"(.*[_.-])?(tfs?|factors)([_.-].*)?\.(txt|tsv|csv)"


def _grouping(meaning: str, default: str | None = None, metavar: str | None = None) -> CliOption:
    return CliOption(meaning, shown_default=default, metavar=metavar, heading="Experiments")


def _file(meaning: str, default: str) -> CliOption:
    return CliOption(meaning, shown_default=default, heading="Your files")


def recipe(
    raw: Any,
    *,
    days: Annotated[
        TableSource | None, _file("A table of each cell's id and day.", "cell_days.txt")
    ] = None,
    day_column: Annotated[str | None, _file("The column that holds the day.", "day")] = None,
    layer: Annotated[str | None, _file("The layer that holds the expression.", "X")] = None,
    use_rep: Annotated[
        str | None, _file("The entry of obsm in which transport compares cells.", "a PCA")
    ] = None,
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
    condition_column: Annotated[
        str | None,
        _grouping(
            "The column of obs that holds each cell's perturbation.", "such as genotype", "NAME"
        ),
    ] = None,
    control: Annotated[
        str | None, _grouping("That column's unperturbed level.", "such as wild type", "LEVEL")
    ] = None,
    batch_column: Annotated[
        Sequence[str],
        _grouping("A column of obs that transport stays within.", "such as batch", "NAME"),
    ] = (),
    cell_filter: Annotated[
        Sequence[str],
        _grouping("Keep some cells: COLUMN=A,B or COLUMN!=A, or a file of ids.", metavar="FILTER"),
    ] = (),
    entropy: Annotated[float, CliOption("How widely transport spreads each cell.")] = ENTROPY,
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
    if not 0.005 <= entropy <= 1:  # outside this, the solver underflows
        raise ClefError(f"--entropy is {entropy}. Give 0.005 to 1.")
    folder = None
    if isinstance(raw, str | Path):
        raw = Path(raw).expanduser()
        if wot_authors.holds_simulations(raw):
            return wot_authors.recipe(raw, diverge)
        folder = raw if raw.is_dir() else raw.parent
    listed = wot_genes.listed(factors or _beside(folder, _FACTORS_NAME, "--factors"))
    cells = filtered(
        wot_genes.named_as(read_cells(raw, days, day_column, layer), listed), cell_filter
    )
    if maps := wot_maps.map_files(folder, cells) if folder else {}:
        log.info("Using the %d transport maps in %s.", len(maps), folder)
        cells = cells.take(np.flatnonzero(np.isin(cells.days, list(maps))))
    groups, rng = (
        Groups.of(cells, condition_column, control, batch_column),
        np.random.default_rng(seed),
    )
    by_day = [groups.arms[0].days[0], *(day for arm in groups.arms for day in arm.days[1:])]
    split = split_cells(by_day, len(cells), HELD_OUT_SHARE, rng)

    has_experiments = len(groups.arms) > 1
    factor_columns = wot_genes.factor_columns(cells, listed, has_experiments)
    columns = wot_genes.variable_genes(cells, split == 0, genes)
    values = cells.values(columns)
    # A branch is chosen by its outcome, so beside experiments it would hide their effects.
    marking = factor_columns[:0] if has_experiments else factor_columns
    names = pl.Series(cells.genes).gather(marking)
    branches = Branches.of(cells, marking, least_rise, wot_genes.held_out(hold_out, names))
    extras = _sequences(sequences, folder, names)
    if maps:
        coupling = wot_maps.stored(cells, maps)
    else:
        rates = wot_maps.growth_rates(cells, growth or _beside(folder, _GROWTH_NAME, "--growth"))
        places = cells.logs(values) if use_rep is None else wot_maps.representation(cells, use_rep)
        coupling = wot_maps.computed(cells, groups, places, rates, entropy)

    count = trajectories or min(MOST_WALKS, WALKS_PER_CELL * len(cells))
    count = max(
        count // len(groups.arms), 3 if trajectories else FEWEST_WALKS_AN_ARM * has_experiments
    )
    wanted = positions(pl.Series(splits_in_order(count, HELD_OUT_SHARE)), pl.Series(SPLITS))

    def walked(branches: Branches) -> tuple[AtlasBuilder, pl.DataFrame, pl.DataFrame]:
        builder, parts = AtlasBuilder.of(groups.arms, split, branches, len(columns), seed), []
        for number, arm in enumerate(groups.arms):
            course, paired = Course(arm.days, split, branches), pairs if len(names) else 0
            walks = walk(course, builder.recording(coupling), wanted, paired, rng)
            parts.append(_steps(walks, cells, names, arm, first_id=number * count))
        steps, branched = (pl.concat(frames) for frames in zip(*parts, strict=True))
        return builder, steps, branched

    builder, steps, branched = walked(branches)
    if len(names) and not steps["code"].count():
        log.warning("No listed factor rises clearly on any walk, so any branches may be noise.")
        builder, steps, branched = walked(replace(branches, least_score=FAINT_RISE))

    subjects = steps.group_by("subject_id", maintain_order=True).agg(
        pl.col("split").first(), pl.col("time").min().alias(FIRST_DAY)
    )
    paths = Paths(steps, subjects, tuple(cells.genes[column] for column in columns), values)
    if left_out := len(np.setdiff1d(factor_columns, columns)):
        log.info(
            "%d listed factors vary too little to be kept. Raise --genes to hold them.", left_out
        )
    named = groups.condition_column, groups.control, groups.batch_columns, cells.repeated_genes
    source = Source(cells.is_logged, layer, day_column, *named, left_out)
    atlas = builder.atlas(cells, columns, factor_columns, groups.batch, source)
    if len(names) and atlas.depth_caution:
        log.warning("%s", atlas.depth_caution)
    extras |= atlas.tables()
    visited = steps.select("subject_id", "time", cell=cells.ids.gather(steps["row"]))
    counts = {"with a day": len(cells), "on some trajectory": steps["row"].n_unique()}
    tables = paths.with_branches(paths.tables(counts, cells=visited, **extras), branched)
    if not has_experiments:
        return tables
    given = steps.drop_nulls("arm").unique("subject_id", maintain_order=True)
    first_day = cells.days[by_day[0][0]]
    return replace(tables, conditions=given.lazy().select("subject_id", time=first_day, code="arm"))


def _require_at_least(flag: str, value: float | None, least: int) -> None:
    if value is not None and not value >= least:
        raise ClefError(f"{flag} is {value}. Give {least} or more.")


def _beside(folder: Path | None, pattern: str, option: str) -> Path | None:
    if found := folder and only_file(folder, pattern, option):
        log.info("Reading %s as %s.", found, option)
    return found


def _sequences(
    fasta: str | Path | None, folder: Path | None, factors: pl.Series
) -> dict[str, pl.DataFrame]:
    """A file that only lies beside the matrix counts if it has the protein of some factor."""
    found = fasta or (_beside(folder, FASTA_NAME, "--sequences") if len(factors) else None)
    if not found:
        return {}
    proteins = read_fasta(found)
    names = proteins["code"].str.to_lowercase().implode()
    return (
        {"embeddings": proteins} if fasta or factors.str.to_lowercase().is_in(names).any() else {}
    )


def _steps(
    walks: Walks, cells: Cells, factors: pl.Series, arm: Arm, first_id: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The steps of the walks and of their counterfactuals, which bear their original's id."""
    lasting = (walks.cells != NOWHERE).sum(1, keepdims=True) > 1
    walker, day = np.nonzero((walks.cells != NOWHERE) & lasting)
    rows, original = walks.cells[walker, day], walks.original[walker]
    steps = pl.DataFrame(
        {
            "subject_id": first_id + np.where(original == NOWHERE, walker, original),
            "time": cells.days[rows],
            "row": rows,
            "code": factors.gather(
                pl.Series(walks.step_factors[walker, day]).replace(NO_FACTOR, None)
            ),
            "split": pl.Series(SPLITS).gather(walks.split[walker]),
        }
    ).with_columns(arm=pl.lit(arm.code, pl.String))
    factual = steps.filter(original == NOWHERE)
    branches = steps.filter(original != NOWHERE).join(factual, "subject_id", "semi")
    return factual, branches
