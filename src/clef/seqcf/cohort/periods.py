"""Dividing each patient's events into History, Past and Last."""

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.events import DAY, Events
from clef.seqcf.cohort.study import PERIODS, Codes, Study
from clef.seqcf.cohort.table import HISTORY, LAST, PAST


def period_bounds(patients: pl.DataFrame, index_events: pl.DataFrame, study: Study) -> pl.DataFrame:
    """Add `last_index`, where Past ends, and `cutoff`, where the buffer starts."""
    buffer = round(study.buffer_days * DAY)
    patients = patients.with_columns(cutoff=pl.col("first_index") + pl.col("interval") - buffer)
    # An index event inside the buffer is ignored, like any other event there.
    usable = index_events.join(patients, on="subject_id").filter(pl.col("time") < pl.col("cutoff"))
    last = usable.group_by("subject_id").agg(last_index=pl.col("time").max())
    return patients.join(last, on="subject_id", how="left", maintain_order="left").select(
        "subject_id", "first_index", "cutoff", pl.coalesce("last_index", "first_index")
    )


def period_features(
    source: Events, bounds: pl.DataFrame, concepts: dict[str, Codes]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A 0/1 column for each concept and period, and a summary of what each concept matched."""
    if not concepts:
        raise ClefError("The study has no concepts. List them under [taxonomy] or [concepts].")
    width = len(concepts) * len(PERIODS)
    require_within(limits.COLUMNS, width, "the study's concepts")
    require_within(limits.BUILT_CELLS, width * bounds.height, "the cohort")
    events = source.rows.filter(pl.col("concept") < len(concepts))
    time = pl.col("time")
    period = (
        pl.when(time < pl.col("first_index"))
        .then(HISTORY)
        .when(time <= pl.col("last_index"))
        .then(PAST)
        .otherwise(LAST)
    )
    cells = (
        events.join(bounds.with_row_index().lazy(), on="subject_id", build_side="force_right")
        .filter(time < pl.col("cutoff"))
        .select("index", column=(pl.col("concept") * len(PERIODS) + period).cast(pl.UInt32))
    )
    present = np.zeros((width, bounds.height), np.int8)
    for batch in cells.collect_batches(engine="streaming"):
        present[batch["column"].to_numpy(), batch["index"].to_numpy()] = 1
    names = [f"{concept}_{period}" for concept in concepts for period in PERIODS]
    by_concept = dict(source.matched.group_by("concept").agg("code").iter_rows())
    codes = [by_concept.get(position, []) for position in range(len(concepts))]
    summary = {
        "concept": list(concepts),
        "codes": [len(found) for found in codes],
        **dict(zip(PERIODS, present.sum(1).reshape(-1, len(PERIODS)).T, strict=True)),
        "such_as": [", ".join(sorted(found, key=len)[:2]) for found in codes],
    }
    return pl.DataFrame(dict(zip(names, present, strict=True))), pl.DataFrame(summary)
