"""Forecasts for a prepared dataset of any size, a shard at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.datasets.splits import SPLITS
from clef.datasets.trajectories import positions
from clef.errors import ClefError
from clef.features.schema import Schema
from clef.inference import queries
from clef.inference.cautions import log_cautions
from clef.inference.queries import QuerySource, TimeLike
from clef.inference.questions import predict
from clef.inference.request import Request, features_of, require_compatible
from clef.outputs import check_output, explaining_full_disk, write_table
from clef.tables.standard import same_id_type
from clef.training.trained import Trained


def predict_by_shard(trained: Trained, dataset: Dataset, at: QuerySource, out: str | Path) -> int:
    """Returns how many rows were written. Subjects come in the order of the shards."""
    out = check_output(out, [dataset.path, at])
    out.parent.mkdir(parents=True, exist_ok=True)
    files: list[Path] = []
    counts = []
    # Beside the output, as the system's temporary folder is often small or in memory.
    with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as folder:
        for request in _requests(trained.schema, dataset, at):
            prediction = predict(trained, request)
            files.append(Path(folder, f"{len(files)}.parquet"))
            with explaining_full_disk(out):
                prediction.table.write_parquet(files[-1], compression="lz4")
            counts.append(prediction.out_of_range)
            del prediction  # or it would stay in memory beside the next shard's
        write_table(pl.scan_parquet(files, glob=False), out)
    total = reduce(add, counts)
    log_cautions(total.cautions(trained.schema))
    return total.queries * len(trained.schema.variables)


def _requests(schema: Schema, dataset: Dataset, at: QuerySource) -> Iterator[Request]:
    require_compatible(dataset, schema)
    schema, time_type = schema.knowing(dataset.codes), dataset.time_type
    everyone = dataset.subjects["subject_id"]
    features = features_of(everyone, dataset.subjects, schema)
    wanted = _wanted(at, dataset)
    for shard in (shard for split in SPLITS for shard in dataset.shards(split)):
        part = shard.load()
        ids, own = part.subjects["subject_id"], wanted
        part = replace(part, subjects=features[positions(ids, everyone)])
        if isinstance(wanted, pl.DataFrame):
            place = positions(wanted["subject_id"], ids)
            part, own = part.take(np.unique(place[place >= 0])), wanted.filter(place >= 0)
        else:
            queries.require_within_limits(len(ids) * len(wanted), len(schema.variables))
        if len(part):
            yield Request.of(schema, schema.align(part, dataset.variables), time_type, own)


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
