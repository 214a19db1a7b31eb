"""Random regulatory networks with branching fates, sequenced as snapshots of each genotype.

Each gene follows a Boolean rule, made continuous by Hill functions of its regulators' proteins.
Transcripts and proteins turn over with noise, and only transcripts are measured.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

WILD_TYPE = "wild type"
DAYS, STEPS_A_DAY = 5, 24
HILL, HIGH = 6, 2.0


@dataclass(frozen=True)
class Network:
    """A gene is made while any of its activators is present, and none of its repressors."""

    activators: np.ndarray  # [G, G] regulator by target
    repressors: np.ndarray
    start: np.ndarray  # [G] the genes that are on in the first cells

    @classmethod
    def draw(cls, switches: int, reporters: int, rng: np.random.Generator) -> "Network":
        """A progenitor gene, a tree of pairs that repress each other, and genes downstream."""
        core = 1 + 2 * switches
        activators, repressors = np.zeros((2, core + reporters, core + reporters), dtype=bool)
        activators[0, 0] = repressors[rng.integers(1, 3), 0] = True
        for first in range(1, core, 2):
            pair = [first, first + 1]
            activators[rng.integers(max(first - 4, first > 1), first), pair] = True
            activators[pair, pair] = rng.random(2) < (1 if first == 1 else 0.5)
            repressors[pair, pair[::-1]] = True
        for gene in range(core, core + reporters):
            activator, repressor = rng.choice(gene, 2, replace=False)
            activators[activator, gene], repressors[repressor, gene] = True, rng.random() < 0.5
        return cls(activators, repressors, np.arange(core + reporters) == 0)

    def sequence(self, count: int, silenced: int | None, rng: np.random.Generator) -> AnnData:
        """Each cell is measured once, at a random time during its day."""
        genes = len(self.start)
        transcripts = np.tile(np.where(self.start, HIGH, 0.02), (count, 1))
        proteins, measured = transcripts.copy(), np.empty_like(transcripts)
        moment = rng.integers(DAYS * STEPS_A_DAY, size=count)
        for step in range(DAYS * STEPS_A_DAY):
            absent = -np.log1p((proteins / (HIGH / 2)) ** HILL)
            made = HIGH * -np.expm1(absent @ self.activators) * np.exp(absent @ self.repressors)
            noise = np.sqrt(transcripts) * rng.standard_normal(transcripts.shape)
            transcripts = np.maximum(transcripts + 0.2 * (made - transcripts) + 0.15 * noise, 0)
            if silenced is not None:
                transcripts[:, silenced] = 0
            proteins += 0.04 * (transcripts - proteins)
            measured[moment == step] = transcripts[moment == step]
        genotype = WILD_TYPE if silenced is None else f"G{silenced} KO"
        obs = pd.DataFrame({"day": moment // STEPS_A_DAY, "genotype": genotype})
        names = pd.DataFrame(index=[f"G{gene}" for gene in range(genes)])
        return AnnData(
            measured.astype(np.float32), obs.rename(index=f"{genotype} {{}}".format), names
        )


def knockout_screen(
    seed: int, switches: int = 3, reporters: int = 6, cells: int = 1_000
) -> AnnData:
    """The wild type, and a knock-out of every gene but the progenitor's."""
    from anndata import concat

    rng = np.random.default_rng(seed)
    network = Network.draw(switches, reporters, rng)
    silenced = [None, *range(1, len(network.start))]
    return concat([network.sequence(cells, gene, rng) for gene in silenced])
