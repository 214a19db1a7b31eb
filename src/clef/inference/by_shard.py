"""Forecasts for a prepared dataset of any size, a shard at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.splits import SPLITS
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.features.shard_loader import ShardLoader
from clef.inference import queries
from clef.inference.cautions import log_cautions
from clef.inference.inputs import features_of
from clef.inference.queries import QuerySource, TimeLike
from clef.inference.questions import predict
from clef.inference.request import Request, require_compatible
from clef.outputs import check_output, write_table
from clef.tables.standard import same_id_type
from clef.tables.streaming import frame_of
from clef.training.trained import Trained


def predict_by_shard(
    trained: Trained,
    dataset: Dataset,
    at: QuerySource,
    out: str | Path,
    samples: int | None,
    seed: int,
) -> int:
    """Returns how many rows were written. Subjects come in the order of the shards."""
    out = check_output(out, [dataset.path, at])
    require_compatible(dataset, trained.schema)
    load, counts = ShardLoader.of(dataset, trained.schema), []

    def table_of(request: Request) -> pl.DataFrame:
        prediction = predict(trained, request, samples, seed)
        counts.append(prediction.out_of_range)
        return prediction.table

    tables = map(table_of, _requests(load, at))
    first = next(tables)
    write_table(frame_of(lambda _: chain([first], tables), first.schema), out)
    total = reduce(add, counts)
    log_cautions([*load.cautions, *total.cautions(trained.schema)])
    return total.queries * len(trained.schema.variables) * (samples or 1)


def _requests(load: ShardLoader, at: QuerySource) -> Iterator[Request]:
    schema, dataset = load.schema, load.dataset
    everyone = dataset.subjects["subject_id"]
    features = features_of(everyone, dataset.subjects, schema)
    wanted = _wanted(at, dataset)
    for shard in (shard for split in SPLITS for shard in dataset.shards(split)):
        part = load(shard)
        ids, own = part.subjects["subject_id"], wanted
        part = replace(part, subjects=features[positions(ids, everyone)])
        if isinstance(wanted, pl.DataFrame):
            place = positions(wanted["subject_id"], ids)
            part, own = part.take(np.unique(place[place >= 0])), wanted.filter(place >= 0)
        else:
            queries.require_within_limits(len(ids) * len(wanted), len(schema.variables))
        if len(part):
            yield Request.of(schema, part, dataset.time_type, own)


def _wanted(at: QuerySource, dataset: Dataset) -> pl.DataFrame | list[TimeLike]:
    if not queries.is_table(at):
        return queries.read_times(at)
    asked = queries.read_queries(
        at, pl.LazyFrame(schema={"time": dataset.time_type}), dataset.columns
    )
    table, known = pl.collect_all(same_id_type(asked, dataset.subjects.lazy()))
    place = positions(table["subject_id"], known["subject_id"])
    if (unknown := table["subject_id"].filter(place < 0).unique(maintain_order=True)).len():
        raise ClefError(
            f"{len(unknown):,} queried subjects, such as {unknown[0]!r}, are not in "
            f"{dataset.path}. Check their ids, or leave them out."
        )
    return table.with_columns(dataset.subjects["subject_id"].gather(place))
