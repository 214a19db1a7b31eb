"""The options of a fit. Light to import, so that the command line can list them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from math import inf, log
from os import PathLike, fspath
from pkgutil import resolve_name
from typing import Any, Self, TypeVar

from clef.errors import ClefError, nearest

Number = TypeVar("Number", int, float)
Choice = TypeVar("Choice", bound=StrEnum)


class Registry(StrEnum):
    """Each member is an option's value, and where its code is. That is imported only for a fit."""

    target: str

    def __new__(cls, value: str, target: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.target = value, target
        return member

    def load(self) -> Any:
        return resolve_name(self.target)


class Encoder(Registry):
    TRANSFORMER = "transformer", "clef.model.encoders.transformer:CausalTransformer"
    XLSTM = "xlstm", "clef.model.encoders.xlstm:xlstm_stack"
    MOMENT = "moment", "clef.model.encoders.moment:stepwise"


class Head(Registry):
    CLEF = "clef", "clef.model.heads:ConceptHead"
    DIRECT = "direct", "clef.model.heads:DirectHead"


class Mode(StrEnum):
    IMMEDIATE = "immediate"
    DELAYED = "delayed"


class Accelerator(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Space(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


PASSES = 40
TRIALS = 24
# The options that may name a file or a folder.
FILES = ("embeddings", "sequences", "graph", "embedding_model", "moment_model", "from_run")
PRECISIONS = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}  # to Lightning's names


@dataclass(frozen=True)
class Options:
    """`None` means chosen from the dataset."""

    encoder: Encoder = Encoder.TRANSFORMER
    mode: Mode = Mode.DELAYED
    head: Head = Head.CLEF
    ffn: bool = True
    seed: int = 0
    width: int = 64
    layers: int = 2
    members: int = 4
    dropout: float | None = None
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    batch_size: int | None = None  # trajectory steps in a batch
    parts: int | None = None  # of a batch, each from its own shards: else one for each process
    max_steps: int | None = None  # optimiser steps
    embeddings: str | None = None  # words, graph, text, esm2 or a file; else the dataset's own
    sequences: str | None = None  # a FASTA file, for esm2
    graph: str | None = None  # an edge list, for graph
    embedding_model: str | None = None  # for esm2 or text: a Hugging Face name or a folder
    moment_model: str = "AutonLab/MOMENT-1-small"
    programmes: bool | None = None  # the gene model; by default, for a dataset of cells
    from_run: str | None = None  # the folder of another cohort's run, to start from

    @classmethod
    def named(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise ClefError(f"There is no option {name!r}. The nearest are {nearest(name, known)}.")
        return cls(**given)

    def __post_init__(self) -> None:
        for name in FILES:
            if (path := getattr(self, name)) is not None:
                self._require(isinstance(path, str | PathLike), name, "a name or a path")
                object.__setattr__(self, name, fspath(path))
        named: dict[str, type[StrEnum]] = {"encoder": Encoder, "mode": Mode, "head": Head}
        for name, choices in named.items():
            object.__setattr__(self, name, one_of(choices, getattr(self, name), name))
        for name in ("layers", "members", "learning_rate", "batch_size", "parts", "max_steps"):
            value = getattr(self, name)
            self._require(value is None or 0 < value < inf, name, "above 0")
        self._require(self.programmes in (None, True, False), "programmes", "True or False")
        self._require(0 <= self.seed < 2**32, "seed", "from 0 to 4294967295")
        self._require(0 <= self.weight_decay < inf, "weight_decay", "0 or more")
        self._require(self.width > 0 and self.width % 16 == 0, "width", "a multiple of 16")
        self._require(self.dropout is None or 0 <= self.dropout < 1, "dropout", "from 0 to below 1")

    def sized_for(self, steps: int, variables: int, on_gpu: bool = False) -> "Options":
        """With what was left open chosen for a training split of this many steps and variables."""
        parts = self.parts or 1
        usual = _between(128, steps // 24, 768)
        # With 400,000 steps, 4,500 optimiser steps gave 1% less error than 2,500 did.
        most_steps = _between(2500, int(round(7 * steps**0.5, -2)), 50_000)
        # More hardware buys larger batches, where the data is too large to be seen often enough.
        affordable = usual * parts * (4 if on_gpu else 1)
        batch_size = self.batch_size or _between(usual, PASSES * steps // most_steps, affordable)
        plenty = _between(0, log(max(steps, 1) / 10_000) / log(20), 1)
        redundancy = min(variables / 16, 1) ** 2  # among a few, none stands in for another
        return replace(
            self,
            batch_size=batch_size,
            parts=parts,
            max_steps=self.max_steps or _between(800, PASSES * steps // batch_size, most_steps),
            dropout=round((0.3 - 0.25 * plenty) * redundancy, 2)
            if self.dropout is None
            else self.dropout,
        )

    def _require(self, holds: bool, name: str, expected: str) -> None:
        if not holds:
            raise ClefError(f"{name} must be {expected}, not {getattr(self, name)!r}.")


def one_of(choices: type[Choice], given: str, name: str) -> Choice:
    if given not in list(choices):
        raise ClefError(f"{name} must be one of {', '.join(choices)}, not {given!r}.")
    return choices(given)


def _between(low: Number, value: Number, high: Number) -> Number:
    return max(low, min(value, high))
