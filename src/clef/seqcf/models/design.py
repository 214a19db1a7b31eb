"""A cohort as a matrix: its features, then the outcome, then its covariates made numeric."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clef.errors import ClefError
from clef.limits import require_within
from clef.seqcf.cohort import limits
from clef.seqcf.cohort.table import HISTORY, OUTCOME, OUTCOME_NODE, Cohort, Feature
from clef.tables.conversions import exactly

log = logging.getLogger(__name__)

MOST_LEVELS = 40
WILDEST = 5.0  # standard deviations; a typing slip in a covariate counts as no more
BENDS, FEWEST_STEPS, MOST_STEPS = 6, 10, 100  # a step for each year of age, where there is room


@dataclass(frozen=True, eq=False)
class Design:
    """The columns are fixed by one cohort, and `encode` gives the same ones for any other."""

    cohort: Cohort
    plain: tuple[pl.Expr, ...]  # one column a number, category level or gap
    shapes: tuple[pl.Expr, ...]  # bends and steps of the numbers, for nonlinear confounding

    @classmethod
    def of(cls, cohort: Cohort) -> "Design":
        plain, shapes = [], []
        numbers = sum(cohort.frame[name].n_unique() > MOST_LEVELS for name in cohort.covariates)
        steps = int(np.clip(2 * MOST_STEPS / max(numbers, 1), FEWEST_STEPS, MOST_STEPS))
        for name in cohort.covariates:
            cells = cohort.frame[name]
            ones, curves = (
                _numeric(cells, steps) if cells.dtype.is_numeric() else (_levels(cells), [])
            )
            plain += ones
            shapes += curves
        return cls(cohort, tuple(plain), tuple(shapes))

    @cached_property
    def nodes(self) -> tuple[Feature, ...]:
        """What the first columns are."""
        return (*self.cohort.features, OUTCOME_NODE)

    @cached_property
    def index(self) -> dict[str, int]:
        return {node.name: column for column, node in enumerate(self.nodes)}

    @property
    def outcome(self) -> int:
        return len(self.cohort.features)

    @cached_property
    def values(self) -> np.ndarray:
        return self.encode(self.cohort)

    @property
    def first_shape(self) -> int:
        return len(self.nodes) + len(self.plain)

    def with_role(self, *roles: str) -> list[int]:
        return [column for column, node in enumerate(self.nodes) if node.role in roles]

    def known_by(self, period: int, without: list[int]) -> list[int]:
        """Covariates, and the features up to and including a period, less some columns."""
        features = [c for c, node in enumerate(self.nodes) if node.period <= period]
        burden = self.first_shape + len(self.shapes)
        counts_one = any(column in self._ills for column in without)
        covariates = range(len(self.nodes), burden if counts_one else burden + 1)
        return [column for column in (*features, *covariates) if column not in without]

    def before(self, column: int) -> list[int]:
        """What a feature may depend on: earlier periods or, in History, the rest of History."""
        return self.known_by(max(self.nodes[column].period - 1, HISTORY), [column])

    def main(self, columns: list[int]) -> list[int]:
        return [column for column in columns if column < self.first_shape]

    def conform(self, other: Cohort) -> Cohort:
        """Another cohort with this one's columns, spelling and order."""
        ours = self.cohort
        theirs = {f.name: other.find(f.concept, f.period) for f in ours.features}
        missing = [name for name, found in theirs.items() if found is None]
        missing += [name for name in ours.covariates if name not in other.covariates]
        if missing:
            raise ClefError(
                f"{other.label} lacks {len(missing)} of the columns that the study was fitted on: "
                f"{', '.join(missing[:8])}. Add them, or fit a study on this cohort."
            )
        frame = other.frame.rename({found.name: name for name, found in theirs.items() if found})
        for name in ours.covariates:
            _compare_covariate(ours.frame[name], frame[name].drop_nulls(), other.label)
        kept = [name for name in ours.frame.columns if name in frame.columns]
        return Cohort(frame[kept], ours.features, ours.covariates, ours.study, other.label)

    def encode(self, cohort: Cohort) -> np.ndarray:
        """The matrix [N, D] of a conforming cohort. An unknown outcome reads as 0."""
        frame, width = cohort.frame, self.first_shape + len(self.shapes) + 1
        require_within(limits.MODELLED_CELLS, len(cohort) * width, cohort.label)
        values = np.zeros((len(cohort), width), np.float32, order="F")
        values[:, : self.outcome] = frame[[f.name for f in self.cohort.features]].to_numpy()
        if OUTCOME in frame.columns:
            values[:, self.outcome] = frame[OUTCOME].to_numpy()
        if covariates := (*self.plain, *self.shapes):
            numbered = (
                column.cast(pl.Float32).alias(str(i)) for i, column in enumerate(covariates)
            )
            values[:, len(self.nodes) : -1] = frame.select(numbered).to_numpy()
        values[:, -1] = np.sqrt(values[:, self._ills].sum(1))
        return values

    @cached_property
    def _ills(self) -> list[int]:
        """The last column counts these. It stands in for confounders too weak to find singly."""
        drugs = self.with_role("intervention")
        return [c for c, node in enumerate(self.nodes) if node.period == HISTORY and c not in drugs]


def _numeric(cells: pl.Series, steps: int) -> tuple[list[pl.Expr], list[pl.Expr]]:
    cell, known = exactly(cells.name), cells.drop_nulls().to_numpy()
    plain = [cell.is_null()] if cells.has_nulls() else []
    if len(np.unique(known)) < 2:
        return plain, []
    centre = np.median(known)
    scale = np.clip(known, *np.quantile(known, [0.01, 0.99])).std() or known.std()
    standard = ((cell.fill_null(centre) - centre) / scale).clip(-WILDEST, WILDEST)

    def knots(parts: int) -> np.ndarray:
        inner = np.unique(np.quantile(known, np.arange(1, parts) / parts, method="lower"))
        return (inner[inner < known.max()] - centre) / scale

    if len(np.unique(known)) == 2:
        return [*plain, cell.fill_null(centre) > known.min()], []
    bends = [(standard - knot).clip(0) for knot in knots(BENDS)]
    return [*plain, standard], [*bends, *(standard > knot + 1e-9 for knot in knots(steps))]


def common_levels(cells: pl.Series) -> list[str]:
    """The categories that get a column each. A gap counts as one."""
    counts = cells.rename("level").fill_null("").value_counts()
    common = counts.filter(pl.col("count") >= 5).sort("count", "level", descending=True)
    return common["level"].head(MOST_LEVELS).to_list()


def _levels(cells: pl.Series) -> list[pl.Expr]:
    common, count = common_levels(cells), cells.n_unique()
    if count > MOST_LEVELS and cells.fill_null("").is_in(common).sum() < len(cells) / 2:
        log.warning(
            "Column %r is text with %d different values, so only its common ones are adjusted for. "
            "If it is a number or a date, write it as a plain number.",
            cells.name,
            count,
        )
    text = exactly(cells.name).cast(pl.String).fill_null("")
    return [text == level for level in common]


def _compare_covariate(fitted: pl.Series, given: pl.Series, label: str) -> None:
    """Refuse or point out a column that is written otherwise than the models learned it."""
    if given.is_empty() or not fitted.count():
        return
    place = f"Column {given.name!r} of {label}"
    if fitted.dtype.is_numeric() != given.dtype.is_numeric():
        kinds = ("text", "numbers") if fitted.dtype.is_numeric() else ("numbers", "text")
        raise ClefError(
            f"{place} holds {kinds[0]}, and the study was fitted on {kinds[1]} there, such as "
            f"{fitted.drop_nulls()[0]!r}. Write it that way."
        )
    if fitted.dtype.is_numeric():
        familiar = given.is_between(fitted.min(), fitted.max())
    else:
        familiar = given.is_in(fitted.unique().implode()) | (fitted.n_unique() > MOST_LEVELS)
    if familiar.sum() < len(given) / 2:
        log.warning(
            "%s has values such as %r, unlike the fitted cohort's, such as %r. Check its units or "
            "spelling: the models can't allow for them.",
            *(place, given.filter(~familiar)[0], fitted.drop_nulls()[0]),
        )
