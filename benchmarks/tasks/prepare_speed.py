"""`clef prepare` on each source, against the same recipe in pandas, and on ten times the rows.

Each side runs in its own process, from raw files to Parquet shards, and the two must agree on the
counts of subjects, steps, values and conditions.
"""

import compileall
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

import clef
import clef_cli
import clef_recipes
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.timing import CLEF, time_command, time_module
from harness.workspace import Workspace
from inputs import raw_eicu, raw_mimic, raw_physionet, raw_records


class Source(NamedTuple):
    command: str  # what follows `clef prepare`
    generate: Callable[[Path, int], None]  # fills a folder with this many rows of measurements
    peer: str  # the module that is run with RAW and OUT


SOURCES = {
    "eICU": Source("eicu", raw_eicu.generate, "peers.pandas_eicu"),
    "eICU with vitals": Source("eicu --vitals", raw_eicu.generate_with_vitals, "peers.pandas_eicu"),
    "MIMIC-IV with vitals": Source("mimic --vitals", raw_mimic.generate, "peers.pandas_mimic"),
    "OMOP": Source("omop", raw_records.generate_omop, "peers.pandas_records"),
    "MEDS": Source("meds", raw_records.generate_meds, "peers.pandas_records"),
    "PhysioNet 2012": Source("physionet2012", raw_physionet.generate, "peers.pandas_physionet"),
    "Long CSV": Source("table", raw_records.generate_table, "peers.pandas_records"),
}


def against_pandas(
    work: Workspace, rows: int = 4_000_000, names: Iterable[str] = SOURCES
) -> Records:
    return (_measure(work, name, rows, with_peer=True) for name in names)


def at_scale(work: Workspace, rows: int = 40_000_000, names: Iterable[str] = SOURCES) -> Records:
    return (_measure(work, name, rows, with_peer=False) for name in names)


def _measure(work: Workspace, name: str, rows: int, with_peer: bool) -> dict:
    for package in (clef, clef_cli, clef_recipes):  # as pip does when it installs them
        compileall.compile_dir(package.__path__[0], quiet=2)
    source = SOURCES[name]
    with TemporaryDirectory(dir=work.folder) as scratch:
        raw, ours, theirs = (Path(scratch, folder) for folder in ("raw", "clef", "pandas"))
        raw.mkdir()
        source.generate(raw, rows)
        cost = time_command(CLEF, "prepare", *source.command.split(), raw, "--out", ours)
        record = {"source": name, "rows": rows, "clef": cost, "counts": _counts(ours)}
        if with_peer:
            record["pandas"] = time_module(source.peer, raw, theirs)
            if (counts := _counts(theirs)) != record["counts"]:
                raise AssertionError(f"On {name}, pandas has {counts} and Clef {record['counts']}")
    return record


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
    for record in records:
        ours, theirs = record["clef"], record["pandas"]
        faster = theirs["seconds"] / ours["seconds"]
        yield {
            "Source": record["source"],
            "Rows": f"{record['rows']:,}",
            "Clef": formats.time_and_memory(ours),
            "pandas": formats.time_and_memory(theirs),
            "Times as fast": formats.speed_up(faster),
            "Share of memory": f"{ours['peak_mb'] / theirs['peak_mb']:.2f}",
            "Met": faster >= 2,
        }


def show_scale(records: list[dict]) -> Lines:
    for record in records:
        yield {
            "Source": record["source"],
            "Rows": f"{record['rows']:,}",
            "Clef": formats.time_and_memory(record["clef"]),
            "Met": record["clef"]["peak_mb"] * 2**20 < 1e9,
        }


ROWS = {"prepare": Row(against_pandas), "prepare-large": Row(at_scale, Suite.LONG)}
TABLES = {
    "prepare": Table(["prepare"], show, Target("`prepare`", "Twice as fast as pandas")),
    "prepare-large": Table(
        ["prepare-large"], show_scale, Target("`prepare` on 40 million rows", "Under 1 GB")
    ),
}
