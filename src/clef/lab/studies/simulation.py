"""What if a subgroup had been given, or spared, some interventions?"""

from typing import Any

import polars as pl
from pydantic import Field

from clef.lab.answers import Answer, Question, command, repeated
from clef.lab.studies.served import ServedStudy
from clef.report.study_sections import add_simulation_tables
from clef.seqcf import summaries
from clef.seqcf.cohort.table import END
from clef.seqcf.cohort.titles import concept_title
from clef.seqcf.models.graph import Graph
from clef.seqcf.questions.simulation import Simulation

MOST_PER_PERIOD = 5


class Intervention(Question):
    give: list[str] = Field([], max_length=10)
    withhold: list[str] = Field([], max_length=10)
    where: list[str] = Field([], max_length=10)


def simulation(served: ServedStudy, asked: Intervention) -> Answer:
    found = served.fitted.simulate(give=asked.give, withhold=asked.withhold, where=asked.where)
    add_simulation_tables(page := served.page(), found)
    options = [word for name, texts in asked for word in repeated(f"--{name}", texts)]
    content = {
        "question": served.in_words(found.question),
        "comparable": summaries.overlap(found),
        "extrapolated": found.without_comparable > 0,
        "flow": _flow(served.fitted.graph, found),
        "html": page.fragment(),
    }
    line = command("seqcf", "simulate", served.folder, *options, "--out", "simulation.csv")
    return Answer(content, line, {"simulation.csv": found.with_evidence}, found.plot)


def _flow(graph: Graph, found: Simulation) -> dict[str, Any]:
    """What was set, the features that change most in each period, and the edges among them."""
    nodes = pl.DataFrame(graph.nodes).rename({"name": "feature"})
    is_set = pl.col("feature").is_in(list(found.settings))
    same_drug = pl.col("concept").is_in(pl.col("concept").filter(is_set).implode())
    shown = (
        nodes.join(found.with_evidence(), "feature", "left")
        .filter(
            is_set | (pl.col("period") == END) | pl.col("feature").is_in(found.on_path) & ~same_drug
        )
        .with_columns(set=pl.col("feature").replace_strict(found.settings, default=None))
        .sort(is_set, pl.col("difference").abs().fill_null(-1), "feature", descending=True)
        .filter(is_set | (pl.int_range(pl.len()).over("period") < MOST_PER_PERIOD))
    )
    ends = pl.col("source", "target").is_in(shown["feature"].implode())
    return {
        "nodes": [node | {"title": concept_title(node["concept"])} for node in shown.to_dicts()],
        "edges": graph.edges.filter(pl.all_horizontal(ends)).select("source", "target").rows(),
    }
