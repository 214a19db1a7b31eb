"""`clef predict` and `clef edit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from clef.errors import ClefError
from clef_cli.console import notes, print_json, print_table, print_units, significant

if TYPE_CHECKING:
    from clef.inference.results import Edited, Prediction

app = typer.Typer()
MOST_ROWS = 30
_DIGITS = {"factual": 4, "edited": 4, "difference": 3, "lower": 3, "upper": 3}

RunFolder = Annotated[Path, Argument(help="The folder of a fitted run.")]
Events = Annotated[Path, Argument(help="The subjects' measurements, or cells as .h5ad.")]
At = Annotated[
    list[str],
    Option(
        metavar="QUERIES",
        help="A table of subject_id and time, or times for every subject: 24,48 or +6,+24 "
        "(with timestamps +6h,+3d).",
    ),
]
Conditions = Annotated[
    Path | None, Option(help="The subjects' conditions, such as drugs, both past and planned.")
]
Subjects = Annotated[Path | None, Option(help="The subjects' static features, such as age.")]
Codes = Annotated[
    Path | None,
    Option(help="Codes unseen in training: FASTA, or a table of code and description or vector."),
]
Out = Annotated[Path, Option(help="The table to write: .csv, .tsv, .parquet or .h5ad.")]
Plot = Annotated[Path | None, Option(help="Also save a picture: .png, .svg or .pdf.")]


@app.command()
def predict(
    run: RunFolder,
    events: Annotated[
        Path, Argument(help="The subjects' measurements, cells as .h5ad, or a prepared dataset.")
    ],
    at: At,
    out: Out,
    conditions: Conditions = None,
    subjects: Subjects = None,
    codes: Codes = None,
    plot: Plot = None,
) -> None:
    """Forecast every variable at the queries, with 90% intervals."""
    import clef
    from clef.outputs import kind_of

    _check_outputs(out, plot, [run, events, conditions, subjects, codes, *at])
    loaded = clef.Run.load(run).with_codes(codes)
    if kind_of(events) != "dataset":
        result = loaded.predict(events, _queries(at), conditions=conditions, subjects=subjects)
        _write(result, out, plot)
    elif conditions or subjects or plot:
        raise ClefError(
            f"{events} is a dataset, which holds its own conditions and subjects and is not "
            "plotted. Leave out --conditions, --subjects and --plot."
        )
    else:
        notes.print(f"Wrote {loaded.predict_dataset(events, _queries(at), out):,} rows to {out}")


@app.command()
def edit(
    run: RunFolder,
    events: Events,
    at: At,
    out: Out,
    conditions: Conditions = None,
    subjects: Subjects = None,
    codes: Codes = None,
    give: Annotated[
        list[str] | None,
        Option(
            metavar="CODE@TIME[=DOSE]", help="Give a code. A dose may have a unit, as in =40mEq."
        ),
    ] = None,
    withhold: Annotated[
        list[str] | None,
        Option(metavar="CODE[@TIME]", help="Remove a code's doses from that time on."),
    ] = None,
    scale: Annotated[
        list[str] | None,
        Option(
            metavar="VARIABLE[@TIME]=FACTOR",
            help="Multiply the variable's concept, which is its forecast over its last value.",
        ),
    ] = None,
    plan: Annotated[
        list[str] | None,
        Option(
            metavar="EDITS",
            help="One of several plans to compare: 'give insulin@+0; withhold dextrose'.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="VARIABLE", help="Let the edits change only this variable. Repeat it for more."
        ),
    ] = None,
    rollout: Annotated[
        bool,
        Option(
            "--rollout",
            help="Forecast query by query, each forecast becoming history for the next.",
        ),
    ] = False,
    plot: Plot = None,
    json: Annotated[bool, Option("--json", help="Print the summary as one JSON document.")] = False,
) -> None:
    """Ask what if: forecast with and without a treatment, or with a scaled concept."""
    import clef

    _check_outputs(out, plot, [run, events, conditions, subjects, codes, *at])
    result = (
        clef.Run.load(run)
        .with_codes(codes)
        .edit(
            events,
            _queries(at),
            conditions=conditions,
            subjects=subjects,
            give=give or (),
            withhold=withhold or (),
            scale=scale or (),
            plans=plan or (),
            only=only or (),
            rollout=rollout,
        )
    )
    _write(result, out, plot)
    if json:
        print_json({"summary": result.summary.to_dicts(), "cautions": result.cautions})
    else:
        _print_summary(result)


def _queries(at: list[str]) -> str:
    return ",".join(at)


def _check_outputs(out: Path, plot: Path | None, inputs: list[object]) -> None:
    from clef.outputs import TABLE_SUFFIXES, check_output

    check_output(out, inputs, (*TABLE_SUFFIXES, ".h5ad"))
    if plot:
        check_output(plot, inputs, (".png", ".svg", ".pdf"))


def _write(result: "Prediction | Edited", out: Path, plot: Path | None) -> None:
    from clef.cells.annotated import write_anndata
    from clef.outputs import write_table

    if out.suffix.lower() == ".h5ad":
        write_anndata(written := result.to_anndata(), out)
    else:
        write_table(written := result.table, out)
    notes.print(f"Wrote {len(written):,} rows to {out}")
    if plot:
        from clef.plots.style import save

        save(result.plot_paths() if result.request.cells else result.plot(), plot)


def _print_summary(result: "Edited") -> None:
    from clef.effects.verdicts import DETECTED, Verdict

    count = len(result.request.ids)
    who = f"subject {result.request.ids[0]}" if count == 1 else f"means of {count:,} subjects"
    for (plan,), rows in result.summary.group_by("plan", maintain_order=True):
        room = max(MOST_ROWS // len(result.arms) // rows["at"].n_unique(), 1)
        is_ranked = rows["verdict"].is_in([*DETECTED, Verdict.GUESS]).any()
        print_table(
            f"{plan}: {who}" + (", most affected first" if is_ranked else ""),
            ["variable", "at", "factual", "edited", "difference", "95% from", "to", "verdict"],
            (
                [
                    name,
                    row["at"],
                    *(significant(row[f], n) for f, n in _DIGITS.items()),
                    row["verdict"],
                ]
                for name in result.most_affected[:room]
                for row in rows.filter(variable=name).head(MOST_ROWS).iter_rows(named=True)
            ),
        )
        print_units(result.most_affected[:room], result.request.schema.units)
