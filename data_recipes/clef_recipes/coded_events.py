"""Any source as the dated, coded events that `clef.seqcf.build` and `trial` take."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from clef import seqcf
from clef.errors import ClefError
from clef.seqcf.cohort.building import Build, build
from clef.seqcf.cohort.study import StudySource, load_study
from clef.tables import folders
from clef.tables.standard import Tables
from clef_recipes.registry import SIMULATORS, SOURCES

if TYPE_CHECKING:
    from clef.seqcf.trials.result import Trial

Result = TypeVar("Result")


def build_cohort(
    source: str | Path,
    study: StudySource = None,
    subjects: str | Path | None = None,
    labs: tuple[str, ...] = (),
    conditions: str | Path | None = None,
    **columns: Any,
) -> Build:
    """Build from an events file, a folder of tables, or a folder of eICU, MIMIC-IV, OMOP or MEDS.

    The bare name of a source or simulator, such as `eicu`, means that folder under data/raw.
    `labs` adds eICU or MIMIC-IV labs to the routine panel. `conditions` is a further table of
    events, and `columns` are your names for the standard ones, as in `clef prepare table`.
    """
    return _on_source(build, source, study, subjects, labs, conditions, columns)


def emulate_trial(
    source: str | Path,
    study: StudySource = None,
    subjects: str | Path | None = None,
    labs: tuple[str, ...] = (),
    conditions: str | Path | None = None,
    **options: Any,
) -> "Trial":
    """`clef.seqcf.trial`, whose keywords it takes, on any source of `build_cohort`."""
    return _on_source(seqcf.trial, source, study, subjects, labs, conditions, options)


def _on_source(
    command: Callable[..., Result],
    source: str | Path,
    study: StudySource,
    subjects: str | Path | None,
    labs: tuple[str, ...],
    conditions: str | Path | None,
    options: dict[str, Any],
) -> Result:
    study, path = load_study(study), locate(source)
    files = table_files(path)
    further = [conditions] if conditions else []
    try:
        if "events" in files or "conditions" in files:
            own = [files[role] for role in ("events", "conditions") if role in files]
            return command([*own, *further], subjects or files.get("subjects"), study, **options)
        tables = _database_tables(path, ("panel", *labs))
        events = [tables.events, tables.conditions, *further]
        return command(events, subjects or tables.subjects, study, **options)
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
            "eICU, MIMIC-IV, OMOP or MEDS. `clef simulate longcovid` makes one to try."
        )
    return path


def source_files(source: str | Path) -> list[Path]:
    """What no output may replace. Only a database's recipe knows which of its files are read."""
    return list(table_files(found := locate(source)).values() or found.rglob("*"))


def table_files(path: Path) -> dict[str, Path]:
    """The tables of a source that is an events file, or a folder of them."""
    return {"events": path} if path.is_file() else folders.table_files(path)


def _database_tables(path: Path, labs: tuple[str, ...]) -> Tables:
    """A database's records, with outcomes, and with timestamps for times."""
    names = {file.name.lower().split(".")[0] for file in path.iterdir()}
    for source in SOURCES.values():
        if names & getattr(module := source.load(), "FOLDER_MARKERS", set()):
            tables: Tables = module.cohort_tables(path, labs)
            return tables
    raise ClefError(
        f"{path} has no events table, nor eICU's patient table, MIMIC-IV's hosp/, OMOP's person "
        "table or MEDS's data/. Name the folder that has one of them, or the events file itself."
    )
