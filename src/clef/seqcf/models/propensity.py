"""Who is treated in one period (the propensity score), and regressions that adjust for it.

Shapes: N patients, P terms, T targets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clef.seqcf.models.design import Design
from clef.seqcf.models.evidence import Balance, standardised_differences
from clef.seqcf.models.logistic import Logistic, Term, basis, fit_logistic, most_related, sigmoid

FEW_CONFOUNDERS, MOST_CONFOUNDERS, EVENTS_PER_TERM = 30, 300, 10


def fit_propensity(
    design: Design, values: np.ndarray, treated: np.ndarray, confounders: list[int]
) -> Logistic:
    """Model who is treated [N], on as many confounders as the number of events supports."""
    smaller_group = min(treated.sum(), len(treated) - treated.sum())
    most_terms = int(np.clip(smaller_group / EVENTS_PER_TERM, 3, MOST_CONFOUNDERS))
    return fit_logistic(
        values,
        treated,
        confounders,
        most_related(values, treated, design.linear(confounders), most_terms),
    )


class TreatmentStage:
    """The treatments set in one period, and each patient's propensity to receive them as set."""

    def __init__(self, design: Design, settings: Mapping[int, int], confounders: list[int]) -> None:
        self.settings, self.confounders = settings, confounders
        self.period = design.nodes[next(iter(settings))].period
        values = design.values
        self.adherent = (values[:, list(settings)] == list(settings.values())).all(1).astype(float)
        self.propensity_model = fit_propensity(design, values, self.adherent, confounders)
        logit = self.propensity_model.logit(values)
        self.propensity = sigmoid(logit)
        # The score is one more column of each regression, where it summarises the confounders.
        self._score = (logit - logit.mean()).astype(values.dtype)
        self._design = design

    def balance(self, first: np.ndarray, second: np.ndarray) -> Balance | None:
        """How the confounders differ under two sets of weights [N]."""
        columns = self._design.linear(self.confounders)
        differences = standardised_differences(self._design.values[:, columns], first, second)
        return Balance.of(differences, [self._design.name(column) for column in columns])

    def regress(self, target: np.ndarray, mediators: Sequence[int] = ()) -> "OutcomeRegression":
        """A model of the target [N] on the confounders and the settings."""
        values = np.vstack([self._design.values.T, self._score]).T
        score = values.shape[1] - 1
        events = min(target.sum(), len(target) - target.sum())
        most_terms = int(np.clip(events / EVENTS_PER_TERM, 3, FEW_CONFOUNDERS))
        keep: list[Term] = [(column,) for column in (*self.settings, score)]
        keep += self.propensity_model.strongest(most_terms)
        model = fit_logistic(
            values, target, [*self.confounders, *mediators, *self.settings, score], keep
        )
        observed = basis(values, model.terms)
        values[:, list(self.settings)] = list(self.settings.values())
        return OutcomeRegression(model, observed, basis(values, model.terms), target)

    def residuals(self, targets: list[int]) -> np.ndarray:
        """The residuals of many targets [N, T] after a linear fit on the confounders."""
        values = self._design.values
        columns = np.column_stack([basis(values, self.propensity_model.terms), self.propensity])
        columns, wanted = columns.astype(values.dtype), values[:, targets]
        gram = (columns.T @ columns).astype(float) + 1e-2 * np.eye(columns.shape[1])
        return wanted - columns @ np.linalg.solve(gram, columns.T @ wanted).astype(values.dtype)

    def association_z_scores(self, targets: list[int]) -> np.ndarray:
        """The z score [T] of each target's association with the treatment, given confounders."""
        residuals, treatment_residual = self.residuals(targets), self.adherent - self.propensity
        observed, expected = (
            np.stack([treatment_residual**2, self.propensity * (1 - self.propensity)])
            @ residuals**2
        )
        return treatment_residual @ residuals / np.sqrt(np.maximum(observed, expected) + 0.25)


@dataclass(frozen=True, eq=False)
class OutcomeRegression:
    model: Logistic
    observed: np.ndarray  # [N, P] the terms under the treatment received
    changed: np.ndarray  # [N, P] and under the treatment as set
    target: np.ndarray  # [N]
