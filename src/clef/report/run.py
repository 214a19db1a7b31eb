"""A fitted run on one page."""

from pathlib import Path

import polars as pl

from clef.datasets.dataset import Dataset
from clef.effects.verdicts import DETECTED
from clef.evaluation.evaluate import Evaluation, evaluate
from clef.inference import questions
from clef.inference.request import Request
from clef.options import Mode
from clef.outputs import check_output
from clef.plots.scores import plot_recovery
from clef.report.excerpt import Excerpt
from clef.report.page import PAGE_SUFFIXES, Page
from clef.report.run_methods import run_methods
from clef.training.trained import Trained

CAVEAT = (
    "These results are hypotheses from observational data. An effect is right only if everything "
    "that drove treatment was measured, so do not base anyone's care on it."
)
EXAMPLES = 3
_HEADINGS = {
    "relative_mae": "relative MAE",
    "lower": "95% from",
    "upper": "to",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "coverage": "90% coverage",
    "coverage_with_ties": "coverage, ties shared",
    "crps": "CRPS",
    "relative_crps": "relative CRPS",
    "no_change_rmse": "RMSE of no change",
    "e_value": "E-value",
    "variable_unit": "unit of the variable",
}


def run_report(
    trained: Trained, folder: Path, dataset: Dataset, split: str | None, out: str | Path
) -> None:
    """Write the page, for the test split unless one is named, or for val where there is none."""
    check_output(out, [folder, dataset.path], PAGE_SUFFIXES)
    split = split or ("test" if dataset.shards("test") else "val")
    scores, options = evaluate(trained, dataset, split), trained.options
    subtitle = (
        f"{options.mode.capitalize()} forecasts by the {options.encoder} encoder, scored on the "
        f"{split} split of {dataset.path.resolve().name}"
    )
    page = Page(folder.resolve().name, subtitle).note(CAVEAT)
    for caution in scores.cautions:
        page.note(caution)
    _accuracy(page, scores)
    _counterfactuals(page, scores)
    _effects(page, trained)
    sample = Excerpt.sample(dataset, split, EXAMPLES, trained.schema.variables)
    sample = sample.in_units(trained.schema.units)
    _examples(page, trained, sample, scores)
    page.heading("Methods").paragraph(run_methods(trained, dataset, scores))
    page.write(out)


def _accuracy(page: Page, scores: Evaluation) -> None:
    ours = scores.summary.row(0, named=True)
    page.highlights(
        {
            "Relative MAE": ours["relative_mae"],
            "Inside the 90% interval": f"{ours['coverage']:.1%}",
            "Subjects": scores.subjects,
            "Values scored": ours["targets"],
        }
    )
    source = "those steps alone" if scores.mode is Mode.DELAYED else "all the steps before it"
    page.heading("Accuracy").paragraph(
        f"Every value after a subject's first {scores.warmup} steps is forecast from {source}. "
        "Relative MAE is the error over that of carrying the last value forward, averaged over "
        "variables: 1 is no better than that. VAR is a vector autoregression."
    )
    columns = ["model", "relative_mae", "lower", "upper", "mae", "crps", "rmse", "r2", "coverage"]
    caption = "The 95% interval is from a bootstrap over subjects."
    models = scores.summary.select(columns)
    if scores.usual_care is not None:
        live = scores.usual_care.with_columns(model=pl.lit("clef, usual care")).select(columns)
        models = pl.concat([models.head(1), live, models.slice(1)])
        caption += " For usual care, Clef is not told of the treatment after its history."
    page.table(_headed(models), caption)
    page.figure(scores.plot(), "Error and calibration, by variable and by horizon.")
    variables = scores.variables.filter(model="clef").drop("model")
    if scores.units:
        variables.insert_column(
            1, pl.col("variable").replace_strict(scores.units, default=None).alias("unit")
        )
    page.subheading("By variable").table(_headed(variables), "In each variable's own units.")
    if scores.left_out:
        page.paragraph(
            f"{len(scores.left_out):,} variables have no value to score or never change, so "
            f"relative MAE leaves them out. Among them are {', '.join(scores.left_out[:10])}."
        )


def _counterfactuals(page: Page, scores: Evaluation) -> None:
    if (known := scores.counterfactuals) is None or scores.is_time_course:
        return
    page.heading("True counterfactuals")
    page.paragraph("This dataset records what each plan would have done, so edits can be scored.")
    if known.effects.height:
        page.figure(
            plot_recovery(known.effects),
            "Each point is a plan's mean effect. A perfect estimate lies on the line.",
        )
        moved = known.effects.filter(pl.col("true") != 0)
        page.table(moved, "Mean effects, where the true one is not 0.")
    page.table(_headed(known.errors), "A ratio below 1 beats forecasting no change.")


def _effects(page: Page, trained: Trained) -> None:
    page.heading("Which conditions move which variables")
    if trained.schema.vocabulary.table.is_empty():
        page.paragraph("This run was trained with no conditions.")
        return
    found = questions.effects(trained)
    for caution in found.cautions:
        page.note(caution)
    page.paragraph(
        "These are the verdicts of `clef effects`, on one usual dose for the average recipient. "
        f"{found.tally} "
        "The false discovery rate is controlled at 5%. "
        '"Not detected" does not mean that there is no effect.'
    )
    page.figure(found.plot(), "The clearest effects, and their curves with 95% bands.")
    page.figure(
        found.plot_verdicts(),
        "Each pair at its clearest lag. A dot means not detected, and a blank that the effect "
        "cannot be estimated.",
    )
    detected = found.clearest.filter(pl.col("verdict").is_in(DETECTED))
    if detected.height:
        shown = detected.drop("imbalance", "p_value", "q_value")
        page.table(_headed(shown), "Detected effects, the clearest first.", 40)
    else:
        page.paragraph("No effect is detected.")


def _examples(page: Page, trained: Trained, sample: Excerpt, scores: Evaluation) -> None:
    page.heading("Example subjects")
    page.paragraph(
        "Drawn at random, and forecast from the steps that they were scored from. These are "
        "individual records, so share this page as you would the data."
    )
    step = pl.col("time").rank("dense").over("subject_id")
    queries = sample.events.filter(step > scores.warmup).select("subject_id", "time").unique()
    if queries.is_empty():
        return
    known = sample.first_steps(scores.warmup) if scores.mode is Mode.DELAYED else sample
    request = Request.read(
        trained.schema, known.events, queries, sample.conditions, sample.subjects
    )
    prediction = questions.predict(trained, request)
    for subject in request.ids:
        figure = prediction.plot_subject(subject, outcomes=sample.events)
        page.figure(figure, f"Subject {subject}.")


def _headed(table: pl.DataFrame) -> pl.DataFrame:
    return table.rename(_HEADINGS, strict=False)
