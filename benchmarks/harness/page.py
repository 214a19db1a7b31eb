"""Writes the generated parts of docs/benchmarks.md: each lies between two comments that name it."""

import re
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

from harness import formats
from harness.rows import Lines, Results, Table

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"


def write(tables: dict[str, Table], results: Results, page: Path = PAGE) -> None:
    page.write_text(filled(page.read_text(), tables, results))
    for name, table in tables.items():
        if table.plot and (records := table.records(results)):
            from clef.plots.style import save

            save(table.plot(records), page.with_name("images") / f"bench-{name}.png")


def filled(text: str, tables: dict[str, Table], results: Results) -> str:
    parts = dict.fromkeys(tables, "Not measured.") | as_markdown(tables, results)
    parts["targets"] = formats.table(_targets(tables, results))
    parts["rows"] = formats.table(_rows(results))
    for name, part in parts.items():
        before, _, after = re.split(rf"<!-- /?{name} -->", text)
        text = f"{before}<!-- {name} -->\n\n{part}\n\n<!-- /{name} -->{after}"
    return text


def as_markdown(tables: dict[str, Table], results: Results) -> dict[str, str]:
    """Each table that these results fill."""
    lines = {name: table.lines(results) for name, table in tables.items()}
    return {name: formats.table(lines[name]) for name in tables if lines[name]}


def _targets(tables: dict[str, Table], results: Results) -> Lines:
    for table in tables.values():
        if table.target:
            judged = [line for line in table.lines(results) if line["Met"] != ""]
            met = sum(line["Met"] for line in judged)
            summary = f"{met} of {len(judged)}" if judged else "not measured"
            yield {
                "Work": table.target.work,
                "Target": table.target.goal,
                "Cases that meet it": summary if met == len(judged) else f"**{summary}**",
            }


def _rows(results: Results) -> Lines:
    """A line for each commit and machine that rows were measured on."""
    names = defaultdict(list)
    for name, result in results.items():
        names[itemgetter("date", "commit", "hardware", "threads")(result["setting"])].append(name)
    for (date, commit, hardware, threads), rows in names.items():
        yield {
            "Rows": ", ".join(f"`{name}`" for name in rows),
            "Date": date,
            "Commit": f"`{commit}`",
            "Hardware": hardware,
            "Threads": threads,
        }
