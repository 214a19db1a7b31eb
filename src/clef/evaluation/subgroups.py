"""Subjects in groups by a static feature, for `evaluate --by`."""

import numpy as np
import polars as pl

from clef.errors import ClefError, nearest
from clef.tables.columns import find_column

MOST_LEVELS = 50
MOST_NUMBERS = 6  # a feature with more distinct numbers is cut at its quartiles
UNKNOWN = "unknown"


def subgroups(subjects: pl.DataFrame, feature: str) -> pl.Series:
    """Each subject's group, as an Enum in the order in which to show them."""
    features = subjects.drop("subject_id", "split", strict=False)
    if (name := find_column(features, feature)) is None:
        known = f"The nearest are {nearest(feature, features.columns)}." if features.width else ""
        raise ClefError(f"This dataset's subjects have no feature {feature!r} for --by. {known}")
    values = features[name].fill_nan(None) if features[name].dtype.is_float() else features[name]
    if values.dtype.is_numeric() and values.drop_nulls().n_unique() > MOST_NUMBERS:
        numbers = values.to_numpy()
        cuts = np.unique(np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower"))
        bands = pl.DataFrame({"value": values, "band": np.searchsorted(cuts, numbers)})
        band = pl.when(pl.col("value").is_not_null()).then("band")
        low, high = (end.over(band) for end in (pl.col("value").min(), pl.col("value").max()))
        labels = bands.select(pl.concat_str(_text(low), _text(high), separator=" to ")).to_series()
    else:
        text = _text(pl.col(name)) if values.dtype.is_numeric() else pl.col(name).cast(pl.String)
        labels = values.to_frame().select(text).to_series()
    labels = labels.fill_null(UNKNOWN)
    levels = labels.gather(values.arg_sort(nulls_last=True)).unique(maintain_order=True)
    if len(levels) > MOST_LEVELS:
        raise ClefError(
            f"{name!r} has {len(levels):,} levels, and --by takes up to {MOST_LEVELS}. "
            "Name another feature."
        )
    return labels.cast(pl.Enum(levels)).rename("subgroup")


def _text(number: pl.Expr) -> pl.Expr:
    return number.round_sig_figs(6).cast(pl.String).str.strip_suffix(".0")
