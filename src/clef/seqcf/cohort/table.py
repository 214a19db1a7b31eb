"""The cohort table: a row per patient, and a 0/1 column per concept and period."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from clef.errors import ClefError, nearest
from clef.seqcf.cohort.study import Study, split_feature
from clef.tables.columns import column_key, require_column
from clef.tables.conversions import exactly

ID, OUTCOME = "patient_id", "outcome"
HISTORY, PAST, LAST, END = range(4)  # the outcome comes at END
UNCLASSIFIED = "unclassified"
MEASURED = "_measured"  # Glucose_H_measured_last says whether Glucose_H_last is known
OBSERVED = "under_observation"  # under_observation_last is 0 where the buffer leaves no Last
BINARY_WORDS = {
    **dict.fromkeys(["1", "1.0", "1.00", "true", "t", "yes", "y"], 1),
    **dict.fromkeys(["0", "0.0", "0.00", "false", "f", "no", "n"], 0),
}


@dataclass(frozen=True)
class Feature:
    name: str  # the column, as its user spells it
    concept: str  # as the study spells it
    period: int
    role: str


OUTCOME_NODE = Feature(OUTCOME, OUTCOME, END, OUTCOME)


@dataclass(frozen=True, eq=False)
class Cohort:
    """A checked cohort, read through a study's taxonomy. Features run in order of period."""

    frame: pl.DataFrame
    features: tuple[Feature, ...]
    covariates: tuple[str, ...]
    study: Study
    label: str

    def __len__(self) -> int:
        return self.frame.height

    @property
    def unclassified(self) -> list[str]:
        context = (f for f in self.features if f.role == UNCLASSIFIED)
        return list(dict.fromkeys(f.concept for f in context if not self.is_measurement(f)))

    def measurement_of(self, feature: Feature) -> Feature | None:
        """The column that says for whom a feature is known, if the cohort has one."""
        found = self.find(feature.concept + MEASURED, feature.period)
        found = found or self.find(OBSERVED, feature.period)
        return None if found == feature else found

    def is_measurement(self, feature: Feature) -> bool:
        lab = feature.concept.casefold().removesuffix(MEASURED)
        return lab == OBSERVED or self.find(lab, feature.period) not in (None, feature)

    def find(self, concept: str, period: int) -> Feature | None:
        return self._by_key.get((concept.strip().casefold(), period))

    def periods_of(self, concept: str) -> list[Feature]:
        return [found for period in range(END) if (found := self.find(concept, period))]

    def named(self, name: str, option: str) -> Feature:
        """The column that a user typed for `option`. The outcome counts as one."""
        if name.strip().casefold() == OUTCOME:
            return OUTCOME_NODE
        if (key := split_feature(name)) and (found := self.find(*key)):
            return found
        for feature in self.features:
            if column_key(feature.name) == column_key(name):
                return feature
        close = nearest(name, [feature.name for feature in self.features])
        raise ClefError(f"{option} names {name!r}, which {self.label} lacks. Nearest: {close}.")

    def carried_forward(self) -> "Cohort":
        """The cohort in which a chronic code, once present, is present in every later period."""
        return self._carried_forward

    @cached_property
    def _carried_forward(self) -> "Cohort":
        carried = [
            pl.max_horizontal(exactly(f.name) for f in periods[: count + 1]).alias(feature.name)
            for periods in map(self.periods_of, self.study.taxonomy.immutable)
            for count, feature in enumerate(periods)
        ]
        return replace(self, frame=self.frame.with_columns(carried))

    def take(self, rows: pl.Series) -> "Cohort":
        return replace(self, frame=self.frame[rows])

    def rows_of(self, ids: pl.Series, asked_by: str) -> pl.Series:
        """The position of each of these patients."""
        known, wanted = self.frame[ID].cast(pl.String), ids.cast(pl.String)
        rows = wanted.replace_strict(known, pl.int_range(len(self), eager=True), default=None)
        if rows.has_nulls():
            absent = wanted.filter(rows.is_null())[0]
            raise ClefError(f"{asked_by} names patient {absent!r}, who is not in {self.label}.")
        return rows.cast(pl.Int64)

    def require_outcome(self) -> None:
        require_column(self.frame, OUTCOME, self.label)

    @cached_property
    def _by_key(self) -> dict[tuple[str, int], Feature]:
        return {(f.concept.casefold(), f.period): f for f in self.features}
