"""Crude relative risks from counts."""

import math
from dataclasses import dataclass

import polars as pl

Z95 = 1.959964
CORRECTED = "0.5 added to each cell"
NOT_ESTIMABLE = "not estimable"
ZERO_CELL_FOOTNOTE = "* One cell of the two-by-two table is zero, so 0.5 was added to each."
RATIO_SCHEMA = {
    "exposed_events": pl.Int64,
    "exposed": pl.Int64,
    "unexposed_events": pl.Int64,
    "unexposed": pl.Int64,
    "exposed_risk": pl.Float64,
    "unexposed_risk": pl.Float64,
    "relative_risk": pl.Float64,
    "lower": pl.Float64,
    "upper": pl.Float64,
    "note": pl.String,
}


@dataclass(frozen=True)
class TwoByTwo:
    exposed_events: int
    exposed: int
    unexposed_events: int
    unexposed: int

    @classmethod
    def count(cls, exposure: pl.Series, event: pl.Series) -> "TwoByTwo":
        exposed, both = int(exposure.sum()), int((exposure * event).sum())
        return cls(both, exposed, int(event.sum()) - both, len(exposure) - exposed)

    def row(self) -> dict[str, object]:
        """The counts, the risks, and their ratio with Katz's 95% interval."""
        risks = (
            share(self.exposed_events, self.exposed),
            share(self.unexposed_events, self.unexposed),
        )
        return dict(zip(RATIO_SCHEMA, (*vars(self).values(), *risks, *self._ratio()), strict=True))

    def _ratio(self) -> tuple[float | None, float | None, float | None, str | None]:
        a, n, c, m = map(float, vars(self).values())
        if not (n and m and a + c):
            return None, None, None, NOT_ESTIMABLE
        note = None
        if not (a and c) or a + c == n + m:
            a, n, c, m, note = a + 0.5, n + 1, c + 0.5, m + 1, CORRECTED
        ratio = (a / n) / (c / m)
        spread = math.exp(Z95 * math.sqrt(1 / a - 1 / n + 1 / c - 1 / m))
        return ratio, ratio / spread, ratio * spread, note


def format_ratio(row: dict, prefix: str = "", gap: str = " ") -> str:
    """Such as `2.27 (1.44-3.58)`. A star marks the correction for a zero cell."""
    value, lower, upper = (row[prefix + key] for key in ("relative_risk", "lower", "upper"))
    if value is None:
        return row["verdict"] if prefix else NOT_ESTIMABLE
    return f"{value:.2f}{gap}({lower:.2f}-{upper:.2f}){'*' if row['note'] and not prefix else ''}"


def share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
