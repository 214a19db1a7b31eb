"""Finding one subject of a dataset without reading the others."""

from functools import cache, cached_property, lru_cache

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.lab.answers import described
from clef.report.excerpt import Excerpt

HELD_OUT_FIRST = ("test", "val", "train")


class Directory:
    def __init__(self, dataset: Dataset, schema: Schema) -> None:
        self.dataset, self._schema = dataset, schema
        self.record = lru_cache(32)(self._record)
        self._load, self._ids = lru_cache(1)(Shard.load), cache(_ids_in)

    @cached_property
    def choices(self) -> pl.DataFrame:
        """`value, detail, split`, with the subjects that the run has not seen first."""
        split = pl.col("split").cast(pl.String).cast(pl.Enum(HELD_OUT_FIRST))
        subjects = self.dataset.subjects.sort(split, maintain_order=True)
        features = [name for name in subjects.columns if name not in ("subject_id", "group")]
        return described(subjects, "subject_id", features).with_columns(subjects["split"])

    @cached_property
    def first(self) -> str:
        """A held-out subject with a record of ordinary length, to open the page on."""
        part = self._load(self.dataset.shards(self.choices["split"][0])[0])
        order = np.argsort(part.steps.lengths, kind="stable")
        return str(part.subjects["subject_id"][int(order[len(order) * 3 // 4])])

    def _record(self, subject: str) -> tuple[Excerpt, str]:
        """The subject's tables, and a line about it."""
        for _, detail, split in self.choices.filter(value=subject).rows():
            for shard in self.dataset.shards(split):
                if (row := self._ids(shard).index_of(subject)) is not None:
                    part = self._load(shard).take(np.array([row]))
                    tables = Excerpt.of(self.dataset, part, self._schema.variables)
                    return tables.in_units(self._schema.units), detail
        raise ClefError(f"{self.dataset.path} has no subject {subject!r}.")


def _ids_in(shard: Shard) -> pl.Series:
    try:
        ids = pl.read_parquet(shard.path, columns=["subject_id"], glob=False)
    except (OSError, pl.exceptions.PolarsError):
        ids = shard.load().subjects  # which says what is wrong with the file
    return ids["subject_id"].cast(pl.String)
