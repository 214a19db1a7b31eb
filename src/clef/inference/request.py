"""A user's tables and query times, checked against a run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from clef.cells.atlas import Atlas
from clef.cells.expression import Cells
from clef.cells.later_cells import LaterCells
from clef.cells.reading import is_cells
from clef.datasets.dataset import Dataset
from clef.datasets.trajectories import Trajectories, positions
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.inference import queries
from clef.inference.inputs import features_of, read_inputs, require_clock
from clef.inference.queries import QueryGroups, QuerySource, TimeLike, WrittenTime
from clef.tables.reading import TableSource, label_of
from clef.tables.standard import (
    same_id_type,
)
from clef.tables.subject_ids import with_ids_of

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
    cell_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # [N] -1 for no cell
    cautions: Sequence[str] = ()  # about how the tables were read

    @classmethod
    def read(
        cls,
        schema: Schema,
        events: TableSource,
        at: QuerySource,
        conditions: TableSource | None = None,
        subjects: TableSource | None = None,
        atlas: Atlas | None = None,
    ) -> "Request":
        """With a run's `atlas`, cells are read as its own were, and keep their own experiments."""
        cells = LaterCells.read(events, schema, atlas) if is_cells(events) else None
        if cells is not None:
            events, first_days = cells.tables(schema.variables[0])
            subjects = first_days if subjects is None else subjects
        rows, given, features, cautions = read_inputs(schema, events, conditions, subjects)
        if cells and atlas:
            given = pl.concat([given, cells.conditions(rows, atlas)], how="diagonal_relaxed")
        time_type = rows.schema["time"]
        asked: list[pl.DataFrame] = []
        if is_table := queries.is_table(at):
            table = queries.read_queries(at, rows.lazy(), schema.columns)
            table = with_ids_of(table, rows["subject_id"].unique(), "the queries")
            frames = same_id_type(rows.lazy(), given.lazy(), features.lazy(), table)
            rows, given, features, *asked = pl.collect_all(frames)
        ids = (asked[0] if is_table else rows)["subject_id"].unique().sort()
        _check_overlap(ids, rows, label_of(events, "events"))
        if given.height and (positions(given["subject_id"], ids) < 0).all():
            log.warning("No condition belongs to a subject asked about. Check their ids.")
        elif (
            conditions is None
            and cells is None
            and given.is_empty()
            and schema.vocabulary.slot_count
        ):
            log.warning(
                "This run was trained with conditions, and none were given, so the subjects are "
                "taken to have had no treatment. Give theirs with --conditions."
            )
        wanted = asked[0] if is_table else queries.read_times(at)
        count = len(wanted) * (1 if is_table else len(ids))
        queries.require_within_limits(count, len(schema.variables))
        features = features_of(ids, features, schema)
        cautions += schema.statics.cautions(features)
        trajectories = Trajectories.from_frames(features, rows, given, schema.variables)
        known = schema.knowing(given.select("code", "description"))
        if atlas:
            cautions += atlas.bases(trajectories.codes.unique().sort().to_list())
        request = replace(cls.of(known, trajectories, time_type, wanted), cautions=cautions)
        return request if cells is None else request._with_cells(cells)

    def _with_cells(self, later: LaterCells) -> "Request":
        """Each step so far holds its cell's row, as a long table of all genes would be slow."""
        rows, steps = self.trajectories.values[:, 0].astype(int), self.trajectories.steps
        cell_rows = np.full(len(self.ids), -1)
        cell_rows[steps.owners] = rows
        trajectories = replace(self.trajectories, values=later.values[rows])
        cautions = [*self.cautions, *later.cautions]
        return replace(
            self,
            trajectories=trajectories,
            cells=later.cells,
            cell_rows=cell_rows,
            cautions=cautions,
        )

    def of_subjects(self, kept: np.ndarray) -> "Request":
        """About some of its cells, which are listed in order."""
        queries = np.flatnonzero(np.isin(self.subject, kept))
        return replace(
            self,
            trajectories=self.trajectories.take(kept),
            subject=np.searchsorted(kept, self.subject[queries]),
            time=self.time[queries],
            label=self.label.gather(queries),
            cell_rows=self.cell_rows[kept],
        )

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
            time, labels = queries.table_times(
                wanted, last[subject], schema.clock, schema.time_unit
            )
        else:
            subject, time, labels = queries.listed_times(wanted, last, time_type, schema.time_unit)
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
        written = WrittenTime.parse(time, self.time_type, self.schema.time_unit)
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
        """`subject_id, time, variable`, then these [Q, V] arrays, then any `unit`."""
        variables = pl.Series("variable", self.schema.variables)
        query, variable = np.divmod(np.arange(len(self.time) * len(variables)), len(variables))
        values = [
            pl.Series(name, a.reshape(-1), pl.Float64, nan_to_null=True)
            for name, a in columns.items()
        ]
        return self.with_units(self.keys[query].hstack([variables.gather(variable), *values]))

    def with_units(self, table: pl.DataFrame) -> pl.DataFrame:
        if not (units := self.schema.units):
            return table
        return table.with_columns(unit=pl.col("variable").replace_strict(units, default=None))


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
    require_clock(dataset.clock, schema, dataset.path)
    if dataset.time_unit and schema.time_unit not in ("", dataset.time_unit):
        raise ClefError(
            f"Times in {dataset.path} are in {dataset.time_unit}, but the run was trained on "
            f"{schema.time_unit}. Fit a run on this dataset, starting from the old one with --from."
        )


def _require_measured(times: np.ndarray, subjects: np.ndarray, ids: pl.Series) -> None:
    if (lost := subjects[np.isnan(times)]).size:
        raise ClefError(
            f"Subject {ids[int(lost[0])]} has no measurement to count a time from. "
            "Give an absolute time, or add its events."
        )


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
