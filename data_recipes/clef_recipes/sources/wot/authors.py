"""The Clef authors' simulated trajectories: WOT_start1.csv and the like."""

import ast
import logging
from pathlib import Path

import numpy as np
import polars as pl

from clef.cells.matrix_files import files_like
from clef.errors import ClefError
from clef.tables.columns import require_column
from clef.tables.standard import Tables
from clef_recipes.sources.wot.paths import Paths

log = logging.getLogger(__name__)

STARTS, DIVERGING = r"WOT_start[123]\.csv(\.gz)?", r"WOT_diverge.*_start.*\.csv(\.gz)?"
SPLIT_OF = {"WOT_START1": "train", "WOT_START3": "val", "WOT_START2": "test"}
COLUMNS = ("timestep", "cell id", "action", "actions", "trajectory", "observations")
BATCH_ROWS = 2_000


def holds_simulations(raw: Path) -> bool:
    return bool(files_like(raw, f"{STARTS}|{DIVERGING}"))


def recipe(raw: Path, diverge: bool) -> Tables:
    """The start files or, if asked or there are no others, the diverge files."""
    diverge = diverge or not files_like(raw, STARTS)
    files = files_like(raw, DIVERGING if diverge else STARTS)
    if not files:
        raise ClefError(f"{raw} has no WOT_diverge*_start*.csv. Add them, or leave out --diverge.")
    if not diverge and files_like(raw, DIVERGING):
        log.info("Reading the start files. --diverge reads the counterfactual pairs instead.")
    batches = [batch for file in files for batch in _read(file)]
    if len({values.shape[1] for _, values, _ in batches}) != 1:
        raise ClefError(f"The observations in {raw} are missing, or differ in length.")
    values = np.concatenate([values for _, values, _ in batches])
    steps = pl.concat(rows for rows, _, _ in batches).with_row_index("row")
    steps = steps.with_columns(subject_id=pl.format("{}_{}", "file", "trajectory"))
    steps = steps.sort("subject_id", "time")
    if len(twice := steps.filter(pl.struct("subject_id", "time").is_duplicated())):
        raise ClefError(f"Trajectory {twice['subject_id'][0]} has one timestep twice. Keep one.")

    if diverge:
        split = (
            pl.when(pl.col("trajectory") % 2 == 1).then(pl.lit("test")).otherwise(pl.lit("train"))
        )
    else:
        split = pl.col("file").str.to_uppercase().replace_strict(SPLIT_OF)
    subjects = steps.select("subject_id", split=split).unique(maintain_order=True)
    digits = len(str(values.shape[1]))
    genes = tuple(f"gene{index:0{digits}d}" for index in range(values.shape[1]))
    paths = Paths(steps, subjects, genes, values)
    vectors = {code: vector for _, _, found in batches for code, vector in found.items()}
    extras = {"cells": steps.select("subject_id", "time", "cell")}
    if vectors:
        extras["embeddings"] = pl.DataFrame(
            {"code": list(vectors), "vector": np.stack([*vectors.values()])}
        )
    tables = paths.tables({"rows read": steps.height}, **extras)
    return paths.with_branches(tables, _branches(steps)) if diverge else tables


def _branches(steps: pl.DataFrame) -> pl.DataFrame:
    """Each odd trajectory from the last step up to which it has the cells of the one before it."""
    originals = steps.select("file", "time", trajectory=pl.col("trajectory") + 1, shared="cell")
    keys = ["file", "trajectory", "time"]
    odd = steps.filter(pl.col("trajectory") % 2 == 1).join(originals, keys, "left")
    apart = pl.col("time").filter(pl.col("cell").ne_missing(pl.col("shared"))).min()
    start = pl.col("time").filter(pl.col("time") < apart).max().over("subject_id")
    return odd.filter(pl.col("time") >= start).select("subject_id", "time", "row", "code")


def _read(file: Path) -> list[tuple[pl.DataFrame, np.ndarray, dict[str, np.ndarray]]]:
    """For each batch of rows: their keys, their observations, and their factors' embeddings."""
    scan = pl.scan_csv(file, infer_schema=False, glob=False)
    fix = "Use the files as the authors published them."
    scan = scan.select(**{name: require_column(scan, name, str(file), fix) for name in COLUMNS})
    batches = []
    for rows in scan.collect_batches(chunk_size=BATCH_ROWS):
        factors = {text: _factor(text, file) for text in rows["action"].unique()}
        keys = rows.select(
            file=pl.lit(file.name.split(".csv")[0]),
            trajectory=pl.col("trajectory").cast(pl.Float64).cast(pl.Int64),
            time=pl.col("timestep").cast(pl.Float64),
            cell="cell id",
            code=pl.col("action").replace_strict(factors, return_dtype=pl.String),
        )
        first = keys["code"].is_not_null() & keys["code"].is_first_distinct()
        vectors = _numbers(rows["actions"].filter(first), file) if first.any() else ()
        embedded = dict(zip(keys["code"].filter(first), vectors, strict=True))
        batches.append((keys, _numbers(rows["observations"], file), embedded))
    return batches


def _factor(text: str | None, file: Path) -> str | None:
    try:
        listed = ast.literal_eval(text or "[]")
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        listed = None
    if not isinstance(listed, list) or len(listed) > 1:
        raise ClefError(f"{file} has the action {text!r:.80}. Write [] or one factor, as ['Sox2'].")
    return str(listed[0]) if listed else None


def _numbers(lists: pl.Series, file: Path) -> np.ndarray:
    """[rows, length] from text such as `[0.0, 1.5]`."""
    items = lists.str.strip_chars("[] ").str.replace_all(" ", "", literal=True).str.split(",")
    numbers = items.explode().cast(pl.Float32, strict=False).to_numpy()
    if items.list.len().n_unique() != 1 or not np.isfinite(numbers).all():
        raise ClefError(
            f"Column {lists.name!r} of {file} must hold lists of numbers, all of one length."
        )
    return numbers.reshape(len(lists), -1)
