"""`seqcf trial` against pySEQTarget with a bootstrap, and alone on harder questions."""

import json
from functools import partial

from clef import seqcf
from clef_recipes.simulators import longcovid, simulation
from harness import formats
from harness.rows import Lines, Records, Row, Suite, Table, Target
from harness.timing import CLEF, time_call, time_command, time_module
from harness.workspace import Workspace
from inputs import survival

SIZES, RESAMPLES, TREATED = (2_000, 100_000), 100, 0.3
STUDY = """
index = ["enrolled"]
outcome = ["death"]
end = ["last seen"]
competing = ["moved"]
taxonomy = { immutable = ["Diabetes"], controllable = ["Shock"], intervention = ["Drug"] }
"""


def measure(work: Workspace, sizes: tuple[int, ...] = SIZES, resamples: int = RESAMPLES) -> Records:
    files = [work.folder / f"{name}.parquet" for name in ("events", "subjects")]
    study, theirs = work.folder / "study.toml", work.folder / "theirs.json"
    study.write_text(STUDY)

    def ours(world: survival.World, patients: int) -> dict:
        for table, file in zip(survival.records(world, patients, TREATED, 0), files, strict=True):
            table.write_parquet(file)
        question = {"treat": "Drug", "grace": world.grace, "horizon": survival.HORIZON}
        options = [f"--{name}={value}" for name, value in question.items()]
        ask = partial(seqcf.trial, *files, study, **question)
        return {
            "patients": patients,
            "answer": ask().at_horizon,
            "truth": survival.true_difference(world, TREATED),
            "call": time_call(ask, repeats=3),
            "command": time_command(
                CLEF, "seqcf", "trial", files[0], "--subjects", files[1], "--study", study, *options
            ),
        }

    for patients in sizes:
        own = ours(survival.WORLDS["at-once"], patients)
        command = time_module("peers.seq_target", *files, resamples, theirs)
        peer = json.loads(theirs.read_text()) | {"command": command}
        yield {"question": "Treatment at the index event", "peer": peer} | own
    yield {"question": "30 days' grace, and a competing event"} | ours(
        survival.WORLDS["competing"], sizes[-1]
    )
    simulation.write(longcovid.simulate(sizes[-1]), raw := work.folder / "raw")
    command = time_command(
        CLEF, "seqcf", "trial", raw, "--treat=Insulin", "--grace=90", "--horizon=365"
    )
    yield {"question": "90 days' grace, and 14 concepts", "patients": sizes[-1], "command": command}


def show(records: list[dict]) -> Lines:
    def costs(tool: dict) -> str:
        ways = [tool[way] for way in ("command", "call") if way in tool]
        return ", ".join(
            f"{formats.duration(w['seconds'])} ({formats.duration(w['cpu_seconds'])})" for w in ways
        )

    for record in records:
        peer = record.get("peer", {})
        ratios = [
            peer[way]["cpu_seconds"] / record[way]["cpu_seconds"]
            for way in ("command", "call")
            if peer
        ]
        answers = (formats.with_interval(t["answer"], "difference") for t in (record, peer) if peer)
        met = record["command"]["seconds"] < 10 and all(ratio >= 10 for ratio in ratios)
        yield {
            "Question": record["question"],
            "Patients": f"{record['patients']:,}",
            "`trial`": costs(record),
            "pySEQTarget": costs(peer),
            "Times as fast": ", ".join(map(formats.speed_up, ratios)),
            "Their answers": ", ".join(answers),
            "Met": met if record["patients"] == records[-1]["patients"] else "",
        }


ROWS = {"trial-speed": Row(measure, Suite.LONG)}
TARGET = Target(
    "`seqcf trial` on 100,000 patients", "under 10 s, and 10 times as fast as pySEQTarget"
)
TABLES = {"trial-speed": Table(ROWS, show, TARGET)}
