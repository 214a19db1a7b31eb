"""Finding one subject of a dataset without reading the others."""

from functools import cache, cached_property, lru_cache

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.shards import Shard
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.lab.search import Roster
from clef.report.excerpt import Excerpt

HELD_OUT_FIRST = ("test", "val", "train")


class Directory:
    def __init__(self, dataset: Dataset, schema: Schema) -> None:
        self.dataset, self._schema = dataset, schema
        self.record = lru_cache(32)(self._record)
        self._load, self._ids = lru_cache(1)(Shard.load), cache(_ids_in)
        split = pl.col("split").cast(pl.String).cast(pl.Enum(HELD_OUT_FIRST))
        self._subjects = dataset.subjects.sort(split, maintain_order=True)
        features = self._subjects.drop("subject_id", "group", "split", strict=False).columns
        self.roster = Roster(self._subjects, "subject_id", [*features, "split"])

    @cached_property
    def first(self) -> str:
        """A held-out subject with a record of ordinary length, to open the page on."""
        part = self._load(self.dataset.shards(self._subjects["split"][0])[0])
        order = np.argsort(part.steps.lengths, kind="stable")
        return str(part.subjects["subject_id"][int(order[len(order) * 3 // 4])])

    def _record(self, subject: str) -> Excerpt:
        for split in self._subjects.filter(pl.col("subject_id").cast(str) == subject)["split"]:
            for shard in self.dataset.shards(split):
                if (row := self._ids(shard).index_of(subject)) is not None:
                    return self._excerpt(shard, row, subject)
        raise ClefError(f"{self.dataset.path} has no subject {subject!r}.")

    def _excerpt(self, shard: Shard, row: int, subject: str) -> Excerpt:
        part = self._load(shard).take(np.array([row]))
        tables = Excerpt.of(self.dataset, part, self._schema.variables)
        if tables.events.is_empty():
            raise ClefError(f"Subject {subject} has no measurement of this run's variables.")
        return tables.in_units(self._schema.units)


def _ids_in(shard: Shard) -> pl.Series:
    try:
        ids = pl.read_parquet(shard.path, columns=["subject_id"], glob=False)
    except (OSError, pl.exceptions.PolarsError):
        ids = shard.load().subjects  # which says what is wrong with the file
    return ids["subject_id"].cast(pl.String)
