"""How long estimating every effect takes, beside DoubleML, and as the cohort grows.

As a command, it estimates the effects of the prepared dataset that it is given.
"""

import sys
from functools import partial

import polars as pl

import clef
from harness import formats
from harness.rows import Lines, Need, Records, Row, Suite, Table, Target
from harness.timing import time_call, time_module
from harness.workspace import Workspace
from inputs import cohorts


def schema_and_effects(dataset: clef.Dataset) -> tuple:
    """The part of `clef.fit` that estimates effects, which has no public name of its own."""
    from clef.effects.estimate import estimate_effects
    from clef.effects.records import Cohort
    from clef.features.schema import Schema

    shards = (shard.load() for shard in dataset.shards("train"))
    schema = Schema.fit(shards, dataset.variables, dataset.clock, dataset.codes)
    return schema, estimate_effects(Cohort(dataset, schema))


def against_doubleml(work: Workspace) -> Records:
    from peers import double_ml

    dataset = work.cohort("eicu-labs")
    effects = work.fit(dataset, max_steps=1).effects().table
    estimated = (
        effects.drop_nulls("estimate").select("variable", "code").unique(maintain_order=True)
    )
    ours = time_call(partial(schema_and_effects, dataset))["seconds"]
    splits = [dataset.tables(split) for split in ("train", "val")]
    tables = [pl.concat(getattr(s, name) for s in splits).collect() for name in cohorts.TABLES]
    theirs = dict.fromkeys([True, False], 0.0)
    for lab, codes in estimated.group_by("variable", maintain_order=True).agg("code").rows():
        pairs = double_ml.next_values(*tables, lab, codes)
        for adjusted in theirs:
            theirs[adjusted] += double_ml.seconds(pairs, codes, adjusted)
    for adjusted, seconds in theirs.items():
        yield {"questions": len(estimated), "other codes": adjusted, "clef": ours, "peer": seconds}


def at_scale(work: Workspace, sizes: tuple[int, int] = (10_000, 100_000)) -> Records:
    """A whole process, on stays of eICU drawn with replacement."""
    source = work.cohort("eicu-labs")
    for subjects in sizes:
        tables = cohorts.resampled(source, subjects)
        dataset = work.prepare(**tables | {"subjects": tables["subjects"].drop("split")})
        yield {"subjects": subjects} | time_module("tasks.effects_speed", dataset.path)


def show(records: list[dict]) -> Lines:
    for record in records:
        faster, is_judged = record["peer"] / record["clef"], record["other codes"]
        yield {
            "Pairs of a code and a lab": f"{record['questions']:,}",
            "DoubleML adjusts for": "labs and other codes" if is_judged else "labs alone",
            "Clef": formats.duration(record["clef"]),
            "DoubleML": formats.duration(record["peer"]),
            "Times as fast": formats.speed_up(faster),
            "Met": faster >= 10 and record["clef"] < 15 if is_judged else "",
        }


def show_scale(records: list[dict]) -> Lines:
    for record in records:
        longer, is_judged = record["cpu_seconds"] / records[0]["cpu_seconds"], record != records[0]
        yield {
            "Subjects": f"{record['subjects']:,}",
            "CPU time": formats.duration(record["cpu_seconds"]),
            "Peak memory": formats.memory(record),
            "Times as long": f"{longer:.1f}" if is_judged else "",
            "Met": longer <= 12 and record["peak_mb"] * 2**20 < 2e9 if is_judged else "",
        }


ROWS = {
    "doubleml": Row(against_doubleml, needs=Need.REAL_DATA),
    "effects-large": Row(at_scale, Suite.LONG, Need.REAL_DATA),
}
TABLES = {
    "doubleml": Table(
        ["doubleml"],
        show,
        Target("Estimating effects", "Under 15 s, and 10 times as fast as DoubleML"),
    ),
    "effects-large": Table(
        ["effects-large"],
        show_scale,
        Target("Effects on ten times the subjects", "At most 12 times as long, in under 2 GB"),
    ),
}

if __name__ == "__main__":
    schema_and_effects(clef.Dataset.open(sys.argv[1]))
