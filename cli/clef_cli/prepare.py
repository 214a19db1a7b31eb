"""`clef prepare`: raw files to a dataset."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clef_cli.registry_commands import Handler, command_group, given, with_options
from clef_recipes.registry import SOURCES

if TYPE_CHECKING:
    from clef.datasets.dataset import Dataset

_MOST_VARIABLES = 60

Out = Annotated[Path | None, typer.Option(help="The dataset to write.", show_default="data/NAME")]
Demo = Annotated[bool, typer.Option("--demo", help="Download the open demo, and prepare that.")]
NoDemo = Annotated[bool, typer.Option("--demo", hidden=True)]
Warmup = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="How many of each subject's first steps serve as history only, and are not scored.",
        show_default="4 or fewer; 1 for cells",
    ),
]
Seed = Annotated[
    int, typer.Option(min=0, help="Random seed for the splits and for any other sampling.")
]
Merge = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=CODE,CODE", help="Give several condition codes one name; repeat it for more."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


def _handler(source: str) -> Handler:
    from rich.text import Text

    from clef_cli.console import notes, print_json
    from clef_recipes.preparing import prepare

    os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"  # or POT spends seconds importing torch
    module = SOURCES[source].load()
    argument = typer.Argument(
        help=getattr(module, "RAW_HELP", "The folder of raw files."),
        show_default=f"data/raw/{source}",
    )

    def handler(
        raw: Annotated[Path | None, argument] = None,
        out: Out = None,
        demo: Demo if hasattr(module, "DEMO") else NoDemo = False,  # type: ignore[valid-type]
        merge: Merge = None,
        warmup: Warmup = None,
        seed: Seed = 0,
        as_json: AsJson = False,
        **options: Any,
    ) -> None:
        with notes.status(Text(f"Preparing {raw or source}")):
            dataset = prepare(
                source,
                raw,
                out,
                demo=demo,
                warmup=warmup,
                seed=seed,
                merge=merge or (),
                **given(options),
            )
        if as_json:
            print_json(dataset.describe())
        else:
            _print_summary(dataset)

    return with_options(handler, module.recipe, after="demo")


def _print_summary(dataset: "Dataset") -> None:
    from clef_cli.console import print_table, results

    report = dataset.describe()
    print_table("Rows", ["table", "outcome", "rows"], dataset.summary.rows())
    splits = [(name, *sizes.values()) for name, sizes in report["splits"].items()]
    print_table("Splits", ["split", "subjects", "steps"], splits)
    if dataset.units:
        shown = dataset.variables[:_MOST_VARIABLES]
        units = [(name, dataset.units.get(name, "not stated")) for name in shown]
        if more := len(dataset.variables) - len(shown):
            units.append((f"and {more:,} more", "see --json"))
        print_table("Units", ["variable", "unit"], units)
    contents = f"{len(dataset.variables):,} variables, {report['codes']:,} condition codes"
    results.print(f"Wrote {dataset.path}: {contents}, warm-up {dataset.warmup}.", soft_wrap=True)
    results.print(f"Next: clef fit {shlex.quote(str(dataset.path))}", soft_wrap=True)


app = typer.Typer(
    cls=command_group(SOURCES, _handler),
    help="Turn raw files into a dataset to train on.",
    no_args_is_help=True,
)
