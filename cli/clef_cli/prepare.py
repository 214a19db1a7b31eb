"""`clef prepare`: raw files to a dataset."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(help="Turn raw files into a dataset to train on.", no_args_is_help=True)

_M_ARENA_MAX = -8  # from glibc's malloc.h

Raw = Annotated[
    Path | None, typer.Argument(help="The folder of raw files.", show_default="data/raw/SOURCE")
]
Out = Annotated[Path | None, typer.Option(help="The dataset to write.", show_default="data/NAME")]
Demo = Annotated[bool, typer.Option("--demo", help="Download PhysioNet's open demo, and use it.")]
Labs = Annotated[
    list[str] | None,
    typer.Option("--lab", help="A lab to forecast; repeat it for more. 'panel' is the default 18."),
]
Warmup = Annotated[
    int | None,
    typer.Option(min=1, help="Steps that are history only in scoring.", show_default="4 or fewer"),
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the splits and the order of subjects.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


@app.callback()
def _keep_memory_low() -> None:
    """With one arena for each allocator, a thread reuses what another has freed.

    polars reads its setting when it is imported. One is often inherited from a parent process
    that imported polars, so it is replaced.
    """
    import ctypes

    os.environ["_RJEM_MALLOC_CONF"] = "narenas:1,dirty_decay_ms:100,muzzy_decay_ms:0"
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)


def _column(meaning: str) -> Any:
    return typer.Option(help=meaning, metavar="COLUMN", rich_help_panel="Your column names")


@app.command()
def eicu(
    raw: Raw = None,
    out: Out = None,
    demo: Demo = False,
    lab: Labs = None,
    warmup: Warmup = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """The eICU database: one subject for each unit stay."""
    _prepare("eicu", raw, out, json, demo=demo, labs=lab or (), warmup=warmup, seed=seed)


@app.command()
def mimic(
    raw: Raw = None,
    out: Out = None,
    demo: Demo = False,
    lab: Labs = None,
    warmup: Warmup = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """MIMIC-IV: one subject for each hospital admission."""
    _prepare("mimic", raw, out, json, demo=demo, labs=lab or (), warmup=warmup, seed=seed)


@app.command()
def meds(
    raw: Raw = None,
    out: Out = None,
    variable: Annotated[
        list[str] | None, typer.Option(help="A code to forecast; repeat it for more.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Otherwise, how many codes to choose.")] = 32,
    warmup: Warmup = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Any dataset in MEDS, the Medical Event Data Standard."""
    _prepare("meds", raw, out, json, variables=variable or (), top=top, warmup=warmup, seed=seed)


def _beside(meaning: str, default: str) -> Any:
    return typer.Option(help=meaning, show_default=default, rich_help_panel="Your files")


@app.command()
def wot(
    raw: Annotated[
        Path | None,
        typer.Argument(help="An expression matrix, or a folder.", show_default="data/raw/wot"),
    ] = None,
    out: Out = None,
    days: Annotated[Path | None, _beside("A table of id and day.", "cell_days.txt")] = None,
    day_column: Annotated[str | None, _beside("The column of days.", "day")] = None,
    growth: Annotated[Path | None, _beside("id and cell_growth_rate.", "*growth*.txt")] = None,
    factors: Annotated[
        Path | None, _beside("Transcription factors, one a line.", "TFs.txt")
    ] = None,
    sequences: Annotated[Path | None, _beside("Their proteins, for ESM-2.", "*.fasta")] = None,
    genes: Annotated[int, typer.Option(help="How many of the most variable to keep.")] = 1_479,
    trajectories: Annotated[
        int | None, typer.Option(help="Walks to sample.", show_default="4 a cell, up to 2,000")
    ] = None,
    pairs: Annotated[int, typer.Option(help="Test walks that get a counterfactual.")] = 100,
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="FACTOR", help="Keep it out of training; repeat it.")
    ] = None,
    least_rise: Annotated[
        float, typer.Option(help="In log expression, for a factor to mark a step.")
    ] = 0.7,
    diverge: Annotated[
        bool, typer.Option("--diverge", help="Of the Clef authors' files, read the pairs.")
    ] = False,
    warmup: Annotated[int, typer.Option(min=1, help="Steps that are history only.")] = 1,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Single cells over days, joined into trajectories by Waddington-OT's transport maps."""
    options = {**locals(), "hold_out": hold_out or ()}
    os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"  # or POT spends seconds importing it
    _prepare("wot", **options)


@app.command()
def table(
    raw: Annotated[
        Path | None,
        typer.Argument(help="An events file, or a folder with events, conditions and subjects."),
    ] = None,
    out: Out = None,
    conditions: Annotated[Path | None, typer.Option(help="The conditions file.")] = None,
    subjects: Annotated[Path | None, typer.Option(help="The subjects file.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A variable to keep; repeat it for more.")
    ] = None,
    numeric_time: Annotated[
        bool, typer.Option("--numeric-time", help="Times near 45,000 are not spreadsheet dates.")
    ] = False,
    subject: Annotated[
        list[str] | None, _column("The subject's id; repeat it if tables differ.")
    ] = None,
    time: Annotated[list[str] | None, _column("A number or a timestamp; likewise.")] = None,
    variable: Annotated[str | None, _column("What was measured.")] = None,
    value: Annotated[str | None, _column("The measurement.")] = None,
    code: Annotated[str | None, _column("The condition; it may be in the events file.")] = None,
    description: Annotated[str | None, _column("The condition, in words.")] = None,
    dose: Annotated[str | None, _column("The condition's dose.")] = None,
    split: Annotated[str | None, _column("train, val or test.")] = None,
    group: Annotated[str | None, _column("What must not span splits, such as a patient.")] = None,
    warmup: Warmup = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Your own tables, long or wide, as CSV, TSV, Excel or Parquet."""
    _prepare("table", **{**locals(), "keep": keep or ()})


def _prepare(source: str, raw: Path | None, out: Path | None, json: bool, **options: Any) -> None:
    from rich.text import Text

    from clef_cli.console import notes, print_json, print_table, results
    from clef_recipes import prepare

    with notes.status(Text(f"Preparing {raw or source}")):
        dataset = prepare(source, raw, out, **options)
    report = dataset.describe()
    if json:
        print_json(report)
        return
    print_table("Rows", ["table", "outcome", "rows"], dataset.summary.rows())
    splits = [(name, *sizes.values()) for name, sizes in report["splits"].items()]
    print_table("Splits", ["split", "subjects", "steps"], splits)
    contents = f"{len(dataset.variables):,} variables, {report['codes']:,} condition codes"
    results.print(f"Wrote {dataset.path}: {contents}, warm-up {dataset.warmup}.", soft_wrap=True)
    results.print(f"Next: clef fit {shlex.quote(str(dataset.path))}", soft_wrap=True)
