"""The ranges that a search draws options from."""

from collections.abc import Collection

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import Trial

from clef.errors import ClefError
from clef.options import Space, one_of

Ranges = dict[str, BaseDistribution]

SPACES: dict[Space, Ranges] = {
    Space.PAPER: {
        "dropout": FloatDistribution(0.3, 0.6),
        "learning_rate": FloatDistribution(1e-5, 1e-3, log=True),
        "layers": IntDistribution(4, 8),
    },
    # The paper's, widened to hold fit's defaults, which beat them on validation data.
    Space.DEFAULT: {
        "dropout": FloatDistribution(0.0, 0.6),
        "learning_rate": FloatDistribution(1e-5, 2e-2, log=True),
        "layers": IntDistribution(1, 8, log=True),
        "weight_decay": FloatDistribution(0.01, 1.0, log=True),
        "width": CategoricalDistribution((32, 64, 96)),
    },
}


def ranges_of(space: str, fixed: Collection[str]) -> Ranges:
    """A space, less the options that the user has fixed."""
    whole = SPACES[one_of(Space, space, "space")]
    ranges = {name: span for name, span in whole.items() if name not in fixed}
    if not ranges:
        raise ClefError("Every option of the search is fixed, so use fit rather than tune.")
    return ranges


def suggest(trial: Trial, ranges: Ranges) -> None:
    """Fill in `trial.params`."""
    for name, span in ranges.items():
        match span:
            case FloatDistribution():
                trial.suggest_float(name, span.low, span.high, log=span.log)
            case IntDistribution():
                trial.suggest_int(name, span.low, span.high, log=span.log)
            case CategoricalDistribution():
                trial.suggest_categorical(name, span.choices)
