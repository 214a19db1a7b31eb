"""What a view is asked and what it answers: content for the page, and the same as files."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from zipfile import ZipFile

import polars as pl
from matplotlib.figure import Figure
from pydantic import BaseModel, ConfigDict

from clef.errors import ClefError
from clef.outputs import write_table

MOST_MATCHES = 30


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=2_000)


class Search(Question):
    text: str = ""


@dataclass(frozen=True)
class Answer:
    """The table and the picture are made only when someone downloads them."""

    content: dict[str, Any]
    command: str = ""
    table: Callable[[], pl.DataFrame] | None = None
    picture: Callable[[], Figure] | None = None
    inputs: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # files the command reads

    def to_json(self) -> dict[str, Any]:
        offered = {"csv": self.table, "png": self.picture, "zip": self.inputs}
        exports = [suffix for suffix, source in offered.items() if source]
        return self.content | {"command": self.command, "exports": exports}

    def export(self, suffix: str) -> bytes:
        buffer = BytesIO()
        if suffix == "csv" and self.table:
            with TemporaryDirectory() as folder:
                write_table(self.table(), file := Path(folder) / "table.csv")
                return file.read_bytes()
        if suffix == "png" and self.picture:
            self.picture().savefig(buffer, format="png")
        elif suffix == "zip" and self.inputs:
            with ZipFile(buffer, "w") as archive:
                for name, frame in self.inputs.items():
                    frame.write_parquet(part := BytesIO())
                    archive.writestr(name, part.getvalue())
        else:
            raise ClefError(f"This view has nothing to export as {suffix!r}.")
        return buffer.getvalue()


View = tuple[type[Question], Callable[[Any], Answer]]


class Source(Protocol):
    """A run or a study, as the page sees it."""

    kind: str
    path: Path

    @property
    def views(self) -> Mapping[str, View]: ...


def command(*words: object) -> str:
    return shlex.join(["clef", *map(str, words)])


def matches(choices: pl.DataFrame, text: str) -> Answer:
    """Rows of `value, detail` that hold every word: the exact one, then those that start so."""
    typed = text.strip().lower()
    value = pl.col("value").str.to_lowercase()
    both = pl.concat_str(value, pl.col("detail").str.to_lowercase(), separator=" ")
    found = choices.filter(True, *(both.str.contains(word, literal=True) for word in typed.split()))
    if typed:
        found = found.sort(value != typed, ~value.str.starts_with(typed), maintain_order=True)
    return Answer({"matches": found.head(MOST_MATCHES).to_dicts(), "total": found.height})


def described(rows: pl.DataFrame, key: str, features: list[str]) -> pl.DataFrame:
    """`value, detail`: each id as text, with a few of its features."""
    parts = [
        pl.lit(f"{name} ") + rows[name].cast(pl.String).str.replace(r"(\.\d\d)\d+$|\.0$", "$1")
        for name in features[:5]
    ]
    detail = pl.concat_str(parts, separator=", ", ignore_nulls=True) if parts else pl.lit("")
    return rows.select(value=pl.col(key).cast(pl.String), detail=detail)
