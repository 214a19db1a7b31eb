"""Any source as the dated, coded events that `clef.seqcf.build` takes."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.seqcf.cohort.building import Build, build
from clef.seqcf.cohort.study import StudySource, load_study
from clef.tables.standard import Tables
from clef_recipes.sources import eicu, meds, mimic, table

Coded = tuple[list[Path] | list[pl.LazyFrame], Path | pl.LazyFrame | None]  # events, subjects
_COLUMNS = ("subject_id", "time", "code", "value")


def build_cohort(
    source: str | Path,
    study: StudySource = None,
    subjects: str | Path | None = None,
    labs: tuple[str, ...] = (),
) -> Build:
    """Build from an events file, a folder of tables, or a folder of eICU, MIMIC-IV or MEDS.

    The bare name `eicu`, `mimic`, `meds` or `longcovid` means that folder under data/raw.
    `labs` adds eICU or MIMIC-IV labs to the routine panel.
    """
    study, path = load_study(study), located(source)
    try:
        events, listed = _reader(path)(path, ("panel", *labs))
        return build(events, subjects or listed, study)
    except pl.exceptions.PolarsError as error:
        # Lazy scans meet a damaged file only while they run.
        raise ClefError(f"Can't read {path}: {str(error).splitlines()[0]}") from error


def located(source: str | Path) -> Path:
    path = Path(source)
    if not path.exists() and str(source) in ("eicu", "mimic", "meds", "longcovid"):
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


def _reader(path: Path) -> Callable[[Path, tuple[str, ...]], Coded]:
    if table_files(path).keys() & {"events", "conditions"}:
        return _tables
    names = {file.name.lower().split(".")[0] for file in path.iterdir()}
    if "patient" in names:
        return _eicu
    if names & {"hosp", "admissions"}:
        return _mimic
    if names & {"data", "metadata", "train"}:
        return _meds
    raise ClefError(
        f"{path} has no events table, nor eICU's patient table, MIMIC-IV's hosp/ or MEDS's data/. "
        "Name the folder that has one of them, or the events file itself."
    )


def _tables(path: Path, _labs: tuple[str, ...]) -> Coded:
    files = table_files(path)
    return [files[role] for role in ("events", "conditions") if role in files], files.get(
        "subjects"
    )


def _stream(tables: Tables) -> pl.LazyFrame:
    measured = tables.events.rename({"variable": "code"})
    parts = (
        part.with_columns(pl.col("code").cast(pl.String)) for part in (measured, tables.conditions)
    )
    return pl.concat([part.select(_COLUMNS) for part in parts], how="vertical_relaxed")


def _eicu(path: Path, labs: tuple[str, ...]) -> Coded:
    tables = eicu.recipe(path, labs, outcomes=True)
    # Past illnesses are typed in after admission, and were there before it.
    earlier = pl.col("code").str.starts_with("history//")
    hours = pl.when(earlier).then(pl.col("time").clip(upper_bound=-1 / 60)).otherwise("time")
    time = pl.lit(0).cast(pl.Datetime("us")) + pl.duration(seconds=(hours * 3600).round())
    return [_stream(tables).with_columns(time=time)], tables.subjects


def _mimic(path: Path, labs: tuple[str, ...]) -> Coded:
    """The recipe's subject is an admission. A cohort's is the patient, across all of them."""
    tables = mimic.recipe(path, labs, outcomes=True)
    stays = tables.subjects.join(mimic.stay_starts(path), on="subject_id").collect().lazy()
    patient = pl.col("group").cast(pl.Int64)
    events = _stream(tables).join(stays, on="subject_id", build_side="force_right")
    time = pl.col("start") + pl.duration(seconds=(pl.col("time") * 3600).round())
    first_stays = stays.sort("start").unique("group", keep="first")
    return (
        [events.select("code", "value", subject_id=patient, time=time)],
        first_stays.select("age", "sex", subject_id=patient),
    )


def _meds(path: Path, _labs: tuple[str, ...]) -> Coded:
    tables = meds.cohort_tables(path)
    return [_stream(tables)], tables.subjects
