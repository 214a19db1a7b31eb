"""A time course's cells: their embedding, their fates, and the factors that change those."""

import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import Field

from clef.cells.later_cells import LaterCells
from clef.inference.destinations import MOST_FATES
from clef.inference.fates import Fates
from clef.inference.plans import Edit, Hold
from clef.lab.answers import Answer, Question, command
from clef.lab.runs.questions import PlannedEdit, edit_options
from clef.lab.runs.served import ServedRun

MOST_POINTS, MOST_RANKED = 8_000, 40
_LIKELY_NAME = re.compile(r"fate|(?<!geno)type|state|cluster|label|leiden|louvain", re.IGNORECASE)


class FateQuestion(Question):
    column: str  # of obs, which labels the last day's cells
    fate: str | None = None  # to colour the cells by; None for the likeliest
    edits: list[PlannedEdit] = Field([], max_length=20)


class RankQuestion(Question):
    column: str
    fate: str
    knock_out: bool = False


class CellViews:
    def __init__(self, served: ServedRun, path: Path) -> None:
        self.served, self.path = served, path.resolve()
        self.cells = LaterCells.read(path, served.schema, served.run.trained.atlas).cells
        self._fates = lru_cache(2)(self._ask)  # so that choosing a colour asks nothing again

    @cached_property
    def columns(self) -> list[str]:
        """Those of obs that could name fates, with the likeliest names first."""
        is_last = pl.Series(self.cells.days == self.cells.days.max())
        names = map(str, self.cells.annotated.obs.columns)
        most = min(MOST_FATES, is_last.sum() / 2)  # a measurement has about one level a cell
        return [
            name
            for name in sorted(names, key=lambda name: not _LIKELY_NAME.search(name))
            if 1 < self.cells.labels(name, "--fate").filter(is_last).drop_nulls().n_unique() <= most
        ]

    def fates(self, asked: FateQuestion) -> Answer:
        edits = [each.edit(self.served.schema.clock, None) for each in asked.edits]
        found = self._fates(asked.column, tuple(edits))
        summary = found.summary.rename({"chance": "factual"}, strict=False)
        summary = summary.sort("factual", descending=True, nulls_last=True, maintain_order=True)
        fate = asked.fate if asked.fate and asked.fate in summary["fate"] else summary["fate"][0]
        content = {
            "fate": fate,
            "summary": summary.to_dicts(),
            "has_edits": bool(edits),
            "cells": len(self.cells),
            "points": _points(found, fate, summary["fate"]).to_dict(as_series=False),
        }
        line = self._command(asked.column, *edit_options(edits), "--out", "fates.csv")
        tables = {"fates.csv": lambda: found.table, "summary.csv": lambda: found.summary}
        return Answer(content, line, tables, found.plot, cautions=found.cautions)

    def ranking(self, asked: RankQuestion) -> Answer:
        found = self.served.run.fates(
            self.cells, fate=asked.column, rank=asked.fate, knock_out=asked.knock_out
        )
        simulated = found.table.drop_nulls("difference").filter(~pl.col("is_control"))
        content = {
            "fate": found.fate,
            "factors": [row | _as_planned(row) for row in simulated.head(MOST_RANKED).to_dicts()],
            "control": found.control,
            "screened": found.table.height,
        }
        options = ["--rank", asked.fate, *["--knock-out"] * asked.knock_out]
        line = self._command(asked.column, *options, "--out", "ranking.csv")
        return Answer(content, line, {"ranking.csv": lambda: found.table}, found.plot)

    def _ask(self, column: str, edits: tuple[Edit, ...]) -> Fates:
        return self.served.run.fates(self.cells, fate=column, plans=[edits] * bool(edits))

    def _command(self, column: str, *options: str) -> str:
        return command("fates", self.served.folder, self.path, "--fate", column, *options)


def _points(found: Fates, fate: str, order: pl.Series) -> pl.DataFrame:
    """`x, y, day`, the place in `order` of the `likeliest` fate, and the `value` of one fate.

    That is its chance or, with edits, the change in its chance.
    """
    chance = pl.col("factual_chance" if found.arms else "chance")
    value = pl.col("edited_chance") - chance if found.arms else chance
    by_cell = found.table.group_by("subject_id").agg(
        likeliest=pl.col("fate").cast(pl.Enum(order)).to_physical().get(chance.arg_max()),
        value=value.filter(pl.col("fate") == fate).first(),
    )
    points = found.embedding.join(by_cell, "subject_id", maintain_order="left").drop("subject_id")
    return points.sample(min(points.height, MOST_POINTS), seed=0)


def _as_planned(row: dict[str, Any]) -> dict[str, Any]:
    """A ranking's edit, as the page would add it."""
    kind, _, written = row["edit"].partition(" ")
    level = Hold.parse(written).level if kind == "hold" else None
    return {"planned": {"kind": kind, "name": row["code"], "amount": level}}
