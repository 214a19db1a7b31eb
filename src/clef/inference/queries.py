"""Queries as users give them: a table of subjects and times, or times for every subject."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef import limits
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.inference.when import TimeLike, When, shifted
from clef.tables.clock import Clock
from clef.tables.columns import Columns, require_column
from clef.tables.conversions import as_ids, as_text, as_times
from clef.tables.reading import TableSource
from clef.tables.standard import require_same_clock

Queries = TableSource | TimeLike | Iterable[TimeLike]


def is_table(at: Any) -> bool:
    if isinstance(at, str):
        return Path(at).suffix[1:2].isalpha() or Path(at[:200]).is_file()
    return isinstance(at, Path | pl.DataFrame | pl.LazyFrame) or (
        hasattr(at, "iloc") and at.ndim == 2
    )


def read_queries(source: Any, events: pl.LazyFrame, columns: Columns) -> pl.LazyFrame:
    """`subject_id, time, offset`: a row has an absolute time, or an offset as text."""
    table = columns.open(source, "queries")
    frame, label = table.rows.collect(), table.label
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


def table_times(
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


def read_times(at: Any) -> list[TimeLike]:
    if isinstance(at, str):
        at = [time for time in at.split(",") if time.strip()]
    listed = list(at) if isinstance(at, Iterable) else [at]
    if not listed:
        raise ClefError("No query times were given. Ask for some, as in --at +6,+24.")
    return listed


def listed_times(
    listed: list[TimeLike], last: np.ndarray, time_type: pl.DataType
) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Each query's subject, time and label, given each subject's last measurement."""
    times = [When.parse(time, time_type).at(last, Clock.of(time_type)) for time in listed]
    which, subject = np.divmod(np.arange(len(listed) * len(last)), len(last))
    return subject, np.concatenate(times), pl.Series([str(t).strip() for t in listed]).gather(which)


def require_answerable(queries: int, variables: int) -> None:
    limits.require_within(limits.QUERIES, queries, "--at")
    limits.require_within(limits.RESULT_ROWS, queries * variables, "--at")
