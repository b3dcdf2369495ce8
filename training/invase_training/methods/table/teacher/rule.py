"""A model tree with a sparse regression in each region: exact where the truth is a simple rule."""

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial
from invase_training.methods.table.teacher.switches import find_regions
from invase_training.methods.table.teacher.terms import RIDGE, RegressionTerms, Stepwise


class Rule:
    """Its columns, switches and terms are all chosen on the labels of `rows` alone."""

    def __init__(self, table: TrainingTable, rows: Tensor) -> None:
        self.terms, self.loss = RegressionTerms(table, rows), Loss(table)
        self.regions = find_regions(self.terms, rows)
        self.chosen, self.weights = [], []
        for part in self.regions.split(table.codes, rows):
            self.chosen.append(Stepwise(self.terms, part).chosen)
            design = self.terms.values(table.codes[part], self.chosen[-1]).T
            self.weights.append(torch.from_numpy(self.loss.ridge(design.numpy(), part, RIDGE)))

    def __call__(self, codes: Tensor) -> Tensor:
        scores = torch.zeros(len(codes), self.loss.width)
        parts = self.regions.split(codes, torch.arange(len(codes)))
        for rows, chosen, weights in zip(parts, self.chosen, self.weights, strict=True):
            scores[rows] = self.terms.values(codes[rows], chosen).T @ weights
        return scores

    def columns(self) -> list[int]:
        return self.regions.columns() + [c for part in self.chosen for c in self.terms.reads(part)]


def cross_validate_rule(table: TrainingTable, folds: list[Fold]) -> Trial:
    scores = [Rule(table, fold.fitted)(table.codes[fold.held_out]) for fold in folds]
    return Trial(torch.cat(scores), lambda: Rule(table, torch.arange(table.rows)))
