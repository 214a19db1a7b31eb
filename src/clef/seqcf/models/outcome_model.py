"""The gradient-boosted outcome model, and its performance on held-out patients."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from clef.errors import ClefError
from clef.seqcf.cohort.table import OUTCOME, Cohort
from clef.seqcf.models.design import Design
from clef.seqcf.models.relative_risk import Z95

if TYPE_CHECKING:
    from lightgbm import Booster

FEWEST_PER_CLASS = 10  # of cases, and of controls
HELD_OUT, FOLDS, MOST_TREES, PATIENCE = 0.25, 3, 1_000, 30
SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.06,
    "num_leaves": 6,
    "min_data_in_leaf": 15,
    "lambda_l2": 5.0,
    "feature_fraction": 0.7,
    "max_bin": 63,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,  # trees this small gain nothing from threads, and lose much on a busy machine
    "verbose": -1,
}


@dataclass(frozen=True)
class Performance:
    """On the held-out quarter of the cohort."""

    auroc: float
    auroc_lower: float
    auroc_upper: float
    brier: float
    brier_of_base_rate: float
    held_out: int
    calibration: list[dict[str, Any]]  # patients, predicted and observed, by band of risk


def predict_risk(model: "Booster", values: np.ndarray) -> np.ndarray:
    """The risk [N] of each row of a design."""
    return np.asarray(model.predict(values[:, : model.num_feature()], num_threads=1))


def require_both_outcomes(cohort: Cohort) -> None:
    cohort.require_outcome()
    cases = int(cohort.frame[OUTCOME].sum())
    if min(cases, len(cohort) - cases) < FEWEST_PER_CLASS:
        raise ClefError(
            f"{cohort.label} has {cases:,} patients with the outcome and "
            f"{len(cohort) - cases:,} without. Fitting needs at least {FEWEST_PER_CLASS} of each."
        )


def fit_risk(design: Design, seed: int) -> tuple["Booster", Performance]:
    """Score a model on held-out patients, then train the one that is kept on everyone."""
    import lightgbm
    from sklearn.model_selection import train_test_split

    outcome = design.values[:, design.outcome].astype(int)
    inputs = design.values[:, : design.first_nonlinear].copy()
    inputs[:, design.outcome] = 0
    train, test = train_test_split(
        np.arange(len(outcome)), test_size=HELD_OUT, stratify=outcome, random_state=seed
    )
    settings = SETTINGS | {"seed": seed}
    training = lightgbm.Dataset(inputs[train], outcome[train], params=settings)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    losses = lightgbm.cv(settings, training, MOST_TREES, nfold=FOLDS, seed=seed, callbacks=[stop])
    trees = len(losses["valid binary_logloss-mean"])  # type: ignore[arg-type]
    predicted = predict_risk(lightgbm.train(settings, training, trees), inputs[test])
    model = lightgbm.train(settings, lightgbm.Dataset(inputs, outcome), trees)
    return model, _performance(outcome[test], predicted)


def auroc_interval(outcome: np.ndarray, predicted: np.ndarray) -> tuple[float, float, float]:
    """The area under the ROC curve, with DeLong's 95% interval."""
    cases, controls = np.sort(predicted[outcome == 1]), np.sort(predicted[outcome == 0])

    def placements(these: np.ndarray, among: np.ndarray) -> np.ndarray:
        return (among.searchsorted(these) + among.searchsorted(these, "right")) / (2 * len(among))

    above, below = placements(cases, controls), placements(controls, cases)
    area = float(above.mean())
    margin = Z95 * float(np.sqrt(above.var(ddof=1) / len(above) + below.var(ddof=1) / len(below)))
    return area, max(area - margin, 0.0), min(area + margin, 1.0)


def _performance(outcome: np.ndarray, predicted: np.ndarray) -> Performance:
    bands = int(np.clip(outcome.sum() // 10, 2, 10))
    band = np.digitize(predicted, np.quantile(predicted, np.arange(1, bands) / bands))
    calibration = [
        {
            "patients": int(members.sum()),
            "predicted": float(predicted[members].mean()),
            "observed": float(outcome[members].mean()),
        }
        for members in (band == index for index in np.unique(band))
    ]
    return Performance(
        *auroc_interval(outcome, predicted),
        brier=float(np.mean((predicted - outcome) ** 2)),
        brier_of_base_rate=float(outcome.var()),
        held_out=len(outcome),
        calibration=calibration,
    )
