"""The teacher for labelled data: a stacked ensemble of regressions and boosted trees."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from invase_training.core.progress import say
from invase_training.core.significance import is_significantly_positive
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.additive import cross_validate_additive
from invase_training.methods.table.teacher.residual_variance import ResidualVariance
from invase_training.methods.table.teacher.rule import cross_validate_rule
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial
from invase_training.methods.table.teacher.trees import cross_validate_trees

KINDS: dict[str, Callable[[TrainingTable, list[Fold]], Trial]] = {
    "rule": cross_validate_rule,
    "additive": cross_validate_additive,
    "trees": cross_validate_trees,
    "random trees": partial(cross_validate_trees, random_cuts=True),
}
# Only as many folds are run as hold out ENOUGH_SCORES values. None holds out over MAX_HELD_OUT.
FOLDS, ENOUGH_SCORES, MAX_HELD_OUT = 5, 1500, 10_000
# Shrinkage towards equal weights, in nats. It stabilises them when held-out rows are few.
SHRINKAGE = 5
# The other members depend slightly on every column, which inflates selections. So the sparse rule
# is used alone unless they improve on it by this many standard errors, or twice as many if it is
# the best.
RULE_Z_SCORE = 1
# The ensemble must beat the prior by this many standard errors, or noise would be explained.
PRIOR_Z_SCORE = 2
# Fewer rows at once would be slower, and more would cost memory.
CHUNK_CELLS = 2_000_000


class Ensemble:
    """Members that are weighted by cross-validation, and then fitted on every row."""

    def __init__(self, table: TrainingTable, trials: Mapping[str, Trial] | None = None) -> None:
        say("Fitting regressions and boosted trees as a teacher")
        self.loss, folds = Loss(table), make_folds(table)
        trials = trials or {name: KINDS[name](table, folds) for name in table.config.members}
        rows = torch.cat([fold.held_out for fold in folds])
        self.weights, scores = _select_members(
            self.loss, rows, trials, table.config.min_member_weight
        )
        self.members = {name: trials[name].finish() for name in self.weights}
        self.residual_std = None
        if self.loss.is_regression:
            means, errors = self.loss.predictions(scores), self.loss.errors(scores, rows)
            self.residual_std = ResidualVariance(table, rows, means[:, 0], errors[:, 0])

    def __call__(self, codes: Tensor) -> Tensor:
        """A distribution for each row."""
        parts = codes.split(math.ceil(CHUNK_CELLS / codes.shape[1]))
        return torch.cat([self._distributions(part) for part in parts])

    def columns(self) -> set[int]:
        """The columns that any member depends on."""
        parts = [*self.members.values(), self.residual_std]
        return {column for part in parts if part for column in part.columns()}

    def _distributions(self, codes: Tensor) -> Tensor:
        scores = torch.zeros(len(codes), self.loss.width)
        for name, member in self.members.items():
            scores += self.weights[name] * member(codes)
        predicted = self.loss.predictions(scores)
        if self.residual_std:
            return torch.column_stack([predicted, self.residual_std(codes, predicted[:, 0])])
        return predicted if self.loss.width > 1 else torch.column_stack([1 - predicted, predicted])


def make_folds(table: TrainingTable) -> list[Fold]:
    parts = max(FOLDS, table.rows // MAX_HELD_OUT)
    count = min(parts, math.ceil(parts * ENOUGH_SCORES / table.rows / Loss(table).width))
    return [Fold(*map(torch.from_numpy, fold)) for fold in table.ties.folds(parts, count)]


def _select_members(
    loss: Loss, rows: Tensor, trials: Mapping[str, Trial], min_weight: float
) -> tuple[dict[str, float], Tensor]:
    """The weights of the members kept, and the ensemble's scores for the held-out `rows`."""

    def stack(names: list[str]) -> tuple[dict[str, float], Tensor]:
        scores = torch.stack([trials[name].scores for name in names], -1)
        weights = _stacking_weights(loss, rows, scores)
        if weights.min() < min_weight * weights.sum():
            return stack([name for name in names if name != names[int(weights.argmin())]])
        return dict(zip(names, weights.tolist(), strict=True)), scores @ weights

    weights, scores = stack(list(trials))
    if "rule" in weights and len(weights) > 1:
        alone, others = stack(["rule"]), stack([name for name in trials if name != "rule"])
        losses = loss(alone[1], rows)
        is_best = losses.mean() < loss(others[1], rows).mean()
        if not is_significantly_positive(
            losses - loss(scores, rows), RULE_Z_SCORE * (2 if is_best else 1)
        ):
            weights, scores = alone
    if is_significantly_positive(loss(0 * scores, rows) - loss(scores, rows), PRIOR_Z_SCORE):
        return weights, scores
    return {}, 0 * scores


def _stacking_weights(loss: Loss, rows: Tensor, scores: Tensor) -> Tensor:
    """Non-negative stacking weights. Their sum is free, so they also calibrate."""
    equal = np.full(scores.shape[-1], 1 / scores.shape[-1])
    # Squared errors become nats when they are divided by the noise's variance.
    noise = 2 * min(float(loss(one, rows).mean()) for one in scores.unbind(-1)) + 1e-9
    unit = noise if loss.is_regression else 1

    def objective(weights: Any) -> tuple[float, Any]:
        combined, deviation = scores @ torch.tensor(weights).float(), weights - equal
        gradients = torch.einsum("rs,rsm->m", loss.gradients(combined, rows), scores).numpy()
        total = float(loss(combined, rows).sum())
        return (
            total / unit + SHRINKAGE * deviation @ deviation,
            gradients / unit + 2 * SHRINKAGE * deviation,
        )

    found = minimize(objective, equal, jac=True, bounds=[(0, None)] * len(equal))
    return torch.tensor(found.x).float()
