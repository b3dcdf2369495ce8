"""How far a number falls from the teacher's mean, learnt from held-out errors."""

import lightgbm
import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.scores import is_positive, strongest
from invase_training.methods.table.teacher.trees import SETTINGS

# In units of the target's own spread. An exact fit must not claim to be certain.
MIN_SPREAD = 0.02
# Squared errors are very noisy, so the trees are few and small.
BOOSTING = {"objective": "gamma", "num_leaves": 4, "min_data_in_leaf": 40, "learning_rate": 0.1}
ROUNDS = 30
# A spread that varies draws columns into selections, so it must beat a constant one by this many
# standard errors.
VARYING_ERRORS = 2


class ResidualVariance:
    """One spread for all rows, unless small trees on the columns and the mean do better."""

    def __init__(self, problem: TrainingTable, rows: Tensor, means: Tensor, errors: Tensor) -> None:
        codes = problem.codes[rows]
        weights = torch.ones(len(rows)) if problem.weights is None else problem.weights[rows]
        weights = weights / weights.mean()
        inputs, squares = torch.column_stack([codes, means]), errors.square() + MIN_SPREAD**2
        self.variance = (weights * squares).mean()
        ratios = squares / self.variance
        halves = torch.from_numpy(problem.ties.of(rows.numpy()).parts(2) == 0)
        unseen = torch.ones(len(codes))
        for half in (halves, ~halves):
            unseen[half] = _predict(
                _fit(inputs[~half], ratios[~half], weights[~half]), inputs[half]
            )
        # Trees that are fitted to noisy squares expect too little of new rows.
        self.inflation = (weights * ratios / unseen).mean()
        unseen *= self.inflation
        varies = is_positive(weights * (ratios - ratios / unseen - unseen.log()), VARYING_ERRORS)
        self.booster = _fit(inputs, ratios, weights) if varies else None

    def __call__(self, codes: Tensor, means: Tensor) -> Tensor:
        if self.booster is None:
            return self.variance.sqrt().expand(len(codes))
        ratios = self.inflation * _predict(self.booster, torch.column_stack([codes, means]))
        return (self.variance * ratios).sqrt()

    def columns(self) -> list[int]:
        return strongest(self.booster.feature_importance("gain")[:-1]) if self.booster else []


def _fit(inputs: Tensor, ratios: Tensor, weights: Tensor) -> lightgbm.Booster:
    data = lightgbm.Dataset(inputs.numpy(), ratios.numpy(), weight=weights.numpy())
    return lightgbm.train(SETTINGS | BOOSTING, data, ROUNDS)


def _predict(booster: lightgbm.Booster, inputs: Tensor) -> Tensor:
    return torch.tensor(booster.predict(inputs.numpy(), num_threads=1), dtype=torch.float32)
