"""A run's tab: its views, and the lists that its pickers search."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property, partial
from math import floor, log10

import polars as pl

from clef.lab.answers import Answer, Question, View
from clef.lab.runs import evidence, suggestions
from clef.lab.runs.cells import CellViews, FateQuestion, RankQuestion
from clef.lab.runs.chances import chances, dose_curve
from clef.lab.runs.futures import Futures
from clef.lab.runs.looks import LOOKS
from clef.lab.runs.questions import Charted, DoseQuestion, SubjectChoice, WhatIf
from clef.lab.runs.served import ServedRun, code_labels
from clef.lab.search import Search, closest_first, listed, name_search


class RunSource:
    kind = "run"

    def __init__(self, served: ServedRun, cells: CellViews | None = None) -> None:
        self.served, self.cells, self.path = served, cells, served.run.path

    @cached_property
    def views(self) -> Mapping[str, View]:
        served = self.served
        variables = pl.DataFrame({"value": served.run.variables}).with_columns(
            label="value",
            detail=pl.col("value").replace_strict(served.units, default="", return_dtype=pl.String),
        )
        views = {
            "overview": View(Question, lambda _: self.overview()),
            "subjects": View(Search, lambda asked: served.directory.roster.search(asked)),
            "codes": View(Search, self.codes),
            "variables": name_search(variables),
            "for-treatment": View(suggestions.Named, partial(suggestions.for_treatment, served)),
            "for-variable": View(suggestions.Named, partial(suggestions.for_variable, served)),
            "record": View(SubjectChoice, self.record),
            "futures": View(Charted, lambda asked: Futures(served, asked).answer()),
            "chances": View(WhatIf, partial(chances, served)),
            "dose": View(DoseQuestion, partial(dose_curve, served)),
            "effects": View(evidence.Selection, partial(evidence.effects, served)),
            "effect": View(evidence.Pair, partial(evidence.effect, served)),
        }
        if self.cells:
            views["fates"] = View(FateQuestion, self.cells.fates)
            views["ranking"] = View(RankQuestion, self.cells.ranking)
        return views

    def overview(self) -> Answer:
        served, directory = self.served, self.served.directory
        return Answer(
            {
                "dataset": directory.dataset.path.resolve().name,
                "subjects": directory.dataset.subjects.height,
                "variables": len(served.run.variables),
                "codes": len(served.labels),
                "first": directory.first,
                "horizon": served.usual_horizon,
                "time_unit": served.units.get("time", ""),
                "looks": LOOKS,
                "is_time_course": served.run.trained.atlas is not None,
                "fate_columns": self.cells and self.cells.columns,
            }
        )

    def codes(self, asked: Search) -> Answer:
        """Those that have every word, which may be a brand or an abbreviation."""
        run = self.served.run
        found = run.find_codes()
        for word in asked.text.split():
            found = found.join(run.find_codes(word), "code", "semi", maintain_order="left")
        usual = pl.format(
            "usually {} {}", pl.col("dose").round_sig_figs(4), pl.col("unit").fill_null("")
        )
        facts = "code", pl.format("{} recipients", "recipients"), usual.str.replace(r"\.0 ", " ")
        choices = found.select(
            value="code",
            label=pl.col("code").replace(self.served.labels),
            detail=pl.concat_str(facts, separator=" \N{MIDDLE DOT} ", ignore_nulls=True),
        )
        return listed(
            closest_first(choices, pl.col("value").str.split("//").list.last(), asked.text)
        )

    def record(self, asked: SubjectChoice) -> Answer:
        """A subject's steps, and its conditions by code, commonest first."""
        directory, clock = self.served.directory, self.served.schema.clock
        tables = directory.record(asked.subject)
        steps, conditions = tables.events["time"].unique().sort(), tables.conditions
        labels = code_labels(conditions) | self.served.labels
        lanes = (
            conditions.with_columns(time=clock.to_numbers(conditions["time"]))
            .group_by("code")
            .agg(times=pl.col("time").unique())
            .sort(-pl.col("times").list.len().cast(int), "code")
        )
        return Answer(
            {
                "subject": asked.subject,
                "facts": directory.roster.describe(asked.subject),
                "times": clock.to_numbers(steps).to_list(),
                "labels": [self._time_in_words(step) for step in steps],
                "steps": min(max(directory.dataset.warmup, len(steps) // 2), len(steps)),
                "conditions": [lane | {"label": labels[lane["code"]]} for lane in lanes.to_dicts()],
            }
        )

    def _time_in_words(self, time: float | datetime) -> str:
        if isinstance(time, datetime):
            return f"{time:%Y-%m-%d %H:%M %Z}".strip()
        decimals = max(2 - floor(log10(self.served.schema.tick)), 0)
        number = f"{round(time, decimals) + 0:,.12g}".replace("-", "\N{MINUS SIGN}")
        unit = self.served.units.get("time")
        if not unit:
            return f"time {number}"
        return f"{number} {unit.removesuffix('s') if number == '1' else unit}"
