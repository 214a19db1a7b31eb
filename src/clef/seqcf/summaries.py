"""Results as short tables of text, shared by the terminal and the page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from clef.seqcf.models.dependency import Graph
    from clef.seqcf.models.risk import Performance
    from clef.seqcf.questions.auditing import Audit
    from clef.seqcf.questions.cascades import Cascades
    from clef.seqcf.questions.search import Explanation
    from clef.seqcf.questions.simulation import Simulation

ZERO_CELL = "* A cell is zero, so 0.5 was added to each."
NO_CASCADE = "No cascade to the outcome passes gamma and the false-discovery control."
MEANINGS = {
    "P1": "immutability",
    "P2": "temporal coherence",
    "P3": "conditional plausibility",
    "either": "P1 or P2",
    "any": "P1, P2 or P3",
}


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def ratio(row: dict, prefix: str = "", gap: str = " ") -> str:
    """Such as `2.27 (1.44-3.58)`. A star marks the correction for a zero cell."""
    value, lower, upper = (row[prefix + key] for key in ("relative_risk", "lower", "upper"))
    if value is None:
        return "not estimable"
    return f"{value:.2f}{gap}({lower:.2f}-{upper:.2f}){'*' if row['note'] and not prefix else ''}"


def risk(row: dict, arm: str, gap: str = " ") -> str:
    rate = row[f"{arm}_risk"]
    return f"{row[f'{arm}_events']:,}/{row[arm]:,}" + ("" if rate is None else f"{gap}({rate:.3f})")


def footnote(*tables: pl.DataFrame) -> str:
    """For the tables of this module, where a ratio is starred."""
    starred = any(column.str.ends_with(")*").any() for table in tables for column in table)
    return ZERO_CELL if starred else ""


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
            (row["concept"], risk(row, "exposed"), risk(row, "unexposed"), ratio(row))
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
                risk(row, "exposed", "\n"),
                risk(row, "unexposed", "\n"),
                ratio(row, "", "\n"),
                ratio(row, "adjusted_", "\n"),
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


def question(simulation: "Simulation") -> str:
    asked = [
        f"{'give' if value else 'withhold'} {name}" for name, value in simulation.settings.items()
    ]
    return ", ".join(asked) or "change nothing"


def effects(simulation: "Simulation") -> pl.DataFrame:
    rows = simulation.detailed().rows()
    return _frame(
        ["feature", "factual", "what if", "difference (95%)", "crude (Eq. 4)"],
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


def comparable(simulation: "Simulation") -> str:
    kind = "treated" if any(simulation.settings.values()) else "untreated"
    text = (
        f"Of {simulation.patients:,} patients, {simulation.changed:,} would be treated otherwise, "
        f"and {simulation.without_comparable:,} of those have no comparable {kind} patient"
    )
    return text + (
        ", so the answer for them is extrapolated." if simulation.without_comparable else "."
    )


def unchecked(audit: "Audit") -> str:
    return f"Not checked: {'; '.join(f'{name} ({why})' for name, why in audit.unchecked.items())}."


def edges(graph: "Graph") -> pl.DataFrame:
    """The edges between different concepts come first: they are the ones that tell something."""
    concept = {node.name: node.concept for node in graph.nodes}
    between = graph.edges.filter(pl.col("kind") != "outcome").to_dicts()
    between.sort(key=lambda edge: concept[edge["source"]] == concept[edge["target"]])
    return _frame(
        ["source", "target", "kind", "crude RR (95%)"],
        [(row["source"], row["target"], row["kind"], ratio(row)) for row in between],
    )


def performance(scores: "Performance") -> pl.DataFrame:
    area = f"{scores.auroc:.3f} ({scores.auroc_lower:.3f} to {scores.auroc_upper:.3f})"
    return _frame(
        ["held-out patients", "AUROC (95%)", "Brier score", "base rate's score"],
        [(f"{scores.held_out:,}", area, f"{scores.brier:.3f}", f"{scores.brier_of_base_rate:.3f}")],
    )


def planned(explanation: "Explanation") -> str:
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
        ["predictive shift", "plausible", "actionable", "features changed"],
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
