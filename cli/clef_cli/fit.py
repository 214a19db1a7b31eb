"""`clef fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from clef.options import Encoder, Head, Mode, Options
from clef_cli.console import notes

app = typer.Typer()
SIZED = "chosen from the data"
TUNING = "Tuning"


def _pretrained(meaning: str, default: str | bool = True) -> Any:
    return Option(
        help=meaning, show_default=default, rich_help_panel="Embeddings and pretrained models"
    )


@app.command()
def fit(
    data: Annotated[
        Path | None, Argument(help="A prepared dataset.", show_default="the newest in data/")
    ] = None,
    encoder: Annotated[Encoder, Option(help="What reads the history.")] = Options.encoder,
    mode: Annotated[
        Mode, Option(help="Learn the next step only, or later steps too.")
    ] = Options.mode,
    head: Annotated[
        Head, Option(help="Move the last value by a concept, or predict afresh.")
    ] = Options.head,
    ffn: Annotated[bool, Option(help="Give the concept encoder its hidden layers.")] = Options.ffn,
    seed: Annotated[int, Option(help="The same seed gives the same run.")] = Options.seed,
    out: Annotated[
        Path | None, Option(help="The run's folder.", show_default="a new one in runs/")
    ] = None,
    embeddings: Annotated[
        str | None,
        _pretrained(
            "words, graph, text, esm2, or a table of code and vector.",
            "the dataset's own, or words",
        ),
    ] = None,
    sequences: Annotated[Path | None, _pretrained("Proteins as FASTA, for esm2.")] = None,
    graph: Annotated[
        Path | None, _pretrained("An edge list, for graph.", "the codes' hierarchy")
    ] = None,
    embedding_model: Annotated[
        str | None, _pretrained("For esm2 or text: a Hugging Face name, or a folder.")
    ] = None,
    moment_model: Annotated[
        str, _pretrained("For --encoder moment: a Hugging Face name, or a folder.")
    ] = Options.moment_model,
    max_steps: Annotated[
        int | None,
        Option(help="Optimiser steps at most.", show_default=SIZED, rich_help_panel=TUNING),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(help="Trajectory steps in a batch.", show_default=SIZED, rich_help_panel=TUNING),
    ] = None,
    dropout: Annotated[float | None, Option(show_default=SIZED, rich_help_panel=TUNING)] = None,
    learning_rate: Annotated[float, Option(rich_help_panel=TUNING)] = Options.learning_rate,
    weight_decay: Annotated[float, Option(rich_help_panel=TUNING)] = Options.weight_decay,
    width: Annotated[int, Option(help="Of the encoder.", rich_help_panel=TUNING)] = Options.width,
    layers: Annotated[int, Option(help="Of the encoder.", rich_help_panel=TUNING)] = Options.layers,
    members: Annotated[
        int, Option(help="Heads in the ensemble.", rich_help_panel=TUNING)
    ] = Options.members,
) -> None:
    """Train a run. An interrupted fit resumes when the same command is given again."""
    arguments = dict(locals())
    import clef

    run = clef.fit(**arguments)
    notes.print(f"Saved the run to {run.path}. Score it with: clef evaluate {run.path}")
