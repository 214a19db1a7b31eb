"""Every feature, by command and in Python, on an input of the usual size and one ten times it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import clef
import clef_recipes
from clef import seqcf
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table
from harness.timing import CLEF, time_call, time_command
from harness.workspace import Workspace

STEPS = 200
SIZES = {"usual": 1, "ten times": 10}
STAYS, PATIENTS = 1_000, 3_000
RULE = "give insulin when glucose>180 every 4"


class Feature(NamedTuple):
    title: str
    command: list[Any]
    call: Callable[[], object]


def measure(work: Workspace) -> Records:
    for size, factor in SIZES.items():
        folder = work.folder / size
        for each in (_of_stays(folder, STAYS * factor), _of_patients(folder, PATIENTS * factor)):
            for title, command, call in each:
                cost = time_command(CLEF, *command)
                yield {"work": title, "size": size, "python": time_call(call)["seconds"]} | cost


def _of_stays(folder: Path, count: int) -> Iterator[Feature]:
    """Each feature reads what the commands before it wrote."""
    raw, data, path, out = (folder / name for name in ("raw", "data", "run", "out.parquet"))
    time_command(CLEF, "simulate", "icu", "--subjects", count, "--out", raw)
    for truth in ("counterfactuals", "plans"):  # which no real cohort has
        (raw / f"{truth}.parquet").unlink()
    yield Feature(
        "`prepare table`",
        ["prepare", "table", raw, "--out", data],
        lambda: clef_recipes.prepare("table", raw, data),
    )
    yield Feature(
        f"`fit --max-steps {STEPS}`",
        ["fit", data, "--max-steps", STEPS, "--out", path],
        lambda: clef.fit(data, out=path, max_steps=STEPS),
    )
    run, page = clef.Run.load(path), folder / "report.html"
    yield Feature("`evaluate`", ["evaluate", path], run.evaluate)
    yield Feature("`effects`", ["effects", path], run.effects)
    yield Feature("`report`", ["report", path, "--out", page], lambda: run.report(page))

    tables = {name: raw / f"{name}.parquet" for name in ("conditions", "subjects")}
    questions: dict[str, dict[str, Any]] = {
        "predict": {},
        "predict --samples": {"samples": 20},
        "risk": {"event": "potassium<3.5"},
        "edit --give": {"give": "insulin@+0"},
        "edit --rule": {"rule": RULE},
        "edit --scale --rollout": {"scale": "glucose=0.5", "rollout": True},
        "edit --hold": {"hold": "glucose=100"},
        "dose": {"code": "insulin", "target": "glucose=90..140"},
    }
    for title, own in questions.items():
        name, options = title.split()[0], {"at": "+6,+12", **tables, **own}
        yield Feature(
            f"`{title}`",
            [name, path, raw / "events.parquet", *_flags(options), "--out", out],
            lambda name=name, options=options: (
                getattr(run, name)(raw / "events.parquet", **options).table
            ),
        )


def _of_patients(folder: Path, count: int) -> Iterator[Feature]:
    raw, cohort, study, out = (folder / n for n in ("covid", "cohort.parquet", "study", "out.csv"))
    time_command(CLEF, "simulate", "longcovid", "--subjects", count, "--out", raw)
    records = [raw / "events.parquet", raw / "conditions.parquet"], raw / "subjects.parquet"
    protocol = {"treat": "Insulin", "grace": 90, "horizon": 365}

    def feature(name: str, arguments: list[Any], call: Callable[[], object]) -> Feature:
        return Feature(f"`seqcf {name}`", ["seqcf", name, *arguments], call)

    yield feature("build", [raw, "--out", cohort], lambda: seqcf.build(*records))
    yield feature("audit", [cohort], lambda: seqcf.audit(cohort))
    yield feature("cascade", [cohort], lambda: seqcf.cascade(cohort))
    yield feature("graph", [cohort, "--out", out], lambda: seqcf.graph(cohort))
    yield feature("fit", [cohort, "--out", study], lambda: seqcf.fit(cohort))
    fitted = seqcf.load(study)
    yield feature("explain", [study, cohort, "--out", out], fitted.explain)
    yield feature(
        "simulate", [study, cohort, "--give", "Insulin"], lambda: fitted.simulate(give="Insulin")
    )
    yield feature(
        "trial", [raw, *_flags(protocol), "--out", out], lambda: seqcf.trial(*records, **protocol)
    )


def _flags(options: dict[str, Any]) -> list[str]:
    return [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()
    ]


def show(records: list[dict]) -> Lines:
    for work in dict.fromkeys(record["work"] for record in records):
        line = {"Feature": work}
        for record in (record for record in records if record["work"] == work):
            line[f"Python, {record['size']}"] = formats.duration(record["python"])
            line[f"Command, {record['size']}"] = formats.time_and_memory(record)
        yield line


ROWS = {"features": Row(measure, Suite.LONG)}
TABLES = {"features": Table(ROWS, show)}
