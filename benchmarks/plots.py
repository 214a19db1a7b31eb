"""The plots of docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

from clef.plots import style
from cohorts import title

LOOKS = {
    "VAR": (style.GREY, "x"),
    "LightGBM": (style.GREEN, "s"),
    "neural": (style.VERMILION, "^"),
    "Clef": (style.BLUE, "o"),
}


def write(records: list[dict], folder: Path) -> None:
    style.save(accuracy(records), folder / "bench-accuracy.png")


def accuracy(records: list[dict]) -> Figure:
    names = [f"{title(record['data'])}, {record['mode']}" for record in records]
    with style.chart(panel=(7.5, 1.2 + 0.32 * len(names))) as (figure, [axes]):
        axes.axvline(1, color=style.INK, linewidth=1, label="last value")
        for model, (colour, marker) in LOOKS.items():
            scores = [record["models"][model]["relative_mae"] for record in records]
            axes.plot(scores, names, marker, color=colour, markersize=6, alpha=0.85, label=model)
        # A diverging VAR would squeeze the close contests into one spot.
        axes.set(xlabel="relative MAE on the test split", xlim=(None, min(axes.get_xlim()[1], 1.2)))
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=len(LOOKS) + 1)
    return figure
