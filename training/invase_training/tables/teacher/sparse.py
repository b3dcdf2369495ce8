"""A few significant terms for each region: the teacher's best member when rows are few."""

import torch
from torch import Tensor

from invase_training.core.outcomes import Gaussian
from invase_training.tables.problem import Problem
from invase_training.tables.teacher.switches import Regions
from invase_training.tables.teacher.terms import Stepwise, Terms

# The terms are already chosen, so a light ridge is enough for a number. Classes need a firmer one,
# which keeps the weights finite where a term separates them.
NUMBER_RIDGE, CLASS_RIDGE = 0.1, 0.5
# In units of the target's own spread. An exact fit must not claim to be certain.
MIN_SPREAD = 0.02
# The loss is convex and has few weights, so L-BFGS needs few iterations.
MAX_ITERATIONS = 30


class SparseModel:
    """Each region's stepwise terms, ridge-fitted. Called, it gives outputs less the prior."""

    def __init__(self, terms: Terms, regions: Regions, fitted: Tensor) -> None:
        problem, self.regions = terms.problem, regions
        fit = _fit_number if isinstance(problem.outcome, Gaussian) else _fit_classes
        self.rules, self.weights = [], []
        for rows in regions.split(problem.codes, fitted):
            self.rules.append(Stepwise(terms, rows))
            design = self.rules[-1].design(problem.codes[rows])
            self.weights.append(fit(problem, design, problem.targets[rows]))

    def __call__(self, codes: Tensor) -> Tensor:
        output = torch.zeros(len(codes), self.weights[0].shape[1])
        parts = self.regions.split(codes, torch.arange(len(codes)))
        for rows, rule, weights in zip(parts, self.rules, self.weights, strict=True):
            output[rows] = rule.design(codes[rows]) @ weights
        return output

    def columns(self) -> list[int]:
        return self.regions.columns() + self.gates().any(0).nonzero()[:, 0].tolist()

    def gates(self) -> Tensor:
        """Which columns each region's terms read: [regions, all columns]."""
        return torch.stack([rule.reads() for rule in self.rules])


def _fit_number(problem: Problem, design: Tensor, targets: Tensor) -> Tensor:
    centred = targets[:, :1] - problem.prior[0]
    ridge = design.T @ design + NUMBER_RIDGE * torch.eye(design.shape[1])
    means = torch.linalg.solve(ridge, design.T @ centred)
    weights = torch.nn.functional.pad(means, (0, 1))
    spread = (centred - design @ means).std().clamp_min(MIN_SPREAD)
    weights[0, 1] = spread.log() - problem.prior[1]
    return weights


def _fit_classes(problem: Problem, design: Tensor, targets: Tensor) -> Tensor:
    prior = problem.prior
    weights = torch.zeros(design.shape[1], len(prior), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = problem.outcome.cross_entropy(targets, prior + design @ weights).sum()
        mean = (total + CLASS_RIDGE * weights.square().sum()) / len(targets)
        torch.autograd.backward(mean)
        return mean

    optimizer.step(loss)
    return weights.detach()
