"""A fitted study on one page. It shows counts and rates, and no patient's row."""

from pathlib import Path

import polars as pl

from clef.errors import ClefError
from clef.outputs import check_output
from clef.report.page import PAGE_SUFFIXES, Page
from clef.report.prose import SOFTWARE
from clef.report.study_methods import study_methods, trial_methods
from clef.report.study_sections import (
    add_audit,
    add_cascades,
    add_confounding,
    add_graph,
    add_simulation,
    add_trial,
)
from clef.seqcf import evidence_summaries, summaries
from clef.seqcf.cohort.study import CAVEAT, PERIODS, ROLES
from clef.seqcf.cohort.table import ID
from clef.seqcf.cohort.titles import Titles
from clef.seqcf.fitted_study import FittedStudy, load
from clef.seqcf.questions.audit import audit
from clef.seqcf.questions.cascade import cascade
from clef.seqcf.questions.interventions import first_given
from clef.seqcf.trials.result import Trial

MOST_EXPLAINED, MOST_SIMULATED = 2_000, 8


def study_report(folder: str | Path | FittedStudy, out: str | Path) -> None:
    """Write the page of a fitted study, or of its folder."""
    check_output(out, [folder], PAGE_SUFFIXES)
    study_page(folder if isinstance(folder, FittedStudy) else load(folder)).write(out)


def study_page(fitted: FittedStudy) -> Page:
    in_words = Titles(fitted.cohort.features)
    page = Page(fitted.study.name, "Sequential counterfactuals", in_words).note(CAVEAT)
    sections = _trials, _audit, _cascades, _graph, _outcome_model, _simulations, _plans
    for section in (_cohort, *sections):
        try:
            section(page, fitted)
        except ClefError as reason:  # such as an audit with nothing to check
            page.note(str(reason))
    return _with_methods(page, study_methods(fitted), *map(trial_methods, fitted.trials))


def trial_report(trial: Trial, out: str | Path) -> None:
    """Write the page of one trial."""
    page = Page(trial.question, "An emulated target trial").note(CAVEAT)
    add_trial(page, trial)
    _with_methods(page, f"{SOFTWARE} {trial_methods(trial)}").write(out)


def _with_methods(page: Page, *paragraphs: str) -> Page:
    page.heading("Methods")
    for paragraph in paragraphs:
        page.paragraph(paragraph)
    return page.heading("Reading the evidence").paragraph(evidence_summaries.LEGEND)


def _cohort(page: Page, fitted: FittedStudy) -> None:
    facts, study = fitted.to_dict(), fitted.study
    page.highlights(
        {
            "Patients": facts["patients"],
            "With the outcome": facts["cases"],
            "Features": facts["features"],
            "Held-out AUROC": facts["auroc"],
        }
    )
    lists = {role.title(): getattr(study.taxonomy, role) for role in ROLES}
    lists["Pathways"] = [
        f"{drug} \N{RIGHTWARDS ARROW} {target}" for drug, target in study.pathway_edges
    ]
    lists |= {
        "Unclassified (in the models, but never changed by a plan)": facts["unclassified"],
        "Covariates": facts["covariates"],
    }
    page.heading("Study").bullets(
        f"{title}: {evidence_summaries.listed(names)}" for title, names in lists.items() if names
    )


def _trials(page: Page, fitted: FittedStudy) -> None:
    page.heading("Target trials")
    if not fitted.trials:
        page.paragraph("None is kept in this study. `clef seqcf trial --add-to` keeps one.")
    for trial in fitted.trials:
        add_trial(page.subheading(trial.question), trial)


def _audit(page: Page, fitted: FittedStudy) -> None:
    page.heading("Audit")
    found = audit(fitted.cohort)
    page.paragraph(
        "Patients for whom a naive counterfactual is implausible: it would erase a chronic "
        "diagnosis (P1), or normalise an abnormal result with no treatment to explain it (P2)."
    )
    add_audit(page, found)


def _cascades(page: Page, fitted: FittedStudy) -> None:
    found = cascade(fitted.cohort)
    add_cascades(page.heading("Cascades"), found)
    if found.indication.height:
        add_confounding(page.heading("Confounding by indication"), found)


def _graph(page: Page, fitted: FittedStudy) -> None:
    add_graph(page.heading("Graph"), fitted.graph)


def _outcome_model(page: Page, fitted: FittedStudy) -> None:
    page.heading("Outcome model").table(summaries.performance(fitted.performance))
    page.figure(fitted.plot())


def _simulations(page: Page, fitted: FittedStudy) -> None:
    page.heading("What if everyone had been treated?")
    cohort = fitted.cohort
    columns = (first_given(cohort, concept) for concept in fitted.study.taxonomy.intervention)
    drugs = [drug for drug in columns if drug and 0 < cohort.frame[drug.name].sum() < len(cohort)]
    if not 0 < len(drugs) <= MOST_SIMULATED:
        page.paragraph(
            f"{len(drugs)} interventions can be simulated; up to {MOST_SIMULATED} are shown."
        )
    for drug in drugs[:MOST_SIMULATED]:
        simulation = fitted.simulate(give=drug.name)
        page.subheading(f"{drug.concept} in {PERIODS[drug.period].title()}")
        add_simulation(page.paragraph(summaries.overlap(simulation)), simulation)


def _plans(page: Page, fitted: FittedStudy) -> None:
    page.heading("Plans")
    ids = fitted.cohort.frame[ID]
    found = fitted.explain(patients=ids.sample(min(len(ids), MOST_EXPLAINED), seed=0), plans=1)
    sampled = " A random sample was searched." if found.patients < len(ids) else ""
    page.paragraph(summaries.plan_coverage(found) + sampled)
    if found.plans.height:
        page.table(summaries.metrics(found), "Means over each patient's best plan.")
        common = found.plans.group_by("plan").agg(
            pl.len().alias("patients"),
            pl.col("expected_shift").mean().alias("expected fall in risk"),
        )
        page.table(
            common.sort("patients", "plan", descending=True).head(10), "The commonest best plans."
        )
