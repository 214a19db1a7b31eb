"""How much treatment a plan uses, and how much of it is unlike any in training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clef.features.doses import Doses
from clef.features.schema import Schema
from clef.inference.protocols import Outcome
from clef.inference.request import Request
from clef.inference.rules import Decisions
from clef.inference.schedule import Schedule

NOTABLE_SHARE = 0.01  # of a rule's doses
LIKELY = 0.5
_COLUMNS = {"edit": pl.String, "subject": pl.Int64, "code": pl.Int64} | dict.fromkeys(
    ["treated", "doses", "amount", "unlike", "stacked", "blind"], pl.Float64
)


@dataclass(frozen=True)
class Usage:
    """A row for each edit that gives doses and each subject. All but `amount` count doses."""

    rows: pl.DataFrame
    checks: Doses  # of the rules, with each one's chance as its amount

    @classmethod
    def of(
        cls, schedule: Schedule, decisions: Decisions | None = None, outcome: Outcome | None = None
    ) -> "Usage":
        count, checks = len(schedule.start), Doses.joined([])
        parts = [pl.DataFrame(schema=_COLUMNS)]

        def add(text: str, code: int, dose: float, *sums: np.ndarray) -> None:
            treated, doses, *rest = sums
            cells = text, np.arange(count), code, treated, doses, doses * dose, *rest
            parts.append(pl.DataFrame(dict(zip(_COLUMNS, cells, strict=True)), _COLUMNS))

        for text, code, dose in schedule.fixed_doses:
            add(text, code, dose, *np.ones((2, count)), *np.zeros((3, count)))
        if decisions and outcome:
            counted = (
                outcome.first,
                outcome.fired,
                outcome.unlike,
                outcome.stacked,
                outcome.is_blind,
            )
            for number, rule in enumerate(schedule.rules):
                own = decisions.rule == number
                sums = (np.bincount(decisions.subject[own], each[own], count) for each in counted)
                add(rule.text, rule.code, rule.dose, *sums)
            codes = np.array([rule.code for rule in schedule.rules])[decisions.rule]
            checks = Doses(decisions.subject, decisions.time, codes, outcome.fired)
        return cls(pl.concat(parts), checks)

    @property
    def likely(self) -> Doses:
        """The rules' doses that are more likely given than not."""
        return self.checks.take(self.checks.amount >= LIKELY)

    def table(self, ids: pl.Series, schema: Schema) -> pl.DataFrame:
        """`subject_id, edit, code, treated, doses, amount, unit, unlike, stacked`."""
        codes = schema.vocabulary.table[self.rows["code"]]
        is_known = pl.col("blind") == 0
        return self.rows.select(
            ids.gather(self.rows["subject"]),
            "edit",
            codes["code"],
            pl.when(is_known).then(pl.col("treated", "doses", "amount").fill_nan(None)),
            codes["unit"],
            pl.when(is_known).then(pl.col("unlike", "stacked")),
        )

    def cautions(self, schema: Schema) -> Iterator[str]:
        sums = self.rows.group_by("edit", "code", maintain_order=True).agg(
            pl.sum("doses", "unlike", "stacked"), (pl.col("blind") > 0).sum(), pl.len()
        )
        for edit, code, doses, unlike, stacked, blind, count in sums.rows():
            name = schema.vocabulary.table["code"][code]
            if blind:
                yield (
                    f"For {blind:,} of {count:,} subjects, {edit!r} would read a value that an "
                    "unknown effect may have moved. From then on there is no answer."
                )
            if not doses:
                yield f"{edit!r} never fires, so it changes nothing."
            if unlike > NOTABLE_SHARE * doses:
                yield (
                    f"{unlike / doses:.0%} of the doses of {edit!r} are given at values at which "
                    f"no training subject had {name!r}, so their effect is an extrapolation."
                )
            if stacked > NOTABLE_SHARE * doses:
                yield (
                    f"{stacked / doses:.0%} of the doses of {edit!r} stack more {name!r} than "
                    "training subjects had in such a time, so their effect is an extrapolation."
                )


@dataclass(frozen=True)
class PlanUsage:
    request: Request
    plans: Mapping[str, Usage]

    @cached_property
    def table(self) -> pl.DataFrame:
        """`plan, subject_id, edit, code, treated, doses, amount, unit, unlike, stacked`.

        `treated` is the chance of any dose, and the other figures are expected ones.
        """
        plans = self.plans or {"": Usage(pl.DataFrame(schema=_COLUMNS), Doses.joined([]))}
        return pl.concat(
            usage.table(self.request.ids, self.request.schema).select(
                pl.lit(plan, pl.String).alias("plan"), pl.all()
            )
            for plan, usage in plans.items()
        )

    @cached_property
    def summary(self) -> pl.DataFrame:
        """Means over the subjects. `unlike` and `stacked` become shares of the doses."""
        figures = ["treated", "doses", "amount", "unlike", "stacked"]
        sums = self.table.group_by("plan", "edit", "code", "unit", maintain_order=True).agg(
            pl.col(figures).fill_null(np.nan).sum() / len(self.request.ids)
        )
        shares = pl.col("unlike", "stacked") / pl.col("doses").clip(1e-12)
        found = sums.with_columns(shares, pl.col("treated").round(9)).fill_nan(None)
        return found.select(self.table.drop("subject_id").columns)
