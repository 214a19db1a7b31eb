"""Opening runs, each with its own dataset and units."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from clef.datasets.dataset import Dataset
from clef.errors import ClefError
from clef.lab.runs.cells import CellViews
from clef.lab.runs.served import ServedRun
from clef.lab.runs.source import RunSource
from clef.outputs import kind_of
from clef.run import Run
from clef.tables.clock import Clock

log = logging.getLogger(__name__)

Units = Mapping[str, str]


def open_runs(
    folders: Sequence[Path],
    data: Sequence[Path],
    cells: Sequence[Path],
    units: Units,
    recipe_units: Callable[[str], Units],
) -> list[RunSource]:
    runs, sources = [Run.load(folder) for folder in folders], []
    matrices = list(cells)
    for run, dataset in zip(runs, _datasets_of(runs, data), strict=True):
        schema = run.trained.schema
        in_hours = {"time": "hours"} if schema.clock is Clock.TIMESTAMP else {}
        served = ServedRun(run, dataset, {**schema.axis_units, **units, **in_hours})
        try:
            _ = served.directory.first  # indexes the subjects now, and not while the page waits
            served.units = {**recipe_units(served.directory.dataset.source), **served.units}
        except ClefError as error:
            if dataset:
                raise
            log.warning("%s", error)  # the page says so too, and the other sources still work
        has_cells = matrices and run.trained.atlas
        sources.append(RunSource(served, CellViews(served, matrices.pop(0)) if has_cells else None))
    if matrices:
        raise ClefError(
            f"--cells {matrices[0]} has no run on a time course. Give one for each such run, in "
            "their order. An older run needs `clef prepare wot` and `clef fit` again."
        )
    return sources


def _datasets_of(runs: Sequence[Run], data: Sequence[Path]) -> list[Path | None]:
    """A run takes the dataset that it was fitted on. The rest go, in order, to the other runs."""
    fingerprints = {Dataset.open(path).fingerprint: path for path in data}
    chosen = [fingerprints.get(run.trained.fingerprint) for run in runs]
    rest = [path for path in fingerprints.values() if path not in chosen]
    waiting = [index for index, path in enumerate(chosen) if path is None]
    if len(rest) < len(waiting):
        moved = [index for index in waiting if kind_of(runs[index].trained.dataset) is None]
        waiting = moved or waiting
    if len(rest) == 1 and waiting:
        rest *= len(waiting)
    if rest and len(rest) != len(waiting):
        raise ClefError(
            f"Can't tell which run --data {rest[0]} is for. Give one --data for each run, in the "
            "order of the runs."
        )
    for index, path in zip(waiting, rest, strict=False):
        chosen[index] = path
    return chosen
