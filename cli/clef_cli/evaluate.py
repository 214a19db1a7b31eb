"""`clef evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from clef_cli.console import Figure, notes, percent, print_json, print_table, print_units
from clef_cli.question_options import check_plot

if TYPE_CHECKING:
    import polars as pl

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
    event: Annotated[
        list[str] | None,
        Option(
            "--event",
            metavar="EVENT",
            help="Also score the chance of this event, such as 'potassium<3.5'. May be repeated.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="FEATURE", help="Also score each subgroup of this static feature."),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(help="Also save a picture of the errors or, with --event, of the calibration."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Score a run's forecasts against simple baselines, and its edits against any known truth."""
    import clef

    check_plot(plot, [run, data])
    scores = clef.Run.load(run).evaluate(split, warmup=warmup, data=data, event=event or (), by=by)
    if plot:
        from clef.plots.style import save

        save(scores.plot_calibration() if event else scores.plot(), plot)
    if json:
        print_json(scores.to_json())
        return
    if not scores.is_time_course:
        _print_counterfactuals(scores)
    _print_variables(scores)
    if scores.zero_shot is not None:
        kind = "other branches of the maps" if scores.is_time_course else "counterfactual branches"
        print_table(f"MAE along {kind}", scores.zero_shot.columns, scores.zero_shot.rows())
    if scores.genes is not None:
        print_table("Cells", ["genes", "model", "targets", "MAE", "RMSE"], scores.genes.rows())
    if scores.days is not None:
        title = "Energy distance from each day's cells, with that day left out"
        print_table(
            title, scores.days.columns, ((f"{d:g}", *rest) for d, *rest in scores.days.rows())
        )
    if scores.perturbations is not None:
        print_table(
            f"Each experiment's forecast change in the genes, against that of its {split} cells",
            ["experiment", "cells", "correlation", "slope", "the others' mean change"],
            scores.perturbations.drop("day").head(MOST_ROWS).rows(),
        )
    if scores.subgroups is not None:
        groups = [(f"{r['subgroup']} ({r['subjects']:,})", r) for r in scores.subgroups.to_dicts()]
        _print_scores(f"Clef by {by}", "group (subjects)", groups)
    if scores.events is not None:
        _print_events(scores.events)
    models = [(row["model"], row) for row in scores.summary.to_dicts()]
    if scores.usual_care is not None:
        models.insert(1, ("usual care", scores.usual_care.row(0, named=True)))
    _print_scores(
        f"{scores.mode.capitalize()} forecasts of {scores.summary['targets'][0]:,} values "
        f"from {scores.subjects:,} {scores.split} subjects",
        "model",
        models,
    )
    if scores.usual_care is not None:
        notes.print(
            "Clef is told of all treatment before each value. 'usual care' is Clef without that."
        )


def _print_scores(title: str, heading: str, rows: list[tuple[str, dict[str, Any]]]) -> None:
    print_table(
        title,
        [heading, "rel. MAE", "95% interval", "MAE", "CRPS", "RMSE", "R²", "cover"],
        (
            (
                name,
                row["relative_mae"],
                None if row["lower"] is None else f"{row['lower']:.3f} to {row['upper']:.3f}",
                *(row[figure] for figure in ("mae", "crps", "rmse", "r2", "coverage")),
            )
            for name, row in rows
        ),
    )


def _print_events(events: "pl.DataFrame") -> None:
    print_table(
        "Events, under usual care",
        ["event", "targets", "happened", "chance", "Brier", "constant", "AUROC"],
        (
            (
                f"  {row['subgroup']}" if row.get("subgroup") else row["event"],
                row["targets"],
                Figure(f"{row['observed']:.1%}"),
                percent(row["chance"]),
                *(Figure(f"{row[name]:.4f}") for name in ("brier", "constant_brier")),
                row["auroc"],
            )
            for row in events.to_dicts()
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
