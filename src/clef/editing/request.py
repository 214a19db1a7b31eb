"""A user's tables and query times, checked against a run."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef.data.clock import Clock
from clef.data.columns import as_ids, as_text, as_times, find_column, require_column
from clef.data.expression import Cells, is_cells, read_cells
from clef.data.reading import TableSource, label_of, read_table
from clef.data.schema import Schema
from clef.data.tables import (
    read_conditions,
    read_events,
    read_subjects,
    require_same_clock,
    same_id_type,
)
from clef.data.trajectories import Trajectories, positions
from clef.editing.cells import cell_tables
from clef.editing.when import TimeLike, When, shifted
from clef.errors import ClefError, nearest

log = logging.getLogger(__name__)

Queries = TableSource | TimeLike | Iterable[TimeLike]
MOST_ANSWERS = 100_000_000  # queries times variables


@dataclass(frozen=True)
class Request:
    """Q queries, sorted by subject and time, about N subjects."""

    schema: Schema  # knows the new codes among the conditions
    trajectories: Trajectories
    time_type: pl.DataType
    subject: np.ndarray  # [Q]
    time: np.ndarray  # [Q]
    label: pl.Series  # [Q] names like queries alike across subjects
    cells: Cells | None = None  # where the events were an expression matrix

    @classmethod
    def read(
        cls,
        schema: Schema,
        events: TableSource,
        at: Queries,
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
    ) -> "Request":
        cells = read_cells(events) if is_cells(events) else None
        if cells is not None:
            events, first_days = cell_tables(cells, schema.variables)
            subjects = first_days if subjects is None else subjects
        measured, label = read_events(events), label_of(events, "events")
        time_type = measured.collect_schema()["time"]
        if Clock.of(time_type) is not schema.clock:
            raise ClefError(
                f"Times in {label} are {Clock.of(time_type)}s, but the run was trained on "
                f"{schema.clock}s. Write them as in the training data."
            )
        tables = [
            measured,
            read_conditions(conditions, measured),
            read_subjects(subjects, measured),
        ]
        if is_table := _is_table(at):
            tables.append(_read_queries(at, measured))
        rows, given, features, *asked = pl.collect_all(same_id_type(*tables))
        if rows.is_empty():
            raise ClefError(f"{label} has no measurements.")
        rows = _with_known_variables(rows, schema.variables, label)
        ids = (asked[0] if is_table else rows)["subject_id"].unique().sort()
        _check_overlap(ids, rows, label)
        if (
            conditions is not None
            and given.height
            and (positions(given["subject_id"], ids) < 0).all()
        ):
            log.warning("No condition belongs to a subject asked about. Check their ids.")
        trajectories = Trajectories.from_frames(
            _features_of(ids, features, schema), rows, given, schema.variables
        )

        last = last_measured(trajectories)
        if is_table:
            subject = positions(asked[0]["subject_id"], ids)
            time, labels = _table_times(asked[0], last[subject], schema.clock)
        else:
            subject, time, labels = _listed_times(at, last, time_type, len(schema.variables))
        _check_size(len(time), len(schema.variables))
        require_measured(time, subject, ids)
        order = np.lexsort((time, subject))
        known = schema.knowing(given.select("code", "description"))
        return cls(
            known, trajectories, time_type, subject[order], time[order], labels.gather(order), cells
        )

    @property
    def ids(self) -> pl.Series:
        return self.trajectories.subjects["subject_id"]

    def times_of(self, time: TimeLike) -> np.ndarray:
        """[N] what a time as the user wrote it means for each subject."""
        when = When.parse(time, self.time_type)
        times = when.at(last_measured(self.trajectories), self.schema.clock)
        require_measured(times, np.arange(len(times)), self.ids)
        return times

    def as_written(self, times: np.ndarray) -> pl.Series:
        return self.schema.clock.from_numbers(times, self.time_type).rename("time")

    def table(self, **columns: np.ndarray) -> pl.DataFrame:
        """`subject_id, time, variable`, then these [Q, V] arrays as columns."""
        variables = pl.Series(self.schema.variables)
        query, variable = np.divmod(np.arange(len(self.time) * len(variables)), len(variables))
        keys = {
            "subject_id": self.ids.gather(self.subject[query]),
            "time": self.as_written(self.time).gather(query),
            "variable": variables.gather(variable),
        }
        return pl.DataFrame(keys | {name: array.reshape(-1) for name, array in columns.items()})


def last_measured(trajectories: Trajectories) -> np.ndarray:
    """[N], NaN for a subject with no measurement."""
    steps = trajectories.steps
    return np.where(steps.lengths > 0, np.append(np.nan, steps.times)[steps.offsets[1:]], np.nan)


def require_measured(times: np.ndarray, subjects: np.ndarray, ids: pl.Series) -> None:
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
            "%d queried subjects, such as %r, have no measurements: they get the usual values.",
            len(unmeasured),
            unmeasured[0],
        )


def _features_of(ids: pl.Series, features: pl.DataFrame, schema: Schema) -> pl.DataFrame:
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


def _is_table(at: Any) -> bool:
    if isinstance(at, str):
        return Path(at).suffix[1:2].isalpha() or Path(at[:200]).is_file()
    return isinstance(at, Path | pl.DataFrame | pl.LazyFrame) or (
        hasattr(at, "iloc") and at.ndim == 2
    )


def _read_queries(source: Any, events: pl.LazyFrame) -> pl.LazyFrame:
    """`subject_id, time, offset`: a row has an absolute time, or an offset as text."""
    frame, label = read_table(source, "queries").collect(), label_of(source, "queries")
    key, time = (require_column(frame, name, label) for name in ("subject_id", "time"))
    frame = frame.select(
        subject_id=as_ids(frame, key, label), time=frame[time], offset=pl.lit(None, pl.String)
    )
    if frame.schema["time"] == pl.String:
        text = as_text(frame, "time", label)
        relative = text.str.contains(r"^\+|^-[\d.]+\s*[a-z]+$")
        frame = frame.with_columns(
            time=pl.when(~relative).then(text), offset=pl.when(relative).then(text)
        )
    if frame["time"].null_count() == frame.height:
        frame = frame.with_columns(time=pl.lit(None, events.collect_schema()["time"]))
    else:
        frame = frame.with_columns(time=as_times(frame, "time", label))
        require_same_clock(frame.lazy(), label, events, "the events")
    if frame.is_empty():
        raise ClefError(f"{label} has no queries. Give it rows of subject_id and time.")
    if (frame["subject_id"].is_null() | frame["time"].is_null() & frame["offset"].is_null()).any():
        raise ClefError(
            f"{label} has a row with no subject_id or no time. Fill it in or remove it."
        )
    return frame.lazy()


def _table_times(
    asked: pl.DataFrame, last: np.ndarray, clock: Clock
) -> tuple[np.ndarray, pl.Series]:
    written = asked["offset"].drop_nulls().unique()
    amounts = [When.parse(text, asked.schema["time"]).amount for text in written]
    offsets = np.array([*amounts, 0.0])[positions(asked["offset"], written)]
    relative = asked["offset"].is_not_null().to_numpy()
    time = np.where(
        relative, shifted(last, offsets, clock), clock.to_numbers(asked["time"]).to_numpy()
    )
    if np.isinf(time).any():
        raise ClefError("A query's time is infinite. Correct it or remove the row.")

    labels = asked["offset"].fill_null(asked["time"].cast(pl.String).str.replace(r"\.0+$", ""))
    if labels.n_unique() * asked["subject_id"].n_unique() > len(labels):  # each has its own times
        rank = pl.Series(time).rank("ordinal").rename("rank")
        ranked = asked.with_columns(rank).select(pl.col("rank").rank("ordinal").over("subject_id"))
        labels = "query " + ranked.to_series().cast(pl.String)
    return time, labels


def _listed_times(
    at: Any, last: np.ndarray, time_type: pl.DataType, variable_count: int
) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    if isinstance(at, str):
        at = [time for time in at.split(",") if time.strip()]
    listed = list(at) if isinstance(at, Iterable) else [at]
    if not listed:
        raise ClefError("No query times were given. Ask for some, as in --at +6,+24.")
    _check_size(len(listed) * len(last), variable_count)
    times = [When.parse(time, time_type).at(last, Clock.of(time_type)) for time in listed]
    which, subject = np.divmod(np.arange(len(listed) * len(last)), len(last))
    return subject, np.concatenate(times), pl.Series([str(t).strip() for t in listed]).gather(which)


def _check_size(queries: int, variables: int) -> None:
    if queries * variables > MOST_ANSWERS:
        raise ClefError(
            f"{queries:,} queries of {variables:,} variables are more than the limit of "
            f"{MOST_ANSWERS:,} values a call. Ask about fewer subjects or times at once."
        )
