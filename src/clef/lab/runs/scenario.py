"""A question of the page as the arguments of `Run`'s methods, and of the commands alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, floor
from typing import Any

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.inference.plans import Edit, Rule, parse_plan, plan_name
from clef.lab.answers import command, repeated
from clef.lab.runs.questions import Moment, PlannedEdit, WhatIf, edit_options
from clef.lab.runs.served import ServedRun, round_up
from clef.report.excerpt import Excerpt, later_by

QUERIES, FEWER_QUERIES, MANY_VARIABLES = 24, 12, 200


@dataclass(frozen=True)
class History:
    """A subject's record, cut at now."""

    served: ServedRun
    whole: Excerpt
    known: Excerpt
    steps: np.ndarray  # the times of the whole record
    now: float

    @classmethod
    def of(cls, served: ServedRun, asked: Moment) -> "History":
        whole = served.directory.record(asked.subject)
        known = whole.first_steps(asked.steps)
        if asked.later_conditions:
            known = replace(known, conditions=whole.conditions)
        steps = served.schema.clock.to_numbers(whole.events["time"].unique().sort()).to_numpy()
        return cls(served, whole, known, steps, steps[: asked.steps][-1])

    def from_now(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(time=self.served.schema.clock.to_numbers(rows["time"]) - self.now)

    @property
    def inputs(self) -> dict[str, pl.DataFrame]:
        return {f"{name}.parquet": table for name, table in self.known.tables.items()}

    def command(self, verb: str, *options: str, conditions: str = "conditions.parquet") -> str:
        tables = ["events.parquet", "--conditions", conditions, "--subjects", "subjects.parquet"]
        return command(verb, self.served.folder, *tables, *options)


class Scenario:
    """Every answer is a what-if, even with no plan, so that adding one moves no other curve."""

    def __init__(self, served: ServedRun, asked: WhatIf) -> None:
        self.served, self.asked, self.history = served, asked, History.of(served, asked)
        self.offsets = self._offsets()
        self.at = [later_by(offset, served.schema.clock) for offset in self.offsets]
        self.cautions: list[str] = []
        self.planned: dict[str, list[PlannedEdit]] = {
            letter: list(filter(self._can_act, plan))
            for letter, plan in sorted(asked.plans.items())
            if plan
        }
        self.edits = {letter: list(map(self._edit, plan)) for letter, plan in self.planned.items()}
        self.names = {letter: plan_name(edits) for letter, edits in self.edits.items()}

    @cached_property
    def plans(self) -> dict[str, list[Edit]]:
        """By the library's names for them, which two plans with the same edits share."""
        return {plan_name(edits): edits for edits in self.edits.values() or [[]]}

    @property
    def arguments(self) -> dict[str, Any]:
        asked = {"at": self.at, "plans": self.plans, "rollout": self.asked.rollout}
        return asked | self.history.known.tables

    def command(self, verb: str, table: str, *options: str) -> str:
        """One line or, where `--plan` can't spell a plan, a line for each."""
        start = [verb, "--at", ",".join(self.at), *["--rollout"] * self.asked.rollout, *options]
        plans = list(self.plans.values())
        if len(plans) > 1 and all(map(_can_be_spelt, plans)):
            listed = repeated("--plan", ["; ".join(map(str, edits)) for edits in plans])
            return self.history.command(*start, *listed, "--out", f"{table}.csv")
        outs = [f"{table}-{n}" for n in range(1, len(plans) + 1)] if len(plans) > 1 else [table]
        return "\n".join(
            self.history.command(*start, *_options(edits, verb), "--out", f"{out}.csv")
            for edits, out in zip(plans, outs, strict=True)
        )

    def _edit(self, planned: PlannedEdit) -> Edit:
        schema = self.served.schema
        edit = planned.edit(schema.clock, schema.vocabulary.units.get(planned.name))
        if isinstance(edit, Rule):
            if not edit.when:
                raise ClefError(f"Say when to give {edit.code!r}, as in glucose>180.")
            if Rule.parse(str(edit)).code != edit.code:
                raise ClefError(
                    f"A rule can't give {edit.code!r}, as its name reads as a rule's parts."
                )
        return edit

    def _can_act(self, planned: PlannedEdit) -> bool:
        if planned.kind == "withhold" and planned.name not in self.served.labels:
            self.cautions.append(
                f"No training subject had {planned.name!r}, so its effect is unknown, and "
                "withholding it changes nothing here."
            )
            return False
        if planned.at >= self.offsets[-1]:
            self.cautions.append(
                f"The edit of {planned.name!r} at +{planned.at:g} acts after the last time shown. "
                "Raise --horizon to see what it does."
            )
        return True

    def _offsets(self) -> list[float]:
        """Evenly spaced queries. A rollout, and data on a regular grid, keep to the data's pace."""
        schema, horizon, rollout = self.served.schema, self.asked.horizon, self.asked.rollout
        count = FEWER_QUERIES if rollout or len(schema.variables) > MANY_VARIABLES else QUERIES
        gaps = np.diff(self.history.steps) / schema.tick
        if horizon < schema.tick or not (rollout or np.allclose(gaps, gaps.round())):
            step = round_up(horizon / count)
        else:
            step = schema.tick * ceil(horizon / count / schema.tick - 1e-9)
        return [float(f"{step * n:.6g}") for n in range(1, floor(horizon / step + 1e-6) + 1)]


def _can_be_spelt(edits: list[Edit]) -> bool:
    """False for a code that holds the separator of `--plan`."""
    try:
        return list(map(type, parse_plan("; ".join(map(str, edits))))) == list(map(type, edits))
    except ClefError:
        return False


def _options(edits: list[Edit], verb: str) -> list[str]:
    if not edits and verb == "risk":
        return ["--plan", ""]  # with no plan at all, `risk` is for usual care
    return edit_options(edits)
