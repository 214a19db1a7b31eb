"""Pictures of forecasts and edits: one subject's futures, or a cohort's mean differences."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, product
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clef.plots.style import BLUE, GREY, INK, PALETTE, chart, shortened, with_unit, wrapped

USUAL_PANELS, MOST_PANELS = 4, 24
MOST_CODE_ROWS = 6
FEW_QUERIES = 3  # up to this many are drawn as error bars, and more as a band
MOST_BANDS = 3
MOST_PATHS = 20

LineStyle = dict[str, Any]
StripRows = dict[str, list[tuple[np.ndarray, LineStyle]]]
_EDIT_MARKERS = {"given": "^", "withheld": "x", "scaled": "D"}


class SubjectFrames(NamedTuple):
    """All times have one type: numbers or timestamps."""

    measured: pl.DataFrame  # time, variable, value, used (whether the forecast saw it)
    futures: pl.DataFrame  # plan (null with no edit), time, variable, value, lower, upper
    conditions: pl.DataFrame  # time, code
    edits: pl.DataFrame  # plan, time, name, kind (given, withheld or scaled)
    first_edit: pl.Series  # its time, or empty
    paths: Mapping[str, np.ndarray]  # by variable, any sampled futures [queries, samples]


def plot_subject(
    subject: str, frames: SubjectFrames, variables: Sequence[str], units: Mapping[str, str]
) -> Figure:
    """History and futures with 90% intervals, above a strip of conditions and edits.

    `units` labels the axes of variables, and of `time`.
    """
    styles = plan_styles(frames.futures["plan"].drop_nulls().unique(maintain_order=True))
    strip = _strip_rows(frames, styles)
    across = ceil(len(variables) / 8)
    heights = [1.6] * ceil(len(variables) / across) + [0.21 * (len(strip) + 1)] * bool(strip)
    size = (8.4 if across == 1 else 4.8, (sum(heights) + 1.1) / len(heights))
    with chart(len(heights), across, size, sharex=True, height_ratios=heights) as (figure, axes):
        panels = axes[:-across] if strip else axes
        for panel, variable in zip(panels, variables, strict=False):
            _draw_history(panel, frames.measured.filter(variable=variable), frames.first_edit)
            _draw_futures(panel, frames.futures.filter(variable=variable), styles)
            if variable in frames.paths:
                x = frames.futures.filter(variable=variable)["time"].to_numpy()
                paths = frames.paths[variable][:, :MOST_PATHS]
                lines = panel.plot(x, paths, ".-", color=BLUE, alpha=0.3, linewidth=0.6, ms=2)
                lines[0].set_label("sampled futures")
            panel.set_title(shortened(variable, 60))
            panel.set_ylabel(units.get(variable, ""))
        for unused in panels[len(variables) :]:
            unused.set_axis_off()
        for panel in axes[-across:]:
            if strip:
                _draw_strip(panel, strip, bool(len(frames.first_edit)), panel is axes[-across])
            panel.set_xlabel(time_label(frames.futures.schema["time"], units))
        figure.suptitle(f"Subject {shortened(subject, 60)}, with 90% intervals", x=0.01, ha="left")
        add_legend(figure, panels)
    return figure


def plot_cohort(
    summary: pl.DataFrame, variables: Sequence[str], subjects: int, units: Mapping[str, str]
) -> Figure:
    """Each plan's mean difference from the factual future, with its 95% interval.

    `summary` has `plan, variable, at, difference, lower, upper`, and the place `x` of each `at`.
    """
    styles = plan_styles(summary["plan"].unique(maintain_order=True))
    places = summary.select("at", "x").unique(maintain_order=True).sort("x")
    has_short_labels = (places["at"].str.len_chars() <= 8).all()
    ticks = places.gather_every(ceil(places.height / (6 if has_short_labels else 2)))
    across = min(len(variables), 2 if len(variables) <= 8 else 4)
    span = np.ptp(places["x"].to_numpy()) or 1.0
    size = (4.4, 2.9) if across > 1 else (6.4, 3.4 + 0.2 * len(styles))
    with chart(ceil(len(variables) / across), across, size) as (figure, axes):
        for panel, name in zip(axes, variables, strict=False):
            panel.axhline(0, color=GREY, linewidth=0.9)
            for order, (plan, style) in enumerate(styles.items()):
                rows = summary.filter(plan=plan, variable=name).sort("x")
                x = rows["x"].to_numpy()
                if len(x) <= FEW_QUERIES:
                    x = x + (order - (len(styles) - 1) / 2) * span / 40
                values = rows["difference", "lower", "upper"].to_numpy().T
                _draw_interval(panel, x, values, style, banded=True)
            panel.set_xticks(ticks["x"], ticks["at"])
            panel.set_xlim(places["x"][0] - span / 6, places["x"][-1] + span / 6)
            change = with_unit("Edited minus factual", units.get(name))
            panel.set(
                title=shortened(name, 36), xlabel=query_label(places["at"], units), ylabel=change
            )
        for unused in axes[len(variables) :]:
            unused.set_axis_off()
        has_intervals = summary["lower"].is_not_null().any()
        title = f"Means over {subjects:,} subjects" + ", with 95% intervals" * has_intervals
        figure.suptitle(title, x=0.01, ha="left")
        add_legend(figure, axes)
    return figure


def time_label(dtype: pl.DataType, units: Mapping[str, str]) -> str:
    if isinstance(dtype, pl.Datetime):
        return "Date and time (UTC)" if dtype.time_zone else "Date and time"
    return with_unit("Time", units.get("time"))


def query_label(labels: pl.Series, units: Mapping[str, str], name: str = "Query") -> str:
    """Labels such as `+6h` and `query 2` need no unit."""
    are_numbers = labels.cast(pl.Float64, strict=False).is_not_null().all()
    return with_unit(name, units.get("time") if are_numbers else None)


def plan_styles(plans: Iterable[str]) -> dict[str, LineStyle]:
    """Plans differ in shape as well as in colour, and leave blue to the factual future."""
    looks = zip(cycle(product(("-", "--", ":"), PALETTE[1:5])), cycle("sD^v"))
    return {
        plan: {"label": wrapped(plan, 80), "color": colour, "linestyle": line, "marker": marker}
        for plan, ((line, colour), marker) in zip(plans, looks, strict=False)
    }


def _draw_history(panel: Axes, measured: pl.DataFrame, first_edit: pl.Series) -> None:
    if (used := measured.filter(used=True)).height:
        panel.plot(used["time"].to_numpy(), used["value"], "o-", c=INK, lw=0.8, label="measured")
    if (later := measured.filter(used=False)).height:
        label = "measured later, not used"
        panel.plot(later["time"].to_numpy(), later["value"], "o", c=INK, mfc="none", label=label)
    for time in first_edit.to_numpy():
        panel.axvline(time, color=GREY, linestyle=":", linewidth=1.2, label="first edit")


def _draw_futures(panel: Axes, futures: pl.DataFrame, styles: dict[str, LineStyle]) -> None:
    """A plan has a band of its own only where that would not just muddy the factual one."""
    unedited = futures.filter(pl.col("plan").is_null())
    x, factual = unedited["time"].to_numpy(), unedited["value", "lower", "upper"].to_numpy().T
    style = {"color": BLUE, "marker": "o", "zorder": 3}
    _draw_interval(panel, x, factual, style | {"label": "factual" if styles else "forecast"}, True)
    middle, lower, upper = factual
    for plan, style in styles.items():
        values = futures.filter(plan=plan)["value", "lower", "upper"].to_numpy().T
        apart = bool((np.abs(values[0] - middle) > (upper - lower) / 50).any())
        _draw_interval(panel, x, values, style, banded=apart and len(styles) < MOST_BANDS)


def _draw_interval(
    panel: Axes, x: np.ndarray, values: np.ndarray, style: LineStyle, banded: bool
) -> None:
    middle, lower, upper = values
    panel.plot(x, middle, markersize=5 if len(x) <= 15 else 0, **style)
    if len(x) <= FEW_QUERIES:
        panel.vlines(x, lower, upper, color=style["color"], alpha=0.55, linewidth=2)
        panel.plot(np.tile(x, 2), [*lower, *upper], "_", color=style["color"], markersize=8)
    elif banded:
        panel.fill_between(x, lower, upper, color=style["color"], alpha=0.13, linewidth=0)


def _strip_rows(frames: SubjectFrames, styles: dict[str, LineStyle]) -> StripRows:
    """Marks by row: edited codes and concepts, the subject's commonest codes, then the rest."""
    strip: StripRows = {}
    for marks in frames.edits.partition_by("plan", "kind", "name"):
        plan, kind, name = marks["plan", "kind", "name"].row(0)
        style = {"color": styles[plan]["color"], "zorder": 3, "marker": _EDIT_MARKERS[kind]}
        strip.setdefault(name, []).append((marks["time"].to_numpy(), style))

    times, codes = (frames.conditions[name].to_numpy() for name in ("time", "code"))
    others = [code for code, _ in Counter(codes).most_common() if code not in strip]
    rest = others[MOST_CODE_ROWS - 1 :] if len(others) > MOST_CODE_ROWS else []
    recorded = {"color": GREY, "marker": "|"}
    for code in [*strip, *others[: len(others) - len(rest)]]:
        strip.setdefault(code, []).append((times[codes == code], recorded))
    if rest:
        strip[f"{len(rest):,} other codes"] = [(times[np.isin(codes, rest)], recorded)]
    return strip


def _draw_strip(panel: Axes, strip: StripRows, is_edited: bool, is_labelled: bool) -> None:
    for row, marks in enumerate(strip.values()):
        for times, style in marks:
            x = np.unique(times)
            panel.plot(x, np.full(len(x), row), linestyle="", markersize=7, mew=1.5, **style)
    panel.set_yticks(range(len(strip)), [shortened(name, 26) * is_labelled for name in strip])
    panel.tick_params(axis="y", length=0, labelsize=8.5)
    panel.set_ylim(len(strip) - 0.4, -0.6)
    key = "Conditions:  | recorded" + "   ▲ given   ✕ withheld   ◆ scaled" * is_edited
    panel.set_title(key * is_labelled, fontsize=8.5, fontweight="normal")


def add_legend(figure: Figure, panels: list[Axes]) -> None:
    # Read from the lines, as matplotlib's own gathering drops a plan named with an underscore.
    lines = {str(line.get_label()): line for panel in panels for line in panel.lines}
    named = {label: line for label, line in lines.items() if not label.startswith("_child")}
    longest = max(len(line) for label in named for line in label.splitlines())
    across = int(figure.get_figwidth() * 12 / (longest + 8))
    figure.legend(named.values(), named, loc="outside lower center", ncols=max(across, 1))
