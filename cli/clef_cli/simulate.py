"""`clef simulate`: made-up raw tables whose truth is known."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from clef_cli.registry_commands import Handler, command_group, given, with_options
from clef_recipes.registry import SIMULATORS

Out = Annotated[Path, typer.Option(metavar="RAW", help="The folder to write.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the folder and row counts as JSON.")]


def _handler(name: str) -> Handler:
    from clef_cli.console import notes, print_json, print_table
    from clef_recipes.simulators.simulation import write

    simulator = SIMULATORS[name]
    simulate = simulator.load_function()

    def handler(out: Out = Path("data/raw", name), as_json: AsJson = False, **options: Any) -> None:
        rows = write(simulate(**given(options)), out)
        if as_json:
            print_json({"out": out, "rows": rows})
        else:
            print_table(f"Wrote {out}", ["table", "rows"], rows.items())
        notes.print(f"Next: clef {simulator.next_command} {shlex.quote(str(out))}")

    return with_options(handler, simulate, after="out")


app = typer.Typer(
    cls=command_group(SIMULATORS, _handler),
    help="Write simulated raw tables, in which the true effect of each treatment is known.",
    no_args_is_help=True,
)
