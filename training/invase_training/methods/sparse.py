"""A few significant terms, added one at a time: the teacher's best member when rows are few."""

import math

import torch
from torch import Tensor

from invase_training.methods.shapes import SHAPES, shape_table
from invase_training.methods.shortlist import shortlist
from invase_training.outcomes import Gaussian
from invase_training.tables.problem import Problem

MAX_TERMS = 24
MAX_COLUMNS = 32


class SparseModel:
    """Forward selection among columns' shapes and their pairs. Gives outputs less the prior."""

    def __init__(self, problem: Problem, fitted: Tensor, held_out: Tensor) -> None:
        self.problem, self.prior = problem, problem.prior
        self.candidates = shortlist(problem, fitted)[:MAX_COLUMNS]
        self.tables = [shape_table(problem.columns[c]) for c in self.candidates.tolist()]
        count = len(self.candidates)
        self.pairs = torch.triu_indices(count, count, 1)
        terms, targets = self._terms(problem.codes[fitted]), problem.targets[fitted]
        # The squared z-score that the best of so many useless terms would reach by chance.
        chance = torch.full((terms.shape[1],), 2 * math.log(len(problem.columns) ** 2 * 2))
        chance[: count * SHAPES] = 2 * math.log(len(problem.columns) * SHAPES)
        self.chosen: list[int] = []
        while True:
            residuals = self._fit(terms, targets)
            scores = (terms.T @ residuals).square() / (terms.square().T @ residuals.square() + 1e-3)
            excess = scores.amax(1) - chance
            excess[self.chosen] = -math.inf
            if excess.max() <= 0 or len(self.chosen) == MAX_TERMS:
                break
            self.chosen.append(int(excess.argmax()))

    def __call__(self, codes: Tensor) -> Tensor:
        return torch.cat([self._design(self._terms(c)) @ self.weights for c in codes.split(8192)])

    def columns(self) -> list[int]:
        columns: list[int] = self.candidates.tolist()
        return columns

    def _terms(self, codes: Tensor) -> Tensor:
        picked = codes[:, self.candidates].T
        shapes = torch.stack([table[c] for table, c in zip(self.tables, picked, strict=True)], 1)
        products = shapes[:, self.pairs[0], 0] * shapes[:, self.pairs[1], 0]
        return torch.cat([shapes.flatten(1), products], 1)

    def _design(self, terms: Tensor) -> Tensor:
        return torch.nn.functional.pad(terms[:, self.chosen], (1, 0), value=1.0)

    def _fit(self, terms: Tensor, targets: Tensor) -> Tensor:
        """Ridge-fit the chosen terms, and return the residuals."""
        design, outcome = self._design(terms), self.problem.outcome
        if isinstance(outcome, Gaussian):
            ridge = design.T @ design + 0.1 * torch.eye(design.shape[1])
            means = torch.linalg.solve(ridge, design.T @ (targets[:, :1] - self.prior[0]))
            residuals: Tensor = targets[:, :1] - self.prior[0] - design @ means
            self.weights = torch.nn.functional.pad(means, (0, 1))
            self.weights[0, 1] = residuals.std().clamp_min(0.02).log() - self.prior[1]
            return residuals / residuals.std().clamp_min(0.02)
        weights = torch.zeros(design.shape[1], outcome.width, requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=20, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = outcome.cross_entropy(targets, self.prior + design @ weights).sum()
            mean = (total + 0.5 * weights.square().sum()) / len(targets)
            torch.autograd.backward(mean)
            return mean

        optimizer.step(loss)
        self.weights = weights.detach()
        return targets - outcome.distribution(self.prior + design @ self.weights)
