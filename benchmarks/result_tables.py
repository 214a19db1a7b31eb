"""Saved records as Markdown tables, with each target and whether it was met."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import effect_tables
from cohorts import title

MODELS = ("Clef", "last value", "VAR", "LightGBM", "neural")
Lines = Iterator[dict[str, object]]


def accuracy(records: list[dict]) -> Lines:
    for record in records:
        scores = {model: record["models"][model]["relative_mae"] for model in MODELS}
        lowest = min(scores, key=scores.get)
        yield {
            "Data": title(record["data"]),
            "Mode": record["mode"],
            **{m: f"**{s:.3f}**" if m == lowest else f"{s:.3f}" for m, s in scores.items()},
            "90% intervals cover": f"{record['models']['Clef']['coverage']:.0%}",
            "Met": lowest == "Clef",
        }


def predict(records: list[dict]) -> Lines:
    for record in records:
        ours, theirs = record["clef"]["seconds"], record["peer"]["seconds"]
        yield {
            "Queries": f"{record['queries']:,} on {title(record['data'])}",
            "Through": record["through"],
            "Clef": _seconds(ours),
            "LightGBM": _seconds(theirs),
            **_speed_up(theirs / ours, 2),
        }


def prepare(records: list[dict]) -> Lines:
    for record in records:
        for through, side in [("Python", "python"), ("command line", "command")]:
            ours, theirs = record[side], record["pandas"]
            faster, memory = (
                theirs["seconds"] / ours["seconds"],
                ours["peak_mb"] / theirs["peak_mb"],
            )
            yield {
                "Lab rows": f"{record['lab_rows']:,}, {record['files']}",
                "Through": through,
                "Clef": _cost(ours),
                "pandas": _cost(theirs),
                "Reading alone": _cost(record["floor"]),
                "Speed-up": f"{faster:.2f}",
                "Share of memory": f"{memory:.2f}",
                "Met": faster >= 5 and memory <= 1 / 3,
            }


def scale(records: list[dict]) -> Lines:
    for record in records:
        few, many = record["few"], record["many"]
        for through, side in [("Python", "python"), ("command line", "command")]:
            longer = many[side]["seconds"] / few[side]["seconds"]
            yield {
                "Files": many["files"],
                "Through": through,
                **{f"{run['lab_rows']:,} lab rows": _cost(run[side]) for run in (few, many)},
                "Times as long": f"{longer:.1f}",
                "Met": longer <= 12 and many[side]["peak_mb"] * 2**20 < 4e9,
            }


def explain(records: list[dict]) -> Lines:
    dice = records[0]
    for record in records:
        speed_up = _speed_up(dice["seconds"] / record["seconds"], 100)
        yield {
            "Tool": record["tool"],
            "Patients": record["patients"],
            "Rows": f"{record['rows']:,}",
            "Predictive shift": f"{record['shift']:.2f}",
            "Plausible": f"{record['plausible']:.0%}",
            "Actionable": f"{record['actionable']:.0%}",
            "Sparsity": f"{record['sparsity']:.1f}",
            "Time a patient": _seconds(record["seconds"]),
            **(dict.fromkeys(speed_up, "") if record is dice else speed_up),
        }


def commands(records: list[dict]) -> Lines:
    return ({"Work": record["work"], "Time": _seconds(record["seconds"])} for record in records)


def doubleml(records: list[dict]) -> Lines:
    for record in records:
        speed_up = _speed_up(record["peer"] / record["clef"], 10)
        yield {
            "Pairs of a code and a lab": f"{record['questions']:,}",
            "DoubleML adjusts for": "labs and other codes"
            if record["other codes"]
            else "labs alone",
            "Clef": _seconds(record["clef"]),
            "DoubleML": _seconds(record["peer"]),
            **speed_up,
            "Met": speed_up["Met"] and record["clef"] < 15 if record["other codes"] else "",
        }


def effects_scale(records: list[dict]) -> Lines:
    few, many = records
    longer = many["cpu_seconds"] / few["cpu_seconds"]
    yield {
        **{
            f"{r['subjects']:,} subjects": _cost(r | {"seconds": r["cpu_seconds"]}) for r in records
        },
        "Times as long": f"{longer:.1f}",
        "Met": longer <= 12 and many["peak_mb"] * 2**20 < 2e9,
    }


class Table(NamedTuple):
    lines: Callable[[list[dict]], Lines]
    work: str = ""
    target: str = ""
    source: str = ""  # the table whose records it shares, if not its own


TABLES = {
    "accuracy": Table(accuracy, "Accuracy", "the lowest relative MAE"),
    "prepare": Table(prepare, "`prepare eicu`", "5 times pandas' speed, in a third of its memory"),
    "scale": Table(scale, "`prepare eicu`, ten times the rows", "12 times as long, under 4 GB"),
    "predict": Table(predict, "`predict`", "2 times LightGBM's speed"),
    "explain": Table(explain, "`seqcf explain`", "100 times DiCE's speed"),
    "scenarios": Table(accuracy),
    "commands": Table(commands),
    "trials": Table(
        effect_tables.trials, "Effects in trials", "within 1 SE, at most 1.5 times as wide"
    ),
    "textbook": Table(effect_tables.textbook),
    "textbook-totals": Table(
        effect_tables.textbook_totals,
        "Effects in MIMIC-IV",
        "6 of 7, and at most 10% of controls",
        "textbook",
    ),
    "planted": Table(
        effect_tables.planted, "Planted effects", "92 to 98% covered, 90 to 110% recovered"
    ),
    "glucose": Table(effect_tables.glucose, "Glucose monitor", "within 20%"),
    "inhibitors": Table(effect_tables.inhibitors, "Held-out inhibitors", "a slope of 0.85 to 1.15"),
    "effects": Table(effect_tables.simulated, "Simulated drugs", "within 10%"),
    "tumour": Table(effect_tables.tumour),
    "doubleml": Table(doubleml, "Estimating effects", "under 15 s, and 10 times DoubleML's speed"),
    "effects-scale": Table(
        effects_scale, "Effects, ten times the subjects", "12 times as long, under 2 GB"
    ),
}


def records_of(results: dict[str, dict], table: str) -> list[dict]:
    return [r for result in results.values() if result["table"] == table for r in result["records"]]


def of(results: dict[str, dict]) -> dict[str, str]:
    """Each table that these results fill."""
    return {name: markdown(lines) for name in TABLES if (lines := _lines(results, name))}


def targets(results: dict[str, dict]) -> Lines:
    for name, table in TABLES.items():
        if table.target:
            judged = [line for line in _lines(results, name) if line["Met"] != ""]
            missed = [", ".join(list(line.values())[:2]) for line in judged if not line["Met"]]
            yield {
                "Work": table.work,
                "Target": table.target,
                "Met": f"{len(judged) - len(missed)} of {len(judged)}" if judged else "not run",
                "Missed": "; ".join(missed),
            }


def markdown(lines: Iterable[dict[str, object]]) -> str:
    def cell(value: object) -> str:
        return ("yes" if value else "**no**") if isinstance(value, bool) else str(value)

    lines = list(lines)
    head, *body = (
        f"| {' | '.join(map(cell, row))} |" for row in [lines[0], *map(dict.values, lines)]
    )
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])


def _lines(results: dict[str, dict], name: str) -> list[dict]:
    records = records_of(results, TABLES[name].source or name)
    return list(TABLES[name].lines(records)) if records else []


def _speed_up(ratio: float, target: float) -> dict[str, object]:
    return {"Speed-up": f"{ratio:,.2f}" if ratio < 20 else f"{ratio:,.0f}", "Met": ratio >= target}


def _seconds(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    return f"{1000 * seconds:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def _cost(cost: dict[str, float]) -> str:
    return f"{_seconds(cost['seconds'])}, {cost['peak_mb']:,.0f} MB"
