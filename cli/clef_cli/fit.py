"""`clef fit`."""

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
    seed: shared.Seed = Options.seed,
    out: shared.Out = None,
    max_steps: shared.MaxSteps = None,
    batch_size: shared.BatchSize = None,
    dropout: Annotated[float | None, training("In the encoder and after it.", SIZED)] = None,
    learning_rate: Annotated[float, training("AdamW's, at its peak.")] = Options.learning_rate,
    weight_decay: Annotated[float, training("AdamW's.")] = Options.weight_decay,
    width: Annotated[int, training("Of the encoder.")] = Options.width,
    layers: Annotated[int, training("Of the encoder.")] = Options.layers,
    members: Annotated[int, training("Heads in the ensemble.")] = Options.members,
    embeddings: shared.Embeddings = None,
    sequences: shared.Sequences = None,
    graph: shared.Graph = None,
    embedding_model: shared.EmbeddingModel = None,
    moment_model: shared.MomentModel = Options.moment_model,
    devices: Annotated[
        int | None, hardware("GPUs on each node or, with none, CPU processes.", "1")
    ] = None,
    num_nodes: Annotated[int | None, hardware("Under torchrun or srun.", "1")] = None,
    accelerator: shared.AcceleratorChoice = Accelerator.AUTO,
    precision: shared.Precision = "32",
    parts: Annotated[
        int | None, hardware("Of a batch. Equal parts give equal runs.", "one for each process")
    ] = None,
) -> None:
    """Train a run. An interrupted fit resumes when the same command is given again."""
    arguments = dict(locals())
    import clef

    run = clef.fit(**arguments)
    notes.print(f"Saved the run to {run.path}. Score it with: clef evaluate {quote(str(run.path))}")
