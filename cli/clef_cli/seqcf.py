"""`clef seqcf`: sequential counterfactuals for a cohort."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from clef_cli.seqcf_events import event_commands
from clef_cli.seqcf_options import AsJson, Out, Plot, Repeated, Study, check_outputs, write


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        build, trial = event_commands()
        self.commands = {"study": self.commands["study"], "build": build, **self.commands}
        self.commands["trial"] = trial


app = typer.Typer(
    cls=_Commands,
    help="Build and audit a cohort, and estimate what earlier treatment would have changed.",
    no_args_is_help=True,
)

Cohort = Annotated[Path, typer.Argument(metavar="COHORT", help="A table with one row per patient.")]
Fitted = Annotated[
    Path, typer.Argument(metavar="STUDY_DIR", help="A folder written by `clef seqcf fit`.")
]
Patients = Annotated[
    Path | None,
    typer.Argument(metavar="COHORT", help="The patients. Default: the cohort that was fitted."),
]


@app.command()
def study(
    name: Annotated[
        str, typer.Argument(help="The built-in study: longcovid, eicu or mimic.")
    ] = "longcovid",
) -> None:
    """Print a built-in study file, to start your own from."""
    from clef.seqcf import study_text

    print(study_text(name), end="")


@app.command()
def audit(
    cohort: Cohort,
    study: Study = None,
    counterfactuals: Annotated[
        Path | None,
        typer.Option(
            metavar="F", help="Check these counterfactuals, from any tool, against the cohort."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="F", help="Write each patient's violations.")
    ] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Count the patients for whom a naive counterfactual is implausible."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    check_outputs(out, plot, cohort, counterfactuals, study)
    if counterfactuals:
        if plot:
            raise typer.BadParameter("--plot draws the cohort. Leave out --counterfactuals.")
        verdicts = seqcf.audit_counterfactuals(cohort, counterfactuals, study)
        write(verdicts, verdicts.violations, out)
        show.result(verdicts, show.verdicts, as_json, out)
        return
    found = seqcf.audit(cohort, study)
    write(found, found.patients, out, plot)
    show.result(found, show.audit, as_json, out, plot)


@app.command()
def cascade(
    cohort: Cohort,
    path: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="Measure this chain of columns, such as N18_history,N17_last,outcome.",
        ),
    ] = None,
    study: Study = None,
    top: Annotated[
        int, typer.Option(metavar="N", help="How many cascades to find when no --path is given.")
    ] = 10,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Find chains of risk that lead to the outcome, and show confounding by indication."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    check_outputs(out, plot, cohort, study)
    found = seqcf.cascade(cohort, study, path=path, top=top)
    write(found, found.steps, out, plot)
    show.result(found, show.cascades, as_json, out, plot)


@app.command()
def graph(
    cohort: Cohort,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="Write the edges (CSV, Parquet, GraphML) or a picture (SVG, PNG, PDF).",
        ),
    ] = None,
    study: Study = None,
    gamma: Annotated[
        float | None,
        typer.Option(
            metavar="G",
            help="The relative risk that a learned edge must exceed. Default: the study's.",
        ),
    ] = None,
    two_sided: Annotated[
        bool,
        typer.Option(
            "--two-sided", help="Also learn protective edges, with a relative risk below 1/gamma."
        ),
    ] = False,
    feature: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep only the edges of this feature.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Learn which features depend on which earlier ones."""
    from clef import seqcf
    from clef.outputs import check_output
    from clef.seqcf.models.graph import GRAPH_SUFFIXES
    from clef_cli import seqcf_views as show

    if out:
        check_output(out, [cohort, study], GRAPH_SUFFIXES)
    found = seqcf.graph(cohort, study, gamma=gamma, two_sided=two_sided or None)
    if feature:
        found = found.around(feature)
    if out:
        found.save(out)
    show.result(found, show.graph, as_json, out)


@app.command()
def fit(
    cohort: Cohort,
    out: Annotated[Path, typer.Option(metavar="STUDY_DIR", help="The folder to write.")] = Path(
        "study"
    ),
    study: Study = None,
    seed: Annotated[
        int,
        typer.Option(
            metavar="S", help="Random seed, for the held-out patients and the outcome model."
        ),
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Train the outcome model, the graph and a model of each changeable feature."""
    from clef import seqcf
    from clef.outputs import check_folder
    from clef.seqcf.cohort.study import KIND
    from clef_cli import seqcf_views as show

    check_folder(out, KIND, [cohort, study])
    fitted = seqcf.fit(cohort, study, seed=seed)
    fitted.save(out)
    show.result(fitted, show.fitted, as_json, out)


@app.command()
def explain(
    fitted: Fitted,
    cohort: Patients = None,
    patient: Annotated[
        Repeated, typer.Option(metavar="ID", help="Explain only this patient. Default: everyone.")
    ] = None,
    out: Out = None,
    plans: Annotated[
        int, typer.Option(metavar="N", help="The most plans to give for each patient.")
    ] = 3,
    most_interventions: Annotated[
        int, typer.Option(metavar="N", help="The most interventions in one plan.")
    ] = 3,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Find each patient's best plausible plans: which interventions, and when."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    check_outputs(out, plot, fitted, cohort)
    found = seqcf.load(fitted).explain(
        cohort, patient or (), plans=plans, most_interventions=most_interventions
    )
    write(found, found.table(), out, plot)
    show.result(found, show.explanation, as_json, out, plot)


@app.command()
def simulate(
    fitted: Fitted,
    cohort: Patients = None,
    give: Annotated[
        Repeated,
        typer.Option(
            metavar="CONCEPT[@PERIOD]",
            help="Give this intervention, in History unless @PERIOD is added.",
        ),
    ] = None,
    withhold: Annotated[
        Repeated,
        typer.Option(
            metavar="CONCEPT[@PERIOD]",
            help="Withhold this intervention, in every period unless @PERIOD is added.",
        ),
    ] = None,
    where: Annotated[
        Repeated,
        typer.Option(
            metavar="COLUMN=VALUE",
            help="Use only the patients who match, such as N18_history=1 or 'age>=65'.",
        ),
    ] = None,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what would change if an intervention were given to, or withheld from, everyone."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    check_outputs(out, plot, fitted, cohort)
    found = seqcf.load(fitted).simulate(
        cohort, give=give or (), withhold=withhold or (), where=where or ()
    )
    write(found, found.with_evidence(), out, plot)
    show.result(found, show.simulation, as_json, out, plot)
