"""Age, for sources that give a date of birth."""

import polars as pl


def add_age(subjects: pl.LazyFrame, births: pl.LazyFrame, events: pl.LazyFrame) -> pl.LazyFrame:
    """Age at the first of the events. Both tables have `subject_id, time`."""
    born = births.drop_nulls("time").group_by("subject_id").agg(pl.min("time")).collect()
    if born.is_empty():
        return subjects
    first = events.group_by("subject_id").agg(first=pl.min("time"))
    years = (pl.col("first") - pl.col("time")).dt.total_days() / 365.25
    ages = first.join(born.lazy(), "subject_id").select("subject_id", age=years.round(1))
    return subjects.join(ages, "subject_id", "left")
