"""Printing. Results go to standard output; notes and progress go to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


class _Literal(Console):
    """Prints a user's code or id as typed: no markup, and no escape for the terminal to obey."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


results, notes = _Literal(), _Literal(stderr=True, soft_wrap=True)


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def print_json(document: Any) -> None:
    """JSON has no NaN or infinity, so they become null."""
    finite = json.loads(json.dumps(document, default=str), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    # No borders, so that nine columns fit a terminal of 80.
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        numeric = any(isinstance(row[index], int | float | Figure) for row in rows)
        table.add_column(column, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    results.print(title, style="bold")
    results.print(table)
    results.print()


class Figure(str):
    """A number that is already written out."""


def significant(number: float | None, digits: int = 3) -> Figure | None:
    """Short, and never with an exponent for a number over 1."""
    if number is None:
        return None
    return Figure(f"{number:,.0f}" if abs(number) >= 10**digits - 0.5 else f"{number:.{digits}g}")


def percent(share: float | None) -> Figure | None:
    """No forecast is certain, so a chance never reads 0% or 100%."""
    if share is None:
        return None
    return Figure("<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}")


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:,.3f}"
    return "-" if value is None else str(value)


def labelled(variable: str, unit: str | None) -> str:
    return f"{variable} ({unit})" if unit else variable


def print_units(variables: Iterable[str], units: Mapping[str, str]) -> None:
    """Below a table, which has no room for them."""
    if known := [labelled(name, units[name]) for name in variables if name in units]:
        results.print(printable(f"Units: {', '.join(known)}\n"))
