"""A group's rates of each feature with and without an intervention, with intervals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clef.seqcf.cohort.study import CAVEAT, split_feature
from clef.seqcf.cohort.subgroups import Where, parse_criteria, require_patients
from clef.seqcf.cohort.table import HISTORY, OUTCOME_NODE, Cohort, Feature
from clef.seqcf.cohort.titles import feature_title
from clef.seqcf.models.evidence import EVIDENCE_SCHEMA, LOWERS, RAISES, flag_prognosis
from clef.seqcf.models.structural import StructuralModel
from clef.seqcf.questions.indications import flag_indications
from clef.seqcf.questions.interventions import Names, parse_interventions
from clef.seqcf.questions.scenario import Scenario

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ("feature", "factual", "counterfactual", "difference", "lower", "upper")
CRUDE = ("feature", "crude_as_asked", "crude_others")
EVERYONE = "everyone"
_SCHEMA = dict.fromkeys([*COLUMNS, *CRUDE], pl.Float64) | {"feature": pl.String} | EVIDENCE_SCHEMA


@dataclass(frozen=True, eq=False)
class Simulation:
    table: pl.DataFrame  # COLUMNS, for each Past and Last column and the outcome
    evidence: pl.DataFrame  # each row's verdict, counts, balance and E-value
    crude: pl.DataFrame  # unadjusted rates in those treated as asked, and in the rest (Eq. 4)
    on_path: list[str]  # the columns that the graph lets change
    settings: dict[str, int]
    subgroup: str  # the criteria that chose the patients, or EVERYONE
    patients: int
    changed: int  # those whose interventions the question alters
    without_comparable: int  # those of them for whom the answer is an extrapolation
    method: str
    among_measured: bool  # whether some rates leave out the patients with no result

    @property
    def question(self) -> str:
        """In words, such as `give Insulin_history, where age>=65`."""
        asked = (f"{'give' if on else 'withhold'} {name}" for name, on in self.settings.items())
        where = "" if self.subgroup == EVERYONE else f", where {self.subgroup}"
        return (", ".join(asked) or "change nothing") + where

    def with_evidence(self) -> pl.DataFrame:
        """Every row, with its evidence, crude rates and subgroup. This is what `--out` writes."""
        rows = self.table.hstack(self.evidence.drop("feature")).hstack(self.crude.drop("feature"))
        return rows.with_columns(subgroup=pl.lit(self.subgroup))

    def detailed(self) -> pl.DataFrame:
        """The same, for the rows that may change."""
        return self.with_evidence().filter(pl.col("feature").is_in(self.on_path))

    def to_dict(self) -> dict[str, Any]:
        summary = {k: v for k, v in vars(self).items() if not isinstance(v, pl.DataFrame)}
        return summary | {"features": self.with_evidence().to_dicts(), "caveat": CAVEAT}

    def plot(self) -> "Figure":
        from clef.plots.study import effects_figure

        drugs = {key[0] for name in self.settings if (key := split_feature(name))}
        # Later use of the same drug changes most, and would dwarf the effects of interest.
        same_drug = [name for name in self.on_path if (split_feature(name) or [name])[0] in drugs]
        crude = pl.col("crude_as_asked") - pl.col("crude_others")
        rows = self.detailed().filter(~pl.col("feature").is_in(same_drug))
        crude = pl.when(pl.col("difference").is_not_null()).then(crude)
        rows = rows.with_columns(
            crude_difference=crude * (self.changed / self.patients),
            feature=pl.Series(map(feature_title, rows["feature"]), dtype=pl.String),
        )
        return effects_figure(rows, f"What if we {self.question}?", self.patients)


def simulate(
    structural_model: StructuralModel, cohort: Cohort, give: Names, withhold: Names, where: Where
) -> Simulation:
    design = structural_model.design
    cohort.require_outcome()
    asked = parse_interventions(cohort, give, withhold)
    settings = {design.index[feature.name]: value for feature, value in asked.items()}
    criteria = parse_criteria(cohort, where)
    require_patients(cohort, criteria)
    everyone = Scenario(structural_model, cohort, settings, criteria)
    everyone.warn_of_later_criteria()

    shown = [node for node in design.nodes if node.period > HISTORY]
    by_measurement: dict[Feature | None, list[Feature]] = {}
    for node in shown:
        by_measurement.setdefault(cohort.measurement_of(node), []).append(node)
    rows: dict[Feature, dict[str, Any]] = {}
    for measured, nodes in by_measurement.items():
        scenario = everyone.among_measured(measured) if measured else everyone
        rows |= dict(zip(nodes, scenario.rows([design.index[n.name] for n in nodes]), strict=True))
    for drug, given in asked.items():
        harm = RAISES if given else LOWERS
        harms = {node: row for node, row in rows.items() if row["verdict"] == harm}
        flag_indications(design.cohort, drug, harms)
    _flag_prognosis(rows[OUTCOME_NODE], float(everyone.differs.mean()))

    found = pl.DataFrame([rows[node] | {"feature": node.name} for node in shown], _SCHEMA)
    changeable = {*settings, *(c for c in everyone.affected if design.values[:, c].any())}
    return Simulation(
        table=found.select(COLUMNS),
        evidence=found.select("feature", *EVIDENCE_SCHEMA),
        crude=found.select(CRUDE),
        on_path=[node.name for node in shown if design.index[node.name] in changeable],
        settings={feature.name: value for feature, value in asked.items()},
        subgroup=" and ".join(criterion.text for criterion in criteria) or EVERYONE,
        patients=len(everyone.values),
        changed=int(np.sum(everyone.differs)),
        without_comparable=everyone.without_comparable,
        method=everyone.method,
        among_measured=any(by_measurement),
    )


def _flag_prognosis(row: dict[str, Any], share_changed: float) -> None:
    """Those treated as asked, against what the others would have had if treated the same way."""
    if row["verdict"] in (RAISES, LOWERS) and row["crude_as_asked"]:
        others = row["crude_others"] + row["difference"] / share_changed
        flag_prognosis(row, row["crude_as_asked"] / max(others, 1e-9))
