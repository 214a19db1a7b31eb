"""Each result of a study as blocks of a page, for the report and the lab alike.

Those that may draw a picture return whether they did.
"""

from collections.abc import Callable

import polars as pl
from matplotlib.figure import Figure

from clef.errors import ClefError
from clef.report.page import Page
from clef.seqcf import evidence_summaries, summaries
from clef.seqcf.models.graph import Graph
from clef.seqcf.questions.audit import Audit
from clef.seqcf.questions.cascade import Cascades
from clef.seqcf.questions.simulation import Simulation
from clef.seqcf.trials.result import Trial

MOST_RATIOS = 60


def add_audit(page: Page, found: Audit) -> bool:
    page.table(summaries.constraints(found.constraints), "By patient.")
    if found.unchecked:
        page.note(summaries.unchecked(found))
    drawn = _figure(page, found.plot, "Each code's rate in Last, with and without it in History.")
    page.table(summaries.features(found), "By feature.")
    return drawn


def add_cascades(page: Page, found: Cascades) -> bool:
    if found.paths.is_empty():
        page.paragraph(summaries.NO_CASCADE)
        return False
    page.figure(found.plot(), "The cascades with the largest excess risk of the outcome.")
    page.table(
        summaries.ranking(found), "Excess risk is the product of the steps' risk differences."
    )
    _ratios(page, summaries.comparisons(found.steps), "Each step, with 95% intervals.")
    _evidence(page, summaries.named_steps(found.steps), "exposed")
    return True


def add_confounding(page: Page, found: Cascades) -> None:
    page.paragraph(
        "Sicker patients are more likely to be treated, so a crude relative risk can make a "
        "helpful drug look harmful."
    )
    _ratios(page, summaries.comparisons(found.indication), "With 95% intervals.")
    _evidence(page, summaries.named_steps(found.indication))
    page.table(summaries.imbalance(found), "Where treated and untreated patients differ most.")


def add_graph(page: Page, graph: Graph) -> bool:
    if (graph.edges["kind"] == "outcome").all():
        page.paragraph("No edge joins two features here. Each feature has one to the outcome.")
        return False
    drawn = _figure(page, graph.plot, "An arrow runs from a feature to one that depends on it.")
    _ratios(page, summaries.edges(graph), "Edges between features.")
    return drawn


def add_simulation(page: Page, found: Simulation) -> None:
    if found.table["difference"].count() > found.evidence["treated_patients"].null_count():
        page.figure(found.plot(), "Adjusted changes, beside the crude association.")
    add_simulation_tables(page, found)


def add_simulation_tables(page: Page, found: Simulation) -> None:
    caption = f"Shares of patients. Method: {found.method}. {summaries.among_measured(found)}"
    page.table(summaries.effects(found), caption)
    _evidence(page, summaries.named_effects(found))


def add_trial(page: Page, found: Trial) -> None:
    (page.note if found.evidence["caution"] else page.paragraph)(
        evidence_summaries.trial_answer(found)
    )
    page.figure(found.plot(), "The naive curves compare those ever treated with the rest.")
    add_trial_tables(page, found)


def add_trial_tables(page: Page, found: Trial) -> None:
    page.table(evidence_summaries.trial_risks(found), "Cumulative risk under each strategy.")
    page.table(evidence_summaries.trial_evidence(found), "The evidence.")
    page.table(found.protocol, "The protocol.").table(found.flow, "The flow of patients.")
    page.table(evidence_summaries.trial_groups(found), "The eligible, and how follow-up ended.")
    if found.balance.height:
        caption = "Standardised differences between those who start and those still waiting."
        page.table(evidence_summaries.trial_balance(found), caption)


def _evidence(page: Page, named: list[tuple[str, dict]], arms: str = "treated") -> None:
    if (table := evidence_summaries.evidence(named, arms)).height:
        page.table(table, "The evidence for each adjusted estimate.", MOST_RATIOS)
    if cautions := evidence_summaries.cautions(named):
        page.bullets(cautions)


def _figure(page: Page, plot: Callable[[], Figure], caption: str) -> bool:
    try:
        page.figure(plot(), caption)
    except ClefError as reason:
        page.note(str(reason))
        return False
    return True


def _ratios(page: Page, table: pl.DataFrame, caption: str) -> None:
    unbroken = pl.col("^.* RR.*$").str.replace("-", "\N{NON-BREAKING HYPHEN}")
    caption = f"{caption} {summaries.footnote(table.head(MOST_RATIOS))}"
    page.table(table.with_columns(unbroken), caption, MOST_RATIOS)
