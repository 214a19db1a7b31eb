"""The options that `clef fit` and `clef tune` share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from clef.options import Accelerator, Encoder, Head, Mode

SIZED = "chosen from the data"


def training(meaning: str, default: str | bool = True) -> Any:
    return Option(help=meaning, show_default=default, rich_help_panel="Training")


def hardware(meaning: str, default: str | bool = True) -> Any:
    return Option(help=meaning, show_default=default, rich_help_panel="Hardware")


def _pretrained(meaning: str, default: str | bool = True) -> Any:
    return Option(
        help=meaning, show_default=default, rich_help_panel="Embeddings and pretrained models"
    )


Data = Annotated[
    Path | None, Argument(help="A prepared dataset.", show_default="the newest in data/")
]
Out = Annotated[Path | None, Option(help="The run's folder.", show_default="a new one in runs/")]
EncoderChoice = Annotated[Encoder, Option(help="What reads the history.")]
ModeChoice = Annotated[Mode, Option(help="Learn the next step only, or later steps too.")]
HeadChoice = Annotated[Head, Option(help="Move the last value by a concept, or predict afresh.")]
Ffn = Annotated[bool, Option(help="Give the concept encoder its hidden layers.")]
Seed = Annotated[int, Option(help="The same seed gives the same run.")]

MaxSteps = Annotated[int | None, training("Optimiser steps at most.", SIZED)]
BatchSize = Annotated[int | None, training("Trajectory steps in a batch, on all devices.", SIZED)]

Embeddings = Annotated[
    str | None,
    _pretrained(
        "words, graph, text, esm2, or a table of code and vector.", "the dataset's own, or words"
    ),
]
Sequences = Annotated[Path | None, _pretrained("Proteins as FASTA, for esm2.")]
Graph = Annotated[Path | None, _pretrained("An edge list, for graph.", "the codes' hierarchy")]
EmbeddingModel = Annotated[
    str | None, _pretrained("For esm2 or text: a Hugging Face name, or a folder.")
]
MomentModel = Annotated[str, _pretrained("For --encoder moment: a Hugging Face name, or a folder.")]

AcceleratorChoice = Annotated[Accelerator, hardware("auto takes a GPU where there is one.")]
Precision = Annotated[str, hardware("32, or mixed with bf16 or 16.")]
