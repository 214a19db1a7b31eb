"""`prepare eicu` against the same recipe in pandas, and against itself on ten times the rows.

Each side runs in its own process, from CSV to Parquet shards, and the two must agree on the
counts of subjects, steps, values and conditions.
"""

import compileall
import sys
from itertools import product
from pathlib import Path

import polars as pl

import clef
import clef_cli
import clef_recipes
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.timing import CLEF, time_command, time_module
from harness.workspace import Workspace
from inputs.raw_eicu import raw_folder

CALLERS = {"python": "Python", "command": "command line"}
FROM_PYTHON = "import sys, clef_recipes; clef_recipes.prepare('eicu', *sys.argv[1:])"
# Only imports polars and reads the columns that the recipe needs.
READING_ALONE = """
import pathlib, sys, numpy, polars as pl
unused = ["labid", "labtypeid", "labmeasurenamesystem", "labmeasurenameinterface"]
for path in pathlib.Path(sys.argv[1]).iterdir():
    text = {"labresulttext": pl.String} if path.name.startswith("lab") else None
    rows = pl.scan_csv(path, schema_overrides=text)
    for batch in rows.drop(unused, strict=False).collect_batches():
        pass
"""


def against_pandas(work: Workspace, lab_rows: int = 4_000_000) -> Records:
    for plain in (False, True):
        record, raw = _time_clef(work, lab_rows, plain), raw_folder(lab_rows, plain)
        out = work.folder / f"pandas-{record['files']}"
        record["floor"] = time_command(sys.executable, "-c", READING_ALONE, raw)
        record["pandas"] = time_module("peers.pandas_eicu", raw, out)
        if _counts(out) != record["counts"]:
            raise AssertionError(f"The outputs differ: {_counts(out)} and {record['counts']}")
        yield record


def at_scale(work: Workspace, lab_rows: int = 4_000_000) -> Records:
    yield {"few": _time_clef(work, lab_rows), "many": _time_clef(work, 10 * lab_rows)}


def _time_clef(work: Workspace, lab_rows: int, plain: bool = False) -> dict:
    raw, files = raw_folder(lab_rows, plain), "plain" if plain else "gzip"
    for package in (clef, clef_cli, clef_recipes):  # as pip does when it installs them
        compileall.compile_dir(package.__path__[0], quiet=2)
    by_command, by_python = (work.folder / f"{way}-{lab_rows}-{files}" for way in ("cli", "python"))
    return {
        "lab_rows": lab_rows,
        "files": files,
        "command": time_command(CLEF, "prepare", "eicu", raw, "--out", by_command),
        "python": time_command(sys.executable, "-c", FROM_PYTHON, raw, by_python),
        "counts": _counts(by_command),
    }


def _counts(folder: Path) -> dict[str, int]:
    shards = pl.scan_parquet(folder / "*" / "*.parquet")
    return (
        shards.select(
            subjects=pl.len(),
            steps=pl.col("steps.time").list.len().sum(),
            values=pl.col("steps.values").list.eval(pl.element().is_not_nan()).list.sum().sum(),
            conditions=pl.col("conditions.time").list.len().sum(),
        )
        .collect()
        .row(0, named=True)
    )


def show(records: list[dict]) -> Lines:
    for record, (side, caller) in product(records, CALLERS.items()):
        ours, theirs = record[side], record["pandas"]
        faster, memory = theirs["seconds"] / ours["seconds"], ours["peak_mb"] / theirs["peak_mb"]
        yield {
            "Lab rows": f"{record['lab_rows']:,}",
            "Files": record["files"],
            "Called from": caller,
            "Clef": formats.time_and_memory(ours),
            "pandas": formats.time_and_memory(theirs),
            "Reading alone": formats.time_and_memory(record["floor"]),
            "Times as fast": formats.speed_up(faster),
            "Share of memory": f"{memory:.2f}",
            "Met": faster >= 5 and memory <= 1 / 3,
        }


def show_scale(records: list[dict]) -> Lines:
    for record, (side, caller) in product(records, CALLERS.items()):
        few, many = record["few"], record["many"]
        longer = many[side]["seconds"] / few[side]["seconds"]
        yield {
            "Files": many["files"],
            "Called from": caller,
            **{
                f"{r['lab_rows']:,} lab rows": formats.time_and_memory(r[side]) for r in (few, many)
            },
            "Times as long": f"{longer:.1f}",
            "Met": longer <= 12 and many[side]["peak_mb"] * 2**20 < 4e9,
        }


ROWS = {"prepare": Row(against_pandas), "prepare-large": Row(at_scale, Suite.LONG)}
TABLES = {
    "prepare": Table(
        ["prepare"],
        show,
        Target("`prepare eicu`", "5 times as fast as pandas, in a third of its memory"),
    ),
    "prepare-large": Table(
        ["prepare-large"],
        show_scale,
        Target("`prepare eicu` on ten times the rows", "At most 12 times as long, in under 4 GB"),
    ),
}
