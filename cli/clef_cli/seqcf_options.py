"""The options that the commands of `clef seqcf` share, and the writing of their outputs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import polars as pl

Study = Annotated[
    str | None,
    typer.Option(
        metavar="F",
        help="A study file (TOML), a fitted study's folder, or a built-in study: "
        "longcovid, eicu or mimic. Default: the one that built the cohort, or else longcovid.",
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="F", help="A CSV or Parquet file to write.")]
Plot = Annotated[Path | None, typer.Option(metavar="F", help="Save a picture: PNG, SVG or PDF.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Repeated = list[str] | None


def check_outputs(table: Path | None, picture: Path | None, *inputs: object) -> None:
    from clef.outputs import check_output

    if table:
        check_output(table, inputs)
    if picture:
        from clef.plots.style import FIGURE_SUFFIXES

        check_output(picture, inputs, FIGURE_SUFFIXES)


def write(found: Any, table: "pl.DataFrame", out: Path | None, plot: Path | None = None) -> None:
    from clef.outputs import write_table

    if out:
        write_table(table, out)
    if plot:
        from clef.plots.style import save

        save(found.plot(), plot)
