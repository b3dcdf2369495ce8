"""The teacher's residual variance in regression, fitted to its out-of-fold errors."""

import lightgbm
import torch
from torch import Tensor

from invase_training.core.significance import is_significantly_positive
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.scores import strongest
from invase_training.methods.table.teacher.trees import SETTINGS

# In standard deviations of the target. A floor, so that an exact fit does not claim certainty.
MIN_STD = 0.02
# Squared errors are very noisy, so the trees are few and small.
BOOSTING = {"objective": "gamma", "num_leaves": 4, "min_data_in_leaf": 40, "learning_rate": 0.1}
ROUNDS = 30
# Heteroscedasticity adds columns to selections, so it must beat a constant variance by this many
# standard errors.
HETEROSCEDASTIC_Z_SCORE = 2


class ResidualVariance:
    """A constant variance, unless small boosted trees on the columns and the mean do better."""

    def __init__(self, table: TrainingTable, rows: Tensor, means: Tensor, errors: Tensor) -> None:
        codes = table.codes[rows]
        weights = torch.ones(len(rows)) if table.weights is None else table.weights[rows]
        weights = weights / weights.mean()
        inputs, squares = torch.column_stack([codes, means]), errors.square() + MIN_STD**2
        self.variance = (weights * squares).mean()
        ratios = squares / self.variance
        halves = torch.from_numpy(table.ties.of(rows.numpy()).parts(2) == 0)
        out_of_fold = torch.ones(len(codes))
        for half in (halves, ~halves):
            out_of_fold[half] = _predict(
                _fit(inputs[~half], ratios[~half], weights[~half]), inputs[half]
            )
        # Trees fitted to noisy squared errors underestimate the variance of new rows.
        self.inflation = (weights * ratios / out_of_fold).mean()
        out_of_fold *= self.inflation
        varies = is_significantly_positive(
            weights * (ratios - ratios / out_of_fold - out_of_fold.log()), HETEROSCEDASTIC_Z_SCORE
        )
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
