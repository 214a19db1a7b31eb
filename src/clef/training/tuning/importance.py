"""How much each option mattered in a search."""

import optuna
import polars as pl

from clef.training.tuning.spaces import Ranges

FEWEST_TRIALS = 4


def importances(trials: pl.DataFrame, ranges: Ranges) -> dict[str, float]:
    """Shares that sum to 1, largest first, or none after too few trials.

    Pruned trials count at their best score: they are most of what is known about bad options.
    """
    scored = trials.drop_nulls("relative_mae")
    if scored["relative_mae"].n_unique() < FEWEST_TRIALS:
        return {}
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(
            params={name: row[name] for name in ranges}, distributions=ranges, value=row["rank"]
        )
        # By rank, so that one terrible trial does not decide it.
        for row in scored.with_columns(rank=pl.col("relative_mae").rank()).to_dicts()
    )
    evaluator = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
