"""Results as short tables and sentences, shared by the terminal, the report and the lab."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from clef.seqcf.models.relative_risk import ZERO_CELL_FOOTNOTE, format_ratio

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


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def _risk(row: dict, arm: str, gap: str = " ") -> str:
    rate = row[f"{arm}_risk"]
    return f"{row[f'{arm}_events']:,}/{row[arm]:,}" + ("" if rate is None else f"{gap}({rate:.3f})")


def footnote(*tables: pl.DataFrame) -> str:
    """For the tables of this module, where a ratio is starred."""
    starred = any(column.str.ends_with(")*").any() for table in tables for column in table)
    return ZERO_CELL_FOOTNOTE if starred else ""


def constraints(counts: pl.DataFrame) -> pl.DataFrame:
    return _frame(
        ["constraint", "meaning", "violations", "share"],
        [
            (name, MEANINGS[name], "not checked" if count is None else f"{count:,}", percent(rate))
            for name, count, rate in counts.rows()
        ],
    )


def features(audit: "Audit") -> pl.DataFrame:
    return _frame(
        ["constraint", "concept", "violation", "of those with it in Last", "share"],
        [
            (constraint, concept, definition, f"{violations:,}/{in_last:,}", percent(rate))
            for constraint, concept, definition, violations, in_last, rate in audit.features.rows()
        ],
    )


def persistence(audit: "Audit") -> pl.DataFrame:
    return _frame(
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
    return _frame(
        ["rank", "cascade", "crude ratios", "excess risk"],
        [
            (
                str(rank),
                path.replace(",", " -> "),
                ", ".join(f"{r:.2f}" for r in crude),
                f"{excess:.4f}",
            )
            for (rank, path, excess), crude in zip(cascades.paths.rows(), ratios, strict=True)
        ],
    )


def comparisons(steps: pl.DataFrame) -> pl.DataFrame:
    """Each step once, however many cascades share it."""
    return _frame(
        ["step", "exposed", "unexposed", "crude RR", "adjusted RR"],
        [
            (
                f"{row['source']}\n-> {row['target']}{_among(row)}",
                _risk(row, "exposed", "\n"),
                _risk(row, "unexposed", "\n"),
                format_ratio(row, "", "\n"),
                format_ratio(row, "adjusted_", "\n"),
            )
            for row in steps.unique(["source", "target"], maintain_order=True).to_dicts()
        ],
    )


def imbalance(cascades: "Cascades", most: int = 4) -> pl.DataFrame:
    largest = cascades.imbalance.filter(pl.int_range(pl.len()).over("source") < most)
    return _frame(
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
    rows = simulation.detailed().rows()
    return _frame(
        ["feature", "factual", "what if", "difference (95%)", "crude rates"],
        [
            (
                name,
                f"{factual:.3f}",
                f"{changed:.3f}",
                f"{difference:+.3f} ({lower:+.3f} to {upper:+.3f})",
                "-" if None in (like, others) else f"{like:.3f} vs {others:.3f}",
            )
            for name, factual, changed, difference, lower, upper, like, others in rows
        ],
    )


def overlap(simulation: "Simulation") -> str:
    kind = "treated" if any(simulation.settings.values()) else "untreated"
    text = (
        f"Treatment would change for {simulation.changed:,} of {simulation.patients:,} patients. "
        f"Of those, {simulation.without_comparable:,} have no comparable {kind} patient"
    )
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
    return _frame(
        ["source", "target", "kind", "crude RR (95%)"],
        [(row["source"], row["target"], row["kind"], format_ratio(row)) for row in between],
    )


def performance(scores: "Performance") -> pl.DataFrame:
    area = f"{scores.auroc:.3f} ({scores.auroc_lower:.3f} to {scores.auroc_upper:.3f})"
    return _frame(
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
    return _frame(
        ["fall in risk", "plausible", "actionable", "features changed"],
        [(f"{shift:.3f}", percent(plausible), percent(actionable), f"{sparsity:.1f}")],
    )


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )


def _among(row: dict) -> str:
    return "" if row["among"] == "everyone" else f"\nif {row['among']}"


def _frame(columns: list[str], rows: list[tuple[str, ...]] | list) -> pl.DataFrame:
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
