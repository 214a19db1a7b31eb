"""The command's entry point: gathers the commands and turns mistakes into one message."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from clef.errors import ClefError
from clef.extras import DISTRIBUTION
from clef_cli import (
    dose,
    effects,
    evaluate,
    fates,
    fit,
    lab,
    predict,
    prepare,
    report,
    risk,
    seqcf,
    simulate,
    spectra,
    tune,
)

app = typer.Typer(
    help="What happens next, and what if we had acted? For patients and cells.",
    epilog="With no data at hand, start from: clef simulate icu",
    no_args_is_help=True,
    context_settings={"help_option_names": ["--help", "-h"]},
    pretty_exceptions_enable=False,
)
app.add_typer(prepare.app, name="prepare")
app.add_typer(simulate.app, name="simulate")
app.add_typer(fit.app)
app.add_typer(tune.app)
app.add_typer(evaluate.app)
app.add_typer(predict.app)
app.add_typer(risk.app)
app.add_typer(dose.app)
app.add_typer(fates.app)
app.add_typer(effects.app)
app.add_typer(report.app)
app.add_typer(lab.app)
app.add_typer(spectra.app)
app.add_typer(seqcf.app, name="seqcf")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("clef", version(DISTRIBUTION))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


class _Notes(logging.Handler):
    """Writes to standard error as it is now, which a progress bar redirects while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Caution: " if record.levelno >= logging.WARNING else ""
        _tell(prefix + record.getMessage())


def _tell(message: str) -> None:
    from clef_cli.console import printable

    print(printable(message), file=sys.stderr)


def main() -> None:
    # Importing torch makes many objects and no garbage. Without these two lines, looking for some
    # on the way in and at exit makes a small `predict` about 30% slower.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for package in ("clef", "clef_recipes"):
        logging.getLogger(package).handlers = [_Notes()]
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app()
    except (ClefError, OSError) as error:
        _tell(f"Error: {error}")
        sys.exit(1)
