"""Train, validation and test splits that keep each group of subjects together."""

import logging

import numpy as np
import polars as pl

from clef.errors import ClefError

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.15
_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "tune", "tuning", "dev"),
    "test": ("test", "testing", "heldout", "holdout"),
}
SPLIT_OF = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}


def assign_splits(subjects: pl.DataFrame, seed: int) -> pl.DataFrame:
    """The subjects, sorted by id, each with a `split`.

    Given splits are honoured. With none, groups go 70/15/15 to train, val and test.
    """
    subjects = subjects.sort("subject_id")
    groups = group_numbers(subjects)
    random = np.random.default_rng(seed)
    if "split" in subjects.columns and subjects["split"].is_not_null().any():
        splits = _given_splits(subjects, groups)
        if "val" not in splits and _move_from_train(splits, groups, "val", HELD_OUT_SHARE, random):
            log.info("No validation split was given, so 15% of train was set aside for it.")
    else:
        splits = np.full(len(groups), "train")
        _move_from_train(splits, groups, "val", HELD_OUT_SHARE, random)
        _move_from_train(splits, groups, "test", HELD_OUT_SHARE / (1 - HELD_OUT_SHARE), random)
    rest = subjects.drop("subject_id", "split", strict=False)
    return pl.DataFrame([subjects["subject_id"], pl.Series("split", splits), *rest])


def group_numbers(subjects: pl.DataFrame) -> np.ndarray:
    """A subject with no group is a group of its own."""
    row = pl.col("row")
    if "group" in subjects.columns:
        row = pl.when(pl.col("group").is_null()).then(row).otherwise(row.min().over("group"))
    numbered = subjects.with_columns(row=pl.int_range(pl.len()))
    return numbered.select(row).to_series().to_numpy()


def _given_splits(subjects: pl.DataFrame, groups: np.ndarray) -> np.ndarray:
    spelled = subjects["split"].cast(pl.String).str.to_lowercase().str.replace_all("[ _-]", "")
    splits = spelled.replace_strict(SPLIT_OF, default=None, return_dtype=pl.String)
    unknown = subjects["split"].filter(splits.is_null()).drop_nulls()
    if len(unknown):
        raise ClefError(f"The subjects table has the split {unknown[0]!r}. Use train, val or test.")

    table = pl.DataFrame({"number": groups, "split": splits})
    spans = table.select(pl.col("split").drop_nulls().n_unique().over("number") > 1).to_series()
    if spans.any():
        raise ClefError(
            f"Group {subjects['group'].filter(spans)[0]} has subjects in different splits, which "
            "would leak between them. Give it one split, or remove the split column."
        )
    splits = table.select(pl.col("split").max().over("number")).to_series()
    if splits.has_nulls():
        log.info("%s subjects were given no split, and joined train.", f"{splits.null_count():,}")
    filled = splits.fill_null("train")
    if "train" not in filled:
        raise ClefError(
            "No subject with measurements is in the train split. Mark some as train, or remove "
            "the split column."
        )
    return filled.to_numpy().astype("U5")


def _move_from_train(
    splits: np.ndarray, groups: np.ndarray, to: str, share: float, random: np.random.Generator
) -> bool:
    """Relabel a share of the training groups: at least one, but never the last."""
    candidates = np.unique(groups[splits == "train"])
    count = min(max(1, round(share * len(candidates))), len(candidates) - 1)
    splits[np.isin(groups, random.permutation(candidates)[:count])] = to
    return count > 0
