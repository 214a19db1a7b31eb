"""A user's tables in a run's own terms: its variables, units, codes and static features."""

import logging
from difflib import get_close_matches
from typing import NamedTuple

import polars as pl

from clef.datasets.trajectories import positions
from clef.errors import ClefError, nearest
from clef.features.schema import Schema
from clef.tables.clock import Clock
from clef.tables.code_systems import separate_systems
from clef.tables.columns import find_column, shown
from clef.tables.reading import TableSource, label_of
from clef.tables.spellings import spelled_as
from clef.tables.units import harmonise
from clef.tables.user_tables import read_tables

log = logging.getLogger(__name__)
MOST_CHECKED_FOR_SLIPS = 100  # unknown variables


class Inputs(NamedTuple):
    events: pl.DataFrame
    conditions: pl.DataFrame
    subjects: pl.DataFrame
    cautions: list[str]


def read_inputs(
    schema: Schema,
    events: TableSource,
    conditions: TableSource | None,
    subjects: TableSource | None,
) -> Inputs:
    label, vocabulary = label_of(events, "events"), schema.vocabulary
    tables = read_tables(events, conditions, subjects, schema.columns, schema.statics.columns)
    measured, given, features = pl.collect_all([tables.events, tables.conditions, tables.subjects])
    require_clock(Clock.of(measured.schema["time"]), schema, label)
    if measured.is_empty():
        raise ClefError(f"{label} has no measurements.")
    measured, cautions = _with_known_variables(measured, schema.variables, label)
    values = harmonise(measured.lazy(), "variable", schema.units, label=label)
    cautions += values.cautions
    if given.height:
        codes = separate_systems(given.lazy(), vocabulary.systems)
        given = spelled_as(codes.rows.collect(), vocabulary.table["code"])
        if not given["unit"].count():
            given = given.drop("unit")
        doses = harmonise(given.lazy(), "code", vocabulary.units, refuse=False)
        given = doses.rows.collect()
        cautions += codes.cautions + doses.cautions
        cautions += vocabulary.dose_cautions(given["code"], given["value"].to_numpy())
    return Inputs(values.rows.collect(), given, features, cautions)


def require_clock(clock: Clock, schema: Schema, place: object) -> None:
    if clock is not schema.clock:
        raise ClefError(
            f"Times in {place} are {clock}s, but the run was trained on {schema.clock}s. "
            "Write them as in the training data."
        )


def variable_index(name: str, variables: tuple[str, ...], place: str) -> int:
    if (index := _index_in_any_case(name, variables)) is None:
        raise ClefError(
            f"{place} has the variable {name!r}, which this run was not trained on. "
            f"The nearest are {nearest(name, variables)}. Rename it or leave it out."
        )
    return index


def features_of(ids: pl.Series, features: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """The run's static features of these subjects, in their order."""
    rows = pl.Series(positions(ids, features["subject_id"]))
    if rows.min() == -1:
        rows = rows.replace(-1, None)
    found = {name: find_column(features, name) for name in schema.statics.columns}
    if absent := [name for name, column in found.items() if column is None]:
        log.warning(
            "No subjects table gives %s, so forecasts are a little less exact.", ", ".join(absent)
        )
    columns = {name: features[column].gather(rows) for name, column in found.items() if column}
    return pl.DataFrame({"subject_id": ids, **columns})


def _index_in_any_case(name: str, variables: tuple[str, ...]) -> int | None:
    if name in variables:
        return variables.index(name)
    alike = [i for i, known in enumerate(variables) if known.casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _with_known_variables(
    rows: pl.DataFrame, variables: tuple[str, ...], label: str
) -> tuple[pl.DataFrame, list[str]]:
    """Other variables are left out, unless one looks like a misspelling of one that is lacking."""
    written = set(rows["variable"].unique())
    if not (others := sorted(written - set(variables))):
        return rows, []
    places = {name: _index_in_any_case(name, variables) for name in others}
    renamed = {name: variables[place] for name, place in places.items() if place is not None}
    unknown = [name for name in others if name not in renamed]
    lacking = [name.casefold() for name in set(variables) - written - set(renamed.values())]
    for name in unknown[:MOST_CHECKED_FOR_SLIPS]:
        if len(unknown) == len(written) or get_close_matches(name.casefold(), lacking, 1, 0.8):
            variable_index(name, variables, label)  # refuses it
    kept = rows.filter(~pl.col("variable").is_in(unknown))
    caution = f"Left out {shown(unknown)} from {label}: this run has no such variable."
    return kept.with_columns(pl.col("variable").replace(renamed)), [caution] * bool(unknown)
