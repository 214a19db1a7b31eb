"""The cohort views, from the same calls as `clef seqcf`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import Field

from clef import seqcf
from clef.lab.answers import Answer, Question, Search, View, command, described, matches
from clef.report.page import Page
from clef.report.study_sections import (
    add_audit,
    add_cascades,
    add_confounding,
    add_graph,
    add_simulation,
)
from clef.seqcf import summaries
from clef.seqcf.cohort.study import PERIODS
from clef.seqcf.cohort.table import END, ID, OUTCOME
from clef.seqcf.fitted_study import COHORT
from clef.seqcf.questions.plausibility import changed_row
from clef.seqcf.questions.simulation import Simulation

MOST_LEVELS, MOST_PER_PERIOD = 12, 5


class Intervention(Question):
    give: list[str] = Field([], max_length=10)
    withhold: list[str] = Field([], max_length=10)
    where: list[str] = Field([], max_length=10)


class Neighbourhood(Question):
    feature: str = ""


class CascadePath(Question):
    path: str = ""


class Patient(Question):
    patient: str


class Change(Patient):
    changes: dict[str, Literal[0, 1]] = Field(min_length=1)


class StudyViews:
    kind = "study"

    def __init__(self, path: Path) -> None:
        self.path, self.fitted = path, seqcf.load(path)
        self._folder = path.resolve()
        self._cohort = [self._folder / COHORT, "--study", self._folder]

    @cached_property
    def views(self) -> Mapping[str, View]:
        audit, cascades = cache(self.audit), cache(self.cascades)
        return {
            "overview": (Question, lambda _: self.overview()),
            "patients": (Search, lambda asked: matches(self._patients, asked.text)),
            "features": (Search, lambda asked: matches(self._features, asked.text)),
            "subgroups": (Search, lambda asked: matches(self._subgroups, asked.text)),
            "simulation": (Intervention, self.simulation),
            "audit": (Question, lambda _: audit()),
            "graph": (Neighbourhood, self.graph),
            "cascades": (CascadePath, lambda asked: cascades(asked.path)),
            "plans": (Patient, self.plans),
            "verdict": (Change, self.verdict),
        }

    def overview(self) -> Answer:
        fitted, cohort, study = self.fitted, self.fitted.cohort, self.fitted.study
        pathways_first = [drug for drug, _ in study.pathway_edges] + [*study.taxonomy.intervention]
        drugs = [
            {"name": features[0].concept, "periods": [PERIODS[f.period] for f in features]}
            for concept in dict.fromkeys(pathways_first)
            if (features := cohort.periods_of(concept))
        ]
        # A case with a chronic diagnosis has something to show in both halves of the view.
        chronic = [
            f.name for concept in study.taxonomy.immutable for f in cohort.periods_of(concept)
        ]
        interest = sum(cohort.frame[name] for name in chronic[:1]) + 2 * cohort.frame[OUTCOME]
        first = cohort.frame[ID][interest.arg_max() or 0]
        return Answer(fitted.to_dict() | {"interventions": drugs, "first": str(first)})

    def simulation(self, asked: Intervention) -> Answer:
        found = self.fitted.simulate(give=asked.give, withhold=asked.withhold, where=asked.where)
        add_simulation(page := Page(""), found)
        options = [word for name, texts in asked for text in texts for word in (f"--{name}", text)]
        content = {
            "question": found.question,
            "comparable": summaries.overlap(found),
            "extrapolated": found.without_comparable > 0,
            "flow": self._flow(found),
        }
        return Answer(
            content | {"html": page.fragment()},
            command("seqcf", "simulate", self._folder, *options, "--out", "simulation.csv"),
            found.with_evidence,
            found.plot,
        )

    def audit(self) -> Answer:
        found, page = seqcf.audit(self.fitted.cohort), Page("")
        drawn = found.plot if add_audit(page, found) else None
        line = command("seqcf", "audit", *self._cohort, "--out", "audit.csv")
        return Answer({"html": page.fragment()}, line, lambda: found.patients, drawn)

    def graph(self, asked: Neighbourhood) -> Answer:
        whole, page = self.fitted.graph, Page("")
        shown = whole
        if asked.feature:
            name = self.fitted.cohort.named(asked.feature, "The page").name
            touching = (pl.col("source") == name) | (pl.col("target") == name)
            shown = replace(whole, edges=whole.edges.filter(touching))
        drawn = shown.plot if add_graph(page, shown) else None
        line = command("seqcf", "graph", *self._cohort, "--out", "graph.csv")
        return Answer({"html": page.fragment()}, line, lambda: whole.edges, drawn)

    def cascades(self, path: str) -> Answer:
        found, page = seqcf.cascade(self.fitted.cohort, path=path or None), Page("")
        drawn = found.plot if add_cascades(page, found) else None
        if found.indication.height:
            add_confounding(page.subheading("Confounding by indication"), found)
        options = ["--path", path] if path else []
        line = command("seqcf", "cascade", *self._cohort, *options, "--out", "cascades.csv")
        return Answer({"html": page.fragment()}, line, lambda: found.steps, drawn)

    def plans(self, asked: Patient) -> Answer:
        cohort = self.fitted.cohort
        row = cohort.rows_of(pl.Series([asked.patient]), "The page")
        patient = cohort.take(row)
        found = self.fitted.explain(patients=[asked.patient])
        record = [
            {**vars(feature), "value": patient.frame[feature.name][0]}
            for feature in cohort.features
        ]
        content = {
            "detail": self._patients["detail"][row[0]],
            "risk": self.fitted.risk(patient)["risk"][0],
            "record": record,
            "plans": found.plans.drop(ID).to_dicts(),
            "summary": summaries.plan_coverage(found),
        }
        options = ["--patient", asked.patient, "--out", "plans.csv"]
        line = command("seqcf", "explain", self._folder, *options)
        return Answer(content, line, found.table, found.plot if found.plans.height else None)

    def verdict(self, asked: Change) -> Answer:
        found = self.fitted.check_change(asked.patient, asked.changes)
        meaning = pl.col("constraint").replace(summaries.MEANINGS).alias("meaning")
        options = ["--counterfactuals", "change.parquet", "--out", "verdict.csv"]
        return Answer(
            {"violations": found.violations.with_columns(meaning).to_dicts()},
            command("seqcf", "audit", *self._cohort, *options),
            lambda: found.violations,
            inputs={
                "change.parquet": changed_row(self.fitted.cohort, asked.patient, asked.changes)
            },
        )

    def _flow(self, found: Simulation) -> dict[str, Any]:
        """What was set, the features that change most in each period, and the edges among them."""
        nodes = pl.DataFrame(self.fitted.graph.nodes).rename({"name": "feature"})
        is_set = pl.col("feature").is_in(list(found.settings))
        same_drug = pl.col("concept").is_in(pl.col("concept").filter(is_set).implode())
        rates = found.with_evidence()
        shown = (
            nodes.join(rates, "feature", "left")
            .filter(
                is_set
                | (pl.col("period") == END)
                | pl.col("feature").is_in(found.on_path) & ~same_drug
            )
            .with_columns(set=pl.col("feature").replace_strict(found.settings, default=None))
            .sort(is_set, pl.col("difference").abs().fill_null(-1), "feature", descending=True)
            .filter(is_set | (pl.int_range(pl.len()).over("period") < MOST_PER_PERIOD))
        )
        ends = pl.col("source", "target").is_in(shown["feature"].implode())
        edges = self.fitted.graph.edges.filter(pl.all_horizontal(ends))
        return {"nodes": shown.to_dicts(), "edges": edges.select("source", "target").rows()}

    @cached_property
    def _patients(self) -> pl.DataFrame:
        cohort = self.fitted.cohort
        return described(cohort.frame, ID, [OUTCOME, *cohort.covariates])

    @cached_property
    def _features(self) -> pl.DataFrame:
        rows = [(feature.name, feature.role) for feature in self.fitted.cohort.features]
        return pl.DataFrame(rows, ["value", "detail"], orient="row")

    @cached_property
    def _subgroups(self) -> pl.DataFrame:
        """Subgroup criteria to choose from. Any other can be typed."""
        cohort, rows = self.fitted.cohort.carried_forward(), []
        for name in [*cohort.covariates, *(feature.name for feature in cohort.features)]:
            cells = cohort.frame[name].drop_nulls().rename("level")
            if cells.n_unique() <= MOST_LEVELS:
                counts = cells.value_counts().sort("level", descending=True).rows()
                rows += [(f"{name}={level}", count) for level, count in counts]
            elif cells.dtype.is_numeric():
                middle = float(f"{cells.to_frame().median().item():g}")
                rows.append((f"{name}>={middle:g}", (cells >= middle).sum()))
                rows.append((f"{name}<{middle:g}", (cells < middle).sum()))
        return pl.DataFrame(
            [(text, f"{count:,} patients") for text, count in rows],
            ["value", "detail"],
            orient="row",
        )
