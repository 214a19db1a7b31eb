"""The command's entry point: gathers the commands and turns mistakes into one message."""

import logging
import sys

import typer

from clef.errors import ClefError
from clef_cli import evaluate, fit, lab, predict, prepare, report, seqcf, simulate, spectra

app = typer.Typer(
    help="What happens next, and what if we had acted? For patients and cells.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(prepare.app, name="prepare")
app.add_typer(simulate.app, name="simulate")
app.add_typer(fit.app)
app.add_typer(evaluate.app)
app.add_typer(predict.app)
app.add_typer(report.app)
app.add_typer(lab.app)
app.add_typer(spectra.app)
app.add_typer(seqcf.app, name="seqcf")


@app.callback()
def options() -> None:
    pass


def main() -> None:
    for package in ("clef", "clef_recipes"):
        logging.getLogger(package).addHandler(logging.StreamHandler())
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app()
    except (ClefError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
