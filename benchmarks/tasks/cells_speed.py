"""Time and memory on as many genes as the Clef paper's time course has."""

from functools import partial

import numpy as np

from clef_recipes.simulators import cells
from harness import formats
from harness.rows import Records, Row, Suite, Table
from harness.timing import time_call
from harness.workspace import Workspace


def measure(
    work: Workspace, genes: int = 1_479, per_day: int = 5_000, walks: int = 2_000
) -> Records:
    from clef.cells.transport import transport_map

    values = np.log1p(cells.simulate(subjects=per_day, genes=genes, steps=5).dense.values)
    mapping = time_call(partial(transport_map, values[3::5], values[4::5]))
    yield {"work": f"A transport map between two days of {per_day:,} cells"} | mapping
    dataset = work.prepare(cells.simulate(subjects=walks, genes=genes, steps=39))
    yield {"work": f"`clef fit` on {walks:,} trajectories of 39 steps"} | work.time_fit(
        dataset.path
    )


ROWS = {"cells-large": Row(measure, Suite.LONG)}
TABLES = {"cells-large": Table(ROWS, formats.costs)}
