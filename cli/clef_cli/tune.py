"""`clef tune`."""

from shlex import quote
from typing import Annotated

import typer
from typer import Option

from clef.options import TRIALS, Accelerator, Options, Space
from clef_cli import fit_options as shared
from clef_cli.console import notes, print_json, print_table

app = typer.Typer()
SHOWN = 5


@app.command()
def tune(
    data: shared.Data = None,
    trials: Annotated[
        int, Option(help="Number of trials, counting those already finished.")
    ] = TRIALS,
    space: Annotated[
        Space,
        Option(help="The ranges to search: the paper's, or wider ones that hold fit's defaults."),
    ] = Space.DEFAULT,
    out: shared.Out = None,
    encoder: shared.EncoderChoice = Options.encoder,
    mode: shared.ModeChoice = Options.mode,
    head: shared.HeadChoice = Options.head,
    ffn: shared.Ffn = Options.ffn,
    programmes: shared.Programmes = None,
    seed: shared.Seed = Options.seed,
    json: Annotated[bool, Option("--json", help="Print the trials as one JSON document.")] = False,
    max_steps: shared.MaxSteps = None,
    batch_size: shared.BatchSize = None,
    embeddings: shared.Embeddings = None,
    sequences: shared.Sequences = None,
    graph: shared.Graph = None,
    embedding_model: shared.EmbeddingModel = None,
    moment_model: shared.MomentModel = Options.moment_model,
    devices: Annotated[
        int | None,
        shared.hardware(
            "Number of trials to run at once, one on each device.", "every GPU, or up to 4 cores"
        ),
    ] = None,
    accelerator: shared.AcceleratorChoice = Accelerator.AUTO,
    precision: shared.Precision = "32",
) -> None:
    """Search for better options, and save the best run. Give it again to resume the search."""
    arguments = dict(locals())
    del arguments["json"]
    import clef

    run = clef.tune(**arguments)
    table = run.trials()
    if json:
        print_json({"run": run.path, "trials": table.to_dicts()})
    else:
        best = table.sort("relative_mae", "trial", nulls_last=True).head(SHOWN)
        options = best.columns[5:]
        print_table(
            "Best trials, by validation relative MAE",
            ["trial", "state", "score", *options],
            (
                [
                    row["trial"],
                    row["state"],
                    row["relative_mae"],
                    *(f"{row[o]:.3g}" for o in options),
                ]
                for row in best.to_dicts()
            ),
        )
    notes.print(f"Saved the best run to {run.path}, with plots in {run.path / 'tuning'}.")
    notes.print(f"Score it with: clef evaluate {quote(str(run.path))}")
