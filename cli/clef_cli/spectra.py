"""`clef spectra`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clef.options import Encoder, Mode, Options
from clef_cli.console import print_json, print_table

app = typer.Typer()


@app.command()
def spectra(
    data: Annotated[
        Path | None, Argument(help="A prepared dataset.", show_default="the newest in data/")
    ] = None,
    p: Annotated[
        list[float] | None,
        Option(
            "--p",
            help="The chance of dropping each subject that resembles a kept one. A higher chance "
            "leaves less overlap between train and test. Repeat it for more splits.",
            show_default="five values from 0 to 1",
        ),
    ] = None,
    neighbours: Annotated[
        int, Option(help="How many other subjects count as similar to the median subject.")
    ] = 8,
    encoder: Annotated[
        Encoder, Option(help="The network that encodes the history.")
    ] = Options.encoder,
    mode: Annotated[
        Mode, Option(help="Forecast the next step (immediate) or any later one (delayed).")
    ] = Options.mode,
    embeddings: Annotated[
        str | None, Option(help="Embeddings of the codes, as in clef fit.")
    ] = None,
    max_steps: Annotated[int | None, Option(help="The most optimiser steps for each fit.")] = None,
    seed: Annotated[int, Option(help="The random seed of the splits and the fits.")] = Options.seed,
    plot: Annotated[Path | None, Option(help="Save the curves: .png, .svg or .pdf.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Show how each head's error grows as test subjects differ more from training subjects."""
    from clef.evaluation.spectra import CHANCES, spectra
    from clef.outputs import check_output
    from clef.plots.style import FIGURE_SUFFIXES, save

    if plot:
        check_output(plot, suffixes=FIGURE_SUFFIXES)
    options = {"encoder": encoder, "mode": mode, "embeddings": embeddings, "max_steps": max_steps}
    spectrum = spectra(data, p or CHANCES, neighbours, seed=seed, **options)
    if plot:
        save(spectrum.plot(), plot)
    if json:
        print_json(spectrum.to_json())
        return
    columns = ["p", "overlap", "train", "test", "head", "relative MAE", "MAE"]
    print_table("Splits", columns, spectrum.table.rows())
    print_table("Area under the curve", ["head", "area"], spectrum.areas.items())
