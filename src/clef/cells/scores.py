"""What `evaluate` adds for cells: the day's typical cell as a baseline, and subsets of genes."""

from dataclasses import dataclass

import numpy as np

from clef.cells.programmes import by_time, own_genes, sample_steps
from clef.datasets.trajectories import ranges
from clef.features.histories import Histories
from clef.features.shard_loader import ShardLoader


@dataclass(frozen=True)
class TypicalCells:
    days: np.ndarray  # [D]
    typical: dict[str, np.ndarray]  # [D, V] the training split's median and mean

    @classmethod
    def of(cls, load: ShardLoader) -> "TypicalCells | None":
        """None unless the dataset's steps are cells."""
        if load.dataset.extra("cells") is None or not (shards := load.dataset.shards("train")):
            return None
        steps = sample_steps(map(load, shards))
        (days, median), (_, mean) = by_time(*steps, np.median), by_time(*steps, np.mean)
        return cls(days, {"day's median": median, "day's mean": mean})

    def forecasts(self, times: np.ndarray) -> dict[str, np.ndarray]:
        """[P, V] by each baseline, from the training day nearest to each time."""
        day = np.abs(times[:, None] - self.days).argmin(1)
        return {name: table[day] for name, table in self.typical.items()}


def gene_subsets(
    histories: Histories, origins: np.ndarray, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """[P, V] masks of the targets that are scored together.

    A factor trivially raises its own gene, so one subset leaves out the genes that name a
    condition between the origin and the target.
    """
    schema, conditions, times = histories.schema, histories.conditions, histories.rows.times
    owners = histories.owners[rows]
    pair, given = ranges(
        conditions.search(owners, times[origins]), conditions.search(owners, times[rows])
    )
    gene = own_genes(schema.vocabulary.table["code"], schema.variables)[histories.codes[given]]
    own = np.zeros((len(rows), len(schema.variables)), dtype=bool)
    own[pair[gene >= 0], gene[gene >= 0]] = True
    return {"all": np.ones_like(own), "without the factor's own": ~own}
