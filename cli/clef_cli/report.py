"""`clef report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clef_cli.console import notes
from clef_cli.evaluate import OtherData

app = typer.Typer()


@app.command()
def report(
    out: Annotated[Path, Option(help="The page to write: .html.")],
    run: Annotated[
        Path | None, Argument(help="A run or a fitted study.", show_default="the newest in runs/")
    ] = None,
    split: Annotated[
        str | None, Option(help="train, val or test.", show_default="test, or else val")
    ] = None,
    data: OtherData = None,
) -> None:
    """Write one self-contained page of scores, effects and examples."""
    from clef.report.folders import write_report

    write_report(run, out, split, data)
    notes.print(f"Wrote {out}")
