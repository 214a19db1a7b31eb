"""`clef fit`."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from clef.options import Accelerator, Options
from clef_cli import fit_options as shared
from clef_cli.console import notes
from clef_cli.fit_options import SIZED, hardware, training

app = typer.Typer()


@app.command()
def fit(
    data: shared.Data = None,
    encoder: shared.EncoderChoice = Options.encoder,
    mode: shared.ModeChoice = Options.mode,
    head: shared.HeadChoice = Options.head,
    ffn: shared.Ffn = Options.ffn,
    programmes: shared.Programmes = None,
    seed: shared.Seed = Options.seed,
    out: shared.Out = None,
    from_run: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RUN",
            help="Start from another cohort's run, matching variables and codes by name and unit.",
        ),
    ] = None,
    max_steps: shared.MaxSteps = None,
    batch_size: shared.BatchSize = None,
    dropout: Annotated[
        float | None, training("Dropout rate, in the encoder and after it.", SIZED)
    ] = None,
    learning_rate: Annotated[
        float, training("Peak learning rate of the AdamW optimiser.")
    ] = Options.learning_rate,
    weight_decay: Annotated[
        float, training("Weight decay of the AdamW optimiser.")
    ] = Options.weight_decay,
    width: Annotated[int, training("Width of the encoder: a multiple of 16.")] = Options.width,
    layers: Annotated[int, training("Number of layers in the encoder.")] = Options.layers,
    members: Annotated[
        int, training("Number of heads whose forecasts are averaged.")
    ] = Options.members,
    embeddings: shared.Embeddings = None,
    sequences: shared.Sequences = None,
    graph: shared.Graph = None,
    embedding_model: shared.EmbeddingModel = None,
    moment_model: shared.MomentModel = Options.moment_model,
    devices: Annotated[
        int | None, hardware("Number of GPUs on each node or, with no GPU, of CPU processes.", "1")
    ] = None,
    num_nodes: Annotated[
        int | None, hardware("Number of machines, when started by torchrun or srun.", "1")
    ] = None,
    accelerator: shared.AcceleratorChoice = Accelerator.AUTO,
    precision: shared.Precision = "32",
    parts: Annotated[
        int | None,
        hardware(
            "Split each batch into this many parts. The same number gives the same run on "
            "any number of devices.",
            "one for each process",
        ),
    ] = None,
) -> None:
    """Train a run. An interrupted fit resumes when the same command is given again."""
    arguments = dict(locals())
    import clef

    run = clef.fit(**arguments)
    notes.print(f"Saved the run to {run.path}. Score it with: clef evaluate {quote(str(run.path))}")
