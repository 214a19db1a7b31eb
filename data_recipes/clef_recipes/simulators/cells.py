"""A small gene-regulatory network with branching fates, and true paired counterfactuals.

Each factor binds a motif, and factors of one family bind like ones. A gene's production follows
the motifs in its promoter, and its transcripts turn over at a rate of their own. The first factor
of each family is a master: it sustains itself and represses the others, which makes the fates.

Shapes: N cells, T steps, F factors, G genes, M motifs.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import polars as pl
from scipy.special import expit

from clef.errors import ClefError
from clef.tables.dense import Dense
from clef.tables.standard import ZERO_SHOT, Tables
from clef_recipes.cli_option import CliOption
from clef_recipes.simulators.simulation import (
    NO_TREATMENT,
    Dose,
    Seed,
    Subjects,
    check_options,
    plans_table,
    subjects_table,
)
from clef_recipes.sources.wot.paths import MOST_BRANCH_VALUES, Paths

FAMILIES, MEMBERS, MOTIFS = "ABCD", 6, 12
FACTORS = tuple(f"TF{family}{member + 1}" for family in FAMILIES for member in range(MEMBERS))
MASTERS = np.arange(len(FAMILIES)) * MEMBERS
HELD_OUT = MASTERS + MEMBERS - 1  # induced in counterfactuals only
STEP_DAYS = 0.5
INDUCTION_CHANCE = 0.15
DETECTION_LIMIT = 0.5
MOST_VALUES = 200_000_000


@dataclass(frozen=True)
class Network:
    motifs: np.ndarray  # [F, M]
    regulation: np.ndarray  # [F, G] the first F genes are the factors' own
    basal: np.ndarray  # [G]
    turnover: np.ndarray  # [G] the share of transcripts replaced in a step

    @classmethod
    def draw(cls, genes: int, rng: np.random.Generator) -> "Network":
        count = len(FACTORS)
        family = np.eye(len(FAMILIES), MOTIFS).repeat(MEMBERS, axis=0)
        motifs = family + 0.2 * rng.standard_normal((count, MOTIFS))
        promoters = rng.standard_normal((MOTIFS, genes)) * (rng.random((MOTIFS, genes)) < 0.35)
        regulation = 1.5 * motifs @ promoters
        regulation[:, :count] = 0
        regulation[np.ix_(MASTERS, MASTERS)] = 9 * np.eye(len(MASTERS)) - 4
        for master in MASTERS:  # a family's other factors prime its fate
            regulation[master + 1 : master + MEMBERS, master] = 1.5
        basal = np.append(np.full(count, -4.0), rng.normal(-1, 1, genes - count))
        basal[MASTERS] = -1
        turnover = np.append(np.full(count, 0.25), rng.uniform(0.1, 0.5, genes - count))
        return cls(motifs, *(a.astype(np.float32) for a in (regulation, basal, turnover)))

    def grow(self, induced: np.ndarray, seed: list[int]) -> np.ndarray:
        """[N, T, G] log expression, given the factor [N, T] induced at each step, or -1.

        The seed fixes each cell's own gene capacities and all its noise, whatever is induced.
        """
        rng, count = np.random.default_rng(seed), len(FACTORS)
        cells, steps = induced.shape
        shape = (cells, len(self.basal))

        def noise(size: float) -> np.ndarray:
            return size * rng.standard_normal(shape, dtype=np.float32)

        capacity = 4 * np.exp(noise(0.3))
        activity = expit(self.basal + noise(0.5))
        transgene = np.zeros((cells, count), dtype=np.float32)
        measured = np.empty((cells, steps, shape[1]), dtype=np.float32)
        for step in range(steps):
            level = capacity * activity * np.exp(noise(0.05))
            measured[:, step] = np.where(level < DETECTION_LIMIT, 0, level)
            transgene = 0.8 * transgene + (induced[:, step, None] == np.arange(count))
            drive = self.basal + (activity[:, :count] + transgene) @ self.regulation + noise(0.4)
            drive[:, :count] += 4 * transgene
            activity = activity + self.turnover * (expit(drive) - activity)
        return measured


def simulate(
    subjects: Subjects = 1_000,
    seed: Seed = 0,
    genes: Annotated[
        int, CliOption("How many genes; 24 of them are transcription factors.", metavar="G")
    ] = 100,
    steps: Annotated[int, CliOption("How many time steps, half a day apart.", metavar="T")] = 12,
) -> Tables:
    """Cells under randomly induced factors. Test cells also get another factor from some step."""
    check_options(subjects, seed)
    if genes <= len(FACTORS) or steps < 3 or subjects * steps * genes > MOST_VALUES:
        raise ClefError(
            f"Give --genes above {len(FACTORS)}, --steps of 3 or more, and at most "
            f"{MOST_VALUES:,} values in all."
        )
    rng = np.random.default_rng(seed)
    network, listed = Network.draw(genes, rng), subjects_table(subjects, held_out=0.15)
    offered = np.setdiff1d(np.arange(len(FACTORS)), HELD_OUT)
    chosen = rng.random((subjects, steps)) < INDUCTION_CHANCE
    induced = np.where(chosen, rng.choice(offered, (subjects, steps)), -1)

    # The last cells, all in the test split, have a seed of their own to be grown again from.
    most = max(MOST_BRANCH_VALUES // (steps * genes), 1)
    paired = np.flatnonzero(listed["split"] == "test")[-most:]
    parts = [(induced[: paired[0]], [seed, 1]), (induced[paired], [seed, 2])]
    values = np.concatenate([network.grow(*part) for part in parts]).reshape(-1, genes)
    names = (*FACTORS, *(f"G{index:0{len(str(genes))}d}" for index in range(genes - len(FACTORS))))
    record = _steps(np.arange(subjects), steps).with_columns(
        code=pl.Series(FACTORS).gather(pl.Series(induced.ravel()).replace(-1, None))
    )
    vectors = network.motifs + 0.05 * rng.standard_normal(network.motifs.shape)
    embeddings = pl.DataFrame({"code": FACTORS, "vector": vectors.astype(np.float32)})
    tables = Paths(record, listed, names, values).tables({}, embeddings=embeddings)

    start = rng.integers(1, max(steps // 2, 2), len(paired))
    factor = (induced[paired, start] + rng.integers(1, len(FACTORS), len(paired))) % len(FACTORS)
    unseen = np.arange(len(paired)) % 3 == 2
    factor = np.where(unseen, rng.choice(HELD_OUT, len(paired)), factor)
    branches = pl.DataFrame({"subject_id": paired, "start": start * STEP_DAYS}).with_columns(
        plan=pl.Series(FACTORS).gather(factor),
        task=np.where(np.isin(factor, HELD_OUT), f"{ZERO_SHOT}, unseen code", ZERO_SHOT),
    )
    untouched = branches.with_columns(plan=pl.lit(NO_TREATMENT), task=pl.lit(None, pl.String))
    truths = []
    for named, given in [(branches, factor), (untouched, -1)]:
        planned = np.where(np.arange(steps) < start[:, None], induced[paired], -1)
        planned[np.arange(len(paired)), start] = given
        grown = network.grow(planned, [seed, 2]).reshape(-1, genes)
        truths.append(_truth(Dense(_steps(paired, steps), names, grown), named))
    plans = plans_table({name: [Dose(name)] for name in FACTORS})
    return replace(tables, counterfactuals=pl.concat(truths), plans=plans.lazy(), summary=())


def _steps(subjects: np.ndarray, steps: int) -> pl.DataFrame:
    times = np.tile(np.arange(steps) * STEP_DAYS, len(subjects))
    return pl.DataFrame({"subject_id": subjects.repeat(steps), "time": times}).with_row_index("row")


def _truth(grown: Dense, branches: pl.DataFrame) -> pl.LazyFrame:
    return (
        grown.events()
        .join(branches.lazy(), "subject_id", maintain_order="left")
        .filter(pl.col("time") > pl.col("start"))
        .select("subject_id", "start", "plan", "time", "variable", "value", "task")
    )
