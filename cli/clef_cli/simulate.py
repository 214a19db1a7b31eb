"""`clef simulate`: made-up raw tables whose truth is known."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from clef.tables.standard import Tables

app = typer.Typer(help="Write simulated raw tables whose truth is known.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="RAW", help="The folder to write.")]
Subjects = Annotated[int, typer.Option(metavar="N", help="How many subjects, over all splits.")]
Seed = Annotated[int, typer.Option(metavar="S", help="The same seed gives the same tables.")]
Gamma = Annotated[
    float,
    typer.Option(metavar="G", help="How strongly the sicker get treated; 0 is a randomised trial."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


@app.command()
def icu(
    out: Out = Path("data/raw/icu"),
    subjects: Subjects = 1_500,
    seed: Seed = 0,
    gamma: Gamma = 2.0,
    as_json: AsJson = False,
) -> None:
    """Intensive-care stays with irregular labs, and drugs whose effects are known."""
    from clef_recipes.simulators.icu import simulate

    save(simulate(subjects, seed, gamma), out, as_json)


@app.command()
def tumour(
    out: Out = Path("data/raw/tumour"),
    subjects: Subjects = 12_000,
    seed: Seed = 0,
    gamma: Gamma = 0.0,
    as_json: AsJson = False,
) -> None:
    """The tumour-growth benchmark: daily volumes under chemotherapy and radiotherapy."""
    from clef_recipes.simulators.tumour import simulate

    save(simulate(subjects, seed, gamma), out, as_json)


@app.command()
def cells(
    out: Out = Path("data/raw/cells"),
    subjects: Subjects = 1_000,
    seed: Seed = 0,
    genes: Annotated[int, typer.Option(metavar="G", help="24 of them are factors.")] = 100,
    steps: Annotated[int, typer.Option(metavar="T", help="Half a day apart.")] = 12,
    as_json: AsJson = False,
) -> None:
    """Cells choosing among four fates, under induced transcription factors."""
    from clef_recipes.simulators.cells import simulate
    from clef_recipes.simulators.simulation import write

    rows = write(simulate(subjects, seed, genes, steps), out)
    announce(rows, out, as_json, then="prepare table --warmup 1")


@app.command()
def longcovid(
    out: Out = Path("data/raw/longcovid"),
    subjects: Subjects = 20_000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Coded records of heart failure after COVID-19, with each drug's true effect."""
    from clef_recipes.simulators.longcovid import write

    announce(write(out, subjects, seed), out, as_json, then="seqcf build")


def save(tables: "Tables", out: Path, as_json: bool = False) -> None:
    """Write any simulator's tables, and say what to do next."""
    from clef_recipes.simulators.simulation import write

    announce(write(tables, out), out, as_json)


def announce(rows: dict[str, int], out: Path, as_json: bool, then: str = "prepare table") -> None:
    from clef_cli.console import notes, print_json, print_table

    if as_json:
        print_json({"out": out, "rows": rows})
    else:
        print_table(f"Wrote {out}", ["table", "rows"], rows.items())
    notes.print(f"Next: clef {then} {shlex.quote(str(out))}")
