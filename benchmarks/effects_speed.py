"""How long estimating every effect takes, beside DoubleML, and as the cohort grows.

python benchmarks/effects_speed.py DATASET    estimates a prepared dataset's effects
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import cohorts
from clef.datasets.dataset import Dataset, write_dataset
from clef.effects.estimate import estimate_effects
from clef.effects.fitted import Effects
from clef.effects.records import Cohort
from clef.features.schema import Schema
from clef.tables.standard import Tables
from timing import time_call, time_command

SAMPLED_CODES = 1  # of each lab, for DoubleML, whose time is then scaled up to all of them


def estimated(dataset: Dataset) -> tuple[Schema, Effects]:
    """As `clef fit` would, but with no forecaster."""
    shards = (shard.load() for shard in dataset.shards("train"))
    schema = Schema.fit(shards, dataset.variables, dataset.clock, dataset.codes)
    return schema, estimate_effects(Cohort(dataset, schema))


def against_doubleml(scratch: Path) -> Iterator[dict]:
    dataset = cohorts.prepared("eicu-labs", scratch / "data")
    schema, effects = estimated(dataset)
    seconds = time_call(lambda: estimated(dataset))["seconds"]
    tables = [dataset.tables(split) for split in ("train", "val")]
    events, conditions, subjects = (
        pl.concat(getattr(each, name) for each in tables).collect() for name in cohorts.TABLES
    )
    supported = effects.table.filter(pl.col("obstacle").is_null())
    peer = dict.fromkeys([True, False], 0.0)
    for column, lab in enumerate(schema.variables):
        rows = supported.filter(pl.col("variables").list.first() == column)["code"]
        codes = schema.vocabulary.table["code"].gather(rows).to_list()
        pairs = next_values(events, conditions, subjects, lab, codes)
        for adjusted in peer:
            peer[adjusted] += doubleml_seconds(pairs, codes, adjusted)
    for adjusted, theirs in peer.items():
        yield {
            "questions": supported.height,
            "other codes": adjusted,
            "clef": seconds,
            "peer": theirs,
        }


def next_values(
    events: pl.DataFrame,
    conditions: pl.DataFrame,
    subjects: pl.DataFrame,
    lab: str,
    codes: list[str],
) -> pl.DataFrame:
    """A row for each result with a next one: every lab's last value, and each code's doses."""
    wide = events.pivot("variable", index=["subject_id", "time"], values="value").sort(
        "subject_id", "time"
    )
    labs = pl.exclude("subject_id", "time")
    filled = wide.with_columns(labs.forward_fill().over("subject_id")).with_columns(
        labs.fill_null(labs.median())
    )
    pairs = (
        filled.filter(wide[lab].is_not_null())
        .with_columns(
            outcome=pl.col(lab).shift(-1).over("subject_id"),
            gap=-pl.col("time").diff(-1).over("subject_id"),
        )
        .drop_nulls("outcome")
        .with_row_index()
    )
    given = conditions.filter(pl.col("code").is_in(codes)).join(
        pairs, "subject_id", suffix="_origin"
    )
    given = given.filter((pl.col("time") - pl.col("time_origin")).is_between(0, "gap", "left"))
    doses = given.pivot("code", index="index", values="time", aggregate_function="len")
    people = subjects.select(
        "subject_id", "age", male=pl.col("sex") == "male", group=pl.col("group").rank("dense")
    )
    return (
        pairs.join(doses, "index", "left")
        .join(people, "subject_id")
        .drop("index", "subject_id")
        .cast(pl.Float64)
        .fill_null(0)
    )


def doubleml_seconds(pairs: pl.DataFrame, codes: list[str], adjusted: bool) -> float:
    """With linear learners, its quickest, and for one lag where Clef gives a whole curve."""
    from doubleml import DoubleMLData, DoubleMLPLR
    from sklearn.linear_model import Ridge

    chosen = np.random.default_rng(0).permutation(codes)[:SAMPLED_CODES].tolist()
    frame, began = pairs.to_pandas(), time.perf_counter()
    for code in chosen:
        left_out = {"outcome", "group", *([code] if adjusted else codes)}
        controls = [name for name in pairs.columns if name not in left_out]
        data = DoubleMLData(frame, "outcome", code, controls, cluster_cols="group")
        DoubleMLPLR(data, Ridge(), Ridge()).fit().confint()
    return (time.perf_counter() - began) * len(codes) / max(len(chosen), 1)


def at_scale(scratch: Path, *sizes: int) -> Iterator[dict]:
    """A whole process, on stays of eICU drawn with replacement."""
    source = cohorts.prepared("eicu-labs", scratch / "data")
    for subjects in sizes:
        tables = cohorts.resampled(source, subjects)
        tables["subjects"] = tables["subjects"].drop("split")
        lazy = (tables[name].lazy() for name in cohorts.TABLES)
        dataset = write_dataset(Tables(*lazy), scratch / "copies", source="table")
        yield {"subjects": subjects, **time_command(sys.executable, __file__, dataset.path)}


if __name__ == "__main__":
    estimated(Dataset.open(sys.argv[1]))
