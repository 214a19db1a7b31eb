"""The options that `clef predict`, `risk`, `edit`, `dose` and `fates` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from clef_cli.console import notes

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
Give = Annotated[
    list[str] | None,
    Option(metavar="CODE[@TIME][=DOSE]", help="Give a code. A dose may have a unit, as in =40mEq."),
]
Withhold = Annotated[
    list[str] | None,
    Option(metavar="CODE[@TIME]", help="Remove a code's doses from that time on."),
]
Scale = Annotated[
    list[str] | None,
    Option(
        metavar="VARIABLE[@TIME]=FACTOR",
        help="Multiply the variable's concept, which is its forecast over its last value.",
    ),
]
Hold = Annotated[
    list[str] | None,
    Option(
        metavar="VARIABLE[@TIME]=LEVEL",
        help="Keep a variable at a level while the others respond, as in Gata1=0 for a knock-out.",
    ),
]
Rule = Annotated[
    list[str] | None,
    Option(
        "--rule",
        metavar="RULE",
        help="A protocol, such as 'give insulin=2 when glucose>180 every 4'. Repeat it for more.",
    ),
]
Plan = Annotated[
    list[str] | None,
    Option(
        metavar="EDITS",
        help="One of several plans to compare: 'give insulin@+0; withhold dextrose', or a rule.",
    ),
]
Only = Annotated[
    list[str] | None,
    Option(metavar="VARIABLE", help="Let the edits change only this variable. Repeat it for more."),
]
Rollout = Annotated[
    bool,
    Option(
        "--rollout",
        help="Forecast query by query, feeding sampled values back as history.",
    ),
]
Seed = Annotated[int, Option(help="The random seed of whatever is sampled.")]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON document.")]


def check_outputs(out: Path, plot: Path | None, inputs: list[object], *suffixes: str) -> None:
    from clef.outputs import TABLE_SUFFIXES, check_output

    check_output(out, inputs, (*TABLE_SUFFIXES, *suffixes))
    check_plot(plot, inputs)


def check_plot(plot: Path | None, inputs: list[object]) -> None:
    if plot:
        from clef.outputs import check_output
        from clef.plots.style import FIGURE_SUFFIXES

        check_output(plot, inputs, FIGURE_SUFFIXES)


def write(result: Any, out: Path, plot: Path | None, draw: Callable[[], Any] | None = None) -> None:
    """A result's table or AnnData, and its usual picture unless there is another to `draw`."""
    from clef.cells.annotated import write_anndata
    from clef.outputs import write_table

    if out.suffix.lower() == ".h5ad":
        write_anndata(written := result.to_anndata(), out)
    else:
        write_table(written := result.table, out)
    notes.print(f"Wrote {len(written):,} rows to {out}")
    if plot:
        from clef.plots.style import save

        save((draw or result.plot)(), plot)
