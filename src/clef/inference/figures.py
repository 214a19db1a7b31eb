"""Results turned into the frames that `clef.plots` draws."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from clef.datasets.trajectories import Trajectories
from clef.errors import ClefError, nearest
from clef.inference.forecast import Forecast
from clef.inference.inputs import variable_index
from clef.inference.request import Request, most_measured
from clef.inference.schedule import Schedule
from clef.plots.doses import plot_doses
from clef.plots.risk import plot_chances
from clef.plots.style import shortened, with_unit
from clef.plots.trajectory import (
    MOST_PANELS,
    USUAL_PANELS,
    SubjectFrames,
    plot_cohort,
    plot_subject,
    query_label,
    time_label,
)

MOST_PAST_STEPS = 60


def subject_figure(
    request: Request,
    factual: Forecast,
    arms: Mapping[str, Forecast],
    schedules: Mapping[str, Schedule],
    subject: int | str | None,
    variables: Sequence[str],
    outcomes: pl.DataFrame | None = None,
    units: Mapping[str, str] | None = None,
    samples: np.ndarray | None = None,
) -> Figure:
    """`outcomes` holds events that the forecast was not given, to draw beside it.

    `units` labels the axes of `time`, and of variables in place of the run's own units.
    """
    schema, index = request.schema, _subject_index(request, subject)
    record, name = request.trajectories.take(np.array([index])), str(request.ids[index])
    columns = _columns(request, variables or most_measured(record, schema.variables)[:USUAL_PANELS])
    queries = np.flatnonzero(request.subject == index)
    times, steps = request.time[queries], record.steps.times

    first_edit = min((schedule.start[index] for schedule in schedules.values()), default=np.inf)
    now = min(first_edit, times[0])
    first = steps[steps < now][-MOST_PAST_STEPS:].min(initial=now)
    since, until = first - (times[-1] - first) / 20, steps.max(initial=times[-1])

    measured = _measured(record, schema.variables).filter(pl.col("time") >= since)
    measured = measured.with_columns(used=pl.col("time") <= first_edit)
    if outcomes is not None:
        own = outcomes.filter(pl.col("subject_id").cast(pl.String) == name)
        time = schema.clock.to_numbers(own["time"]).rename("time")
        own = own.select(time, "variable", "value", used=False)
        later = own.filter(pl.col("time") > steps.max(initial=-np.inf))
        measured = pl.concat([measured, later], how="vertical_relaxed")
    futures = pl.concat(
        pl.DataFrame(
            {"time": times, "variable": schema.variables[column]}
            | {end: getattr(arm, end)[queries, column] for end in ("value", "lower", "upper")}
        ).with_columns(plan=pl.lit(plan, pl.String))
        for plan, arm in [(None, factual), *arms.items()]
        for column in set(columns)
    )
    conditions = pl.DataFrame({"time": record.conditions.times, "code": record.codes})
    conditions = conditions.filter(pl.col("time").is_between(since, until))
    edits = pl.DataFrame(
        _edits(request, schedules, index),
        {"plan": pl.String, "kind": pl.String, "name": pl.String, "time": pl.Float64},
        orient="row",
    )
    measured, futures, conditions, edits = (
        frame.with_columns(request.as_written(frame["time"].to_numpy()))
        for frame in (measured, futures, conditions, edits)
    )
    start = request.as_written(np.array([first_edit] if np.isfinite(first_edit) else []))
    paths = {} if samples is None else {schema.variables[c]: samples[queries, c] for c in columns}
    frames = SubjectFrames(measured, futures, conditions, edits, start, paths)
    names = [schema.variables[column] for column in columns]
    return plot_subject(name, frames, names, {**schema.axis_units, **(units or {})})


def cohort_figure(request: Request, summary: pl.DataFrame, variables: Sequence[str]) -> Figure:
    names = [request.schema.variables[column] for column in _columns(request, variables)]
    places = pl.DataFrame({"at": request.label, "x": request.time}).group_by("at").mean()
    rows = summary.filter(pl.col("variable").is_in(names)).join(places, "at", maintain_order="left")
    return plot_cohort(rows, names, len(request.ids), request.schema.axis_units)


def risk_figure(request: Request, rows: pl.DataFrame, subject: int | str | None) -> Figure:
    """`rows` is a risk's table, with each query's label `at`."""
    if "plan" in rows:
        keys = rows.select("subject_id", "time", "at", "event", "plan")
        factual, edited = (
            keys.hstack(rows.select(chance=f"{arm}_chance", chance_so_far=f"{arm}_chance_so_far"))
            for arm in ("factual", "edited")
        )
        factual = factual.filter(plan=rows["plan"][0]).with_columns(plan=pl.lit(None, pl.String))
        rows = pl.concat([factual, edited])
    else:
        rows = rows.with_columns(plan=pl.lit(None, pl.String))
    if subject is None and len(request.ids) > 1:
        places = pl.DataFrame({"at": request.label, "x": request.time}).group_by("at").mean()
        means = rows.group_by("event", "plan", "at", maintain_order=True).agg(
            pl.col("^chance.*$").mean()
        )
        title = f"Means over {len(request.ids):,} subjects"
        label = query_label(means["at"], request.schema.axis_units)
        return plot_chances(means.join(places, "at", maintain_order="left"), title, label)
    name = request.ids[_subject_index(request, subject)]
    own = rows.filter(pl.col("subject_id") == name).drop("at").rename({"time": "x"})
    label = time_label(own.schema["x"], request.schema.axis_units)
    return plot_chances(own, f"Subject {shortened(str(name), 60)}", label)


def dose_figure(
    request: Request,
    rows: pl.DataFrame,
    subject: int | str | None,
    code: str,
    unit: str | None,
    target: str,
) -> Figure:
    """`rows` is the table of `dose`, with each query's label `at`."""
    title = f"{len(request.ids):,} subjects"
    if subject is not None or len(request.ids) == 1:
        name = request.ids[_subject_index(request, subject)]
        rows, title = rows.filter(subject_id=name), f"Subject {shortened(str(name), 60)}"
    dose_label = with_unit(shortened(code, 36), unit)
    return plot_doses(rows, title, dose_label, target, request.schema.axis_units)


def _subject_index(request: Request, subject: int | str | None) -> int:
    ids = request.ids.cast(pl.String)
    index = 0 if subject is None else ids.index_of(str(subject))
    if index is None:
        raise ClefError(
            f"This result has no subject {subject!r}. "
            f"The nearest are {nearest(str(subject), ids.head(10_000))}."
        )
    return index


def _columns(request: Request, variables: Sequence[str]) -> list[int]:
    names = [variables] if isinstance(variables, str) else variables
    if len(names) > MOST_PANELS:
        raise ClefError(f"A plot shows up to {MOST_PANELS} variables, not {len(names):,}.")
    return [variable_index(name, request.schema.variables, "The plot") for name in names]


def _measured(record: Trajectories, variables: tuple[str, ...]) -> pl.DataFrame:
    step, column = np.nonzero(~np.isnan(record.values))
    return pl.DataFrame(
        {
            "time": record.steps.times[step],
            "variable": pl.Series(variables).gather(column),
            "value": record.values[step, column],
        }
    )


def _edits(
    request: Request, schedules: Mapping[str, Schedule], subject: int
) -> Iterator[tuple[str, str, str, float]]:
    """The plan, kind, name and time of each."""
    codes, variables = request.schema.vocabulary.table["code"], request.schema.variables
    for plan, schedule in schedules.items():
        for kind, doses in {"given": schedule.given, "withheld": schedule.withheld}.items():
            for row in np.flatnonzero(doses.owner == subject):
                yield plan, kind, codes[int(doses.code[row])], float(doses.time[row])
        for variable, factor, start in schedule.factors:
            name = f"{variables[variable]} \N{MULTIPLICATION SIGN} {factor:g}"
            yield plan, "scaled", name, float(start[subject])
        for variable, level, start in schedule.holds:
            yield plan, "scaled", f"{variables[variable]} = {level:g}", float(start[subject])
