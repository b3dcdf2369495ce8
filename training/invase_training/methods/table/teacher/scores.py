"""What the teacher's members share: additive raw scores (logits or values), and their loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from invase_training.data.encoded_table import TrainingTable
from invase_training.nn.outcomes import Gaussian

# Each column that a member reports is later tested on its own, which takes time.
MAX_REPORTED = 128
# The loss is convex, so L-BFGS needs few iterations.
MAX_ITERATIONS, TOLERANCE = 60, 1e-5


class Member(Protocol):
    def __call__(self, codes: Tensor) -> Tensor:
        """Scores, as [rows, `Loss.width`]."""

    def columns(self) -> list[int]:
        """The columns that it depends on."""


@dataclass(frozen=True)
class Fold:
    fitted: Tensor
    held_out: Tensor


@dataclass(frozen=True)
class Trial:
    """A kind of member, cross-validated."""

    scores: Tensor
    """For the held-out rows, fold after fold."""
    finish: Callable[[], Member]
    """Fits it again, on every row."""


class Loss:
    """Log loss, or half the squared error. A score of zero predicts the average row."""

    def __init__(self, table: TrainingTable) -> None:
        self.is_regression, prior = isinstance(table.outcome, Gaussian), table.prior
        if self.is_regression:
            self.targets, self.start = table.targets[:, :1], prior[:1]
        elif len(prior) == 2:
            self.targets, self.start = table.targets[:, 1:], prior.diff()
        else:
            self.targets, self.start = table.targets, prior
        self.width, self._weights = len(self.start), table.weights

    def __call__(self, scores: Tensor, rows: Tensor) -> Tensor:
        return self.weighted(self._unweighted(scores, rows)[:, None], rows)[:, 0]

    def weighted(self, values: Tensor, rows: Tensor) -> Tensor:
        return values if self._weights is None else values * self._weights[rows, None]

    def _unweighted(self, scores: Tensor, rows: Tensor) -> Tensor:
        scores, targets = self.start + scores, self.targets[rows]
        if self.is_regression:
            return (scores - targets)[:, 0].square() / 2
        total = scores.logsumexp(1) if self.width > 1 else nn.functional.softplus(scores[:, 0])
        return total - (targets * scores).sum(1)

    def predictions(self, scores: Tensor) -> Tensor:
        scores = self.start + scores
        if self.is_regression:
            return scores
        return scores.softmax(1) if self.width > 1 else scores.sigmoid()

    def gradients(self, scores: Tensor, rows: Tensor) -> Tensor:
        return self.weighted(self.errors(scores, rows), rows)

    def errors(self, scores: Tensor, rows: Tensor) -> Tensor:
        return self.predictions(scores) - self.targets[rows]

    def ridge(self, design: Any, rows: Tensor, penalty: float, start: Any = None) -> Any:
        """Fits ridge-penalised weights. `design` is these rows' matrix or linear operator."""

        def objective(flat: Any) -> tuple[float, Any]:
            weights = flat.reshape(-1, self.width).astype(np.float32)
            scores = torch.from_numpy(design @ weights)
            gradients = design.T @ self.gradients(scores, rows).numpy() + penalty * weights
            return float(self(scores, rows).sum()) + penalty * (flat @ flat) / 2, gradients.ravel()

        start = np.zeros((design.shape[1], self.width)) if start is None else start
        options = {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(start.shape).astype(np.float32)


def strongest(strengths: Any) -> list[int]:
    """The columns to report, given their importances."""
    best = np.argsort(-strengths, kind="stable")[:MAX_REPORTED]
    return [int(column) for column in best if strengths[column] > 0]
