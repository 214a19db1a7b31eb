"""What a view is asked and what it answers: content for the page, and the same as files."""

import logging
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from io import BytesIO
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from zipfile import ZipFile

import polars as pl
from matplotlib.figure import Figure
from pydantic import BaseModel, ConfigDict

from clef.errors import ClefError
from clef.outputs import write_table

PICTURE, INPUTS = "picture.png", "inputs.zip"
REMEMBERED = 4  # answers of each view, so that an export need not ask again


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=2_000)


@dataclass(frozen=True)
class Answer:
    """The tables and the picture are made only when someone downloads them."""

    content: dict[str, Any]
    command: str = ""
    tables: Mapping[str, Callable[[], pl.DataFrame]] = field(default_factory=dict)  # by file
    picture: Callable[[], Figure] | None = None
    inputs: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # files the command reads
    cautions: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return [*self.tables, *[PICTURE] * bool(self.picture), *[INPUTS] * bool(self.inputs)]

    def export(self, file: str) -> bytes:
        buffer = BytesIO()
        if file in self.tables:
            with TemporaryDirectory() as folder:
                write_table(self.tables[file](), path := Path(folder) / file)
                return path.read_bytes()
        if file == PICTURE and self.picture:
            self.picture().savefig(buffer, format="png")
        elif file == INPUTS and self.inputs:
            with ZipFile(buffer, "w") as archive:
                for name, frame in self.inputs.items():
                    frame.write_parquet(part := BytesIO())
                    archive.writestr(name, part.getvalue())
        else:
            raise ClefError(f"This view has nothing to export as {file!r}.")
        return buffer.getvalue()


class View:
    """Answers one kind of question, given as JSON."""

    def __init__(self, question: type[Question], respond: Callable[[Any], Answer]) -> None:
        self._question, self._respond = question, respond
        self.answer = lru_cache(REMEMBERED)(self._answer)

    def _answer(self, asked: bytes) -> Answer:
        with _warnings() as logged:
            answer = self._respond(self._question.model_validate_json(asked))
        cautions = [*answer.cautions, *(record.getMessage() for record in logged)]
        return replace(answer, cautions=list(dict.fromkeys(cautions)))


class Source(Protocol):
    """A run or a study, as the page sees it."""

    kind: str
    path: Path

    @property
    def views(self) -> Mapping[str, View]: ...


def command(*words: object) -> str:
    return shlex.join(["clef", *map(str, words)])


def repeated(option: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """What the library would print on this thread, to show beside the answer."""
    handler, thread = BufferingHandler(10_000), threading.get_ident()
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda record: record.thread == thread)
    logging.getLogger("clef").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("clef").removeHandler(handler)
