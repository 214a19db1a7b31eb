"""pygformula's parametric g-formula, with the linear models of its documentation."""

from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from unittest.mock import patch

import numpy as np

PAST = "lag1_glucose + lag2_glucose + lag_cumavg1_glucose + lag1_insulin + lag2_insulin"


def means(
    glucose: np.ndarray, doses: np.ndarray, thresholds: Sequence[float], resamples: int
) -> list[float]:
    """The last measurement's mean, if a dose is given whenever glucose is over each threshold."""
    import pandas as pd

    with patch("matplotlib.use"):  # it asks for a desktop's backend on import
        from pygformula import ParametricGformula

    checks = glucose.shape[1] - 1
    subject, check = np.divmod(np.arange(len(glucose) * checks), checks)
    rows = {
        "id": subject,
        "t0": check,
        "glucose": glucose[:, :-1].ravel(),
        "insulin": (doses[:, :-1] > 0).ravel().astype(int),
        "last": np.where(check == checks - 1, glucose[subject, -1], np.nan),
    }
    model = ParametricGformula(
        obs_data=pd.DataFrame(rows),
        id="id",
        time_name="t0",
        time_points=checks,
        covnames=["glucose", "insulin"],
        covtypes=["normal", "binary"],
        covmodels=[f"glucose ~ {PAST} + lag_cumavg1_insulin + t0", f"insulin ~ glucose + {PAST}"],
        outcome_name="last",
        outcome_type="continuous_eof",
        ymodel=f"last ~ glucose + insulin + {PAST} + lag_cumavg1_insulin",
        baselags=True,
        int_descript=[f"over {threshold}" for threshold in thresholds],
        nsamples=resamples,
        seed=1,
        **{
            f"Intervention{number}_insulin": [_rule(threshold)]
            for number, threshold in enumerate(thresholds, 1)
        },
    )
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        model.fit()
    found = model.summary_dict["gformula_results"].filter(like="g-form mean")
    return found.iloc[1:, 0].astype(float).tolist()


def _rule(threshold: float) -> Callable[..., None]:
    def intervene(new_df, pool, int_var, time_name, t) -> None:  # as pygformula names them
        now = new_df[time_name] == t
        new_df.loc[now, int_var] = (new_df.loc[now, "glucose"] > threshold).astype(int)

    return intervene
