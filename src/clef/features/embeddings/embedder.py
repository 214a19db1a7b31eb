"""How a run turns any code into a vector, and what it stores to go on doing so."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clef.datasets.dataset import Dataset
from clef.errors import ClefError
from clef.features.embeddings import esm2, sentences
from clef.features.embeddings.cache import cached
from clef.features.embeddings.graph import ancestors, embed_graph
from clef.features.embeddings.words import WIDTH, WordEmbedder, words
from clef.options import Options
from clef.tables.code_tables import read_codes

log = logging.getLogger(__name__)

CATALOGUE = "embeddings.parquet"
SHARED = 0.25  # a coordinate that all codes have, which carries their average response
_SPELLED = {"words": words, "hierarchy": ancestors}
_PRETRAINED = {
    "esm2": (esm2.MODEL, esm2.embed_proteins),
    "text": (sentences.MODEL, sentences.embed_sentences),
}
_NEEDS = {"esm2": "sequence", "graph": "vector", "file": "vector"}

Named = list[tuple[str, str | None]]  # codes, each with its description
Vectors = list[np.ndarray | None]


@dataclass(frozen=True)
class Embedder:
    """Words and hierarchies are spelled out by the codes. Other kinds give vectors of any width,
    which are projected onto the principal axes of the training codes.
    """

    kind: str = "words"  # or hierarchy, graph, file, text, esm2
    model: str | None = None
    # `code`, and its `vector` or the `sequence` that gives one: every code of the user's file.
    catalogue: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema={"code": str}))
    centre: np.ndarray | None = None  # [E]
    axes: np.ndarray | None = None  # [E, WIDTH - 1]

    @classmethod
    def chosen(cls, options: Options, dataset: Dataset) -> "Embedder":
        """The kind that the options ask for, or else the one that the dataset has material for."""
        kind, catalogue = options.embeddings, dataset.extra("embeddings")
        if options.graph and kind in (None, "graph"):
            return cls("graph", catalogue=embed_graph(options.graph))
        if options.graph or (options.sequences and kind not in (None, "esm2")):
            raise ClefError("Give --graph only with --embeddings graph, and --sequences with esm2.")
        if kind in ("words", "graph") or not (kind or options.sequences or catalogue is not None):
            return cls("hierarchy" if kind == "graph" else "words")
        if kind == "text":
            return cls(kind, _model(kind, options))
        if kind not in (None, "esm2") and not Path(kind).expanduser().exists():
            raise ClefError(
                f"--embeddings {kind} is not a file. Give words, graph, text, esm2, or a table of "
                "code and vector."
            )
        if file := options.sequences or (kind != "esm2" and kind):
            catalogue = read_codes(file)
        if catalogue is not None and "sequence" in catalogue:
            return cls("esm2", _model("esm2", options), catalogue.select("code", "sequence"))
        if kind == "esm2" or options.sequences:
            raise ClefError("ESM-2 needs protein sequences. Name a FASTA file with --sequences.")
        if catalogue is None or "vector" not in catalogue:
            raise ClefError(
                f"{kind} has no vectors. Give it a column of numbers for each dimension."
            )
        return cls("file", catalogue=catalogue.select("code", "vector"))

    def fitted(self, training: Named) -> "Embedder":
        if self.kind in _SPELLED or not training:
            return self
        raw = self._raw(training)
        missing = [code for (code, _), vector in zip(training, raw, strict=True) if vector is None]
        if len(missing) == len(training):
            raise ClefError(
                f"No condition code, such as {missing[0]!r}, has a {self.material}: the names "
                f"given look like {self.catalogue['code'][0]!r}. Use one kind of name in both."
            )
        if missing:
            log.warning(
                "%d of %d codes have no %s, so they are learnt from their own data alone: %s",
                *(len(missing), len(training), self.material, ", ".join(missing[:20])),
            )
        vectors = np.array([vector for vector in raw if vector is not None], dtype=np.float64)
        centre = vectors.mean(0)
        _, sizes, directions = np.linalg.svd(vectors - centre, full_matrices=False)
        rank = min(np.count_nonzero(sizes > 1e-6 * sizes[0]), WIDTH - 1)
        axes = np.zeros((len(centre), WIDTH - 1))
        # Training codes get a length of about 1, as they have from words.
        axes[:, :rank] = (
            directions[:rank].T * len(vectors) ** 0.5 / (np.linalg.norm(sizes[:rank]) or 1)
        )
        return replace(self, centre=centre, axes=axes)

    def embed(self, named: Named, training: Named) -> Vectors:
        """A vector [WIDTH] for each code, or None where it can have none."""
        if self.kind in _SPELLED:
            spelled = WordEmbedder(training, _SPELLED[self.kind])
            return [spelled.embed(*row) for row in named]
        if self.axes is None:
            return [None] * len(named)
        return [
            None if raw is None else np.append((raw - self.centre) @ self.axes, SHARED).astype("f4")
            for raw in self._raw(named)
        ]

    @property
    def material(self) -> str:
        """What a code must come with to be embedded."""
        return _NEEDS.get(self.kind, "description")

    @property
    def is_catalogued(self) -> bool:
        return self.kind in _NEEDS

    def lists(self, code: str) -> bool:
        return code.lower() in self.catalogue["code"].str.to_lowercase()

    def taking(self, codes: pl.DataFrame, label: str) -> "Embedder":
        """With these codes in its catalogue too. They must come with what this kind embeds."""
        needed = self.material
        if needed not in codes:
            raise ClefError(
                f"This run's embeddings are of the kind {self.kind!r}, so a new code needs a "
                f"{needed}, which {label} lacks."
            )
        if not self.is_catalogued:
            return self
        ours, theirs = (table.schema[needed] for table in (self.catalogue, codes))
        if ours != theirs:
            width = len(self.catalogue[needed][0])
            raise ClefError(f"The vectors of {label} must have {width} numbers, as in training.")
        return replace(self, catalogue=pl.concat([codes.select("code", needed), self.catalogue]))

    def write(self, folder: Path) -> dict[str, Any]:
        """Store the catalogue in a run's folder, and return the rest for its manifest."""
        self.catalogue.write_parquet(folder / CATALOGUE)
        arrays = {"centre": self.centre, "axes": self.axes}
        stored = {name: array.tolist() for name, array in arrays.items() if array is not None}
        return {"kind": self.kind, "model": self.model, **stored}

    @classmethod
    def read(cls, folder: Path, stored: dict[str, Any]) -> "Embedder":
        arrays = {name: np.array(stored[name]) for name in ("centre", "axes") if name in stored}
        catalogue = pl.read_parquet(folder / CATALOGUE, glob=False)
        return cls(stored["kind"], stored["model"], catalogue, **arrays)

    def _raw(self, named: Named) -> Vectors:
        if self.kind == "text":
            found: list[Any] = [(text or code).split("//")[-1] for code, text in named]
        else:
            material = self.catalogue[self.material]
            found = [None if row is None else material[row] for row in self._rows(named)]
        if self.model is None:
            return [None if vector is None else vector.to_numpy() for vector in found]
        model, compute = self.model, _PRETRAINED[self.kind][1]
        texts = sorted(set(found) - {None})
        vectors = dict(
            zip(texts, cached(model, texts, lambda new: compute(model, new)), strict=True)
        )
        return [vectors.get(text) for text in found]

    def _rows(self, named: Named) -> list[int | None]:
        """Each code's row: by its whole name, past its namespace or by description, in any case."""
        listed = list(enumerate(self.catalogue["code"]))[::-1]
        rows = {code.casefold(): row for row, code in listed} | {code: row for row, code in listed}
        found = []
        for code, description in named:
            names = [code, *(n.casefold() for n in (code, code.split("//")[-1], description or ""))]
            found.append(next((rows[name] for name in names if name in rows), None))
        return found


def _model(kind: str, options: Options) -> str:
    name = options.embedding_model or _PRETRAINED[kind][0]
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name
