"""The strongest model of the labels that training can find. The served networks imitate it."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from invase_training.core.progress import say
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.additive import try_additive
from invase_training.methods.table.teacher.residual_variance import ResidualVariance
from invase_training.methods.table.teacher.rule import try_rule
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial, is_positive
from invase_training.methods.table.teacher.trees import try_trees

KINDS: dict[str, Callable[[TrainingTable, list[Fold]], Trial]] = {
    "rule": try_rule,
    "additive": try_additive,
    "trees": try_trees,
    "random trees": partial(try_trees, random_cuts=True),
}
# Of these folds, only as many are run as hold out ENOUGH_SCORES. None holds out over MAX_HELD_OUT.
FOLDS, ENOUGH_SCORES, MAX_HELD_OUT = 5, 1500, 10_000
# Towards equal weights, in nats. It steadies them where the held-out rows are few.
PULL = 5
# A member with less than this share of the weight is not worth its time.
MIN_SHARE = 0.08
# The other members lean a little on every column, which clutters selections. So the rule stands
# alone unless they improve it by this many standard errors, or twice as many if it beats them.
CLUTTER_ERRORS = 1
# The blend must beat guessing by this many, or noise would be explained as if it were a rule.
GUESSING_ERRORS = 2
# Fewer rows at once would be slower, and more would cost memory.
CELLS_AT_ONCE = 2_000_000


class Ensemble:
    """Members that are weighted by cross-validation, and then fitted on every row."""

    def __init__(self, problem: TrainingTable, trials: Mapping[str, Trial] | None = None) -> None:
        say("Fitting regressions and boosted trees as a teacher")
        self.loss, folds = Loss(problem), make_folds(problem)
        trials = trials or {name: kind(problem, folds) for name, kind in KINDS.items()}
        rows = torch.cat([fold.held_out for fold in folds])
        self.weights, scores = _choose(self.loss, rows, trials)
        self.members = {name: trials[name].finish() for name in self.weights}
        self.spread = None
        if self.loss.is_number:
            means, errors = self.loss.predictions(scores), self.loss.errors(scores, rows)
            self.spread = ResidualVariance(problem, rows, means[:, 0], errors[:, 0])

    def __call__(self, codes: Tensor) -> Tensor:
        """A distribution for each row."""
        parts = codes.split(math.ceil(CELLS_AT_ONCE / codes.shape[1]))
        return torch.cat([self._distributions(part) for part in parts])

    def columns(self) -> set[int]:
        """The columns that some member leans on."""
        parts = [*self.members.values(), self.spread]
        return {column for part in parts if part for column in part.columns()}

    def _distributions(self, codes: Tensor) -> Tensor:
        scores = torch.zeros(len(codes), self.loss.width)
        for name, member in self.members.items():
            scores += self.weights[name] * member(codes)
        said = self.loss.predictions(scores)
        if self.spread:
            return torch.column_stack([said, self.spread(codes, said[:, 0])])
        return said if self.loss.width > 1 else torch.column_stack([1 - said, said])


def make_folds(problem: TrainingTable) -> list[Fold]:
    parts = max(FOLDS, problem.rows // MAX_HELD_OUT)
    count = min(parts, math.ceil(parts * ENOUGH_SCORES / problem.rows / Loss(problem).width))
    return [Fold(*map(torch.from_numpy, fold)) for fold in problem.ties.folds(parts, count)]


def _choose(
    loss: Loss, rows: Tensor, trials: Mapping[str, Trial]
) -> tuple[dict[str, float], Tensor]:
    """The weights of the members that stay, and their blend's scores for the held-out `rows`."""

    def blend(names: list[str]) -> tuple[dict[str, float], Tensor]:
        scores = torch.stack([trials[name].scores for name in names], -1)
        weights = _weigh(loss, rows, scores)
        if weights.min() < MIN_SHARE * weights.sum():
            return blend([name for name in names if name != names[int(weights.argmin())]])
        return dict(zip(names, weights.tolist(), strict=True)), scores @ weights

    weights, scores = blend(list(trials))
    if "rule" in weights and len(weights) > 1:
        alone, others = blend(["rule"]), blend([name for name in trials if name != "rule"])
        losses = loss(alone[1], rows)
        is_best = losses.mean() < loss(others[1], rows).mean()
        if not is_positive(losses - loss(scores, rows), CLUTTER_ERRORS * (2 if is_best else 1)):
            weights, scores = alone
    if is_positive(loss(0 * scores, rows) - loss(scores, rows), GUESSING_ERRORS):
        return weights, scores
    return {}, 0 * scores


def _weigh(loss: Loss, rows: Tensor, scores: Tensor) -> Tensor:
    """The best weights for the last axis. They need not add up to 1, so they also calibrate."""
    equal = np.full(scores.shape[-1], 1 / scores.shape[-1])
    # Squared errors become nats when they are divided by the noise's variance.
    noise = 2 * min(float(loss(one, rows).mean()) for one in scores.unbind(-1)) + 1e-9
    unit = noise if loss.is_number else 1

    def objective(weights: Any) -> tuple[float, Any]:
        blended, away = scores @ torch.tensor(weights).float(), weights - equal
        slopes = torch.einsum("rs,rsm->m", loss.slopes(blended, rows), scores).numpy()
        total = float(loss(blended, rows).sum())
        return total / unit + PULL * away @ away, slopes / unit + 2 * PULL * away

    found = minimize(objective, equal, jac=True, bounds=[(0, None)] * len(equal))
    return torch.tensor(found.x).float()
