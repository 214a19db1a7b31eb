"""A trial's result. It holds counts and rates, and no patient's row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from clef.seqcf.cohort.study import CAVEAT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ("time", "treated", "untreated", "difference", "lower", "upper")
_BANDS = ("treated_lower", "treated_upper", "untreated_lower", "untreated_upper")
SCHEMAS: dict[str, dict[str, Any]] = {
    "table": dict.fromkeys([*COLUMNS, *_BANDS, "naive_treated", "naive_untreated"], pl.Float64),
    "protocol": {"component": pl.String, "emulation": pl.String},
    "flow": {"step": pl.String, "lost": pl.Int64, "remaining": pl.Int64},
    "groups": {"group": pl.String}
    | dict.fromkeys(["patients", "outcome", "competing", "censored"], pl.Int64),
    "balance": {"confounder": pl.String, "before": pl.Float64, "after": pl.Float64},
}


@dataclass(frozen=True, eq=False)
class Trial:
    treatment: str
    grace: float  # in days, like every time here
    horizon: float
    table: pl.DataFrame  # each strategy's cumulative risk by each time, and the naive ones
    evidence: dict[str, Any]  # the verdict at the horizon, with its counts, balance and E-value
    protocol: pl.DataFrame
    flow: pl.DataFrame  # who was excluded
    groups: pl.DataFrame  # how the eligible were treated, and how their follow-up ended
    balance: pl.DataFrame  # standardised differences, largest first

    @property
    def at_horizon(self) -> dict[str, Any]:
        return self.table.row(-1, named=True)

    @property
    def question(self) -> str:
        return f"{start_words(self.treatment, self.grace)}, or don't"

    def to_dict(self) -> dict[str, Any]:
        parts = {k: v.to_dicts() if k in SCHEMAS else v for k, v in vars(self).items()}
        answer = self.at_horizon | {key: self.evidence[key] for key in ("verdict", "caution")}
        return answer | parts | {"caveat": CAVEAT}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Trial":
        frames = {name: pl.DataFrame(stored[name], schema) for name, schema in SCHEMAS.items()}
        parts: dict[str, Any] = stored | frames
        return cls(**{name: parts[name] for name in cls.__dataclass_fields__})

    def plot(self) -> "Figure":
        from clef.plots.risk_curves import trial_figure

        return trial_figure(self.table, self.question, self.evidence["caution"])


def days(count: float) -> str:
    return "1 day" if count == 1 else f"{count:,g} days"


def start_words(treatment: str, grace: float) -> str:
    return f"Start {treatment} {f'within {days(grace)}' if grace else 'at the index event'}"
