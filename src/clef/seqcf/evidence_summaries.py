"""The evidence for an estimate, and a trial, as short tables and sentences."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from clef.seqcf.models.evidence import CANNOT_BE_ESTIMATED, NOT_DETECTED

if TYPE_CHECKING:
    from clef.seqcf.trials.result import Trial

LEGEND = (
    "Effective sizes are those of the treated and the untreated after weighting. Imbalance is the "
    "largest standardised difference left in a confounder. The E-value is the relative risk that "
    "an unrecorded confounder would need, with both treatment and outcome, to explain the estimate "
    "(or, in brackets, to bring its interval to no effect)."
)
MOST_TIMES, MOST_CONFOUNDERS = 6, 8
Row = Mapping[str, Any]


def evidence(named: Iterable[tuple[str, Row]], arms: str = "treated") -> pl.DataFrame:
    """A line for each named estimate that has evidence."""
    columns = ["estimate", f"events in\n{arms}", f"events in\nun{arms}", "effective\nsizes"]
    return text_frame(
        [*columns, "imbalance", "E-value"],
        [
            (
                name,
                _filled("{treated_events:,}/{treated_patients:,}", row),
                _filled("{untreated_events:,}/{untreated_patients:,}", row),
                _filled("{treated_effective:,.0f} / {untreated_effective:,.0f}", row),
                _filled("{imbalance:.2f}", row),
                _filled("{e_value:.2f} ({e_value_of_interval:.2f})", row),
            )
            for name, row in named
            if row["treated_patients"] is not None
        ],
    )


def cautions(named: Iterable[tuple[str, Row]]) -> list[str]:
    """Each reason for a refusal or a doubt once, with the estimates that it concerns."""
    concerned: dict[tuple[bool, str], list[str]] = {}
    for name, row in named:
        if row["caution"]:
            refused = row["verdict"] == CANNOT_BE_ESTIMATED
            for reason in row["caution"].split("; "):
                concerned.setdefault((refused, reason), []).append(name.replace("\n", " "))
    return [
        f"{'Cannot be estimated' if refused else 'Caution'} for {listed(names, 4)}: {reason}."
        for (refused, reason), names in concerned.items()
    ]


def change(row: Row) -> str:
    """Such as `-0.108 (-0.186 to -0.030)`."""
    if row["difference"] is None:
        return CANNOT_BE_ESTIMATED
    return "{difference:+.3f} ({lower:+.3f} to {upper:+.3f})".format_map(row)


def rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def trial_answer(trial: "Trial") -> str:
    row, verdict, caution = trial.at_horizon, trial.evidence["verdict"], trial.evidence["caution"]
    if row["difference"] is None:
        return f"The effect of {trial.treatment} cannot be estimated: {caution}."
    finding = f"If no confounder is missing, starting {trial.treatment} {verdict} the risk"
    if verdict == NOT_DETECTED:
        finding = "No effect is detected, which does not show that there is none"
    return (
        f"By day {trial.horizon:,g}, the risk is {row['treated']:.1%} with {trial.treatment} and "
        f"{row['untreated']:.1%} without, a difference of {change(row)}. {finding}"
        + (f". Caution: {caution}." if caution else ".")
    )


def trial_risks(trial: "Trial") -> pl.DataFrame:
    """A few of the times, ending with the horizon."""
    rows = trial.table.to_dicts()
    every = next(n for n in (1, 2, 5, 10) if len(rows) - 1 <= n * MOST_TIMES)
    return text_frame(
        ["day", "start", "don't", "difference (95%)", "naive: ever, never treated"],
        [
            (
                f"{row['time']:,g}",
                *(rate(row[arm]) for arm in ("treated", "untreated")),
                change(row),
                f"{rate(row['naive_treated'])}, {rate(row['naive_untreated'])}",
            )
            for row in [*rows[every:-1:every], rows[-1]]
        ],
    )


def trial_groups(trial: "Trial") -> pl.DataFrame:
    return trial.groups if trial.groups["competing"].sum() else trial.groups.drop("competing")


def trial_evidence(trial: "Trial") -> pl.DataFrame:
    return evidence([(f"day {trial.horizon:,g}", trial.evidence)])


def trial_balance(trial: "Trial") -> pl.DataFrame:
    """The confounders that differed most before weighting, and the one that does after it."""
    return text_frame(
        ["confounder", "before weighting", "after"],
        [
            (name, f"{before:+.2f}", f"{after:+.2f}")
            for place, (name, before, after) in enumerate(trial.balance.rows())
            if place < MOST_CONFOUNDERS or name == trial.evidence["least_balanced"]
        ],
    )


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def text_frame(columns: list[str], rows: list) -> pl.DataFrame:
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")


def _filled(template: str, row: Row) -> str:
    try:
        return template.format_map(row)
    except TypeError:  # a figure is unknown
        return "-"
