"""`clef dose`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from clef_cli import question_options as shared
from clef_cli.console import percent, print_json, print_table

if TYPE_CHECKING:
    from clef.inference.dose_finding import DoseChoice

app = typer.Typer()
MOST_QUERIES = 6


@app.command()
def dose(
    run: shared.RunFolder,
    events: shared.Events,
    code: Annotated[str, Option("--code", metavar="CODE", help="The treatment to give now.")],
    target: Annotated[
        str,
        Option(metavar="VARIABLE=LOW..HIGH", help="The range to reach, such as potassium=4..5."),
    ],
    at: shared.At,
    out: Annotated[Path, Option(help="The table to write: .csv, .tsv or .parquet.")],
    conditions: shared.Conditions = None,
    subjects: shared.Subjects = None,
    plot: shared.Plot = None,
    json: shared.Json = False,
) -> None:
    """Give each subject's chance of reaching a range at each dose, and the best dose."""
    import clef

    shared.check_outputs(out, plot, [run, events, conditions, subjects, *at])
    result = clef.Run.load(run).dose(
        events, ",".join(at), code=code, target=target, conditions=conditions, subjects=subjects
    )
    shared.write(result, out, plot)
    if json:
        tables = {"summary": result.summary, "best": result.best_doses}
        print_json({n: t.to_dicts() for n, t in tables.items()} | {"cautions": result.cautions})
    else:
        _print_summary(result)


def _print_summary(result: "DoseChoice") -> None:
    ids = result.request.ids
    who = f"subject {ids[0]}" if len(ids) == 1 else f"means of {len(ids):,} subjects"
    for rows in result.summary.partition_by("at")[:MOST_QUERIES]:
        print_table(
            f"{result.target.text} at {rows['at'][0]}: {who}",
            [result.code, "chance", "best" if len(ids) == 1 else "best for"],
            (
                (result.name_of(size), percent(chance), "best" * best if len(ids) == 1 else best)
                for size, chance, best in rows["dose", "chance", "best"].rows()
            ),
        )
