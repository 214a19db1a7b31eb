"""One look for every plot. Nothing here uses pyplot, or outlives the figure it styles."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from threading import RLock
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatter, LogFormatterMathtext

from clef.outputs import check_output, replacing_file

# Okabe and Ito's colours, which stay distinct in the common kinds of colour blindness.
BLUE, VERMILION, GREEN = "#0072B2", "#D55E00", "#009E73"
PURPLE, ORANGE, SKY = "#CC79A7", "#E69F00", "#56B4E9"
INK, GREY, FAINT = "#1F2933", "#6B7785", "#E4E8EC"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, GREY)
SEQUENTIAL, DIVERGING = "cividis", "RdBu_r"
HOURS_AS_DAYS = 96  # from this many on, a length of time reads better in days
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")

_LOOK: dict[Any, Any] = {
    "text.parse_math": False,  # a code such as "$5 copay_$" is drawn as typed
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.prop_cycle": cycler(color=PALETTE),
    "grid.color": FAINT,
    "grid.linewidth": 0.7,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.linewidth": 1.7,
    "lines.markersize": 4,
    "legend.frameon": False,
    "image.cmap": SEQUENTIAL,
    "date.converter": "concise",
    "savefig.dpi": 200,
    "svg.fonttype": "none",  # the viewer's fonts cover scripts that matplotlib's own do not
    "svg.hashsalt": "clef",
}
# matplotlib's settings belong to the process, so threads take turns at borrowing them.
_SETTINGS_LOCK = RLock()


@contextmanager
def look() -> Iterator[None]:
    """Whatever is drawn inside this block takes Clef's look."""
    with _SETTINGS_LOCK, matplotlib.rc_context(_LOOK):
        yield


class Chart(Figure):
    """A figure that keeps its look when shown or saved later, which is when ticks are made."""

    def draw(self, renderer: RendererBase) -> None:
        with look():
            for axes in self.axes:
                _spell_out_logarithms(axes)
            super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        with look():
            super().savefig(*args, **options)

    def _repr_svg_(self) -> str:
        return to_svg(self)


@contextmanager
def chart(
    rows: int = 1, columns: int = 1, panel: tuple[float, float] = (6.4, 3.6), **sharing: Any
) -> Iterator[tuple[Chart, list[Axes]]]:
    """Yield a figure and its panels, row by row, each `panel` inches wide and high.

    Draw inside the block; the figure keeps its look afterwards.
    """
    with look():
        figure = Chart(figsize=(columns * panel[0], rows * panel[1]), layout="constrained")
        yield figure, list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)


def shortened(name: str, width: int) -> str:
    """Cut from the middle, as codes in one family differ at the end."""
    if len(name) <= width:
        return name
    return f"{name[: width // 3]}\N{HORIZONTAL ELLIPSIS}{name[width // 3 + 1 - width :]}"


def wrapped(text: str, width: int) -> str:
    """The whole text, on as many lines as it needs."""
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


def save(figure: Figure, path: str | Path) -> None:
    """Write PNG, SVG or PDF by suffix."""
    path = check_output(path, suffixes=FIGURE_SUFFIXES)
    with replacing_file(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())


def to_svg(figure: Figure) -> str:
    text = StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def _spell_out_logarithms(axes: Axes) -> None:
    """The default labels of a log axis are mathtext, which would be shown as its source."""
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter("{x:g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(LogFormatter())


def with_unit(label: str, unit: str | None) -> str:
    return f"{label} ({unit})" if unit else label
