"""`clef effects` and `clef codes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from clef.errors import ClefError, nearest
from clef_cli.console import notes, print_json, print_table, results, significant

if TYPE_CHECKING:
    from clef.effects.evidence import EffectTable

app = typer.Typer()
MOST_ROWS = 30

Json = Annotated[bool, Option("--json", help="Print the whole table as one JSON document.")]


@app.command()
def effects(
    run: Annotated[Path | None, Argument(help="A run.", show_default="the newest in runs/")] = None,
    code: Annotated[
        list[str] | None, Option("--code", metavar="CODE", help="Only these codes.")
    ] = None,
    variable: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only these variables.")
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(
            metavar="LAGS",
            help="Times since the dose: 6,24 (with timestamps 6h,3d).",
            show_default="a few that the data has",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Also write the table: .csv, .tsv or .parquet.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Also save a forest plot and curves: .png, .svg or .pdf.")
    ] = None,
    json: Json = False,
) -> None:
    """Say which treatments move which variables, by how much, and on what evidence."""
    import clef
    from clef.outputs import TABLE_SUFFIXES, check_output, write_table

    if out:
        check_output(out, [run], TABLE_SUFFIXES)
    if plot:
        check_output(plot, [run], (".png", ".svg", ".pdf"))
    found = clef.Run.load(run).effects(code or (), variable or (), ",".join(at) if at else None)
    if out:
        write_table(found.table, out)
        notes.print(f"Wrote {found.table.height:,} rows to {out}")
    if plot:
        from clef.report.style import save

        save(found.plot(), plot)
    if json:
        print_json({"effects": found.table.to_dicts(), "cautions": found.cautions})
    else:
        _print_effects(found)


@app.command()
def codes(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[RUN] [WORD]...",
            help="A run, by default the newest in runs/. Then parts of names, brands or "
            "abbreviations.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Find a code by name, brand or abbreviation, with its recipients and usual dose."""
    import clef

    words = list(words or ())
    run = clef.Run.load(words.pop(0) if words and _is_a_path(words[0]) else None)
    found = run.find_codes(*words)
    if json:
        print_json({"codes": found.to_dicts()})
    elif run.codes.is_empty():
        raise ClefError(f"{run.path} was trained with no conditions, so it has no codes.")
    elif found.is_empty():
        near = nearest(words[0], run.codes["code"])
        results.print(f"No code matches {' or '.join(map(repr, words))}. The nearest are {near}.")
    else:
        rows = (
            (code, None if text in code else text, count, _dose(dose, unit))
            for code, text, count, dose, unit in found.head(MOST_ROWS).rows()
        )
        shown = f"The commonest {MOST_ROWS} of " * (found.height > MOST_ROWS)
        title = f"{shown}{found.height:,} code{'s' * (found.height > 1)}"
        print_table(title, ["code", "description", "recipients", "usual dose"], rows)


def _is_a_path(word: str) -> bool:
    """A code's namespace ends in two slashes, and a folder may be named like a drug."""
    from clef.outputs import kind_of

    path = Path(word[:200])
    return "//" not in word and (
        kind_of(path) is not None or (len(path.parts) > 1 and path.parent.is_dir())
    )


def _dose(dose: float | None, unit: str | None) -> str | None:
    return None if dose is None else f"{dose:g} {unit or ''}".strip()


def _print_effects(found: "EffectTable") -> None:
    """Everything where it fits. Otherwise each code and variable once, at its clearest lag."""
    from clef.effects.verdicts import DETECTED

    table, is_short = found.table, found.table.height <= MOST_ROWS
    shown = table if is_short else found.clearest.head(MOST_ROWS)
    if not is_short and shown["verdict"][0] in DETECTED:
        shown = shown.filter(shown["verdict"].is_in(DETECTED))
    remarks = {
        note: "*" * (n + 1)
        for n, note in enumerate(shown["note"].drop_nulls().unique(maintain_order=True))
    }
    for (code, dose, unit), rows in shown.group_by("code", "dose", "unit", maintain_order=True):
        print_table(
            code + ("" if dose is None else f", one dose of {_dose(dose, unit)}"),
            [
                "variable",
                "at",
                "treated",
                "crude",
                "estimate",
                "95% interval",
                "verdict",
                "overlap",
                "E-value",
            ],
            (
                [
                    row["variable"],
                    f"{row['at']:g}",
                    row["treated"],
                    *(significant(row[name]) for name in ("crude", "estimate")),
                    None
                    if row["lower"] is None
                    else f"{significant(row['lower'])} to {significant(row['upper'])}",
                    row["verdict"] + remarks.get(row["note"], ""),
                    *(significant(row[name], 2) for name in ("overlap", "e_value")),
                ]
                for row in rows.iter_rows(named=True)
            ),
        )
    for note, mark in remarks.items():
        results.print(f"{mark} {note[0].upper()}{note[1:]}.")
    if not is_short:
        counts = found.clearest["verdict"].value_counts(sort=True).rows()
        results.print(
            f"Of {found.clearest.height:,} pairs of a code and a variable: "
            + ", ".join(f"{count:,} {verdict}" for verdict, count in counts)
            + ". The clearest are shown, each at one lag; --out writes them all."
        )
    if found.controls_false_discoveries:
        results.print("Verdicts hold false discoveries to 5% over the whole table.")
