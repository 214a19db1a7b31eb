"""Writes the generated parts of docs/benchmarks.md: each lies between two comments that name it."""

import json
import re
from collections import defaultdict
from pathlib import Path

import plots
import result_tables

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def write(results: dict[str, dict], page: Path = PAGE) -> None:
    """A table with no results is left as it stands."""
    parts = result_tables.of(results) | {
        "targets": result_tables.markdown(result_tables.targets(results)),
        "setting": _settings(results),
    }
    text = page.read_text()
    for name, part in parts.items():
        before, _, after = re.split(rf"<!-- /?{name} -->", text)
        text = f"{before}<!-- {name} -->\n\n{part}\n\n<!-- /{name} -->{after}"
    page.write_text(text)
    if records := result_tables.records_of(results, "accuracy"):
        plots.write(records, page.with_name("images"))


def _settings(results: dict[str, dict]) -> str:
    """A paragraph for each machine and day that rows were measured on."""
    rows = defaultdict(list)
    for name, result in results.items():
        rows[json.dumps(result["setting"])].append(f"`{name}`")
    paragraphs = []
    for setting, names in zip(map(json.loads, rows), rows.values(), strict=True):
        versions = ", ".join(map(" ".join, setting["versions"].items()))
        paragraphs.append(
            f"Rows {', '.join(names)}: measured on {setting['date']}. {setting['processor']}, "
            f"threads: {setting['threads']}, {setting['memory_gb']} GB, no GPU. {versions}."
        )
    return "\n\n".join(paragraphs)
