"""`clef effects` and `clef codes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from clef.errors import ClefError, nearest
from clef_cli.console import labelled, notes, print_json, print_table, results, significant
from clef_cli.question_options import check_plot

if TYPE_CHECKING:
    from clef.effects.table import EffectTable

app = typer.Typer()
FEW_PAIRS, FEWEST_ROWS, MOST_ROWS = 4, 10, 30

Json = Annotated[bool, Option("--json", help="Print the whole table as one JSON document.")]


@app.command()
def effects(
    run: Annotated[
        Path | None,
        Argument(help="The folder of a fitted run.", show_default="the newest in runs/"),
    ] = None,
    code: Annotated[
        list[str] | None,
        Option("--code", metavar="CODE", help="Show only this code. Repeat it for more."),
    ] = None,
    variable: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Show only this variable. Repeat it for more."),
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(
            metavar="LAGS",
            help="Times since the dose: 6,24 (with timestamps 6h,3d).",
            show_default="up to five lags that the data covers",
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
    check_plot(plot, [run])
    found = clef.Run.load(run).effects(code or (), variable or (), ",".join(at) if at else None)
    if out:
        write_table(found.table, out)
        notes.print(f"Wrote {found.table.height:,} rows to {out}")
    if plot:
        from clef.plots.style import save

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
    """Not a code such as `drug//insulin`, nor a word that some other folder is named after."""
    from clef.outputs import kind_of

    path = Path(word[:200])
    return "//" not in word and (
        kind_of(path) is not None or (len(path.parts) > 1 and path.parent.is_dir())
    )


def _dose(dose: float | None, unit: str | None) -> str | None:
    return None if dose is None else f"{dose:g} {unit or ''}".strip()


def _print_effects(found: "EffectTable") -> None:
    """A few pairs of a code and a variable in full. Of more, the clearest, each at one lag."""
    from clef.effects.verdicts import DETECTED

    pairs = found.clearest
    is_short = pairs.height <= FEW_PAIRS or found.table.height == pairs.height <= FEWEST_ROWS
    count = min(max(int(pairs["verdict"].is_in(DETECTED).sum()), FEWEST_ROWS), MOST_ROWS)
    shown = found.table if is_short else pairs.head(count)
    remarks = shown["note"].drop_nulls().unique(maintain_order=True).to_list()

    def cells(row: dict[str, Any], figures: list[str]) -> list[object]:
        mark = f" [{remarks.index(row['note']) + 1}]" if row["note"] else ""
        numbers = (significant(row[name]) for name in figures)
        return [significant(row["at"], 4), row["treated"], *numbers, row["verdict"] + mark]

    if is_short:
        for (code, variable), rows in shown.group_by("code", "variable", maintain_order=True):
            dose, overlap = _dose(rows["dose"][0], rows["unit"][0]), rows["overlap"][0]
            outcome = labelled(variable, rows["variable_unit"][0])
            print_table(
                f"{code}{f', {dose},' if dose else ''} on {outcome}"
                + ("" if overlap is None else f" (overlap {overlap:.2f})"),
                ["at", "treated", "crude", "estimate", "95% from", "to", "E-value", "verdict"],
                (
                    cells(row, ["crude", "estimate", "lower", "upper", "e_value"])
                    for row in rows.iter_rows(named=True)
                ),
            )
    else:
        print_table(
            "One usual dose: the clearest effects, each at one lag",
            ["effect", "at", "treated", "estimate", "95% from", "to", "verdict"],
            (
                [
                    f"{row['code']} on {labelled(row['variable'], row['variable_unit'])}",
                    *cells(row, ["estimate", "lower", "upper"]),
                ]
                for row in shown.iter_rows(named=True)
            ),
        )
    for number, note in enumerate(remarks, 1):
        results.print(f"[{number}] {note[0].upper()}{note[1:]}.")
    if not is_short:
        controlled = " The false discovery rate is 5% at most." * found.controls_false_discoveries
        results.print(f"{found.tally}{controlled} --out writes them all, with their diagnostics.")
