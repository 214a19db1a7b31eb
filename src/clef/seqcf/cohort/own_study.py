"""How a cohort remembers the study that built it.

A Parquet file holds it as metadata, a text file has it in a file alongside, and a frame has it as
an attribute. A copy that lost it is recognised by its columns, if the study is a built-in one.
"""

import logging
from contextlib import suppress
from pathlib import Path

import polars as pl

from clef.outputs import check_output, replacing_file, write_table
from clef.seqcf.cohort.study import (
    BUILT_IN,
    STUDY_FILE,
    Study,
    load_study,
    split_feature,
    study_from_json,
)

log = logging.getLogger(__name__)

_KEY = "clef_study"


def with_study(cohort: pl.DataFrame, study: Study) -> pl.DataFrame:
    setattr(cohort, _KEY, study)
    return cohort


def write_with_study(cohort: pl.DataFrame, study: Study, path: str | Path) -> None:
    path, text = check_output(path), study.model_dump_json(indent=2)
    if path.suffix.lower() == ".parquet":
        with replacing_file(path) as scratch:
            cohort.write_parquet(scratch, metadata={_KEY: text})
        return
    write_table(cohort, path)
    with replacing_file(_alongside(path)) as scratch:
        scratch.write_text(text, encoding="utf-8")


def own_study(source: object, columns: list[str]) -> Study:
    """The study that built a cohort. Without one, it is the default."""
    concepts = {key[0].casefold() for name in columns if (key := split_feature(name))}

    def share_present(study: Study) -> float:
        own = {name.casefold() for name in study.all_concepts}
        return len(own & concepts) / max(len(own), 1)

    default, *others = (load_study(name) for name in BUILT_IN)
    # A file alongside may have outlived the cohort that it was written for.
    if (stored := _stored(source)) and share_present(stored):
        if stored != default:
            log.info("Using the study %r, which built the cohort.", stored.name)
        return stored
    for study in others:
        if share_present(study) == 1 and not (concepts & _only_in(default, study)):
            log.info("The cohort has the columns of the study %r, so that is used.", study.name)
            return study
    return default


def _only_in(one: Study, other: Study) -> set[str]:
    return {name.casefold() for name in one.all_concepts.keys() - other.all_concepts.keys()}


def _stored(source: object) -> Study | None:
    if isinstance(source, pl.DataFrame):
        return getattr(source, _KEY, None)
    if not isinstance(source, str | Path):
        return None
    path = Path(source).expanduser()
    if _alongside(path).is_file():
        return study_from_json(_alongside(path).read_bytes(), str(_alongside(path)))
    with suppress(OSError, KeyError, pl.exceptions.PolarsError), path.open("rb") as file:
        return study_from_json(pl.read_parquet_metadata(file)[_KEY].encode(), f"{path}'s study")
    return None


def _alongside(path: Path) -> Path:
    return path.with_name(f"{path.name}.{STUDY_FILE}")
