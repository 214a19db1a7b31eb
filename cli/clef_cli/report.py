"""`clef report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clef.errors import ClefError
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
        str | None,
        Option(help="The split to score: train, val or test.", show_default="test, or else val"),
    ] = None,
    data: OtherData = None,
) -> None:
    """Write one self-contained page of scores, effects and examples."""
    import clef
    from clef.outputs import kind_of

    if not (run and kind_of(run) == "study"):
        clef.Run.load(run).report(out, split, data=data)
    elif split or data:
        raise ClefError(f"{run} is a study, which has no --split or --data. Leave them out.")
    else:
        from clef.report.study import study_report

        study_report(run, out)
    notes.print(f"Wrote {out}")
