"""An expression matrix, with each cell's day and the annotations that it came with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from clef.tables.columns import find_column, require_column

LARGEST_LOGARITHM = 30
FIRST_DAY = "first_day"  # the static feature that tells a run how old a trajectory's first cell is
_MEDIUM = r"_(serum|2i)_"  # Waddington-OT's own matrix names its two experiments only in its ids
_LAYOUTS = ("X_umap", "X_fle", "X_draw_graph_fa", "X_tsne", "X_emb")


@dataclass(frozen=True)
class Cells:
    ids: pl.Series  # [C]
    genes: tuple[str, ...]  # symbols, where `var` has them beside Ensembl ids
    matrix: Any  # [C, G] float32, an array or a CSR array, in the file's own units
    days: np.ndarray  # [C]
    annotated: Any  # the user's whole AnnData
    rows: np.ndarray  # [C] of it
    label: str  # what messages call it
    repeated_genes: list[str]  # what the columns that shared a name are called, in their order

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def stored(self) -> np.ndarray:
        """The values, without a sparse matrix's zeros."""
        return self.matrix.data if sparse.issparse(self.matrix) else self.matrix.ravel()

    @cached_property
    def is_logged(self) -> bool:
        """False for counts and other linear units, which are whole or run high."""
        if self.stored.min(initial=0) < 0:
            return True
        is_low = self.stored.max(initial=0) < LARGEST_LOGARITHM
        return bool(is_low and (self.stored[:1_000_000] % 1).any())

    @cached_property
    def layout(self) -> np.ndarray | None:
        """[C, 2] such as a UMAP."""
        key = next((key for key in _LAYOUTS if key in self.annotated.obsm), None)
        return None if key is None else np.asarray(self.annotated.obsm[key])[self.rows, :2]

    def take(self, rows: np.ndarray) -> "Cells":
        own = {"ids": self.ids.gather(rows), "days": self.days[rows], "rows": self.rows[rows]}
        return replace(self, matrix=self.matrix[rows], **own)

    def values(self, columns: np.ndarray) -> np.ndarray:
        """[C, columns] as a dense array."""
        chosen = self.matrix[:, columns]
        return np.ascontiguousarray(chosen.toarray() if sparse.issparse(chosen) else chosen)

    def logs(self, values: np.ndarray) -> np.ndarray:
        """Some of this matrix's values, on the log scale where cells are compared."""
        return values if self.is_logged else np.log1p(values)

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """Each gene's column, by its symbol or its id, in any case if not in this one; or -1."""
        named = [*enumerate(self.annotated.var_names.astype(str)), *enumerate(self.genes)]
        folded = {gene.casefold(): column for column, gene in named}
        exact = {gene: column for column, gene in named}
        return np.array([exact.get(n, folded.get(n.casefold(), -1)) for n in names], dtype=np.int64)

    def find(self, column: str) -> str | None:
        """The column of `obs` with this name, in any case or spacing."""
        return find_column(map(str, self.annotated.obs.columns), column, f"obs of {self.label}")

    def labels(self, column: str, option: str) -> pl.Series:
        """[C] a column of `obs` as text, null where it is empty."""
        columns, fix = map(str, self.annotated.obs.columns), f"Name one of them with {option}."
        name = require_column(columns, column, f"obs of {self.label}", fix)
        return whole(as_labels(self.annotated.obs[name]).gather(self.rows))

    def batches(self, columns: Sequence[str]) -> pl.Series:
        """[C] each cell's levels of these columns, joined."""
        labels = [self.labels(name, "--batch-column") for name in columns]
        parts = [each.fill_null("") for each in [*labels, self.ids.str.extract(_MEDIUM)]]
        return pl.select(batch=pl.concat_str(parts, separator="|")).to_series()


def whole(labels: pl.Series) -> pl.Series:
    """Level 1 is saved as 1.0 by a column that has a gap."""
    return labels.str.replace(r"^(-?\d+)\.0$", "$1")


def as_labels(column: Any) -> pl.Series:
    """A pandas column or index as text, null where it is empty."""
    texts = np.where(column.isna(), "", np.asarray(column.astype(str), dtype=object))
    return (
        pl.Series(column.name or "", texts.tolist(), pl.String).str.strip_chars().replace("", None)
    )
