"""The trajectory view: one subject's futures, from `Run.predict` and `Run.edit`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from math import ceil, floor, log10
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from clef.errors import ClefError
from clef.inference.forecast import Forecast
from clef.inference.inputs import variable_index
from clef.inference.plans import Edit, Give, Scale, Withhold
from clef.inference.request import most_measured
from clef.inference.results import Edited, Prediction
from clef.lab.answers import Answer, Question, Search, View, command, matches
from clef.lab.directory import Directory
from clef.plots.trajectory import MOST_PANELS
from clef.report.excerpt import Excerpt, later_by
from clef.run import Run
from clef.tables.clock import Clock

PANELS, USUAL_STEPS_AHEAD = 6, 6
QUERIES, FEWER_QUERIES, MANY_VARIABLES = 24, 12, 200


class TimelineEdit(Question):
    """`amount` is a dose or a factor."""

    kind: Literal["give", "withhold", "scale"]
    name: str
    at: float = Field(0, ge=0)
    amount: float | None = None

    def edit(self, clock: Clock) -> Edit:
        at = later_by(self.at, clock)
        # Rounded as the command prints it, so that both give the same numbers.
        amount = None if self.amount is None else float(f"{self.amount:g}")
        if self.kind == "scale":
            return Scale(self.name, 1.0 if amount is None else amount, at)
        return Give(self.name, at, amount) if self.kind == "give" else Withhold(self.name, at)


class SubjectChoice(Question):
    subject: str


class WhatIf(SubjectChoice):
    steps: int = Field(ge=1)  # of history; times count from the last of them
    horizon: float = Field(gt=1e-15, lt=1e15)
    plans: list[Annotated[list[TimelineEdit], Field(max_length=20)]] = Field([], max_length=4)
    later_conditions: bool = True
    rollout: bool = False
    first_variables: list[str] = Field([], max_length=MOST_PANELS)
    page: int = Field(0, ge=0)


class RunSource:
    kind = "run"

    def __init__(self, path: Path, data: Path | None) -> None:
        self.path, self.data, self.run = path, data, Run.load(path)
        self.schema = self.run.trained.schema
        self.units: Mapping[str, str] = {}  # of variables, and of "time"

    @property
    def views(self) -> Mapping[str, View]:
        variables = pl.DataFrame({"value": self.run.variables, "detail": ""})
        return {
            "overview": (Question, lambda _: self.overview()),
            "subjects": (Search, lambda asked: matches(self.directory.choices, asked.text)),
            "codes": (Search, lambda asked: matches(self._codes, asked.text)),
            "variables": (Search, lambda asked: matches(variables, asked.text)),
            "record": (SubjectChoice, self.record),
            "futures": (WhatIf, self.futures),
        }

    @cached_property
    def directory(self) -> Directory:
        dataset = self.run.dataset(self.data)
        if not set(dataset.variables) & set(self.run.variables):
            raise ClefError(f"{dataset.path} has none of the run's variables. Name other --data.")
        return Directory(dataset, self.schema)

    def overview(self) -> Answer:
        schema, timestamps = self.schema, self.schema.clock is Clock.TIMESTAMP
        reach = schema.reach(self.run.options.mode)
        step = _round_up(schema.tick)
        horizon = min(USUAL_STEPS_AHEAD * step, reach or step)
        return Answer(
            {
                "subjects": self.directory.choices.height,
                "variables": len(schema.variables),
                "codes": self.run.codes.height,
                "first": self.directory.first,
                "horizon": float(f"{horizon:.6g}"),
                "units": {**self.units, **({"time": "hours"} if timestamps else {})},
            }
        )

    def record(self, asked: SubjectChoice) -> Answer:
        """A subject's steps, and its conditions by code, commonest first."""
        tables, detail = self.directory.record(asked.subject)
        steps = self._steps(tables, asked.subject)
        times = self.schema.clock.to_numbers(tables.conditions["time"])
        by_code = tables.conditions.with_columns(time=times).group_by("code")
        lanes = by_code.agg(times=pl.col("time").unique()).sort(
            -pl.col("times").list.len().cast(int), "code"
        )
        return Answer(
            {
                "detail": detail,
                "times": self.schema.clock.to_numbers(steps).to_list(),
                "labels": [f"{t:g}" if isinstance(t, float) else str(t) for t in steps],
                "steps": min(max(self.directory.dataset.warmup, len(steps) // 2), len(steps)),
                "conditions": lanes.to_dicts(),
            }
        )

    def futures(self, asked: WhatIf) -> Answer:
        whole, clock = self.directory.record(asked.subject)[0], self.schema.clock
        known = whole.first_steps(asked.steps)
        if asked.later_conditions:
            known = replace(known, conditions=whole.conditions)
        steps = clock.to_numbers(self._steps(whole, asked.subject)).to_numpy()
        now = steps[: asked.steps][-1]
        edits = [[each.edit(clock) for each in plan] for plan in asked.plans]
        names = ["; ".join(map(str, plan)) for plan in edits]
        plans = {name: plan for name, plan in zip(names, edits, strict=True) if plan}
        rollout = asked.rollout and bool(plans)
        offsets = self._offsets(asked.horizon, steps, rollout)
        at = [later_by(offset, clock) for offset in offsets]
        result = (
            self.run.edit(at=at, plans=plans, rollout=rollout, **known.tables)
            if plans
            else self.run.predict(at=at, **known.tables)
        )

        ranked = list(dict.fromkeys([*asked.first_variables, *_ranked(result)]))
        page = min(asked.page, (len(ranked) - 1) // PANELS)
        shown = ranked[page * PANELS :][:PANELS]
        measured = whole.events.with_columns(time=clock.to_numbers(whole.events["time"]) - now)
        content = {
            "offsets": offsets,
            "page": page,
            "pages": ceil(len(ranked) / PANELS),
            "panels": [_panel(result, name, names, measured) for name in shown],
        }
        inputs = {f"{name}.parquet": table for name, table in known.tables.items()}
        return Answer(
            content,
            self._command(at, plans, rollout),
            lambda: result.table,
            lambda: result.plot_subject(None, shown, outcomes=whole.events, units=self.units),
            inputs,
        )

    @cached_property
    def _codes(self) -> pl.DataFrame:
        about = pl.when(pl.col("description") != pl.col("code")).then("description")
        count = pl.format("{} training subjects", "subjects")
        return self.run.codes.select(
            "dose",
            pl.col("unit").fill_null(""),
            value="code",
            detail=pl.concat_str(about, count, separator="; ", ignore_nulls=True),
        )

    def _steps(self, tables: Excerpt, subject: str) -> pl.Series:
        if tables.events.is_empty():
            raise ClefError(f"Subject {subject} has no measurement of this run's variables.")
        return tables.events["time"].unique().sort()

    def _offsets(self, horizon: float, steps: np.ndarray, rollout: bool) -> list[float]:
        """Evenly spaced queries. A rollout, and data on a regular grid, keep to the data's pace."""
        tick, few = self.schema.tick, rollout or len(self.schema.variables) > MANY_VARIABLES
        count = FEWER_QUERIES if few else QUERIES
        gaps = np.diff(steps) / tick
        if horizon < tick or not (rollout or np.allclose(gaps, gaps.round())):
            step = _round_up(horizon / count)
        else:
            step = tick * ceil(horizon / count / tick - 1e-9)
        return [float(f"{step * n:.6g}") for n in range(1, floor(horizon / step + 1e-6) + 1)]

    def _command(self, at: list[str], plans: Mapping[str, list[Edit]], rollout: bool) -> str:
        tables = ["--conditions", "conditions.parquet", "--subjects", "subjects.parquet"]
        start = [self.path.resolve(), "events.parquet", *tables, "--at", ",".join(at)]
        if not plans:
            return command("predict", *start, "--out", "futures.csv")
        start += ["--rollout"] * rollout
        # --plan can't spell a code that holds its separator.
        if len(plans) > 1 and not any(";" in str(e) for plan in plans.values() for e in plan):
            listed = [word for name in plans for word in ("--plan", name)]
            return command("edit", *start, *listed, "--out", "futures.csv")
        lines = []
        for number, plan in enumerate(plans.values(), 1):
            options = [word for edit in plan for word in f"--{edit}".split(" ", 1)]
            out = f"futures-{number}.csv" if len(plans) > 1 else "futures.csv"
            lines.append(command("edit", *start, *options, "--out", out))
        return "\n".join(lines)


def _round_up(number: float) -> float:
    """To a step that reads well in hours and in days."""
    power = 10.0 ** floor(log10(number))
    steps = (12, 24, 48, *(digit * power for digit in (1, 2, 3, 4, 5, 6, 10)))
    return min(step for step in steps if step >= number * (1 - 1e-9))


def _ranked(result: Prediction | Edited) -> list[str]:
    if isinstance(result, Edited):
        return result.most_affected
    return most_measured(result.request.trajectories, result.request.schema.variables)


def _panel(
    result: Prediction | Edited, variable: str, plans: list[str], measured: pl.DataFrame
) -> dict[str, Any]:
    """One variable's curves. A plan with no edits has none."""
    column = variable_index(variable, result.request.schema.variables, "The page")

    def curve(arm: Forecast) -> dict[str, list[float]]:
        return {key: getattr(arm, key)[:, column].tolist() for key in ("value", "lower", "upper")}

    history = measured.filter(variable=variable).select("time", "value").to_dict(as_series=False)
    panel = {"variable": variable, "measured": history}
    if isinstance(result, Prediction):
        return panel | {"factual": curve(result.forecast), "plans": []}
    changes = result.summary.filter(variable=variable)

    def planned(name: str) -> dict[str, Any]:
        change = changes.filter(plan=name).select("difference", "lower", "upper", "verdict")
        return curve(result.arms[name]) | {"change": change.to_dict(as_series=False)}

    return panel | {
        "factual": curve(result.factual),
        "plans": [planned(name) if name else None for name in plans],
    }
