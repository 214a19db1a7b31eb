"""`clef lab`."""

import logging
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clef.errors import ClefError

app = typer.Typer()


@app.command()
def lab(
    folders: Annotated[
        list[Path] | None,
        Argument(
            metavar="[RUN or STUDY]...",
            help="The folders of runs and fitted studies.",
            show_default="the newest in runs/, and study/",
        ),
    ] = None,
    port: Annotated[
        int | None,
        Option(
            min=0,
            max=65535,
            help="The port to listen on. 0 takes any free one.",
            show_default="8750, if free",
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(
            help="The dataset to find subjects in. Repeat it for several runs.",
            show_default="each run's own",
        ),
    ] = None,
    records: Annotated[
        list[Path] | None,
        Option(
            metavar="SOURCE",
            help="The source that a study's cohort was built from, to emulate trials in. Repeat "
            "it for several studies.",
        ),
    ] = None,
    cells: Annotated[
        list[Path] | None,
        Option(
            metavar="F",
            help="A time course's cells, as .h5ad, for their fates. Repeat it for several runs.",
        ),
    ] = None,
    unit: Annotated[
        list[str] | None,
        Option(metavar="NAME=UNIT", help="Label an axis: glucose=mg/dL, or time=hours."),
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
    shared: Annotated[
        bool, Option("--shared", help="Let every account on this machine open it.")
    ] = False,
) -> None:
    """Ask what if in the browser. The page is served to you only, on this machine."""
    from clef.lab.server import open_sources, serve
    from clef_recipes.coded_events import emulate_trial, locate

    sources = open_sources(
        folders or (),
        data or (),
        dict(map(_unit, unit or ())),
        [locate(source) for source in records or ()],
        cells or (),
        recipe_units=_recipe_units,
        emulate_trial=emulate_trial,
    )
    for handler in logging.getLogger("clef").handlers:  # the page shows its own answers' warnings
        handler.addFilter(lambda record: record.thread == threading.main_thread().ident)
    serve(sources, port, browser and sys.stderr.isatty(), shared)


def _unit(text: str) -> tuple[str, str]:
    name, _, unit = text.rpartition("=")
    if not (name and unit):
        raise ClefError(f"Can't read --unit {text}. Write it as glucose=mg/dL or time=hours.")
    return name, unit


def _recipe_units(source: str) -> dict[str, str]:
    """A dataset of format 1 stores no units."""
    from clef_recipes.hospital.panel import PANEL

    if source in ("eicu", "mimic"):
        return {"time": "hours"} | {name: lab.unit for name, lab in PANEL.items()}
    return {"time": "days"} if source == "wot" else {}
