"""Figures and tables as Markdown."""

from collections.abc import Iterable, Iterator


def table(lines: Iterable[dict[str, object]]) -> str:
    def cell(value: object) -> str:
        return ("yes" if value else "**no**") if isinstance(value, bool) else str(value)

    lines = list(lines)
    rows = [[line.get(column, "") for column in lines[0]] for line in lines]
    head, *body = (f"| {' | '.join(map(cell, row))} |" for row in [lines[0], *rows])
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])


def duration(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def memory(cost: dict[str, float]) -> str:
    return f"{cost['peak_mb']:.0f} MB" if cost["peak_mb"] < 1000 else gigabytes(cost)


def gigabytes(cost: dict[str, float]) -> str:
    return f"{cost['peak_mb'] / 1024:.1f} GB"


def time_and_memory(cost: dict[str, float]) -> str:
    return f"{duration(cost['seconds'])}, {memory(cost)}"


def speed_up(ratio: float) -> str:
    return f"{ratio:,.2f}" if ratio < 20 else f"{ratio:,.0f}"


def with_interval(record: dict, name: str) -> str:
    return f"{record[name]:.3g} ({record['lower']:.3g} to {record['upper']:.3g})"


def costs(records: list[dict]) -> Iterator[dict[str, object]]:
    """The lines of a table of timed `work`. Memory is known only for whole commands."""
    for record in records:
        yield {
            "Work": record["work"],
            "Time": duration(record["seconds"]),
            "Peak memory": memory(record) if "peak_mb" in record else "",
        }
