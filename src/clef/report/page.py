"""One self-contained HTML file from headings, paragraphs, tables and figures.

All text is escaped. The page runs no script and fetches nothing.
"""

import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from clef.outputs import check_output, replacing_file
from clef.plots.style import to_svg

PAGE_SUFFIXES = (".html", ".htm")

_TEMPLATES = Environment(
    loader=PackageLoader("clef.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Page:
    """Blocks appear in the order they are added. Each method returns the page, for chaining.

    `wording` rewrites the text of tables and lists.
    """

    def __init__(self, title: str, subtitle: str = "", wording: Callable[[str], str] = str) -> None:
        self.title = title
        self.subtitle = subtitle
        self._wording = wording
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> Self:
        """Open a section, which the list of contents links to."""
        return self._add("heading", text=text, anchor=f"section-{len(self._blocks)}")

    def subheading(self, text: str) -> Self:
        return self._add("subheading", text=text)

    def paragraph(self, text: str) -> Self:
        return self._add("paragraph", text=text)

    def note(self, text: str) -> Self:
        """A caveat, set apart so that it is not missed."""
        return self._add("note", text=text)

    def bullets(self, lines: Iterable[str]) -> Self:
        return self._add("bullets", lines=list(map(self._wording, lines)))

    def highlights(self, values: Mapping[str, object]) -> Self:
        """A row of headline values, each with its label."""
        return self._add("highlights", cards=[(k, _cell(v)) for k, v in values.items()])

    def table(self, frame: pl.DataFrame, caption: str = "", most_rows: int = 500) -> Self:
        """A longer table is cut at `most_rows`, and says so."""
        shown = frame.head(most_rows).cast(
            {name: pl.String for name in frame.columns if name.endswith("_id")}
        )
        return self._add(
            "table",
            caption=caption,
            columns=shown.columns,
            numeric=[dtype.is_numeric() for dtype in shown.dtypes],
            rows=[[self._wording(_cell(value)) for value in row] for row in shown.iter_rows()],
            total=frame.height,
        )

    def figure(self, figure: Figure, caption: str = "") -> Self:
        # As an image, an SVG can neither run a script nor clash with another figure's ids.
        return self._add("figure", svg=b64encode(to_svg(figure).encode()).decode(), caption=caption)

    def html(self) -> str:
        template = _TEMPLATES.get_template("page.html")
        return template.render(title=self.title, subtitle=self.subtitle, blocks=self._blocks)

    def fragment(self) -> str:
        """The blocks alone, for another page to hold."""
        return _TEMPLATES.get_template("blocks.html").render(blocks=self._blocks)

    def write(self, path: str | Path) -> None:
        with replacing_file(check_output(path, suffixes=PAGE_SUFFIXES)) as scratch:
            scratch.write_text(self.html(), encoding="utf-8")

    def _add(self, kind: str, **content: Any) -> Self:
        self._blocks.append({"kind": kind, **content})
        return self


def _cell(value: object) -> str:
    match value:
        case None:
            return "\N{EN DASH}"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if math.isnan(value):
            return _cell(None)
        case float():
            return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".removesuffix(".")
        case list():
            return ", ".join(map(_cell, value))
    return str(value)
