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
            "--p", help="A chance of deleting a neighbour; repeat it.", show_default="5 from 0 to 1"
        ),
    ] = None,
    neighbours: Annotated[int, Option(help="Of the median subject in the graph.")] = 8,
    encoder: Annotated[Encoder, Option(help="What reads the history.")] = Options.encoder,
    mode: Annotated[Mode, Option(help="The forecasts to learn and score.")] = Options.mode,
    embeddings: Annotated[str | None, Option(help="As in clef fit.")] = None,
    max_steps: Annotated[int | None, Option(help="Optimiser steps of each fit.")] = None,
    seed: Annotated[int, Option(help="Seeds the splits and the fits.")] = Options.seed,
    plot: Annotated[Path | None, Option(help="Save the curves: .png, .svg or .pdf.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Fit both heads on splits that overlap less and less, and show how their error grows."""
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
