"""Stepwise regression: the few simple terms that explain the target in some rows."""

import math

import torch
from torch import Tensor, nn

from invase_training.core.outcomes import Gaussian
from invase_training.tables.problem import Problem
from invase_training.tables.teacher.shapes import fine_shape_table, target_directions
from invase_training.tables.teacher.shortlist import shortlist

# Every pair of columns is a term, so the cost grows with the square of this.
MAX_COLUMNS = 24
# A rule that needs more terms is left to the networks and the trees.
MAX_TERMS = 20
# More rows would show fainter terms, but every term's value is held for every row.
MAX_ROWS = 12_000
# Keeps the weights finite where a term separates the classes.
RIDGE = 0.3
# Deviance that a term must save beyond what chance would.
CAUTION = 1.0
# A term in columns that are in use is still priced as one of this many, so that none comes cheap.
MIN_RIVALS = 4
# Newton's method stops early: the fit only has to rank terms, and is redone for each one added.
NEWTON_STEPS, NEWTON_TOLERANCE = 8, 0.05
# On a noiseless target, any crumb of the residual would otherwise look significant.
MIN_VARIANCE = 1e-3


class Terms:
    """Each candidate column's shapes, and the product of each pair. Called, gives their values."""

    def __init__(self, problem: Problem, rows: Tensor) -> None:
        self.problem, self.candidates = problem, shortlist(problem, rows)
        self.columns = self.candidates[:MAX_COLUMNS]
        self.targets = target_directions(problem, torch.arange(problem.rows))
        self.tables = [fine_shape_table(problem.columns[c]) for c in self.columns.tolist()]
        sizes = torch.tensor([table.shape[1] for table in self.tables])
        pairs = torch.triu_indices(len(sizes), len(sizes), 1)
        self.factors = (sizes.cumsum(0) - sizes)[pairs]
        self.shape_count = int(sizes.sum())
        single = self.columns.repeat_interleave(sizes)
        self.owners = torch.cat([single.expand(2, -1), self.columns[pairs]], 1)
        # A column's first shape, its slope, is likelier than any other.
        self.rivals = torch.cat([sizes.repeat_interleave(sizes), torch.ones(pairs.shape[1])])
        self.rivals[sizes.cumsum(0) - sizes] = 1

    def __call__(self, codes: Tensor) -> Tensor:
        picked = codes[:, self.columns].T
        shapes = torch.cat([table[c] for table, c in zip(self.tables, picked, strict=True)], 1)
        return torch.cat([shapes, shapes[:, self.factors[0]] * shapes[:, self.factors[1]]], 1)

    def prices(self, chosen: list[int]) -> Tensor:
        """The deviance that each term must save: what the best of its rivals would by chance.

        A term in a column that is not yet in use has every column for a rival.
        """
        in_use = torch.isin(self.owners, self.owners[:, chosen])
        columns = torch.where(in_use, 1, len(self.problem.columns))
        columns[1, : self.shape_count] = 2
        rivals = self.rivals * columns.prod(0).clamp_min(MIN_RIVALS)
        return 2 * rivals.log() + 2 * len(self.targets) + CAUTION


class Stepwise:
    """Adds the most significant term until none repays its price, then drops the needless."""

    def __init__(self, terms: Terms, rows: Tensor, products: bool = True) -> None:
        self.terms, self.linear = terms, isinstance(terms.problem.outcome, Gaussian)
        rows = rows[:MAX_ROWS]
        self.targets, values = terms.targets[:, rows], terms(terms.problem.codes[rows])
        offered = values if products else values[:, : terms.shape_count]
        squares = offered.square()
        self.chosen: list[int] = []
        self._fit(values)
        while len(self.chosen) < MAX_TERMS:
            excess = self._evidence(offered, squares) - terms.prices(self.chosen)[: len(offered.T)]
            excess[self.chosen] = -math.inf
            if excess.max() <= 0:
                break
            self.chosen.append(int(excess.argmax()))
            self._fit(values)
        cost = self.cost
        for term in self.chosen:
            before, self.chosen = self.chosen, [other for other in self.chosen if other != term]
            self._fit(values)
            if self.cost < cost:
                cost = self.cost
            else:
                self.chosen = before
        self._fit(values)

    def reads(self) -> Tensor:
        """For each column of the table, whether a chosen term has it."""
        return torch.isin(self.terms.problem.all_columns, self.terms.owners[:, self.chosen])

    def design(self, codes: Tensor) -> Tensor:
        """A constant, and the chosen terms' values."""
        return torch.cat([self._design(self.terms(part)) for part in codes.split(8192)])

    def deviances(self, rows: Tensor) -> Tensor:
        """Twice the loss on each of `rows`, which need not be those fitted."""
        design = self.design(self.terms.problem.codes[rows])
        return self._deviances(self.weights @ design.T, self.terms.targets[:, rows])

    def _design(self, values: Tensor) -> Tensor:
        return nn.functional.pad(values[:, self.chosen], (1, 0), value=1.0)

    def _deviances(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.linear:
            return ((targets - scores).square() / self.variance + self.variance.log()).sum(0)
        return 2 * (nn.functional.softplus(scores) - targets * scores).sum(0)

    def _fit(self, values: Tensor) -> None:
        """Ridge regression by Newton's method. Its cost is the deviance plus the terms' prices."""
        design = self._design(values).double()
        weights = design.new_zeros(len(self.targets), design.shape[1])
        for _ in range(1 if self.linear else NEWTON_STEPS):
            fit = weights @ design.T if self.linear else (weights @ design.T).sigmoid()
            curvature = torch.ones_like(fit) if self.linear else fit * (1 - fit)
            hessian = (design.T * curvature[:, None]) @ design + RIDGE * torch.eye(len(design.T))
            step = torch.linalg.solve(hessian, (self.targets - fit) @ design - RIDGE * weights)
            weights += step
            if step.abs().max() < NEWTON_TOLERANCE:
                break
        self.weights, scores = weights.float(), (weights @ design.T).float()
        self.residuals = self.targets - (scores if self.linear else scores.sigmoid())
        self.variance = self.residuals.square().mean().clamp_min(MIN_VARIANCE)
        self.curvature, self.hessian = curvature.float(), hessian
        prices = sum(self.terms.prices(self.chosen[:i])[t] for i, t in enumerate(self.chosen))
        self.cost = float(self._deviances(scores, self.targets).sum() + prices)

    def _evidence(self, values: Tensor, squares: Tensor) -> Tensor:
        """The deviance that each term would save, by a score test."""
        shared = ((self._design(values).T * self.curvature[:, None]) @ values).double()
        explained: Tensor = (shared * torch.linalg.solve(self.hessian, shared)).sum(1)
        novel = (self.curvature @ squares - explained.float()).clamp_min(0) + RIDGE
        saved = ((self.residuals @ values).square() / novel).sum(0)
        return saved / self.variance if self.linear else saved
