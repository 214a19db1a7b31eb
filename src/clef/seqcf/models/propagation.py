"""How an intervention spreads through the structural model, patient by patient.

Shapes: N patients, D columns, M scenarios (a patient under some settings), K draws of the noise.
"""

from collections.abc import Callable, Mapping

import numpy as np

from clef.seqcf.models.logistic import Logistic, sigmoid
from clef.seqcf.models.structural import StructuralModel

UNSET = -1
World = dict[int, np.ndarray]  # the columns that may differ from the factual, each [M, K]


class Propagation:
    """The paper's propagation operator for some patients [N, D]. Both arms share their noise.

    A feature is 1 when its noise lies under its probability. The factual value says which side
    the noise is on, so a feature whose probability is unchanged keeps its value.
    """

    def __init__(
        self, structural_model: StructuralModel, values: np.ndarray, models: Mapping[int, Logistic]
    ) -> None:
        """`models` holds the columns that may move, in causal order."""
        self.structural_model, self.values, self.models = structural_model, values, models
        self._logits: dict[Logistic, np.ndarray] = {}

    def run(
        self,
        rows: np.ndarray,
        settings: Mapping[int, np.ndarray],
        noise: Callable[[int], np.ndarray] | None = None,
    ) -> World:
        """Apply settings ([M] each: 0, 1 or UNSET) to the patients in `rows` [M].

        `noise` gives uniform draws [K] or [M, K] for a column. Without it, the world holds each
        feature's chance of being 1, as if the features moved independently.
        """
        world: World = {}
        intervened = {}
        for column, setting in settings.items():
            factual = self.values[rows, column]
            intervened[column] = (setting != UNSET) & (setting != factual)
            if intervened[column].any():
                world[column] = np.where(intervened[column], setting, factual)[:, None]
        for column, model in self.models.items():
            affected = np.zeros(len(rows), bool)
            for cause, changed in intervened.items():
                if cause in world and column in self.structural_model.descendants[cause]:
                    affected |= changed
            if column in settings:
                affected &= settings[column] == UNSET
            if affected.any():
                factual = self.values[rows, column, None]
                chance = _counterfactual_probability(
                    factual, *self.probabilities(model, column, rows, world)
                )
                moved = chance if noise is None else noise(column) < chance
                world[column] = np.where(affected[:, None], moved, world.get(column, factual))
        return world

    def probabilities(
        self, model: Logistic, column: int, rows: np.ndarray, world: World
    ) -> tuple[np.ndarray, np.ndarray]:
        """A column's probability in fact [M, 1] and in this world [M, K]."""
        if model not in self._logits:
            self._logits[model] = model.logit(self.values).astype(np.float32)
        factual = changed = self._logits[model][rows, None]
        moved = {c for c in world if (c, column) not in self.structural_model.forbidden}
        for term, weight in zip(model.terms, model.weights.astype(np.float32), strict=True):
            if not moved.isdisjoint(term):
                before = after = weight
                for factor in term:
                    cells = self.values[rows, factor, None]
                    before, after = (
                        before * cells,
                        after * (world[factor] if factor in moved else cells),
                    )
                changed = changed + (after - before)
        return sigmoid(factual), sigmoid(changed)


def _counterfactual_probability(
    factual: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """The chance of a 1 at the new probability, given the value seen at the old one."""
    lost = np.maximum(before - after, 0) / np.maximum(before, 1e-7)
    gained = np.maximum(after - before, 0) / np.maximum(1 - before, 1e-7)
    return np.where(factual == 1, 1 - lost, gained)
