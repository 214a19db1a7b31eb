"""`clef fates`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from clef.errors import ClefError
from clef_cli import question_options as shared
from clef_cli.console import Figure, percent, print_json, print_table, results

if TYPE_CHECKING:
    import polars as pl

    from clef.inference.ranking import Ranking

app = typer.Typer()
MOST_ROWS = 40


@app.command()
def fates(
    run: shared.RunFolder,
    cells: Annotated[Path, Argument(help="The cells, as .h5ad, with the last day's among them.")],
    fate: Annotated[
        str, Option(metavar="COLUMN", help="The column of obs that labels the last day's cells.")
    ],
    out: shared.Out,
    rank: Annotated[
        str | None,
        Option(metavar="FATE", help="Order factors by how far they move cells towards this fate."),
    ] = None,
    knock_out: Annotated[
        bool, Option("--knock-out", help="With --rank, hold each factor at 0, and not high.")
    ] = False,
    clones: Annotated[
        str | None,
        Option(metavar="NAME", help="Score the fates against these barcodes, of obs or obsm."),
    ] = None,
    give: shared.Give = None,
    withhold: shared.Withhold = None,
    scale: shared.Scale = None,
    hold: shared.Hold = None,
    plan: shared.Plan = None,
    seed: shared.Seed = 0,
    plot: shared.Plot = None,
    json: shared.Json = False,
) -> None:
    """Give each cell's chance of each fate, with or without edits, or rank factors for one."""
    import clef

    shared.check_outputs(out, plot, [run, cells], *[".h5ad"] * (rank is None))
    if rank and clones:
        raise ClefError("--clones scores each cell's fates. Leave out --rank.")
    edits = {"give": give, "withhold": withhold, "scale": scale, "hold": hold, "plans": plan}
    asked: dict[str, Any] = {name: given or () for name, given in edits.items()}
    asked |= {"fate": fate, "knock_out": knock_out, "seed": seed}
    loaded = clef.Run.load(run)
    if rank is not None:
        ranking = loaded.fates(cells, rank=rank, **asked)
        shared.write(ranking, out, plot)
        if json:
            rows = ranking.table.to_dicts()
            print_json({"ranking": rows, "control": ranking.control, "cautions": ranking.cautions})
        else:
            _print_ranking(ranking)
        return
    result = loaded.fates(cells, rank=None, **asked)
    tables = {"summary": result.summary} | (
        {"clones": result.against_clones(clones)} if clones else {}
    )
    shared.write(result, out, plot)
    if json:
        print_json({n: t.to_dicts() for n, t in tables.items()} | {"cautions": result.cautions})
        return
    _print_summary(result.summary)
    if clones:
        headings = ["day", "cells", "model", "squared error", "correlation", "likeliest fate right"]
        scores = (
            (f"{day:g}", *rest, percent(right)) for day, *rest, right in tables["clones"].rows()
        )
        print_table("Against each cell's relatives on the last day", headings, scores)


def _points(share: float | None) -> Figure | None:
    return None if share is None else Figure(f"{100 * share:+.1f}")


def _print_summary(summary: "pl.DataFrame") -> None:
    if "plan" not in summary:
        rows = summary.sort("chance", descending=True).head(MOST_ROWS)
        title = f"Mean chances of {rows['cells'][0]:,} cells before the last day"
        print_table(title, ["fate", "chance"], ((f, percent(c)) for f, _, c in rows.rows()))
        return
    for (plan,), rows in summary.group_by("plan", maintain_order=True):
        print_table(
            f"{plan}: mean chances of {rows['cells'][0]:,} cells before the last day",
            ["fate", "factual", "edited", "points", "95% from", "to", "verdict"],
            (
                (fate, percent(factual), percent(edited), *map(_points, change), verdict)
                for _, fate, _, factual, edited, *change, verdict in rows.sort(
                    "factual", descending=True
                )
                .head(MOST_ROWS)
                .rows()
            ),
        )


def _print_ranking(ranking: "Ranking") -> None:
    rows = ranking.table.filter(~ranking.table["is_control"]).drop_nulls("difference")
    print_table(
        f"Change in the chance of {ranking.fate}",
        ["edit", "points", "95% from", "to", "basis", "verdict"],
        (
            (edit, *map(_points, change), basis, verdict)
            for _, *change, verdict, basis, edit, _, _ in rows.head(MOST_ROWS).rows()
        ),
    )
    if ranking.control is not None:
        results.print(
            f"{ranking.table['is_control'].sum()} unrelated factors change it by up to "
            f"{100 * ranking.control:.1f} points. The table lists all {ranking.table.height:,}."
        )
