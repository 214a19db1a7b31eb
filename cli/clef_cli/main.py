"""The command's entry point: gathers the commands and turns mistakes into one message."""

import sys

import typer

from clef.errors import ClefError
from clef_cli import prepare, simulate

app = typer.Typer(
    help="What happens next, and what if we had acted? For patients and cells.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(prepare.app, name="prepare")
app.add_typer(simulate.app, name="simulate")


@app.callback()
def options() -> None:
    pass


def main() -> None:
    try:
        app()
    except (ClefError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
