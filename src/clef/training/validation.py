"""The validation score."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from clef.features.scaling import Scaling


class RelativeMAE(Metric):
    """MAE over the MAE of the last value, in each variable's own units, averaged over variables.

    Where training samples the variables, a rare one has few targets and its ratio could be
    anything. `pooled` then averages each variable's shares of the two errors instead.
    """

    full_state_update = False
    errors: Tensor

    def __init__(self, scaling: Scaling, pooled: bool) -> None:
        super().__init__()
        self.scaling, self.pooled = scaling, pooled
        zeros = torch.zeros(2, len(scaling.change), dtype=torch.float64)
        self.add_state("errors", zeros, dist_reduce_fx="sum")

    def update(self, truth: Tensor, forecast: Tensor, last: Tensor, variable: Tensor) -> None:
        """From levels [N]."""
        levels = torch.stack([truth, forecast.float(), last]).cpu().numpy()
        values = self.scaling.to_values(levels, variable.cpu().numpy())
        errors = torch.from_numpy(np.abs(values[1:] - values[0])).to(self.errors)
        self.errors.index_add_(1, variable, errors)

    def compute(self) -> Tensor:
        model, last = self.errors[:, self.errors[1] > 0]
        if not len(model):
            return model.new_ones(())
        if self.pooled:
            return (model / (model + last)).sum() / (last / (model + last)).sum()
        return (model / last).mean()
