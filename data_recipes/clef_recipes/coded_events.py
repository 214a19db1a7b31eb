"""Any source as the dated, coded events that `clef.seqcf.build` takes."""

from collections.abc import Callable
from dataclasses import replace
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
    for markers, cohort_tables in _DATABASES:
        if names & markers:
            return cohort_tables(path, labs)
    raise ClefError(
        f"{path} has no events table, nor eICU's patient table, MIMIC-IV's hosp/ or MEDS's data/. "
        "Name the folder that has one of them, or the events file itself."
    )


def _eicu(raw: Path, labs: tuple[str, ...]) -> Tables:
    """The tables for `seqcf build`: with outcomes, and with each stay starting in 1970."""
    tables = SOURCES["eicu"].load().recipe(raw, labs, outcomes=True)

    def dated(rows: pl.LazyFrame, hours: pl.Expr) -> pl.LazyFrame:
        elapsed = pl.duration(seconds=(hours * 3600).round())
        return rows.with_columns(time=pl.lit(0).cast(pl.Datetime("us")) + elapsed)

    # Past illnesses are entered after admission, but were present before it.
    past_illness, hours = (
        pl.col("code").cast(pl.String).str.starts_with("history//"),
        pl.col("time"),
    )
    backdated = pl.when(past_illness).then(hours.clip(upper_bound=-1 / 60)).otherwise(hours)
    return replace(
        tables, events=dated(tables.events, hours), conditions=dated(tables.conditions, backdated)
    )


def _mimic(raw: Path, labs: tuple[str, ...]) -> Tables:
    """The tables for `seqcf build`: with outcomes, and a subject for all of a patient's stays."""
    mimic = SOURCES["mimic"].load()
    tables = mimic.recipe(raw, labs, outcomes=True)
    stays = tables.subjects.join(mimic.stay_starts(raw), on="subject_id").collect().lazy()
    patient = pl.col("group").cast(pl.Int64)
    time = pl.col("start") + pl.duration(seconds=(pl.col("time") * 3600).round())

    def by_patient(rows: pl.LazyFrame, code: str) -> pl.LazyFrame:
        joined = rows.join(stays, on="subject_id", build_side="force_right")
        return joined.select(code, "value", subject_id=patient, time=time)

    first_stays = stays.sort("start").unique("group", keep="first")
    return Tables(
        by_patient(tables.events, "variable"),
        by_patient(tables.conditions, "code"),
        first_stays.select("age", "sex", subject_id=patient),
    )


def _meds(raw: Path, _labs: tuple[str, ...]) -> Tables:
    tables: Tables = SOURCES["meds"].load().cohort_tables(raw)
    return tables


# A database is recognised by a file or folder with one of these names.
_DATABASES: list[tuple[set[str], Callable[[Path, tuple[str, ...]], Tables]]] = [
    ({"patient"}, _eicu),
    ({"hosp", "admissions"}, _mimic),
    ({"data", "metadata", "train"}, _meds),
]
