"""`clef seqcf`: audit, cascades, and counterfactuals that respect time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer(
    help="Audit a cohort, find cascades, and ask what if, respecting time.", no_args_is_help=True
)

Cohort = Annotated[Path, typer.Argument(metavar="COHORT", help="A table with one row a patient.")]
Fitted = Annotated[Path, typer.Argument(metavar="STUDY_DIR", help="A folder from `seqcf fit`.")]
Patients = Annotated[
    Path | None, typer.Argument(metavar="COHORT", help="Without it, the study's own cohort.")
]
Study = Annotated[
    str | None,
    typer.Option(
        metavar="F",
        help="A TOML file, a fitted study, or longcovid (the default), eicu or mimic.",
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="F", help="A CSV or Parquet file to write.")]
Plot = Annotated[Path | None, typer.Option(metavar="F", help="Save a picture: PNG, SVG or PDF.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Repeated = list[str] | None


@app.command()
def study(
    name: Annotated[str, typer.Argument(help="longcovid, eicu or mimic.")] = "longcovid",
) -> None:
    """Print a built-in study file, to start your own from."""
    from clef.seqcf import study_text

    print(study_text(name), end="")


@app.command()
def build(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE", help="Coded events, or a folder of tables, eICU, MIMIC-IV or MEDS."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="F", help="The cohort.")] = Path("cohort.parquet"),
    study: Study = None,
    subjects: Annotated[
        Path | None, typer.Option(metavar="F", help="Covariates, one row a subject.")
    ] = None,
    lab: Annotated[
        Repeated, typer.Option(metavar="NAME", help="An eICU or MIMIC-IV lab beyond the panel.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn dated, coded events into a cohort of History, Past and Last."""
    from clef.outputs import check_output, write_table
    from clef_cli import seqcf_views as show
    from clef_recipes.coded_events import build_cohort, located, table_files

    # Which files of a hospital database are read is its recipe's affair, so all are protected.
    tables = table_files(found := located(source)).values() or found.rglob("*")
    check_output(out, [*tables, subjects])
    built = build_cohort(source, study, subjects, tuple(lab or ()))
    write_table(built.cohort, out)
    show.result(built, show.build, as_json, out)


@app.command()
def audit(
    cohort: Cohort,
    study: Study = None,
    counterfactuals: Annotated[
        Path | None, typer.Option(metavar="F", help="Check these rows, from any tool, instead.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="F", help="Write each patient's violations.")
    ] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Count the patients whom a naive counterfactual would wrong."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    _check_outputs(out, plot, cohort, counterfactuals, study)
    if counterfactuals:
        if plot:
            raise typer.BadParameter("--plot draws the cohort. Leave out --counterfactuals.")
        verdicts = seqcf.audit_counterfactuals(cohort, counterfactuals, study)
        _write(verdicts, verdicts.violations, out)
        show.result(verdicts, show.verdicts, as_json, out)
        return
    found = seqcf.audit(cohort, study)
    _write(found, found.patients, out, plot)
    show.result(found, show.audit, as_json, out, plot)


@app.command()
def cascade(
    cohort: Cohort,
    path: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="Such as N18_history,N17_last,outcome."),
    ] = None,
    study: Study = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many cascades to find.")] = 10,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Relative risks along a path to the outcome, and confounding by indication."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    _check_outputs(out, plot, cohort, study)
    found = seqcf.cascade(cohort, study, path=path, top=top)
    _write(found, found.steps, out, plot)
    show.result(found, show.cascades, as_json, out, plot)


@app.command()
def graph(
    cohort: Cohort,
    out: Annotated[
        Path | None, typer.Option(metavar="F", help="CSV, Parquet, GraphML, SVG, PNG or PDF.")
    ] = None,
    study: Study = None,
    gamma: Annotated[
        float | None, typer.Option(metavar="G", help="The relative risk that an edge must pass.")
    ] = None,
    two_sided: Annotated[
        bool, typer.Option("--two-sided", help="Learn protective edges too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Learn which features depend on which earlier ones."""
    from clef.outputs import check_output
    from clef.seqcf.models import dependency
    from clef_cli import seqcf_views as show

    if out:
        check_output(out, [cohort, study], dependency.GRAPH_SUFFIXES)
    found = dependency.graph(cohort, study, gamma=gamma, two_sided=two_sided or None)
    if out:
        found.save(out)
    show.result(found, show.graph, as_json, out)


@app.command()
def fit(
    cohort: Cohort,
    out: Annotated[Path, typer.Option(metavar="STUDY_DIR", help="The folder.")] = Path("study"),
    study: Study = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Picks the held-out patients.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Train the outcome model, the graph and the conditional models."""
    from clef.outputs import check_folder
    from clef.seqcf import fitting
    from clef.seqcf.cohort.study import KIND
    from clef_cli import seqcf_views as show

    check_folder(out, KIND, [cohort, study])
    fitted = fitting.fit(cohort, study, seed=seed)
    fitted.save(out)
    show.result(fitted, show.fitted, as_json, out)


@app.command()
def explain(
    fitted: Fitted,
    cohort: Patients = None,
    patient: Annotated[Repeated, typer.Option(metavar="ID", help="Without it, everyone.")] = None,
    out: Out = None,
    plans: Annotated[int, typer.Option(metavar="N", help="Plans for each patient.")] = 3,
    most_interventions: Annotated[int, typer.Option(metavar="N", help="In one plan.")] = 3,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Find each patient's best plausible plans: which interventions, and when."""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    _check_outputs(out, plot, fitted, cohort)
    found = seqcf.load(fitted).explain(
        cohort, patient or (), plans=plans, most_interventions=most_interventions
    )
    _write(found, found.table(), out, plot)
    show.result(found, show.explanation, as_json, out, plot)


@app.command()
def simulate(
    fitted: Fitted,
    cohort: Patients = None,
    give: Annotated[
        Repeated, typer.Option(metavar="CONCEPT[@PERIOD]", help="In History, unless named.")
    ] = None,
    withhold: Annotated[
        Repeated, typer.Option(metavar="CONCEPT[@PERIOD]", help="In every period, unless named.")
    ] = None,
    where: Annotated[
        Repeated, typer.Option(metavar="COLUMN=VALUE", help="Such as N18_history=1 or 'age>=65'.")
    ] = None,
    out: Out = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """What if all these patients had received it?"""
    from clef import seqcf
    from clef_cli import seqcf_views as show

    _check_outputs(out, plot, fitted, cohort)
    found = seqcf.load(fitted).simulate(
        cohort, give=give or (), withhold=withhold or (), where=where or ()
    )
    _write(found, found.table, out, plot)
    show.result(found, show.simulation, as_json, out, plot)


def _check_outputs(table: Path | None, picture: Path | None, *inputs: object) -> None:
    from clef.outputs import check_output

    if table:
        check_output(table, inputs)
    if picture:
        from clef.plots.style import FIGURE_SUFFIXES

        check_output(picture, inputs, FIGURE_SUFFIXES)


def _write(found: Any, table: "pl.DataFrame", out: Path | None, plot: Path | None = None) -> None:
    from clef.outputs import write_table

    if out:
        write_table(table, out)
    if plot:
        from clef.plots.style import save

        save(found.plot(), plot)
