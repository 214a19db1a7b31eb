"""Networks from neuralforecast, each one global model over every subject's every variable.

The library's loader assumes regular, complete steps, and would show a far horizon's covariates to
a near one. So the windows and the loop are ours, and the networks and the MAE loss are its own.
"""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from neuralforecast import models
from neuralforecast.losses.pytorch import MAE
from torch import nn

from peers.features import training_targets
from peers.pooled_features import WINDOW, Inputs, Pooled
from peers.protocol import Steps, Targets, relative_mae

BATCH = 512
VALIDATIONS = 20
MOST_VALIDATION_TARGETS = 30_000
NETWORKS = {
    "MLP": lambda width, dropout: {"hidden_size": width, "num_layers": 3},
    "NHITS": lambda width, dropout: {
        "mlp_units": 3 * [[width, width]],
        "n_pool_kernel_size": [2, 1, 1],
        "n_freq_downsample": [1, 1, 1],
        "dropout_prob_theta": dropout,
    },
    "TiDE": lambda width, dropout: {
        "hidden_size": width,
        "temporal_decoder_dim": 32,
        "dropout": dropout,
        "layernorm": False,  # over a single output it would leave a constant
    },
    "LSTM": lambda width, dropout: {
        "encoder_hidden_size": width,
        "decoder_hidden_size": width,
        "encoder_n_layers": 1,
    },
}


@dataclass(frozen=True)
class Settings:
    network: str = "TiDE"
    width: int = 128
    dropout: float = 0.1
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    updates: int = 1_000
    anchor: str = "last"
    shared: float = 0.3  # scales the inputs about other variables and conditions, which overfit


def score(steps: Steps, mode: str, warmup: int, split: str, **chosen: object) -> dict:
    """The scores of the best weights on validation."""
    settings = Settings(**chosen)
    rng, pooled = np.random.default_rng(0), Pooled(steps, settings.anchor)
    train = training_targets(steps, mode, warmup, rng)
    val, asked = (steps.targets(steps.scored(name, mode, warmup)) for name in ("val", split))
    sample = val.at_most(MOST_VALIDATION_TARGETS, rng)
    naive = steps.errors(val, steps.last_values(val)) * len(sample.step) / len(val.step)

    def windows(targets: Targets) -> dict[str, torch.Tensor | None]:
        return _windows(pooled.inputs(targets), settings.shared)

    held_out = list(map(windows, sample.in_parts()))
    network, loss = _network(settings, held_out[0]), MAE()
    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, settings.learning_rate, settings.updates, pct_start=0.05, cycle_momentum=False
    )
    lowest, best = np.inf, network
    for _ in range(VALIDATIONS):
        network.train()
        for _ in range(settings.updates // VALIDATIONS):
            batch = train.take(rng.integers(len(train.step), size=BATCH))
            truth, weight = (
                torch.tensor(column, dtype=torch.float32).view(-1, 1, 1)
                for column in (pooled.changes(batch), pooled.weights(batch))
            )
            optimiser.zero_grad()
            loss(y=truth, y_hat=network(windows(batch)), mask=weight).backward()
            optimiser.step()
            schedule.step()
        errors = steps.errors(sample, pooled.values(sample, _changes(network, held_out)))
        error = relative_mae(errors, naive)
        if error < lowest:
            lowest, best = error, deepcopy(network)
    forecasts = pooled.values(asked, _changes(best, map(windows, asked.in_parts())))
    return steps.score(asked, forecasts)


def _windows(inputs: Inputs, shared_scale: float) -> dict[str, torch.Tensor | None]:
    """A window ends at the origin, so what is known of the target's time is static within it."""
    past, observed, age, own, shared = map(torch.from_numpy, inputs)
    return {
        "insample_y": past[..., None],
        "insample_mask": observed[..., None],
        "hist_exog": torch.stack([observed, age], dim=2),
        "stat_exog": torch.cat([own, shared_scale * shared], dim=1),
        "futr_exog": None,
    }


def _network(settings: Settings, example: dict) -> nn.Module:
    return getattr(models, settings.network)(
        h=1,
        input_size=WINDOW,
        hist_exog_list=["observed", "age"],
        stat_exog_list=[f"static {index}" for index in range(example["stat_exog"].shape[1])],
        random_seed=0,
        **NETWORKS[settings.network](settings.width, settings.dropout),
    )


@torch.inference_mode()
def _changes(network: nn.Module, batches: Iterable[dict]) -> np.ndarray:
    network.eval()
    return torch.cat([network(batch).flatten() for batch in batches]).numpy()
