"""A user's tables and query times, checked against a run."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from clef.cells.annotated import cell_tables
from clef.cells.expression import Cells, is_cells, read_cells
from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import Trajectories, positions
from clef.errors import ClefError, nearest
from clef.features.schema import Schema
from clef.inference import queries
from clef.inference.queries import QueryGroups, QuerySource, TimeLike, WrittenTime
from clef.tables.clock import Clock
from clef.tables.columns import find_column
from clef.tables.reading import TableSource, label_of
from clef.tables.spellings import spelled_as
from clef.tables.standard import (
    read_conditions,
    read_events,
    read_subjects,
    same_id_type,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """Q queries, sorted by subject and time, about N subjects."""

    schema: Schema  # the run's, extended with any new codes among the conditions
    trajectories: Trajectories
    time_type: pl.DataType
    subject: np.ndarray  # [Q]
    time: np.ndarray  # [Q]
    label: pl.Series  # [Q] such as "+6": queries with one label are averaged in a summary
    cells: Cells | None = None  # where the events were an expression matrix

    @classmethod
    def read(
        cls,
        schema: Schema,
        events: TableSource,
        at: QuerySource,
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
    ) -> "Request":
        cells = read_cells(events) if is_cells(events) else None
        if cells is not None:
            events, first_days = cell_tables(cells, schema.variables)
            subjects = first_days if subjects is None else subjects
        measured, label = read_events(events, schema.columns), label_of(events, "events")
        time_type = measured.collect_schema()["time"]
        _require_clock(Clock.of(time_type), schema, label)
        tables = [
            measured,
            read_conditions(conditions, measured, schema.columns, events),
            read_subjects(subjects, measured, schema.columns),
        ]
        if is_table := queries.is_table(at):
            tables.append(queries.read_queries(at, measured, schema.columns))
        rows, given, features, *asked = pl.collect_all(same_id_type(*tables))
        if rows.is_empty():
            raise ClefError(f"{label} has no measurements.")
        rows = _with_known_variables(rows, schema.variables, label)
        given = spelled_as(given, schema.vocabulary.table["code"])
        ids = (asked[0] if is_table else rows)["subject_id"].unique().sort()
        _check_overlap(ids, rows, label)
        if (
            conditions is not None
            and given.height
            and (positions(given["subject_id"], ids) < 0).all()
        ):
            log.warning("No condition belongs to a subject asked about. Check their ids.")
        wanted = asked[0] if is_table else queries.read_times(at)
        count = len(wanted) * (1 if is_table else len(ids))
        queries.require_within_limits(count, len(schema.variables))
        trajectories = Trajectories.from_frames(
            features_of(ids, features, schema), rows, given, schema.variables
        )
        known = schema.knowing(given.select("code", "description"))
        return replace(cls.of(known, trajectories, time_type, wanted), cells=cells)

    @classmethod
    def of(
        cls,
        schema: Schema,
        trajectories: Trajectories,
        time_type: pl.DataType,
        wanted: pl.DataFrame | list[TimeLike],
    ) -> "Request":
        """From a checked table of queries about these subjects, or times for them all."""
        ids, last = trajectories.subjects["subject_id"], last_measured(trajectories)
        if isinstance(wanted, pl.DataFrame):
            subject = positions(wanted["subject_id"], ids)
            time, labels = queries.table_times(wanted, last[subject], schema.clock)
        else:
            subject, time, labels = queries.listed_times(wanted, last, time_type)
        _require_measured(time, subject, ids)
        order = np.lexsort((time, subject))
        return cls(
            schema, trajectories, time_type, subject[order], time[order], labels.gather(order)
        )

    @property
    def ids(self) -> pl.Series:
        return self.trajectories.subjects["subject_id"]

    @cached_property
    def groups(self) -> QueryGroups:
        return QueryGroups.of(self.label, self.time)

    def times_of(self, time: TimeLike) -> np.ndarray:
        """[N] what a time as the user wrote it means for each subject."""
        written = WrittenTime.parse(time, self.time_type)
        times = written.at(last_measured(self.trajectories), self.schema.clock)
        _require_measured(times, np.arange(len(times)), self.ids)
        return times

    def as_written(self, times: np.ndarray) -> pl.Series:
        return self.schema.clock.from_numbers(times, self.time_type).rename("time")

    @cached_property
    def keys(self) -> pl.DataFrame:
        """`subject_id, time` of each query, as the user writes them."""
        return pl.DataFrame([self.ids.gather(self.subject), self.as_written(self.time)])

    def table(self, **columns: np.ndarray) -> pl.DataFrame:
        """`subject_id, time, variable`, then these [Q, V] arrays as columns."""
        variables = pl.Series("variable", self.schema.variables)
        query, variable = np.divmod(np.arange(len(self.time) * len(variables)), len(variables))
        values = [pl.Series(name, a.reshape(-1), nan_to_null=True) for name, a in columns.items()]
        return self.keys[query].hstack([variables.gather(variable), *values])


def most_measured(trajectories: Trajectories, variables: tuple[str, ...]) -> list[str]:
    """The variables, by how many values other than 0 they have."""
    counts = np.count_nonzero(np.nan_to_num(trajectories.values), axis=0)
    return [variables[column] for column in np.argsort(-counts, kind="stable")]


def last_measured(trajectories: Trajectories) -> np.ndarray:
    """[N], NaN for a subject with no measurement."""
    steps = trajectories.steps
    return np.where(steps.lengths > 0, np.append(np.nan, steps.times)[steps.offsets[1:]], np.nan)


def require_compatible(dataset: Dataset, schema: Schema) -> None:
    if not set(dataset.variables) & set(schema.variables):
        raise ClefError(f"{dataset.path} has none of the run's variables. Name another dataset.")
    _require_clock(dataset.clock, schema, dataset.path)


def _require_clock(clock: Clock, schema: Schema, place: object) -> None:
    if clock is not schema.clock:
        raise ClefError(
            f"Times in {place} are {clock}s, but the run was trained on {schema.clock}s. "
            "Write them as in the training data."
        )


def _require_measured(times: np.ndarray, subjects: np.ndarray, ids: pl.Series) -> None:
    if (lost := subjects[np.isnan(times)]).size:
        raise ClefError(
            f"Subject {ids[int(lost[0])]} has no measurement to count a time from. "
            "Give an absolute time, or add its events."
        )


def variable_index(name: str, variables: tuple[str, ...], place: str) -> int:
    if name in variables:
        return variables.index(name)
    alike = [i for i, known in enumerate(variables) if known.casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise ClefError(
            f"{place} has the variable {name!r}, which this run was not trained on. "
            f"The nearest are {nearest(name, variables)}. Rename it or leave it out."
        )
    return alike[0]


def _with_known_variables(
    rows: pl.DataFrame, variables: tuple[str, ...], label: str
) -> pl.DataFrame:
    others = sorted(set(rows["variable"].unique()) - set(variables))
    renamed = {name: variables[variable_index(name, variables, label)] for name in others}
    return rows.with_columns(pl.col("variable").replace(renamed)) if renamed else rows


def _check_overlap(ids: pl.Series, rows: pl.DataFrame, label: str) -> None:
    unmeasured = ids.filter(positions(ids, rows["subject_id"].unique()) < 0)
    if len(unmeasured) == len(ids):
        raise ClefError(
            f"No subject of the queries, such as {ids[0]!r}, is in {label}, whose ids look like "
            f"{rows['subject_id'][0]!r}. Write the ids one way in both."
        )
    if len(unmeasured):
        log.warning(
            "%d queried subjects, such as %r, have no measurements: they are forecast from the "
            "training medians.",
            len(unmeasured),
            unmeasured[0],
        )


def features_of(ids: pl.Series, features: pl.DataFrame, schema: Schema) -> pl.DataFrame:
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
