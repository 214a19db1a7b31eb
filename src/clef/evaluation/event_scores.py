"""Scoring the chance of an event wherever all of its variables were measured."""

import numpy as np
import polars as pl

from clef.features.batches import Pairs
from clef.features.histories import Histories
from clef.inference.chances import chances
from clef.inference.events import Event
from clef.inference.forecast import forecast
from clef.model.copula import Timing
from clef.training.trained import Trained

BINS = 10
_CHANCE, _HAPPENED = pl.col("chance"), pl.col("happened")


def event_outcomes(
    trained: Trained, histories: Histories, pairs: Pairs, recorded: np.ndarray, event: Event
) -> pl.DataFrame:
    """`event, subject, chance, happened`, from the values [P, V] recorded at the pairs' times."""
    copula, variables = trained.require_copula("--event"), event.variables
    rows = np.flatnonzero(~np.isnan(recorded[:, variables]).any(1))
    pairs = pairs.take(rows)
    found = forecast(trained, histories, pairs, variables, whole=True)
    timing = Timing.of(histories, pairs, variables)
    each_alone = timing._replace(subject=np.arange(len(rows)))
    distribution = found.distribution(histories.schema, variables)
    columns = {
        "subject": timing.subject,
        "chance": chances(event, distribution, each_alone, copula, seed=0).chance,
        "happened": event.happens(recorded[rows][:, variables], found.anchor),
    }
    return pl.DataFrame(columns).drop_nans("chance").with_columns(event=pl.lit(event.text))


def score_events(outcomes: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """`by..., targets, happened, observed, chance, brier, constant_brier, auroc`.

    `constant_brier` is the score of always forecasting the observed share.
    """
    cases, share = _HAPPENED.sum().cast(pl.Int64), _HAPPENED.mean()
    controls = pl.len() - cases
    wins = _CHANCE.rank().filter(_HAPPENED).sum() - cases * (cases + 1) / 2
    return outcomes.group_by(by, maintain_order=True).agg(
        targets=pl.len(),
        happened=cases,
        observed=share,
        chance=_CHANCE.mean(),
        brier=((_CHANCE - _HAPPENED) ** 2).mean(),
        constant_brier=share * (1 - share),
        auroc=pl.when(cases * controls > 0).then(wins / (cases * controls)),
    )


def calibration(outcomes: pl.DataFrame) -> pl.DataFrame:
    """`event, targets, chance, observed, lower, upper` for bands of the forecast chance.

    Bands are even in the root of the running expected count, so that a rare event's high chances
    are not lost in one. The interval is Wilson's, on as many values as its clusters are worth.
    """
    ordered = outcomes.sort("chance")
    running = (_CHANCE.cum_sum() / _CHANCE.sum()).fill_nan(0).over("event")
    band = (BINS * running.sqrt()).floor().clip(upper_bound=BINS - 1)
    subjects = ordered.group_by("event", band.alias("band"), "subject").agg(
        _CHANCE.sum(), _HAPPENED.sum(), targets=pl.len()
    )
    count, share = pl.col("targets").sum(), _HAPPENED.sum() / pl.col("targets").sum()
    variance = ((_HAPPENED - share * pl.col("targets")) ** 2).sum() / count**2
    bands = subjects.group_by("event", "band").agg(
        targets=count,
        chance=_CHANCE.sum() / count,
        observed=share,
        worth=pl.min_horizontal((share * (1 - share) / variance).fill_nan(pl.len()), count),
    )
    observed, pull = pl.col("observed"), 1.96**2 / pl.col("worth")
    centre = (observed + pull / 2) / (1 + pull)
    margin = (pull * observed * (1 - observed) + pull**2 / 4).sqrt() / (1 + pull)
    order = pl.col("event").cast(pl.Enum(outcomes["event"].unique(maintain_order=True)))
    return bands.sort(order, "band").select(
        "event", "targets", "chance", "observed", lower=centre - margin, upper=centre + margin
    )
