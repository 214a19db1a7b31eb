"""One subject's futures under each plan, from `Run.edit`, a page of variables at a time."""

from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import polars as pl

from clef.inference.forecast import Forecast
from clef.inference.inputs import variable_index
from clef.lab.answers import Answer
from clef.lab.runs.findings import MOVED, changes_of, evidence_for, finding
from clef.lab.runs.looks import FACTUAL, USUAL_CARE, looks_of
from clef.lab.runs.picture import futures_picture
from clef.lab.runs.questions import Charted
from clef.lab.runs.scenario import Scenario
from clef.lab.runs.served import ServedRun

PANELS = 6
MARGIN = 0.1  # of the horizon, left in view before a record's first step
SO_FAR = "conditions-so-far.parquet"


class Futures:
    def __init__(self, served: ServedRun, asked: Charted) -> None:
        self.served, self.asked, self.scenario = served, asked, Scenario(served, asked)
        self.history = history = self.scenario.history
        whole_past = float(history.now - history.steps[0]) + MARGIN * asked.horizon
        self.back = min(asked.back or asked.horizon, whole_past)
        self.edited = served.run.edit(**self.scenario.arguments)
        self.changes = changes_of(self.edited, self.scenario)
        self.so_far = self.history.whole.first_steps(asked.steps)
        self.usual = None
        if asked.usual_care:
            self.usual = served.run.predict(at=self.scenario.at, **self.so_far.tables)

    def answer(self) -> Answer:
        scenario, order = self.scenario, self._order()
        page = min(self.asked.page, (len(order) - 1) // PANELS)
        shown = order[page * PANELS :][:PANELS]
        evidence = evidence_for(scenario, shown, scenario.offsets[self.read_index])
        content = {
            "subject": self.asked.subject,
            "window": [-self.back, self.asked.horizon],
            "offsets": scenario.offsets,
            "read_index": self.read_index,
            "page": page,
            "pages": ceil(len(order) / PANELS),
            "looks": looks_of(self.served, self.asked),
            "findings": [finding(self.edited, self.changes, scenario, p) for p in scenario.names],
            "panels": [self._panel(variable, evidence) for variable in shown],
        }
        tables = {"futures.csv": lambda: self.edited.table}
        if scenario.names:
            tables["changes.csv"] = lambda: self.edited.summary
        answer = Answer(
            content,
            scenario.command("edit", "futures"),
            tables,
            lambda: futures_picture(content, scenario),
            self.history.inputs,
            scenario.cautions,
        )
        return self._with_usual_care(answer)

    @cached_property
    def read_index(self) -> int:
        """The query that was chosen, or that of the largest detected change, or else the last."""
        offsets = np.array(self.scenario.offsets)
        if self.asked.read_at is not None:
            return int(np.abs(offsets - self.asked.read_at).argmin())
        is_moved = pl.col("verdict").is_in(MOVED)
        if self.changes.filter(is_moved).is_empty():
            return len(offsets) - 1
        leading = self.changes.filter(variable=self.edited.most_affected[0])
        # Plans are best compared at a time when each has an answer.
        answered = pl.col("difference").count().over("query")
        ranked = leading.sort(is_moved, answered, pl.col("difference").abs(), "query")
        return int(ranked["query"][-1])

    def _order(self) -> list[str]:
        """The pinned, then those measured most, chiefly in the first half of the record.

        It depends on no plan and no time, so that the charts keep their places.
        """
        variables = self.served.schema.variables
        pinned = [variables[variable_index(v, variables, "The page")] for v in self.asked.pinned]
        is_early = pl.col("time") <= pl.col("time").median()
        counts = (
            self.history.whole.events.filter(pl.col("value") != 0)
            .with_columns(is_early=is_early)
            .group_by("variable")
            .agg(early=pl.sum("is_early"), every=pl.len())
        )
        measured = counts.sort("early", "every", "variable", descending=[True, True, False])[
            "variable"
        ]
        return list(dict.fromkeys([*pinned, *measured, *variables]))

    def _panel(self, variable: str, evidence: pl.DataFrame) -> dict[str, Any]:
        column = self.served.schema.variables.index(variable)

        def curve(arm: Forecast) -> dict[str, Any]:
            return {
                end: getattr(arm, end)[:, column].tolist() for end in ("value", "lower", "upper")
            }

        curves, plans = {FACTUAL: curve(self.edited.factual)}, self.scenario.planned
        if self.usual:
            curves[USUAL_CARE] = curve(self.usual.forecast)
        for letter, name in self.scenario.names.items():
            changes = self.changes.filter(plan=name, variable=variable)
            curves[letter] = curve(self.edited.arms[name]) | {
                "is_faint": not changes["verdict"].is_in(MOVED).any(),
                "is_set": any(
                    edit.is_of_a_variable and edit.name == variable for edit in plans[letter]
                ),
                "change": changes.row(self.read_index, named=True),
                "evidence": evidence.filter(plan=letter, variable=variable).to_dicts(),
            }
        # A plan's band is drawn only where it is alone, as several would muddy each other.
        moved = [letter for letter in self.scenario.names if not curves[letter]["is_faint"]]
        for key, each in curves.items():
            each["has_band"] = key == FACTUAL or moved == [key]
        return {
            "variable": variable,
            "unit": self.served.units.get(variable, ""),
            "measured": self._measured(variable).to_dict(as_series=False),
            "curves": curves,
        }

    def _measured(self, variable: str) -> pl.DataFrame:
        """Those in view, and the one that the line comes in from."""
        rows = self.history.from_now(self.history.whole.events.filter(variable=variable))
        time = pl.col("time")
        since = time.filter(time <= -self.back).max().fill_null(-self.back)
        return rows.filter(time.is_between(since, self.asked.horizon)).select("time", "value")

    def _with_usual_care(self, answer: Answer) -> Answer:
        if not (usual := self.usual):
            return answer
        options = "--at", ",".join(self.scenario.at), "--out", "usual-care.csv"
        line = self.history.command("predict", *options, conditions=SO_FAR)
        return replace(
            answer,
            command=f"{answer.command}\n{line}",
            tables={**answer.tables, "usual-care.csv": lambda: usual.table},
            inputs={**answer.inputs, SO_FAR: self.so_far.conditions},
        )
