"""Any source as the dated, coded events that `clef.seqcf.build` takes."""

from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.building import Build, build
from clef.seqcf.cohort.study import StudySource, load_study
from clef.tables.standard import Tables
from clef_recipes.registry import SIMULATORS, SOURCES
from clef_recipes.sources import table


def build_cohort(
    source: str | Path,
    study: StudySource = None,
    subjects: str | Path | None = None,
    labs: tuple[str, ...] = (),
) -> Build:
    """Build from an events file, a folder of tables, or a folder of eICU, MIMIC-IV or MEDS.

    The bare name of a source or simulator, such as `eicu`, means that folder under data/raw.
    `labs` adds eICU or MIMIC-IV labs to the routine panel.
    """
    study, path = load_study(study), locate(source)
    files = table_files(path)
    try:
        if events := [files[role] for role in ("events", "conditions") if role in files]:
            return build(events, subjects or files.get("subjects"), study)
        tables = _database_tables(path, ("panel", *labs))
        return build([tables.events, tables.conditions], subjects or tables.subjects, study)
    except pl.exceptions.PolarsError as error:
        # Lazy scans meet a damaged file only while they run.
        raise ClefError(f"Can't read {path}: {str(error).splitlines()[0]}") from error


def locate(source: str | Path) -> Path:
    path = Path(source)
    if not path.exists() and str(source) in (*SOURCES, *SIMULATORS):
        path = Path("data/raw") / source
    if not path.exists():
        raise ClefError(
            f"There is nothing at {path}. Name a table of coded events, or a folder of tables, "
            "eICU, MIMIC-IV or MEDS. `clef simulate longcovid` makes one to try."
        )
    return path


def table_files(path: Path) -> dict[str, Path]:
    """The tables of a source that is an events file, or a folder of them."""
    return {"events": path} if path.is_file() else table.table_files(path)


def _database_tables(path: Path, labs: tuple[str, ...]) -> Tables:
    """A database's records, with outcomes, and with timestamps for times."""
    names = {file.name.lower().split(".")[0] for file in path.iterdir()}
    for source in SOURCES.values():
        if names & getattr(module := source.load(), "FOLDER_MARKERS", set()):
            tables: Tables = module.cohort_tables(path, labs)
            return tables
    raise ClefError(
        f"{path} has no events table, nor eICU's patient table, MIMIC-IV's hosp/ or MEDS's data/. "
        "Name the folder that has one of them, or the events file itself."
    )
