"""Error against the overlap between training and test subjects."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from clef.plots.style import GREY, chart

if TYPE_CHECKING:
    from clef.evaluation.spectra import Spectrum


def plot_spectrum(spectrum: "Spectrum") -> Figure:
    with chart() as (figure, (axes,)):
        for head, area in spectrum.areas.items():
            rows = spectrum.table.filter(head=head).sort("overlap")
            axes.plot(rows["overlap"], rows["relative_mae"], "o-", label=f"{head}: area {area:.3f}")
        axes.axhline(1, color=GREY, linestyle=":", label="last value")
        axes.set(
            title="Error as test subjects get less like training's",
            xlabel="share of test subjects with a neighbour in training",
            ylabel="relative MAE",
            xlim=(1.03, -0.03),
        )
        axes.legend()
    return figure
