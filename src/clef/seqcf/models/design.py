"""The design matrix: a cohort's features, its outcome, its covariates, and a comorbidity score."""

import logging
from dataclasses import dataclass, replace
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
MOST_DEVIATIONS = 5.0  # a covariate is clipped here, so that a typing error can't dominate a fit
SPLINE_PIECES = 6
FEWEST_STEPS, MOST_STEPS = 10, 100  # with few numeric covariates, a step for each year of age


@dataclass(frozen=True, eq=False)
class Design:
    """The columns are fixed by one cohort, and `encode` gives the same ones for any other."""

    cohort: Cohort
    linear_columns: tuple[pl.Expr, ...]  # one for each number, category and missingness flag
    nonlinear_columns: tuple[pl.Expr, ...]  # splines and step functions of the numbers

    @classmethod
    def of(cls, cohort: Cohort) -> "Design":
        linear_columns, nonlinear_columns = [], []
        numbers = sum(cohort.frame[name].n_unique() > MOST_LEVELS for name in cohort.covariates)
        steps = int(np.clip(2 * MOST_STEPS / max(numbers, 1), FEWEST_STEPS, MOST_STEPS))
        for name in cohort.covariates:
            cells = cohort.frame[name]
            linear, nonlinear = (
                _numeric(cells, steps) if cells.dtype.is_numeric() else (_levels(cells), [])
            )
            linear_columns += linear
            nonlinear_columns += nonlinear
        return cls(cohort, tuple(linear_columns), tuple(nonlinear_columns))

    @cached_property
    def nodes(self) -> tuple[Feature, ...]:
        """The first columns: the features and the outcome, which are the graph's nodes."""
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
    def first_nonlinear(self) -> int:
        return len(self.nodes) + len(self.linear_columns)

    def with_role(self, *roles: str) -> list[int]:
        return [column for column, node in enumerate(self.nodes) if node.role in roles]

    def known_by(self, period: int, without: list[int]) -> list[int]:
        """Covariates, and the features up to and including a period, less some columns."""
        features = [c for c, node in enumerate(self.nodes) if node.period <= period]
        comorbidity_score = self.first_nonlinear + len(self.nonlinear_columns)
        includes_excluded = any(column in self._comorbidities for column in without)
        covariates = range(
            len(self.nodes), comorbidity_score if includes_excluded else comorbidity_score + 1
        )
        return [column for column in (*features, *covariates) if column not in without]

    def before(self, column: int) -> list[int]:
        """What a feature may depend on: earlier periods or, in History, the rest of History."""
        return self.known_by(max(self.nodes[column].period - 1, HISTORY), [column])

    def linear(self, columns: list[int]) -> list[int]:
        return [column for column in columns if column < self.first_nonlinear]

    def name(self, column: int) -> str:
        """The cohort's name for a linear column."""
        if column < len(self.nodes):
            return self.nodes[column].name
        return self.linear_columns[column - len(self.nodes)].meta.root_names()[0]

    def among(self, members: np.ndarray) -> "Design":
        """The same columns, for some of the patients [N]."""
        if members.all():
            return self
        return replace(self, cohort=self.cohort.take(pl.Series(np.flatnonzero(members))))

    def align(self, other: Cohort) -> Cohort:
        """Another cohort with this one's columns, spelling and order."""
        fitted = self.cohort
        matching = {f.name: other.find(f.concept, f.period) for f in fitted.features}
        missing = [name for name, found in matching.items() if found is None]
        missing += [name for name in fitted.covariates if name not in other.covariates]
        if missing:
            raise ClefError(
                f"{other.label} lacks {len(missing)} of the columns that the study was fitted on: "
                f"{', '.join(missing[:8])}. Add them, or fit a study on this cohort."
            )
        frame = other.frame.rename({found.name: name for name, found in matching.items() if found})
        for name in fitted.covariates:
            _compare_covariate(fitted.frame[name], frame[name].drop_nulls(), other.label)
        kept = [name for name in fitted.frame.columns if name in frame.columns]
        return Cohort(frame[kept], fitted.features, fitted.covariates, fitted.study, other.label)

    def encode(self, cohort: Cohort) -> np.ndarray:
        """The matrix [N, D] of an aligned cohort. An unknown outcome reads as 0."""
        frame, width = cohort.frame, self.first_nonlinear + len(self.nonlinear_columns) + 1
        require_within(limits.MODELLED_CELLS, len(cohort) * width, cohort.label)
        values = np.zeros((len(cohort), width), np.float32, order="F")
        if self.cohort.features:
            values[:, : self.outcome] = frame[[f.name for f in self.cohort.features]].to_numpy()
        if OUTCOME in frame.columns:
            values[:, self.outcome] = frame[OUTCOME].to_numpy()
        if covariates := (*self.linear_columns, *self.nonlinear_columns):
            numbered = (
                column.cast(pl.Float32).alias(str(i)) for i, column in enumerate(covariates)
            )
            values[:, len(self.nodes) : -1] = frame.select(numbered).to_numpy()
        values[:, -1] = np.sqrt(values[:, self._comorbidities].sum(1))
        return values

    @cached_property
    def _comorbidities(self) -> list[int]:
        """The columns counted by the comorbidity score, a proxy for many weak confounders."""
        return [
            column
            for column, node in enumerate(self.nodes)
            if node.period == HISTORY
            and node.role != "intervention"
            and not self.cohort.is_measurement(node)
        ]


def _numeric(cells: pl.Series, steps: int) -> tuple[list[pl.Expr], list[pl.Expr]]:
    cell, known = exactly(cells.name), cells.drop_nulls().to_numpy()
    linear_columns = [cell.is_null()] if cells.has_nulls() else []
    if len(np.unique(known)) < 2:
        return linear_columns, []
    centre = np.median(known)
    scale = np.clip(known, *np.quantile(known, [0.01, 0.99])).std() or known.std()
    standard = ((cell.fill_null(centre) - centre) / scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def knots(parts: int) -> np.ndarray:
        inner = np.unique(np.quantile(known, np.arange(1, parts) / parts, method="lower"))
        return (inner[inner < known.max()] - centre) / scale

    if len(np.unique(known)) == 2:
        return [*linear_columns, cell.fill_null(centre) > known.min()], []
    hinges = [(standard - knot).clip(0) for knot in knots(SPLINE_PIECES)]
    return [*linear_columns, standard], [
        *hinges,
        *(standard > knot + 1e-9 for knot in knots(steps)),
    ]


def common_levels(cells: pl.Series) -> list[str]:
    """The categories that get a column each. Missing is a category too."""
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
    """Refuse, or warn of, a covariate whose type or values differ from the fitted cohort's."""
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
            "spelling: the models can't adjust for values that they have not seen.",
            *(place, given.filter(~familiar)[0], fitted.drop_nulls()[0]),
        )
