"""Results as short tables and sentences, shared by the terminal, the report and the lab."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from clef.seqcf.evidence_summaries import change, listed, rate, text_frame
from clef.seqcf.models.evidence import CANNOT_BE_ESTIMATED
from clef.seqcf.models.relative_risk import NOT_ESTIMABLE, ZERO_CELL_FOOTNOTE, format_ratio

if TYPE_CHECKING:
    from clef.seqcf.models.graph import Graph
    from clef.seqcf.models.outcome_model import Performance
    from clef.seqcf.questions.audit import Audit
    from clef.seqcf.questions.cascade import Cascades
    from clef.seqcf.questions.plans import Explanation
    from clef.seqcf.questions.simulation import Simulation

NO_CASCADE = "No cascade to the outcome has a significant relative risk above gamma at each step."
MEANINGS = {
    "P1": "immutability",
    "P2": "temporal coherence",
    "P3": "conditional plausibility",
    "either": "P1 or P2",
    "any": "P1, P2 or P3",
}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _risk(row: dict, arm: str, gap: str = " ") -> str:
    risk = row[f"{arm}_risk"]
    return f"{row[f'{arm}_events']:,}/{row[arm]:,}" + ("" if risk is None else f"{gap}({risk:.3f})")


def footnote(*tables: pl.DataFrame) -> str:
    """For the tables of this module, where a ratio is starred."""
    starred = any(column.str.ends_with(")*").any() for table in tables for column in table)
    return ZERO_CELL_FOOTNOTE if starred else ""


def constraints(counts: pl.DataFrame) -> pl.DataFrame:
    return text_frame(
        ["constraint", "meaning", "violations", "share"],
        [
            (name, MEANINGS[name], "not checked" if count is None else f"{count:,}", percent(share))
            for name, count, share in counts.rows()
        ],
    )


def features(audit: "Audit") -> pl.DataFrame:
    return text_frame(
        ["constraint", "concept", "violation", "of those with it in Last", "share"],
        [
            (constraint, concept, definition, f"{violations:,}/{in_last:,}", percent(share))
            for constraint, concept, definition, violations, in_last, share in audit.features.rows()
        ],
    )


def persistence(audit: "Audit") -> pl.DataFrame:
    return text_frame(
        ["concept", "with it in History", "without", "ratio (95%)"],
        [
            (row["concept"], _risk(row, "exposed"), _risk(row, "unexposed"), format_ratio(row))
            for row in audit.persistence.to_dicts()
        ],
    )


def ranking(cascades: "Cascades") -> pl.DataFrame:
    ratios = cascades.steps.group_by("rank", maintain_order=True).agg("relative_risk")[
        "relative_risk"
    ]
    return text_frame(
        ["rank", "cascade", "crude ratios", "excess risk"],
        [
            (
                str(rank),
                path.replace(",", " -> "),
                ", ".join(NOT_ESTIMABLE if r is None else f"{r:.2f}" for r in crude),
                f"{excess:.4f}",
            )
            for (rank, path, excess), crude in zip(cascades.paths.rows(), ratios, strict=True)
        ],
    )


def comparisons(steps: pl.DataFrame) -> pl.DataFrame:
    return text_frame(
        ["step", "exposed", "unexposed", "crude RR", "adjusted RR"],
        [
            (
                name + _among(row),
                _risk(row, "exposed", "\n"),
                _risk(row, "unexposed", "\n"),
                format_ratio(row, "", "\n"),
                format_ratio(row, "adjusted_", "\n") + _marked(row),
            )
            for name, row in named_steps(steps)
        ],
    )


def imbalance(cascades: "Cascades", most: int = 4) -> pl.DataFrame:
    largest = cascades.imbalance.filter(pl.int_range(pl.len()).over("source") < most)
    return text_frame(
        ["intervention", "among", "in History", "treated", "untreated"],
        [
            (
                row["source"].rpartition("_")[0],
                row["among"],
                row["target"],
                percent(row["exposed_risk"]),
                percent(row["unexposed_risk"]),
            )
            for row in largest.to_dicts()
        ],
    )


def effects(simulation: "Simulation") -> pl.DataFrame:
    return text_frame(
        ["feature", "factual", "what if", "difference (95%)", "crude rates"],
        [
            (
                name,
                rate(row["factual"]),
                rate(row["counterfactual"]),
                change(row) + _marked(row),
                f"{rate(row['crude_as_asked'])} vs {rate(row['crude_others'])}",
            )
            for name, row in named_effects(simulation)
        ],
    )


def named_effects(simulation: "Simulation") -> list[tuple[str, dict]]:
    return [(row["feature"], row) for row in simulation.detailed().to_dicts()]


def named_steps(steps: pl.DataFrame) -> list[tuple[str, dict]]:
    """Each step once, however many cascades share it."""
    rows = steps.unique(["source", "target"], maintain_order=True).to_dicts()
    return [(f"{row['source']}\n-> {row['target']}", row) for row in rows]


def unaffected(simulation: "Simulation") -> str:
    others = simulation.table.filter(~pl.col("feature").is_in(simulation.on_path))
    if not (count := others["difference"].count()):
        return ""
    return f"Columns with no path from the intervention, and so no change: {count:,}."


def among_measured(simulation: "Simulation") -> str:
    if not simulation.among_measured:
        return ""
    return "Rates are among the patients for whom each column is known: a lab must have a result."


def _marked(row: dict) -> str:
    """The sign of an estimate that has a caution."""
    return " !" if row["caution"] and row["verdict"] != CANNOT_BE_ESTIMATED else ""


def overlap(simulation: "Simulation") -> str:
    kind = "treated" if any(simulation.settings.values()) else "untreated"
    text = f"Treatment would change for {simulation.changed:,} of {simulation.patients:,} patients."
    if simulation.table["difference"][-1] is None:  # the reason says what is lacking
        return text
    text += f" Of those, {simulation.without_comparable:,} have no comparable {kind} patient"
    return text + (
        ", so the answer for them is extrapolated." if simulation.without_comparable else "."
    )


def unclassified(concepts: Sequence[str]) -> str:
    return f"Unclassified (in the models, but never changed by a plan): {listed(concepts)}."


def unchecked(audit: "Audit") -> str:
    return f"Not checked: {'; '.join(f'{name} ({why})' for name, why in audit.unchecked.items())}."


def edges(graph: "Graph") -> pl.DataFrame:
    """Edges between different concepts come first, as they are the most informative."""
    concept = {node.name: node.concept for node in graph.nodes}
    between = graph.edges.filter(pl.col("kind") != "outcome").to_dicts()
    between.sort(key=lambda edge: concept[edge["source"]] == concept[edge["target"]])
    return text_frame(
        ["source", "target", "kind", "crude RR (95%)"],
        [(row["source"], row["target"], row["kind"], format_ratio(row)) for row in between],
    )


def performance(scores: "Performance") -> pl.DataFrame:
    area = f"{scores.auroc:.3f} ({scores.auroc_lower:.3f} to {scores.auroc_upper:.3f})"
    return text_frame(
        ["held-out patients", "AUROC (95%)", "Brier score", "Brier score of the base rate"],
        [(f"{scores.held_out:,}", area, f"{scores.brier:.3f}", f"{scores.brier_of_base_rate:.3f}")],
    )


def plan_coverage(explanation: "Explanation") -> str:
    patients, without = explanation.patients, len(explanation.without_plan)
    if without == patients:
        whom = (
            f"patient {explanation.without_plan[0]}"
            if patients == 1
            else f"any of the {patients:,} patients"
        )
        return f"No plausible plan lowers the risk of {whom}."
    found = f"A plausible plan lowers the risk for {patients - without:,} of {patients:,} patients."
    if 0 < without <= 5:
        return f"{found} There is none for {', '.join(map(str, explanation.without_plan))}."
    return found


def metrics(explanation: "Explanation") -> pl.DataFrame:
    shift, plausible, actionable, sparsity = explanation.metrics().values()
    return text_frame(
        ["fall in risk", "plausible", "actionable", "features changed"],
        [(f"{shift:.3f}", percent(plausible), percent(actionable), f"{sparsity:.1f}")],
    )


def _among(row: dict) -> str:
    return "" if row["among"] == "everyone" else f"\nif {row['among']}".replace(" and ", "\nand ")
