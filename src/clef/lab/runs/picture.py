"""The trajectory view's charts as one figure, drawn from what the page draws."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from clef.lab.runs.looks import FACTUAL
from clef.lab.runs.scenario import Scenario
from clef.plots.style import GREY, INK, chart, shortened, wrapped

ACROSS, FAINT_ALPHA = 3, 0.4


def futures_picture(content: dict[str, Any], scenario: Scenario) -> Figure:
    panels, looks = content["panels"], content["looks"]
    across, down = min(len(panels), ACROSS), ceil(len(panels) / ACROSS)
    labels = {key: looks[key]["name"] for key in panels[0]["curves"]}
    labels |= {key: wrapped(f"{labels[key]}: {name}", 130) for key, name in scenario.names.items()}
    legend_height = 0.2 * sum(label.count("\n") + 1 for label in labels.values())
    time_label = f"{scenario.served.units.get('time', 'time')} from now"
    with chart(down, across, (11 / across, 2.7 + legend_height / down)) as (figure, axes):
        for axis, panel in zip(axes, panels, strict=False):
            _draw_panel(axis, panel, content["offsets"], looks)
            for threshold in scenario.asked.thresholds:
                if threshold.variable == panel["variable"]:
                    axis.axhline(threshold.value, color=INK, linestyle="--", linewidth=0.8)
            axis.set(xlim=content["window"], xlabel=time_label, ylabel=panel["unit"])
        for unused in axes[len(panels) :]:
            unused.set_axis_off()
        title = f"Subject {shortened(content['subject'], 60)}, with 90% intervals"
        faint = ". A faint curve has no detected effect." * bool(scenario.names)
        figure.suptitle(title + faint, x=0.01, ha="left")
        keys = [Line2D([], [], **_line_style(looks[key])) for key in labels]
        figure.legend(keys, labels.values(), loc="outside lower left", handlelength=3)
    return figure


def _draw_panel(axis: Axes, panel: dict[str, Any], offsets: list[float], looks: dict) -> None:
    time, value = (np.array(panel["measured"][name]) for name in ("time", "value"))
    axis.plot(time[time <= 0], value[time <= 0], "o-", color=INK, linewidth=0.8, markersize=3)
    axis.plot(time[time > 0], value[time > 0], "o", color=GREY, markerfacecolor="none")
    axis.axvline(0, color=GREY, linewidth=0.8)
    for key, curve in panel["curves"].items():
        alpha = FAINT_ALPHA if curve.get("is_faint") else 1
        layer = 3 if key == FACTUAL else 2
        axis.plot(offsets, curve["value"], alpha=alpha, zorder=layer, **_line_style(looks[key]))
        if curve["has_band"]:
            ends = curve["lower"], curve["upper"]
            axis.fill_between(offsets, *ends, color=looks[key]["colour"], alpha=0.12, linewidth=0)
    axis.set_title(wrapped(panel["variable"], 36))


def _line_style(look: dict[str, Any]) -> dict[str, Any]:
    dashes = [length / 2 for length in look["dashes"]]  # matplotlib scales them by the width
    return {"color": look["colour"], "linestyle": (0, dashes) if dashes else "-"}
