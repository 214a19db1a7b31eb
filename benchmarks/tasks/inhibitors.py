"""Does `edit` predict what kinase inhibitors did in experiments that the fit never saw?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

import clef
from harness.rows import Lines, Need, Records, Row, Table, Target
from harness.workspace import Workspace
from inputs import cohorts
from inputs.cohorts import Frames

INHIBITORS = ("AKTi", "MEKi", "FGFRi")
FOLDS = 5
START = -120  # minutes: the inhibitors are added two hours before the stimulus
AVERAGED_OVER = {
    "each measurement": ["arm", "variable", "time"],
    "each arm and protein": ["arm", "variable"],
    "each inhibitor and protein": ["codes", "variable"],
}


def measure(work: Workspace) -> Records:
    effects = pl.concat(held_out_effects(work, cohorts.read("inhibitors")))
    for unit, keys in AVERAGED_OVER.items():
        means = effects.group_by(keys).agg(pl.mean("measured", "difference"))
        measured, estimated = means.select("measured", "difference").fill_null(0)
        yield {
            "unit": unit,
            "count": len(measured),
            "slope": np.polyfit(measured, estimated, 1)[0],
            "reverse slope": np.polyfit(estimated, measured, 1)[0],
            "correlation": np.corrcoef(measured, estimated)[0, 1],
        }


def held_out_effects(work: Workspace, tables: Frames) -> Iterator[pl.DataFrame]:
    """Each fold of the treated arms is left out of a fit in turn."""
    given = tables["conditions"].filter(pl.col("code").is_in(INHIBITORS))
    arms = given.group_by("subject_id").agg(pl.col("code").sort()).sort("subject_id")
    arms = arms.with_columns(
        control=pl.col("subject_id").str.replace(r"[^|]+$", "DMSO"),
        fold=np.random.default_rng(0).permutation(len(arms)) % FOLDS,
    )
    for held_out in arms.partition_by("fold"):
        kept = tables["subjects"].join(held_out, "subject_id", "anti")["subject_id"]
        run = work.fit(work.prepare(**cohorts.of_subjects(tables, kept)), programmes=True)
        for arm, codes, control, _ in held_out.rows():
            untreated = cohorts.of_subjects(tables, pl.Series([control]))
            effects = _effects(run, untreated, tables["events"].filter(subject_id=arm), codes)
            yield effects.with_columns(arm=pl.lit(arm), codes=pl.lit("+".join(codes)))


def _effects(
    run: "clef.Run", untreated: Frames, treated: pl.DataFrame, codes: list[str]
) -> pl.DataFrame:
    """An arm less its control, as `measured`, and `edit`'s answer from the control's first row."""
    later = untreated["events"].filter(pl.col("time") > START)
    edited = run.edit(
        untreated["events"].filter(time=START),
        later["time"].unique(),
        conditions=untreated["conditions"],
        subjects=untreated["subjects"],
        give=[f"{code}@{START}" for code in codes],
    )
    measured = later.join(treated, ["time", "variable"]).select(
        "variable", pl.col("time").cast(float), measured=pl.col("value_right") - pl.col("value")
    )
    return measured.join(edited.table, ["time", "variable"])


def show(records: list[dict]) -> Lines:
    for record in records:
        is_judged = record["unit"] == "each arm and protein"
        yield {
            "One effect for": record["unit"],
            "Effects": f"{record['count']:,}",
            "Slope of estimated on measured": f"{record['slope']:.2f}",
            "Slope of measured on estimated": f"{record['reverse slope']:.2f}",
            "Correlation": f"{record['correlation']:.2f}",
            "Met": 0.85 <= record["slope"] <= 1.15 if is_judged else "",
        }


ROWS = {"inhibitors": Row(measure, needs=Need.REAL_DATA)}
TARGET = Target("Held-out kinase inhibitors", "A slope of 0.85 to 1.15 on the measured effects")
TABLES = {"inhibitors": Table(ROWS, show, TARGET)}
