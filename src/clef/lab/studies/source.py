"""A study's tab: its views, and the lists that its pickers search."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import polars as pl

from clef.lab.answers import Answer, Question, View
from clef.lab.search import Search, by_name, listed, name_search
from clef.lab.studies import findings, trials
from clef.lab.studies.patients import Change, Patient, Patients
from clef.lab.studies.served import ServedStudy
from clef.lab.studies.simulation import Intervention, simulation
from clef.seqcf.cohort.study import PERIODS
from clef.seqcf.cohort.table import HISTORY, OUTCOME_NODE
from clef.seqcf.cohort.titles import concept_title
from clef.seqcf.questions.interventions import first_given

MOST_LEVELS = 12
USUAL_GRACE = 1 / 12  # of the follow-up, as a month is of a year: only a value to start from
_CHOICES = dict.fromkeys(["value", "label", "detail"], pl.String)


class StudySource:
    kind = "study"

    def __init__(self, served: ServedStudy) -> None:
        self.served, self.path = served, served.folder

    @cached_property
    def views(self) -> Mapping[str, View]:
        served, patients = self.served, Patients(self.served)
        features = [
            (feature.name, served.in_words(feature.name), f"{feature.name}, {feature.role}")
            for feature in (*served.fitted.cohort.features, OUTCOME_NODE)
        ]
        return {
            "overview": View(Question, lambda _: self.overview()),
            "patients": View(Search, lambda asked: patients.roster.search(asked)),
            "planned": View(Search, patients.with_a_plan),
            "features": name_search(pl.DataFrame(features, _CHOICES, orient="row")),
            "subgroups": View(Search, lambda asked: listed(by_name(self._subgroups, asked.text))),
            "eligibility": View(Search, self.eligibility),
            "simulation": View(Intervention, partial(simulation, served)),
            "trial": View(trials.Protocol, partial(trials.trial, served)),
            "kept-trial": View(trials.KeptTrial, partial(trials.kept_trial, served)),
            "plans": View(Patient, patients.plans),
            "verdict": View(Change, patients.verdict),
            "audit": View(Question, partial(findings.audit, served)),
            "graph": View(findings.Neighbourhood, partial(findings.graph, served)),
            "cascades": View(findings.CascadePath, partial(findings.cascades, served)),
        }

    def overview(self) -> Answer:
        fitted, study = self.served.fitted, self.served.fitted.study
        pathways_first = [drug for drug, _ in study.pathway_edges] + [*study.taxonomy.intervention]
        interventions = [
            {
                "name": concept,
                "title": concept_title(concept),
                "periods": [PERIODS[f.period] for f in fitted.cohort.periods_of(concept)],
                "usual": PERIODS[first.period],
            }
            for concept in dict.fromkeys(pathways_first)
            if (first := first_given(fitted.cohort, concept))
        ]
        return Answer(
            fitted.to_dict()
            | {
                "interventions": interventions,
                "has_constraints": bool(study.taxonomy.immutable or study.taxonomy.controllable),
                "has_records": self.served.records is not None,
                "kept_trials": [trial.question for trial in fitted.trials],
                "follow_up_days": study.follow_up_days,
                "usual_grace": float(f"{study.follow_up_days * USUAL_GRACE:.1g}"),
            }
        )

    def eligibility(self, asked: Search) -> Answer:
        """The subgroups that are known when a trial starts. Its patients are not the cohort's."""
        known = self._subgroups.filter("is_baseline").with_columns(detail="value")
        return listed(by_name(known, asked.text))

    @cached_property
    def _subgroups(self) -> pl.DataFrame:
        """Criteria to choose from. Any other can be typed."""
        cohort = self.served.fitted.cohort.carried_forward()
        periods = dict.fromkeys(cohort.covariates, HISTORY) | {
            f.name: f.period for f in cohort.features
        }
        rows = [
            (text, self.served.in_words(text), f"{text}, {count:,} patients", period == HISTORY)
            for name, period in periods.items()
            for text, count in _criteria(cohort.frame[name])
        ]
        return pl.DataFrame(rows, {**_CHOICES, "is_baseline": pl.Boolean}, orient="row")


def _criteria(column: pl.Series) -> Iterator[tuple[str, int]]:
    """Each level, or each side of the median, with its number of patients."""
    cells = column.drop_nulls().rename("level")
    if cells.n_unique() <= MOST_LEVELS:
        for level, count in cells.value_counts().sort("level", descending=True).rows():
            yield f"{column.name}={level}", count
    elif cells.dtype.is_numeric():
        middle = float(f"{cells.to_frame().median().item():g}")
        yield f"{column.name}>={middle:g}", int((cells >= middle).sum())
        yield f"{column.name}<{middle:g}", int((cells < middle).sum())
