"""Reading and checking a user's cohort table."""

import logging
from collections import Counter
from dataclasses import replace

import polars as pl

from clef.errors import ClefError
from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.own_study import own_study
from clef.seqcf.cohort.study import PERIODS, Study, StudySource, load_study, split_feature
from clef.seqcf.cohort.table import (
    BINARY_WORDS,
    HISTORY,
    ID,
    OUTCOME,
    UNCLASSIFIED,
    Cohort,
    Feature,
)
from clef.tables.columns import Table, column_key, find_column, require_column
from clef.tables.conversions import as_feature, as_ids, exactly
from clef.tables.reading import TableSource

log = logging.getLogger(__name__)

_DATE = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})"
CohortSource = Cohort | TableSource


def read_cohort(source: CohortSource, study: StudySource = None) -> Cohort:
    """Check a file or frame with one row per patient. The default study is the cohort's own."""
    if isinstance(source, Cohort):
        if study is None or load_study(study) == source.study:
            return source
        return replace(read_cohort(source.frame, study), label=source.label)
    table = Table.open(source, "cohort")
    cohort = _read_rows(table, load_study(study) if study else own_study(source, table.names))
    ids = cohort.frame[ID]
    if ids.n_unique() < len(ids):
        repeated = ids.filter(ids.is_duplicated())[0]
        first, second = (ids == repeated).arg_true().head(2) + 1
        raise ClefError(
            f"{cohort.label} repeats {ID} {repeated!r}, in data rows {first:,} and {second:,}. "
            "Keep one row per patient."
        )
    return cohort


def read_counterfactuals(source: TableSource, cohort: Cohort) -> Cohort:
    """Rows in cohort format, any number for each patient.

    Their outcome is not audited, and other tools write a predicted risk there, so it is not read.
    Nor is any other column that the cohort lacks, unless it is named as a feature.
    """
    table = Table.open(source, "counterfactuals").without([OUTCOME])
    ids = table.find([ID, "subject_id"])
    unused = [
        n for n in table.names if not (n == ids or split_feature(n) or n in cohort.covariates)
    ]
    return _read_rows(table.without(unused) if ids else table, cohort.study)


def _read_rows(opened: Table, study: Study) -> Cohort:
    table, label = opened.rows, opened.label
    columns = table.collect_schema().names()
    require_within(limits.COLUMNS, len(columns), label)
    features = _without_text_histories(_features(columns, study, label), table)
    key = find_column(columns, ID, label) or find_column(columns, "subject_id", label)
    key = key or require_column(columns, ID, label)
    outcome = find_column(columns, OUTCOME, label)
    binary = [feature.name for feature in features] + ([outcome] if outcome else [])
    taken = {key, *binary}
    covariates = [c for c in columns if c not in taken]
    frame = _with_binary(table.select(map(exactly, [key, *binary, *covariates])), binary, label)
    if frame.is_empty():
        raise ClefError(f"{label} has no rows, so there is nothing to check or learn from.")
    frame = frame.with_columns(
        as_ids(frame, key, label), *(_as_covariate(frame[name], label) for name in covariates)
    ).rename({key: ID} | ({outcome: OUTCOME} if outcome else {}))
    if frame[ID].has_nulls():
        row = frame[ID].is_null().arg_true()[0] + 1
        raise ClefError(f"{label} has no {ID} in data row {row:,}. Fill it in or remove the row.")
    return Cohort(frame, features, tuple(covariates), study, label)


def holds_dates(cells: pl.Series) -> bool:
    if cells.dtype.is_numeric():
        return False
    return cells.drop_nulls().head(100).cast(pl.String).str.contains(_DATE).any()


def _features(columns: list[str], study: Study, label: str) -> tuple[Feature, ...]:
    roles = study.roles
    spelling = {concept.casefold(): concept for concept in roles}
    by_column_key = {column_key(concept): concept for concept in roles}  # Glucose H is Glucose_H
    found: dict[tuple[str, int], Feature] = {}
    for name in columns:
        if key := split_feature(name):
            concept = spelling.setdefault(
                key[0].casefold(), by_column_key.get(column_key(key[0]), key[0])
            )
            feature = Feature(name, concept, key[1], roles.get(concept, UNCLASSIFIED))
            if (earlier := found.setdefault((concept, key[1]), feature)) is not feature:
                raise ClefError(
                    f"{label} has both {earlier.name!r} and {name!r}. Keep one of them."
                )
    if not found:
        raise ClefError(
            f"{label} has no recognised columns: none ends in "
            f"{', '.join(f'_{period}' for period in PERIODS)}. Its columns are: "
            f"{', '.join(columns[:12])}{', ...' if len(columns) > 12 else ''}.\n"
            "Name them like E11_history, or make a cohort from events with `clef seqcf build`."
        )
    return tuple(sorted(found.values(), key=lambda feature: feature.period))


def _without_text_histories(
    features: tuple[Feature, ...], table: pl.LazyFrame
) -> tuple[Feature, ...]:
    """A column such as `smoking_history`, of never, former and current, is a covariate."""
    periods, schema = Counter(f.concept for f in features), table.collect_schema()
    history_only = [
        f.name
        for f in features
        if (f.role, f.period, periods[f.concept]) == (UNCLASSIFIED, HISTORY, 1)
        and schema[f.name] in (pl.String, pl.Categorical, pl.Enum)
    ]
    if not 0 < len(history_only) < len(features):
        return features
    words = (
        table.select(exactly(name).cast(pl.String) for name in history_only).head(10_000).collect()
    )
    textual = {cells.name for cells in words if cells.count() and not _as_binary(cells).count()}
    if textual:
        log.info("Read as covariates, because they hold no 0 or 1: %s.", ", ".join(sorted(textual)))
    return tuple(feature for feature in features if feature.name not in textual)


def _as_binary(words: pl.Series) -> pl.Series:
    tidy = words.str.strip_chars().str.to_lowercase()
    return tidy.replace_strict(BINARY_WORDS, default=None, return_dtype=pl.Int8)


def _with_binary(table: pl.LazyFrame, binary: list[str], label: str) -> pl.DataFrame:
    """Read plain 0 and 1 in one quick pass, and only the remaining columns as words."""
    schema = table.collect_schema()
    for name in binary:
        if schema[name].is_nested() or schema[name] in (pl.Binary, pl.Object, pl.Duration):
            raise ClefError(f"Column {name!r} of {label} holds {schema[name]}. Write 0 or 1.")
    frame = table.with_columns(_as_digit(name, schema[name]) for name in binary).collect()
    textual = [name for name in binary if frame[name].has_nulls()]
    if not textual:
        return frame
    text = table.select(exactly(name).cast(pl.String).str.strip_chars() for name in textual)
    read = []
    for cells in text.collect():
        values = _as_binary(cells)
        if values.has_nulls():
            row = values.is_null().arg_true()[0]
            raise ClefError(
                f"Column {cells.name!r} of {label} "
                f"{f'holds {cells[row]!r}' if cells[row] else 'is blank'} in data row {row + 1:,} "
                f"(patient {frame[row, 0]}). Write 0 or 1; True/False and yes/no work too."
            )
        read.append(values)
    return frame.with_columns(read)


def _as_covariate(cells: pl.Series, label: str) -> pl.Series:
    """Numbers or text. A covariate has few distinct values, so each is read only once."""
    if cells.name.startswith("^") and cells.name.endswith("$"):  # polars takes it for a pattern
        raise ClefError(f"Rename column {cells.name!r} of {label}, without its ^ or its $.")
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise ClefError(f"Column {cells.name!r} of {label} holds {cells.dtype}. Remove it.")
    distinct = cells.drop_nulls().unique().to_frame()
    if distinct.is_empty():
        return pl.Series(cells.name, dtype=pl.Float64).clear(len(cells))
    read = distinct.select(as_feature(distinct, cells.name, label)).to_series()
    return cells.replace_strict(distinct.to_series(), read, default=None, return_dtype=read.dtype)


def _as_digit(name: str, dtype: pl.DataType) -> pl.Expr:
    """The column as 0 or 1, and null for anything else."""
    cell = exactly(name)
    if dtype == pl.Boolean:
        return cell.cast(pl.Int8)
    one, zero = (
        cell == d if dtype.is_numeric() else cell.cast(pl.String) == str(d) for d in (1, 0)
    )
    return pl.when(one | zero).then(one.cast(pl.Int8))
