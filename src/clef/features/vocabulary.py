"""The condition codes that a run knows, and how any code becomes an input."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import polars as pl

from clef.datasets.trajectories import positions
from clef.errors import ClefError, nearest
from clef.features.embeddings.embedder import Embedder
from clef.features.embeddings.words import WIDTH
from clef.tables.code_tables import read_codes
from clef.tables.drug_names import generic_of, names_of
from clef.tables.reading import TableSource, label_of
from clef.tables.units import first_few, is_rate

MOST_OWN_WEIGHTS = 256
FEWEST_SUBJECTS_FOR_OWN_WEIGHTS = 5
FAR_COMMONER = 5
LINEAR_DOSES = 5  # times the usual one
FAR_FROM_USUAL = 50  # times, either way; slips of the unit or the decimal point start at 60
_OPTIONAL = pl.Schema(
    {"unit": pl.String, "system": pl.String, "duration": pl.Float64, "usually_lasts": pl.Boolean}
)


@dataclass(frozen=True)
class Codes:
    """K distinct codes as the model takes them."""

    vectors: np.ndarray  # [K, E] frozen embeddings
    slots: np.ndarray  # [K] row of the code's own weights, -1 for a code with none
    subjects: np.ndarray  # [K] training subjects who had it

    def take(self, rows: np.ndarray) -> "Codes":
        return Codes(self.vectors[rows], self.slots[rows], self.subjects[rows])


@dataclass(frozen=True)
class Vocabulary:
    """`code, description, subjects, dose, unit, system, duration, usually_lasts, vector`.

    The commonest code is first. `dose` is the median one, and `duration` the median of the rows
    that have an end. `usually_lasts` is true where most rows have one.
    """

    table: pl.DataFrame
    embedder: Embedder = field(default_factory=Embedder)
    described: frozenset[str] = frozenset()  # the codes that a user has supplied a description of

    @classmethod
    def fit(
        cls, codes: pl.DataFrame, doses: pl.DataFrame, units: dict[str, str], embedder: Embedder
    ) -> "Vocabulary":
        """From a dataset's codes, a training sample of `code, dose, duration`, and dose units."""
        size, duration = pl.col("dose").abs().fill_nan(0), pl.col("duration").fill_nan(0)
        usual = doses.group_by("code").agg(
            size.filter(size > 0).median(),
            duration.filter(duration > 0).median(),
            usually_lasts=(duration > 0).mean() > 0.5,
        )
        unit = pl.col("code").replace_strict(units, default=None, return_dtype=pl.String)
        table = (
            codes.select("code", "description", "subjects", pl.col("^system$"))
            .filter(pl.col("subjects") > 0)
            .join(usual, on="code", how="left")
            .with_columns(unit=unit)
            .sort("subjects", "code", descending=[True, False])
        )
        named = table.select("code", "description").rows()
        embedder = embedder.fitted(named)
        found = [np.zeros(WIDTH) if v is None else v for v in embedder.embed(named, named)]
        vectors = np.array(found, dtype=np.float32).reshape(-1, WIDTH)
        vocabulary = cls(with_every_column(table.with_columns(vector=pl.Series(vectors))), embedder)
        # Held-out codes too, so that scoring the run needs no pretrained model.
        return vocabulary.extended(codes) if embedder.model else vocabulary

    @cached_property
    def common_count(self) -> int:
        return int((self.table["subjects"] >= FEWEST_SUBJECTS_FOR_OWN_WEIGHTS).sum())

    @property
    def slot_count(self) -> int:
        return min(self.common_count, MOST_OWN_WEIGHTS)

    @property
    def common(self) -> Codes:
        """The codes that have weights of their own in the forecaster."""
        return self.codes.take(np.arange(self.slot_count))

    @cached_property
    def codes(self) -> Codes:
        rows = np.arange(self.table.height)
        return Codes(
            self.table["vector"].to_numpy(writable=True),
            np.where(rows < self.slot_count, rows, -1),
            self.table["subjects"].to_numpy().astype(np.float32),
        )

    @cached_property
    def units(self) -> dict[str, str]:
        """The unit of each code's doses, where it is known."""
        return dict(self.table.select("code", "unit").drop_nulls().rows())

    @cached_property
    def systems(self) -> dict[str, str]:
        return dict(self.table.select("code", "system").drop_nulls().rows())

    @cached_property
    def durations(self) -> np.ndarray:
        """[K] NaN for a code that had no end in training."""
        return self.table["duration"].to_numpy()

    @cached_property
    def usually_lasts(self) -> np.ndarray:
        return self.table["usually_lasts"].fill_null(False).to_numpy()

    @cached_property
    def is_rate(self) -> np.ndarray:
        return np.array([is_rate(unit) for unit in self.table["unit"]], dtype=bool)

    def taking(self, source: TableSource) -> "Vocabulary":
        """Able to embed the codes of a FASTA file, or of a table with vectors or descriptions."""
        codes = read_codes(source)
        taught = replace(self, embedder=self.embedder.taking(codes, label_of(source, "codes")))
        return taught if taught.embedder.is_catalogued else taught.describing(codes)

    def describing(self, named: pl.DataFrame) -> "Vocabulary":
        """Extended by codes that the user has supplied, which may therefore borrow an effect."""
        if named.is_empty():
            return self
        return replace(self.extended(named), described=self.described | set(named["code"]))

    def may_borrow(self, row: int) -> bool:
        """The words of a name alone are too little to guess an effect from."""
        code, embedder = self.table["code"][row], self.embedder
        is_supplied = code in self.described or embedder.kind != "words"
        return is_supplied and bool(self.codes.vectors[row].any())

    def extended(self, named: pl.DataFrame) -> "Vocabulary":
        """With each new code of a `code, description` table that can be given an embedding."""
        new = positions(named["code"], self.table["code"]) < 0
        if not new.any():
            return self
        unseen = named.filter(new).group_by("code").agg(pl.col("description").min()).sort("code")
        trained = self.table.filter(pl.col("subjects") > 0).select("code", "description")
        vectors = self.embedder.embed(unseen.rows(), trained.rows())
        rows = [
            {"code": code, "description": description, "subjects": 0, "vector": vector.tolist()}
            for (code, description), vector in zip(unseen.rows(), vectors, strict=True)
            if vector is not None
        ]
        added = pl.DataFrame(rows, self.table.schema)
        return replace(self, table=pl.concat([self.table, added])) if rows else self

    def find(self, name: str) -> int:
        """The row of the one code that this names.

        It may be whole, past its namespace, a description, or a drug's brand or abbreviation. Of
        several, it is the commonest, if that is far commoner than the rest.
        """
        rows = self._rows_named(name)
        counts = self.codes.subjects[rows]
        if len(rows) == 1 or (rows and counts[0] > FAR_COMMONER * max(counts[1:].sum(), 1)):
            return rows[0]
        codes = self.table["code"]
        if rows:
            raise ClefError(
                f"{name!r} could be {' or '.join(map(repr, codes[rows[:5]]))}. Name one in full."
            )
        if codes.is_empty():
            raise ClefError(f"Can't edit {name!r}: this run was trained with no conditions.")
        raise ClefError(
            f"This run has no code {name!r}. The nearest are {nearest(name, codes)}; `clef codes` "
            f"searches them all. If it is a new one, give its {self.embedder.material} in a file "
            "with --codes."
        )

    def name_cautions(self, name: str) -> list[str]:
        """A caution, if `find` has to translate this name or choose for it."""
        row = self.find(name)
        if self.table["code"][row] == name or self._aliases.get(name.casefold()) == [row]:
            return []
        return [f"{name!r} is taken to mean {self.table['code'][row]!r}."]

    def is_new(self, name: str, description: str | None) -> bool:
        """True for an unknown code that comes with a description, or that the embeddings cover."""
        if self._rows_named(name):
            return False
        if description or self.embedder.lists(name):
            return True
        return self.embedder.kind == "hierarchy" and not get_close_matches(
            name.casefold(), self._aliases, 1, 0.8
        )

    def search(self, words: Iterable[str]) -> np.ndarray:
        """The rows whose code or description has any of the words, or that drug by another name."""
        text = pl.concat_str(
            "code", "description", separator=" ", ignore_nulls=True
        ).str.to_lowercase()
        found = pl.lit(False)
        for word in words:
            generic = generic_of(word.split("//")[-1])
            # A short abbreviation is looked for as a whole word, as it lies within many others.
            spellings = {word.strip().lower(), generic, *names_of(generic or word.strip().lower())}
            for spelling in filter(None, spellings):
                is_part = spelling == word.strip().lower() and not generic
                escaped = pl.escape_regex(spelling)
                found |= text.str.contains(escaped if is_part else rf"\b{escaped}\b")
        return np.flatnonzero(self.table.with_columns(found=found)["found"])

    def _rows_named(self, name: str) -> list[int]:
        if (exact := self.table["code"].index_of(name)) is not None:
            return [exact]
        namespace, _, word = name.casefold().rpartition("//")
        generic = generic_of(word) or word
        spellings = [word, generic, *names_of(generic)]
        named = (self._aliases.get(f"{namespace}//{s}" if namespace else s) for s in spellings)
        return next(filter(None, named), [])

    @cached_property
    def _aliases(self) -> dict[str, list[int]]:
        aliases: dict[str, list[int]] = {}
        for row, (code, description) in enumerate(self.table.select("code", "description").rows()):
            for alias in {
                text.casefold() for text in (code, code.split("//")[-1], description or code)
            }:
                aliases.setdefault(alias, []).append(row)
        return aliases

    def encode(self, codes: pl.Series, doses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each condition's row here (-1 if none), and its amount: 1 is the code's usual dose."""
        rows = positions(codes, self.table["code"])
        return rows, self.amounts(rows, doses)

    def amounts(self, rows: np.ndarray, doses: np.ndarray) -> np.ndarray:
        amounts = np.nan_to_num(doses / self._usual_doses(rows), nan=1.0)
        size = counted_size(np.abs(amounts))
        return np.where(doses == 0, 0, np.sign(amounts) * size).astype(np.float32)

    def dose_cautions(self, codes: pl.Series, doses: np.ndarray) -> list[str]:
        """A caution for recorded doses that are so far from the usual as to suggest another unit.

        One large dose is enough. Small ones are ordinary, unless most of a code's doses are.
        """
        rows = positions(codes, self.table["code"])
        sizes = np.abs(doses / self._usual_doses(rows))
        if not ((sizes >= FAR_FROM_USUAL) | (sizes <= 1 / FAR_FROM_USUAL)).any():
            return []
        ratio, ratios = pl.col("ratio"), pl.DataFrame({"row": rows, "ratio": sizes})
        far = pl.coalesce(
            pl.when(ratio.max() >= FAR_FROM_USUAL).then(ratio.max()),
            pl.when(ratio.median() <= 1 / FAR_FROM_USUAL).then(ratio.median()),
        )
        found = ratios.drop_nans().filter(ratio > 0).group_by("row").agg(far).drop_nulls()
        named = []
        for row, times in found.sort("row").rows():
            code, usual, unit = self.table.select("code", "dose", "unit").row(row)
            usually = f"{usual:g} {unit or ''}".strip()
            named.append(f"{code!r} ({times * usual:.4g}, where the usual is {usually})")
        if not named:
            return []
        return [
            f"Some doses are far from those in training: {first_few(named)}. Check their units."
        ]

    def _usual_doses(self, rows: np.ndarray) -> np.ndarray:
        return np.append(self.table["dose"].to_numpy(), np.nan)[rows]


def with_every_column(codes: pl.DataFrame) -> pl.DataFrame:
    """A vocabulary's table, with nulls in the columns that it lacks."""
    absent = [
        pl.lit(None, kind).alias(name) for name, kind in _OPTIONAL.items() if name not in codes
    ]
    order = ["code", "description", "subjects", "dose", *_OPTIONAL, "vector"]
    return codes.with_columns(absent).select(order)


def counted_size(size: np.ndarray) -> np.ndarray:
    """In usual doses. Linear through ordinary ones, but a thousandfold slip counts as about 20."""
    return np.minimum(size, LINEAR_DOSES) + 3 * np.log1p(np.maximum(size - LINEAR_DOSES, 0) / 3)
