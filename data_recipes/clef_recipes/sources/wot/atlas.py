"""Gathering the atlas that a run keeps: a sample of each day's cells, and their links."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from clef.cells.atlas import Atlas, Source, principal_loadings
from clef.cells.expression import Cells
from clef.cells.transport import thinned
from clef.datasets.splits import SPLITS
from clef_recipes.sources.wot.branches import NO_FACTOR, Branches
from clef_recipes.sources.wot.groups import Arm
from clef_recipes.sources.wot.walks import Coupling

MOST_CELLS_A_DAY, MOST_CELLS, MOST_VALUES = 2_000, 60_000, 30_000_000
FEWEST_CELLS_A_DAY = 50
VALUES_AT_ONCE = 4_000_000


@dataclass
class AtlasBuilder:
    arms: list[Arm]
    split: np.ndarray  # [C]
    branches: Branches
    is_kept: np.ndarray  # [C]
    rng: np.random.Generator
    links: list[pl.DataFrame] = field(default_factory=list)

    @classmethod
    def of(
        cls, arms: list[Arm], split: np.ndarray, branches: Branches, genes: int, seed: int
    ) -> "AtlasBuilder":
        rng, is_kept = np.random.default_rng([seed, 1]), np.zeros(len(split), dtype=bool)
        days = [arms[0].days[0], *(day for arm in arms for day in arm.days[1:])]
        room = min(MOST_CELLS, MOST_VALUES // genes) // len(days)
        for day in days:
            is_kept[rng.permutation(day)[: np.clip(room, FEWEST_CELLS_A_DAY, MOST_CELLS_A_DAY)]] = (
                True
            )
        return cls(arms, split, branches, is_kept, rng)

    def recording(self, coupling: Coupling) -> Coupling:
        """The same maps. Each leaves its links here, as only one fits in memory at a time."""

        def recorded(today: np.ndarray, tomorrow: np.ndarray) -> np.ndarray:
            plan, rows, columns = (
                coupling(today, tomorrow),
                self.is_kept[today],
                self.is_kept[tomorrow],
            )
            row, column, weight = thinned(plan[np.ix_(rows, columns)], self.rng)
            source, target = today[rows][row], tomorrow[columns][column]
            links = {"source": source, "target": target, "weight": weight.astype(np.float32)}
            self.links.append(pl.DataFrame(links | {"factor": self._factors(source, target)}))
            return plan

        return recorded

    def atlas(
        self,
        cells: Cells,
        columns: np.ndarray,
        factors: np.ndarray,
        batch: pl.Series,
        source: Source,
    ) -> Atlas:
        """`columns` are the genes to keep, and `factors` the listed ones, which name branches."""
        links, arm = pl.concat(self.links), np.full(len(cells), None)
        for each in self.arms:
            arm[np.concatenate(each.days[1:])] = each.code
        rows = np.union1d(links["source"], links["target"])
        links = links.select(
            *(
                pl.Series(end, np.searchsorted(rows, links[end]), pl.Int32)
                for end in ("source", "target")
            ),
            "weight",
            branch=pl.Series(cells.genes)
            .gather(factors)
            .gather(links["factor"].replace(NO_FACTOR, None)),
        )
        described = {
            "cell": cells.ids.gather(rows),
            "day": cells.days[rows],
            "arm": pl.Series(arm[rows].tolist(), dtype=pl.String),
            "batch": batch.gather(rows),
            "split": pl.Series(SPLITS).gather(self.split[rows]),
        }
        columns = np.array(sorted(columns, key=cells.genes.__getitem__))  # as a dataset has them
        values = cells.take(rows).values(columns)
        genes = {
            "gene": pl.Series(cells.genes).gather(columns),
            "is_factor": np.isin(columns, factors),
            "loadings": principal_loadings(cells.logs(values[self.split[rows] != 2])),
        }
        return Atlas(pl.DataFrame(described), values, links, pl.DataFrame(genes), source)

    def _factors(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        count = 1 + len(source) * self.branches.logs.shape[1] // VALUES_AT_ONCE
        parts = zip(np.array_split(source, count), np.array_split(target, count), strict=True)
        taken = np.concatenate([self.branches.taken(*part) for part in parts])
        return np.where(self.branches.is_barred(source, target), NO_FACTOR, taken)
