"""Dividing each patient's events into History, Past and Last."""

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.concepts import is_lab
from clef.seqcf.cohort.events import DAY, Events
from clef.seqcf.cohort.study import PERIODS, Study
from clef.seqcf.cohort.table import HISTORY, LAST, MEASURED, OBSERVED, PAST


def period_bounds(patients: pl.DataFrame, index_events: pl.DataFrame, study: Study) -> pl.DataFrame:
    """Add `past_ends`, and `cutoff`, where the buffer starts."""
    buffer = round(study.buffer_days * DAY)
    patients = patients.with_columns(cutoff=pl.col("first_index") + pl.col("interval") - buffer)
    # An index event inside the buffer is ignored, like any other event there.
    usable = index_events.join(patients, on="subject_id").filter(pl.col("time") < pl.col("cutoff"))
    last = usable.group_by("subject_id").agg(last_index=pl.col("time").max())
    window_ends = pl.col("first_index") + round(study.baseline_days * DAY)
    return patients.join(last, on="subject_id", how="left", maintain_order="left").select(
        *("subject_id", "first_index", "time_to_first_end", "cutoff"),
        past_ends=pl.max_horizontal("last_index", window_ends),
    )


def in_baseline_window(study: Study, concepts: list[int]) -> pl.Expr:
    """The events of these concepts that were entered on arrival, and so count as History."""
    if not study.baseline_days:
        return pl.lit(False)
    elapsed = pl.col("time") - pl.col("first_index")
    return pl.col("concept").is_in(concepts) & (elapsed <= round(study.baseline_days * DAY))


def coded_at_end(study: Study) -> pl.Expr:
    """The chronic diagnoses that were coded by the end of the index stay, as for billing."""
    if not study.chronic_coded_at_end:
        return pl.lit(False)
    chronic = [list(study.all_concepts).index(name) for name in study.taxonomy.immutable]
    in_stay = pl.col("time") - pl.col("first_index") <= pl.col("time_to_first_end")
    return pl.col("concept").is_in(chronic) & in_stay.fill_null(False)


def period_features(
    source: Events, bounds: pl.DataFrame, study: Study
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A 0/1 column for each concept and period, and a summary of what each concept matched."""
    concepts, roles = study.all_concepts, study.roles
    if not concepts:
        raise ClefError("The study has no concepts. List them under [taxonomy] or [concepts].")
    width = len(concepts) * len(PERIODS)
    require_within(limits.COLUMNS, width, "the study's concepts")
    require_within(limits.BUILT_CELLS, width * bounds.height, "the cohort")
    events = source.rows.filter(pl.col("concept") < len(concepts))
    time = pl.col("time")
    findings = [at for at, name in enumerate(concepts) if roles.get(name) != "intervention"]
    period = (
        pl.when(time < pl.col("first_index"))
        .then(HISTORY)
        .when(in_baseline_window(study, findings) | coded_at_end(study))
        .then(HISTORY)
        .when(time <= pl.col("past_ends"))
        .then(PAST)
        .otherwise(LAST)
    )
    column = (pl.col("concept") * len(PERIODS) + period).cast(pl.UInt32)
    cells = (
        events.join(bounds.with_row_index().lazy(), on="subject_id", build_side="force_right")
        .filter((time < pl.col("cutoff")) | coded_at_end(study))
        .select("index", column=column + pl.col("normal").cast(pl.UInt32) * width)
    )
    # Without normal results, the second half is never touched, and so takes no memory.
    seen = np.zeros((2 * width, bounds.height), np.int8)
    for batch in cells.collect_batches(engine="streaming"):
        seen[batch["column"].to_numpy(), batch["index"].to_numpy()] = 1
    present, normal = seen.reshape(2, len(concepts), len(PERIODS), -1)
    columns = dict(zip(concepts, present, strict=True))
    if study.mark_unmeasured:
        for at, (name, wanted) in enumerate(concepts.items()):
            if is_lab(name, wanted):
                columns[name + MEASURED] = present[at] | normal[at]
    features = pl.DataFrame(
        {f"{name}_{p}": rows[at] for name, rows in columns.items() for at, p in enumerate(PERIODS)}
    )
    if study.mark_unmeasured:
        observed = (bounds["cutoff"] > bounds["past_ends"]).cast(pl.Int8)
        features = features.with_columns(observed.alias(f"{OBSERVED}_{PERIODS[LAST]}"))
    return features, _summary(source, columns)


def _summary(source: Events, columns: dict[str, np.ndarray]) -> pl.DataFrame:
    by_concept = source.matched.group_by("concept").agg("code").rows()
    by_name = {source.names[position]: found for position, found in by_concept}
    codes = [by_name.get(name, by_name.get(name.removesuffix(MEASURED), [])) for name in columns]
    patients = np.array([rows.sum(1) for rows in columns.values()])
    return pl.DataFrame(
        {
            "concept": list(columns),
            "codes": [len(found) for found in codes],
            **dict(zip(PERIODS, patients.T, strict=True)),
            "such_as": [", ".join(sorted(found, key=len)[:2]) for found in codes],
        }
    )
