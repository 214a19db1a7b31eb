"""What an adjusted estimate rests on, and whether that is enough to give one.

`simulate`, `cascade` and `trial` all judge their estimates here. Shapes: N patients, C confounders.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clef.seqcf.models.contrast import Interval

RAISES, LOWERS, NOT_DETECTED = "raises", "lowers", "not detected"
CANNOT_BE_ESTIMATED = "cannot be estimated"

FEWEST_PATIENTS, FEWEST_EFFECTIVE = 10, 5  # in each arm
# An arm needs the events expected at the rate of both arms together, as in Cochran's rule. Going
# by its own events alone would refuse the treatments that work, and answer for unlucky ones.
FEWEST_EXPECTED_EVENTS, FEWEST_OBSERVED_EVENTS = 5, 10
AMPLE_EVENTS = 30  # with these in each arm, uneven weights only widen the interval
MOST_EXTRAPOLATED, NOTABLY_EXTRAPOLATED = 0.5, 0.1  # shares of patients with no comparable one
MOST_IMBALANCE = 0.25  # Rubin's limit on a standardised difference that regression can remove
CHANCE_IMBALANCE = 3  # standard errors, which the interval already allows for
NOTABLE_PROGNOSIS = 1.25  # the ratio of the arms' risks that the recorded confounders account for

EVIDENCE_SCHEMA = {
    "verdict": pl.String,
    "caution": pl.String,  # why there is no estimate, or why to doubt it
    "treated_patients": pl.Int64,
    "treated_events": pl.Int64,
    "treated_effective": pl.Float64,
    "untreated_patients": pl.Int64,
    "untreated_events": pl.Int64,
    "untreated_effective": pl.Float64,
    "imbalance": pl.Float64,
    "least_balanced": pl.String,
    "e_value": pl.Float64,
    "e_value_of_interval": pl.Float64,
}


@dataclass(frozen=True)
class Arm:
    patients: int
    events: int
    effective: float | None = None  # unknown until the weights are fitted

    @classmethod
    def of(
        cls, members: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
    ) -> "Arm":
        """From a mask [N], the 0/1 target [N], and weights [N]."""
        effective = None if weights is None else effective_size(weights[members])
        return cls(int(members.sum()), int(target[members].sum()), effective)


@dataclass(frozen=True, order=True)
class Balance:
    """The largest standardised difference between the weighted arms, and its confounder."""

    imbalance: float
    least_balanced: str

    @classmethod
    def of(cls, differences: np.ndarray, names: Sequence[str]) -> "Balance | None":
        if not len(names):
            return None
        worst = int(np.abs(differences).argmax())
        return cls(abs(float(differences[worst])), names[worst])


@dataclass(frozen=True)
class Evidence:
    treated: Arm
    untreated: Arm
    balance: Balance | None = None
    extrapolated: float = 0.0  # the share of patients who have no comparable one in the other arm
    words: tuple[str, str] = ("treated", "untreated")

    @property
    def shortfall(self) -> str | None:
        """Why there can be no estimate."""
        arms = dict(zip(self.words, (self.treated, self.untreated), strict=True))
        for word, arm in arms.items():
            if arm.patients < FEWEST_PATIENTS:
                return f"too few {word} patients ({arm.patients} of the {FEWEST_PATIENTS} needed)"
        rate = sum(a.events for a in arms.values()) / sum(a.patients for a in arms.values())
        for word, arm in arms.items():
            if arm.events < FEWEST_OBSERVED_EVENTS and arm.patients * rate < FEWEST_EXPECTED_EVENTS:
                return f"too few events to expect in {arm.patients:,} {word} ({arm.events} seen)"
        if self.extrapolated > MOST_EXTRAPOLATED:
            return self._no_overlap + (
                f" (see {self.balance.least_balanced})" if self.balance else ""
            )
        if min(arm.events for arm in arms.values()) < AMPLE_EVENTS:
            for word, arm in arms.items():
                if arm.effective is not None and arm.effective < FEWEST_EFFECTIVE:
                    return f"after weighting, the {word} count as only {arm.effective:.1f} patients"
        return None

    def row(self, change: Interval | None = None, reference: float = 0.0) -> dict[str, Any]:
        """EVIDENCE_SCHEMA, for a change from a `reference` risk, or for no estimate."""
        row: dict[str, Any] = dict.fromkeys(EVIDENCE_SCHEMA)
        for name, arm in (("treated", self.treated), ("untreated", self.untreated)):
            row |= {f"{name}_{key}": count for key, count in vars(arm).items()}
        row |= vars(self.balance) if self.balance else {}
        if change is None:
            return row | {"verdict": CANNOT_BE_ESTIMATED, "caution": self.shortfall}
        value, lower, upper = change
        row["verdict"] = RAISES if lower > 0 else LOWERS if upper < 0 else NOT_DETECTED
        if reference > 0:
            nearest_to_zero = min(max(0.0, lower), upper)
            row["e_value"] = e_value(1 + value / reference)
            row["e_value_of_interval"] = e_value(1 + nearest_to_zero / reference)
        if self.balance and self.balance.imbalance > max(MOST_IMBALANCE, self._chance_imbalance):
            add_caution(row, f"the arms still differ in {self.balance.least_balanced}")
        if self.extrapolated > NOTABLY_EXTRAPOLATED:
            add_caution(row, self._no_overlap)
        return row

    @property
    def _chance_imbalance(self) -> float:
        sizes = (arm.effective or arm.patients for arm in (self.treated, self.untreated))
        return CHANCE_IMBALANCE * math.sqrt(sum(1 / size for size in sizes))

    @property
    def _no_overlap(self) -> str:
        return f"{self.extrapolated:.0%} of the patients have nobody comparable in the other arm"


def add_caution(row: dict[str, Any], caution: str) -> None:
    row["caution"] = "; ".join(filter(None, [row["caution"], caution]))


def flag_prognosis(row: dict[str, Any], ratio: float) -> None:
    """Doubt an effect that points the way of the confounding, since some is always left.

    `ratio` is how much the confounders alone multiply the risk of the arm that the verdict is of.
    """
    if (row["verdict"] == RAISES and ratio > NOTABLE_PROGNOSIS) or (
        row["verdict"] == LOWERS and ratio < 1 / NOTABLE_PROGNOSIS
    ):
        add_caution(
            row,
            "the arms' prognoses already differed in this direction, so unrecorded illness may "
            "explain the rest",
        )


def propensity_floor(share: float) -> float:
    """The propensity below which a patient has nobody comparable, and weights are truncated.

    It is 1%, or less where only a small `share` of all patients are treated that way.
    """
    return min(0.01, max(share, 1e-9) / 20)


def effective_size(weights: np.ndarray) -> float:
    """Kish's: the number of equally weighted patients who would be as informative."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def standardised_differences(
    values: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """The differences [C] in the means of columns [N, C] under two sets of weights [N]."""
    weights = np.stack([first, second])
    weights = (weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)).astype(values.dtype)
    centred = values - values[:1]  # so that a constant column is exactly 0
    means = weights @ centred
    variance = (weights @ centred**2 - means**2).mean(0)
    return (means[0] - means[1]) / np.sqrt(np.maximum(variance, 1e-4))


def e_value(ratio: float) -> float | None:
    """VanderWeele and Ding's: the least relative risk that an unrecorded confounder would need,
    with both the treatment and the outcome, to explain a ratio away."""
    if ratio < 1e-9:
        return None
    ratio = max(ratio, 1 / ratio)
    return ratio + math.sqrt(ratio * (ratio - 1))
