"""A few significant terms on each side of each switch: exact where the truth is a simple rule."""

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial
from invase_training.methods.table.teacher.switches import find_regions
from invase_training.methods.table.teacher.terms import RIDGE, RegressionTerms, Stepwise


class Rule:
    """Its columns, switches and terms are all chosen on the labels of `rows` alone."""

    def __init__(self, problem: TrainingTable, rows: Tensor) -> None:
        self.terms, self.loss = RegressionTerms(problem, rows), Loss(problem)
        self.regions = find_regions(self.terms, rows)
        self.chosen, self.weights = [], []
        for part in self.regions.split(problem.codes, rows):
            self.chosen.append(Stepwise(self.terms, part).chosen)
            design = self.terms.values(problem.codes[part], self.chosen[-1]).T
            self.weights.append(torch.from_numpy(self.loss.ridge(design.numpy(), part, RIDGE)))

    def __call__(self, codes: Tensor) -> Tensor:
        scores = torch.zeros(len(codes), self.loss.width)
        parts = self.regions.split(codes, torch.arange(len(codes)))
        for rows, chosen, weights in zip(parts, self.chosen, self.weights, strict=True):
            scores[rows] = self.terms.values(codes[rows], chosen).T @ weights
        return scores

    def columns(self) -> list[int]:
        return self.regions.columns() + [c for part in self.chosen for c in self.terms.reads(part)]


def try_rule(problem: TrainingTable, folds: list[Fold]) -> Trial:
    scores = [Rule(problem, fold.fitted)(problem.codes[fold.held_out]) for fold in folds]
    return Trial(torch.cat(scores), lambda: Rule(problem, torch.arange(problem.rows)))
