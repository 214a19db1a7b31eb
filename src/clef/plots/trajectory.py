"""Pictures of forecasts and edits: one subject's futures, or a cohort's mean differences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clef.datasets.trajectories import Trajectories
from clef.errors import ClefError, nearest
from clef.inference.request import Request, variable_index
from clef.inference.results import Arm, Edited, Prediction
from clef.plots.style import BLUE, GREY, INK, PALETTE, chart, shortened
from clef.tables.clock import Clock

USUAL_PANELS, MOST_PANELS = 4, 24
MOST_CODE_ROWS, MOST_PAST_STEPS = 6, 60
FEW_QUERIES = 3  # up to this many are drawn as error bars, and more as a band
MOST_BANDS = 3

Stroke = dict[str, Any]
_UNUSED: Stroke = {"color": INK, "mfc": "none", "label": "measured later, not used"}


@dataclass(frozen=True)
class _Subject:
    """One subject's part of a result."""

    request: Request
    index: int
    record: Trajectories
    queries: np.ndarray  # its rows of the result
    edited_at: float  # infinite with no edit
    since: float  # where the picture starts

    @classmethod
    def of(cls, result: Prediction | Edited, subject: int | str | None) -> "_Subject":
        request, ids = result.request, result.request.ids.cast(pl.String)
        index = 0 if subject is None else ids.index_of(str(subject))
        if index is None:
            raise ClefError(
                f"This result has no subject {subject!r}. "
                f"The nearest are {nearest(str(subject), ids.head(10_000))}."
            )
        record = request.trajectories.take(np.array([index]))
        queries = np.flatnonzero(request.subject == index)
        plans = result.changes.values() if isinstance(result, Edited) else ()
        edited_at = min((plan.start[index] for plan in plans), default=np.inf)
        past = record.steps.times[record.steps.times < min(edited_at, request.time[queries[0]])]
        first = past[-MOST_PAST_STEPS:].min(initial=min(edited_at, request.time[queries[0]]))
        since = first - (request.time[queries[-1]] - first) / 20
        return cls(request, index, record, queries, edited_at, since)

    def x(self, times: np.ndarray) -> np.ndarray:
        return self.request.as_written(times).to_numpy()


def plot_subject(
    result: Prediction | Edited,
    subject: int | str | None = None,
    variables: Sequence[str] = (),
    outcomes: pl.DataFrame | None = None,
    units: Mapping[str, str] | None = None,
) -> Figure:
    """History and futures with 90% intervals, above a strip of conditions and edits.

    `outcomes` holds events that the forecast was not given, to draw beside it. `units` labels
    the axes of variables, and of `time`.
    """
    shown, schema = _Subject.of(result, subject), result.request.schema
    names = variables or most_measured(shown.record, schema.variables)[:USUAL_PANELS]
    columns, units = _columns(names, schema.variables), units or {}
    futures = _futures(result)
    lanes = _lanes(result, shown)
    across = ceil(len(columns) / 8)
    heights = [1.6] * ceil(len(columns) / across) + [0.21 * (len(lanes) + 1)] * bool(lanes)
    size = (8.4 if across == 1 else 4.8, (sum(heights) + 1.1) / len(heights))
    with chart(len(heights), across, size, sharex=True, height_ratios=heights) as (figure, axes):
        panels = axes[:-across] if lanes else axes
        for panel, column in zip(panels, columns, strict=False):
            _draw_history(panel, shown, column)
            if outcomes is not None:
                _draw_outcomes(panel, shown, outcomes.filter(variable=schema.variables[column]))
            _draw_futures(panel, shown, futures, column)
            panel.set_title(shortened(schema.variables[column], 60))
            panel.set_ylabel(units.get(schema.variables[column], ""))
        for unused in panels[len(columns) :]:
            unused.set_axis_off()
        for panel in axes[-across:]:
            if lanes:
                _draw_lanes(panel, shown, lanes, named=panel is axes[-across])
            panel.set_xlabel(_time_label(result.request, units))
        name = shortened(str(result.request.ids[shown.index]), 60)
        figure.suptitle(f"Subject {name}, with 90% intervals", x=0.01, ha="left")
        _legend(figure, panels)
    return figure


def plot_cohort(edited: Edited, variables: Sequence[str] = ()) -> Figure:
    """Each plan's mean difference from the factual future, with its 95% interval."""
    request = edited.request
    known = request.schema.variables
    names = [known[i] for i in _columns(variables, known)] or edited.most_affected[:USUAL_PANELS]
    queries = pl.DataFrame({"at": request.label, "x": request.time})
    places = queries.group_by("at").mean().sort("x")
    summary = edited.summary.filter(pl.col("variable").is_in(names)).join(places, "at").sort("x")
    across = min(len(names), 2 if len(names) <= 8 else 4)
    step = np.ptp(places["x"].to_numpy()) or 1.0
    with chart(ceil(len(names) / across), across, (4.4, 2.9)) as (figure, axes):
        for panel, name in zip(axes, names, strict=False):
            panel.axhline(0, color=GREY, linewidth=0.9)
            for order, (plan, stroke) in enumerate(_strokes(edited).items()):
                rows = summary.filter(plan=plan, variable=name)
                x = rows["x"].to_numpy()
                if len(x) <= FEW_QUERIES:
                    x = x + (order - (len(edited.arms) - 1) / 2) * step / 40
                values = [rows[column].to_numpy() for column in ("difference", "lower", "upper")]
                _draw_interval(panel, x, values, stroke, banded=True)
            ticks = places.gather_every(ceil(places.height / (6 if _brief(places["at"]) else 2)))
            panel.set_xticks(ticks["x"], ticks["at"])
            panel.set_xlim(places["x"][0] - step / 6, places["x"][-1] + step / 6)
            panel.set(title=shortened(name, 36), xlabel="Query", ylabel="Edited minus factual")
        for unused in axes[len(names) :]:
            unused.set_axis_off()
        title = f"Means over {len(request.ids):,} subjects, with 95% intervals"
        figure.suptitle(title, x=0.01, ha="left")
        _legend(figure, axes)
    return figure


def most_measured(record: Trajectories, variables: tuple[str, ...]) -> list[str]:
    """The variables, by how many values other than 0 they have: a silent gene comes last."""
    counts = np.count_nonzero(np.nan_to_num(record.values), axis=0)
    return [variables[column] for column in np.argsort(-counts, kind="stable")]


def _time_label(request: Request, units: Mapping[str, str]) -> str:
    if request.schema.clock is Clock.NUMBER:
        return f"Time ({units['time']})" if "time" in units else "Time"
    return (
        "Date and time (UTC)" if getattr(request.time_type, "time_zone", None) else "Date and time"
    )


def _brief(labels: pl.Series) -> bool:
    return bool((labels.str.len_chars() <= 8).all())


def _columns(variables: Sequence[str], known: tuple[str, ...]) -> list[int]:
    names = [variables] if isinstance(variables, str) else variables
    if len(names) > MOST_PANELS:
        raise ClefError(f"A plot shows up to {MOST_PANELS} variables, not {len(names):,}.")
    return [variable_index(name, known, "The plot") for name in names]


def _strokes(edited: Edited) -> dict[str, Stroke]:
    """Plans differ in shape as well as in colour, and leave blue to the factual future."""
    looks = zip(cycle(product(("-", "--", ":"), PALETTE[1:5])), cycle("sD^v"))
    return {
        plan: {"label": shortened(plan, 70), "color": colour, "linestyle": line, "marker": marker}
        for plan, ((line, colour), marker) in zip(edited.arms, looks, strict=False)
    }


def _futures(result: Prediction | Edited) -> list[tuple[Arm, Stroke]]:
    stroke = {"color": BLUE, "marker": "o", "zorder": 3}
    if isinstance(result, Prediction):
        return [(result.arm, stroke | {"label": "forecast"})]
    planned = zip(result.arms.values(), _strokes(result).values(), strict=True)
    return [(result.factual, stroke | {"label": "factual"}), *planned]


def _draw_history(panel: Axes, shown: _Subject, column: int) -> None:
    times, values = shown.record.steps.times, shown.record.values[:, column]
    measured = ~np.isnan(values) & (times >= shown.since)
    if (used := measured & (times <= shown.edited_at)).any():
        panel.plot(shown.x(times[used]), values[used], "o-", c=INK, lw=0.8, label="measured")
    if (later := measured & ~used).any():
        panel.plot(shown.x(times[later]), values[later], "o", **_UNUSED)
    if np.isfinite(shown.edited_at):
        start = shown.x(np.array([shown.edited_at]))[0]
        panel.axvline(start, color=GREY, linestyle=":", linewidth=1.2, label="first edit")


def _draw_outcomes(panel: Axes, shown: _Subject, events: pl.DataFrame) -> None:
    rows = events.filter(
        pl.col("subject_id").cast(pl.String) == str(shown.request.ids[shown.index])
    )
    times = shown.request.schema.clock.to_numbers(rows["time"]).to_numpy()
    if (later := times > shown.record.steps.times.max(initial=-np.inf)).any():
        panel.plot(shown.x(times[later]), rows["value"].to_numpy()[later], "o", **_UNUSED)


def _draw_futures(
    panel: Axes, shown: _Subject, futures: list[tuple[Arm, Stroke]], column: int
) -> None:
    """A plan has a band of its own only where that would not just muddy the factual one."""
    x = shown.x(shown.request.time[shown.queries])
    curves = [
        [array[shown.queries, column] for array in (arm.value, arm.lower, arm.upper)]
        for arm, _ in futures
    ]
    factual, lower, upper = curves[0]
    for values, (_, stroke) in zip(curves, futures, strict=True):
        apart = (np.abs(values[0] - factual) > (upper - lower) / 50).any()
        banded = values is curves[0] or (apart and len(futures) <= MOST_BANDS)
        _draw_interval(panel, x, values, stroke, banded)


def _draw_interval(
    panel: Axes, x: np.ndarray, values: list[np.ndarray], stroke: Stroke, banded: bool
) -> None:
    middle, lower, upper = values
    panel.plot(x, middle, markersize=5 if len(x) <= 15 else 0, **stroke)
    if len(x) <= FEW_QUERIES:
        panel.vlines(x, lower, upper, color=stroke["color"], alpha=0.55, linewidth=2)
        panel.plot(np.tile(x, 2), [*lower, *upper], "_", color=stroke["color"], markersize=8)
    elif banded:
        panel.fill_between(x, lower, upper, color=stroke["color"], alpha=0.13, linewidth=0)


Lanes = dict[str, list[tuple[np.ndarray, Stroke]]]


def _lanes(result: Prediction | Edited, shown: _Subject) -> Lanes:
    """Marks by row: edited codes and concepts, the subject's commonest codes, then the rest."""
    lanes: Lanes = {}
    if isinstance(result, Edited):
        schema = result.request.schema
        for plan, stroke in _strokes(result).items():
            changes, colour = result.changes[plan], {"color": stroke["color"], "zorder": 3}
            for doses, shape in [(changes.given, "^"), (changes.withheld, "x")]:
                for row in np.flatnonzero(doses.owner == shown.index):
                    code = schema.vocabulary.table["code"][int(doses.code[row])]
                    mark = doses.time[[row]], colour | {"marker": shape}
                    lanes.setdefault(code, []).append(mark)
            for variable, factor, start in changes.factors:
                name = f"{schema.variables[variable]} \N{MULTIPLICATION SIGN} {factor:g}"
                lanes.setdefault(name, []).append((start[[shown.index]], colour | {"marker": "D"}))

    times = shown.record.conditions.times
    last = max([shown.request.time[shown.queries[-1]], *shown.record.steps.times[-1:]])
    visible = (times >= shown.since) & (times <= last)
    times, codes = times[visible], shown.record.codes.to_numpy()[visible]
    others = [code for code, _ in Counter(codes).most_common() if code not in lanes]
    rest = others[MOST_CODE_ROWS - 1 :] if len(others) > MOST_CODE_ROWS else []
    recorded = {"color": GREY, "marker": "|"}
    for code in [*lanes, *others[: len(others) - len(rest)]]:
        lanes.setdefault(code, []).append((times[codes == code], recorded))
    if rest:
        lanes[f"{len(rest):,} other codes"] = [(times[np.isin(codes, rest)], recorded)]
    return lanes


def _draw_lanes(panel: Axes, shown: _Subject, lanes: Lanes, named: bool) -> None:
    for row, marks in enumerate(lanes.values()):
        for times, stroke in marks:
            x = shown.x(np.unique(times))
            panel.plot(x, np.full(len(x), row), linestyle="", markersize=7, mew=1.5, **stroke)
    panel.set_yticks(range(len(lanes)), [shortened(name, 26) * named for name in lanes])
    panel.tick_params(axis="y", length=0, labelsize=8.5)
    panel.set_ylim(len(lanes) - 0.4, -0.6)
    key = "Conditions:  | recorded" + "   ▲ given   ✕ withheld   ◆ scaled" * int(
        np.isfinite(shown.edited_at)
    )
    panel.set_title(key * named, fontsize=8.5, fontweight="normal")


def _legend(figure: Figure, panels: list[Axes]) -> None:
    # Read from the lines, as matplotlib's own gathering drops a plan named with an underscore.
    lines = {str(line.get_label()): line for panel in panels for line in panel.lines}
    named = {label: line for label, line in lines.items() if not label.startswith("_child")}
    across = int(figure.get_figwidth() * 12 / (max(map(len, named)) + 8))
    figure.legend(named.values(), named, loc="outside lower center", ncols=max(across, 1))
