"""`clef evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from clef_cli.console import notes, print_json, print_table, print_units

if TYPE_CHECKING:
    from clef.evaluation.evaluate import Evaluation

app = typer.Typer()
MOST_ROWS = 40
NewestRun = Annotated[
    Path | None, Argument(help="The folder of a fitted run.", show_default="the newest in runs/")
]
OtherData = Annotated[
    Path | None, Option(help="Another dataset to score.", show_default="the run's own")
]


@app.command()
def evaluate(
    run: NewestRun = None,
    split: Annotated[str, Option(help="The split to score: train, val or test.")] = "test",
    warmup: Annotated[
        int | None,
        Option(
            help="How many of each subject's first steps are history only, and not scored.",
            show_default="the dataset's",
        ),
    ] = None,
    data: OtherData = None,
    json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Score a run's forecasts against simple baselines, and its edits against any known truth."""
    import clef

    scores = clef.Run.load(run).evaluate(split, warmup=warmup, data=data)
    if json:
        print_json(scores.to_json())
        return
    _print_counterfactuals(scores)
    _print_variables(scores)
    if scores.zero_shot is not None:
        print_table(
            "MAE along counterfactual branches", scores.zero_shot.columns, scores.zero_shot.rows()
        )
    if scores.genes is not None:
        print_table("Cells", ["genes", "model", "targets", "MAE", "RMSE"], scores.genes.rows())
    print_table(
        f"{scores.mode.capitalize()} forecasts of {scores.summary['targets'][0]:,} values "
        f"from {scores.subjects:,} {scores.split} subjects",
        ["model", "relative MAE", "95% interval", "MAE", "RMSE", "R²", "90% coverage"],
        (
            (model, relative, None if low is None else f"{low:.3f} to {high:.3f}", *rest)
            for model, relative, low, high, *rest in scores.summary.select(
                "model", "relative_mae", "lower", "upper", "mae", "rmse", "r2", "coverage"
            ).rows()
        ),
    )


def _print_variables(scores: "Evaluation") -> None:
    models = scores.variables.partition_by("model", as_dict=True)
    ours = models["clef",].with_columns(
        last=models["last value",]["mae"], var=models["VAR",]["mae"]
    )
    columns = [
        "variable",
        "targets",
        "relative_mae",
        "mae",
        "last",
        "var",
        "rmse",
        "r2",
        "coverage",
    ]
    print_table(
        "By variable",
        ["variable", "targets", "rel. MAE", "MAE", "last MAE", "VAR MAE", "RMSE", "R²", "cover"],
        ours.select(columns).head(MOST_ROWS).rows(),
    )
    print_units(ours["variable"].head(MOST_ROWS), scores.units)
    if ours.height > MOST_ROWS:
        notes.print(f"--json has the other {ours.height - MOST_ROWS:,} variables.")
    if scores.left_out:
        notes.print(
            f"{len(scores.left_out):,} variables have no value to score or never change, so "
            f"relative MAE leaves them out: {', '.join(scores.left_out[:10])}"
        )


def _print_counterfactuals(scores: "Evaluation") -> None:
    if scores.counterfactuals is None:
        return
    effects = scores.counterfactuals.effects
    moved = effects.filter(effects["true"] != 0)
    if len(moved):
        print_table(
            "Mean effects of plans (--json adds those whose true effect is 0)",
            ["plan", "variable", "targets", "true", "estimated"],
            moved.head(MOST_ROWS).rows(),
        )
    print_table(
        "Error against true counterfactuals",
        ["task", "variable", "targets", "RMSE", "no change", "ratio"],
        scores.counterfactuals.errors.head(MOST_ROWS).rows(),
    )
