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
EncoderChoice = Annotated[Encoder, Option(help="The sequence model that reads the history.")]
ModeChoice = Annotated[
    Mode,
    Option(help="immediate learns to forecast the next step only; delayed, any later time too."),
]
HeadChoice = Annotated[
    Head,
    Option(help="clef forecasts a rate of change from the last value; direct, the value itself."),
]
Ffn = Annotated[bool, Option(help="Give the head's network its hidden layers.")]
Programmes = Annotated[
    bool | None,
    Option(
        "--programmes/--no-programmes",
        help="Use the gene model, which reads many genes through a few gene programmes.",
        show_default="on for time courses and simulated cells",
    ),
]
Seed = Annotated[int, Option(help="The random seed. The same seed gives the same run.")]

MaxSteps = Annotated[int | None, training("The most optimiser steps to take.", SIZED)]
BatchSize = Annotated[
    int | None, training("Measurement times in a batch, summed over all devices.", SIZED)
]

Embeddings = Annotated[
    str | None,
    _pretrained(
        "How codes become vectors: words, graph, text, esm2, or a table of code and vector.",
        "the dataset's own, or words",
    ),
]
Sequences = Annotated[
    Path | None, _pretrained("A FASTA file of protein sequences, for --embeddings esm2.")
]
Graph = Annotated[
    Path | None,
    _pretrained("A table of edges between codes, for --embeddings graph.", "the codes' hierarchy"),
]
EmbeddingModel = Annotated[
    str | None,
    _pretrained("The model for esm2 or text embeddings: a Hugging Face name, or a folder."),
]
MomentModel = Annotated[
    str, _pretrained("The model for --encoder moment: a Hugging Face name, or a folder.")
]

AcceleratorChoice = Annotated[
    Accelerator, hardware("Where to train. auto uses a GPU if there is one.")
]
Precision = Annotated[str, hardware("32 for full precision, or bf16 or 16 for mixed precision.")]
