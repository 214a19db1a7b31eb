"""Error sums that add across shards, and the figures that they give.

These are not torchmetrics: importing it takes 3 s of CPU, more than scoring a small cohort.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

MODELS = ("clef", "last value", "VAR")
BOOTSTRAPS = 500
SUMS = (
    "targets",
    "absolute",
    "squared",
    "covered",
    "inside",
    "crps",
    "baseline",
    "truth",
    "truth_squared",
)
_MAE = pl.col("absolute") / pl.col("targets")
_RMSE = (pl.col("squared") / pl.col("targets")).sqrt()


def sum_errors(
    targets: pl.DataFrame, models: Sequence[str], by: Sequence[str], **other_sums: pl.Expr
) -> pl.DataFrame:
    """`by..., model, targets, absolute, squared`, from a `truth` column and one for each model."""
    sums = [
        targets.lazy()
        .group_by(by)
        .agg(
            model=pl.lit(model),
            targets=pl.len().cast(pl.Int64),
            absolute=error.abs().sum(),
            squared=(error**2).sum(),
            **other_sums,
        )
        for model in models
        for error in [pl.col(model).cast(pl.Float64) - pl.col("truth")]
    ]
    return pl.concat(sums).collect()


def mean_errors(sums: Sequence[pl.DataFrame], by: Sequence[str]) -> pl.DataFrame:
    """`by..., model, targets, mae, rmse` over several tables from `sum_errors`."""
    totals = pl.concat(sums).group_by(*by, "model", maintain_order=True).sum()
    return totals.select(*by, "model", "targets", mae=_MAE, rmse=_RMSE)


def sum_forecast_errors(targets: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """With the further sums that the other figures need. `truth` must be centred."""
    truth = pl.col("truth")
    return sum_errors(
        targets,
        MODELS,
        by,
        covered=pl.col("covered").sum().cast(pl.Int64),
        inside=pl.col("inside").sum(),
        crps=pl.col("crps").sum(),
        baseline=(pl.col("last value") - truth).abs().sum(),
        truth=truth.sum(),
        truth_squared=(truth**2).sum(),
    )


def by_variable(sums: pl.DataFrame, within: tuple[str, ...] = ()) -> pl.DataFrame:
    targets, baseline = pl.col("targets"), pl.col("baseline")
    is_clef = pl.col("model") == "clef"
    crps = pl.when(is_clef).then("crps").otherwise("absolute").fill_nan(None)
    variance = pl.col("truth_squared") - pl.col("truth") ** 2 / targets
    return (
        sums.group_by(*within, "variable", "model")
        .agg(pl.col(SUMS).sum())
        .select(
            *within,
            "variable",
            "model",
            targets,
            relative_mae=pl.when(baseline > 0).then(pl.col("absolute") / baseline),
            mae=_MAE,
            rmse=_RMSE,
            r2=pl.when(variance > 1e-9 * pl.col("truth_squared")).then(
                1 - pl.col("squared") / variance
            ),
            coverage=pl.when(is_clef).then(pl.col("covered") / targets),
            coverage_with_ties=pl.when(is_clef).then(pl.col("inside") / targets).fill_nan(None),
            crps=crps / targets,
            relative_crps=pl.when(baseline > 0).then(crps / baseline),
        )
        .sort(*within, "variable", pl.col("model").cast(pl.Enum(MODELS)))
    )


def overall(variables: pl.DataFrame, within: tuple[str, ...] = ()) -> pl.DataFrame:
    """Relative errors and R² are means over variables; the rest are over all targets."""

    def pooled(figure: pl.Expr) -> pl.Expr:
        total = (figure * pl.col("targets")).sum()
        return pl.when(figure.count() > 0).then(total / pl.col("targets").sum())

    return (
        variables.group_by(*within, "model")
        .agg(
            pl.col("targets").sum(),
            pl.col("relative_mae").mean(),
            mae=pooled(pl.col("mae")),
            rmse=pooled(pl.col("rmse") ** 2).sqrt(),
            r2=pl.col("r2").mean(),
            **{name: pooled(pl.col(name)) for name in ("coverage", "coverage_with_ties", "crps")},
            relative_crps=pl.col("relative_crps").mean(),
        )
        .sort(*within, pl.col("model").cast(pl.Enum(MODELS)))
    )


def bootstrap(sums: pl.DataFrame) -> pl.DataFrame:
    """`model, lower, upper`: a 95% interval for relative MAE, resampling subjects."""
    subject, variable = (
        sums[name].rank("dense").to_numpy() - 1 for name in ("subject", "variable")
    )
    model = sums["model"].cast(pl.Enum(MODELS)).to_physical().to_numpy()
    count = int(subject.max()) + 1
    errors = np.zeros((len(MODELS), count, variable.max() + 1))
    errors[model, subject, variable] = sums["absolute"].to_numpy()
    rng, figures = np.random.default_rng(0), []
    for _ in range(BOOTSTRAPS):
        totals = np.bincount(rng.integers(count, size=count), minlength=count) @ errors
        baseline = totals[MODELS.index("last value")]
        if baseline.any():
            figures.append((totals[:, baseline > 0] / baseline[baseline > 0]).mean(1))
    lower, upper = np.quantile(figures, [0.025, 0.975], axis=0) if figures else (None, None)
    return pl.DataFrame({"model": MODELS, "lower": lower, "upper": upper})


def summarise(sums: pl.DataFrame) -> pl.DataFrame:
    """A row a model, from sums by subject and variable."""
    return overall(by_variable(sums)).join(bootstrap(sums), on="model", maintain_order="left")
