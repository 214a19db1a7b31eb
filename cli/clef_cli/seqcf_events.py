"""`clef seqcf build` and `trial`, which read dated and coded events."""

from functools import partial, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from clef_cli.registry_commands import Handler, LazyCommand, given, with_options
from clef_cli.seqcf_options import AsJson, Out, Plot, Repeated, Study, check_outputs, write

BUILD_HELP = "Build a cohort, with History, Past and Last periods, from dated and coded events."
TRIAL_HELP = "Emulate a trial: the outcome's risk if everyone started a treatment, or nobody did."

Source = Annotated[
    Path,
    typer.Argument(
        metavar="SOURCE",
        help="A table of coded events, or a folder of tables, eICU, MIMIC-IV, OMOP or MEDS.",
    ),
]
Conditions = Annotated[
    Path | None, typer.Option(metavar="F", help="A further table of coded events.")
]
Subjects = Annotated[
    Path | None, typer.Option(metavar="F", help="Baseline covariates, one row per subject.")
]
Labs = Annotated[
    Repeated,
    typer.Option(metavar="NAME", help="Add an eICU or MIMIC-IV lab test to the routine panel."),
]


def event_commands() -> list[LazyCommand]:
    """They take options from `prepare table`, which is imported only when those are needed."""
    return [
        LazyCommand(command.__name__, summary, partial(_with_column_options, command))
        for command, summary in ((build, BUILD_HELP), (trial, TRIAL_HELP))
    ]


def _with_column_options(command: Handler, _name: str) -> Handler:
    from clef_recipes.sources.table import recipe

    def column_options() -> None:
        """Stands for the options of `prepare table` that name columns."""

    @wraps(command)
    def handler(**options: Any) -> None:  # a copy, because `with_options` changes its signature
        command(**options)

    parameters = signature(recipe, eval_str=True).parameters.values()
    named = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
    column_options.__signature__ = Signature(named)  # type: ignore[attr-defined]
    return with_options(handler, column_options, after="lab")


def build(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="F", help="The cohort file to write.")] = Path(
        "cohort.parquet"
    ),
    study: Study = None,
    conditions: Conditions = None,
    subjects: Subjects = None,
    lab: Labs = None,
    as_json: AsJson = False,
    **columns: Any,
) -> None:
    from clef_cli import seqcf_views as show
    from clef_recipes.coded_events import build_cohort, source_files

    check_outputs(out, None, *source_files(source), conditions, subjects)
    built = build_cohort(source, study, subjects, tuple(lab or ()), conditions, **given(columns))
    built.save(out)
    show.result(built, show.build, as_json, out)


def trial(
    source: Source,
    treat: Annotated[
        str, typer.Option(metavar="CONCEPT", help="A concept of the study, or the start of a code.")
    ],
    grace: Annotated[
        float,
        typer.Option(
            metavar="DAYS",
            help="How long after the index event the treatment may start. 0 is at the index time.",
        ),
    ],
    horizon: Annotated[float, typer.Option(metavar="DAYS", help="How long patients are followed.")],
    study: Study = None,
    where: Annotated[
        Repeated,
        typer.Option(
            metavar="COLUMN=VALUE",
            help="Enrol only the patients who match, such as N18_history=1 or 'age>=65'.",
        ),
    ] = None,
    out: Out = None,
    plot: Plot = None,
    report: Annotated[
        Path | None, typer.Option(metavar="F", help="Write the trial as a page: .html.")
    ] = None,
    add_to: Annotated[
        Path | None,
        typer.Option(
            metavar="STUDY_DIR", help="Keep the result in a fitted study, for its report."
        ),
    ] = None,
    conditions: Conditions = None,
    subjects: Subjects = None,
    lab: Labs = None,
    as_json: AsJson = False,
    **columns: Any,
) -> None:
    from clef import seqcf
    from clef.outputs import check_output
    from clef_cli import seqcf_views as show
    from clef_recipes.coded_events import emulate_trial, source_files

    inputs = [*source_files(source), conditions, subjects, study]
    check_outputs(out, plot, *inputs)
    if report:
        from clef.report.page import PAGE_SUFFIXES
        from clef.report.study import trial_report

        check_output(report, inputs, PAGE_SUFFIXES)
    fitted = seqcf.load(add_to) if add_to else None
    found = emulate_trial(
        *(source, study or add_to, subjects, tuple(lab or ()), conditions),
        treat=treat,
        grace=grace,
        horizon=horizon,
        where=where or (),
        **given(columns),
    )
    write(found, found.table, out, plot)
    if report:
        trial_report(found, report)
    if fitted and add_to:
        fitted.with_trial(found).save(add_to)
    show.result(found, show.trial, as_json, out, plot, report, add_to)
