"""Stepwise regression: the few simple terms that explain the target in some rows."""

import math

import torch
from torch import Tensor, nn

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.shapes import fine_shape_table, target_directions
from invase_training.methods.table.teacher.shortlist import shortlist
from invase_training.nn.outcomes import Gaussian

# A rule that needs more terms is left to the other members.
MAX_TERMS = 16
# More rows would show fainter terms, but every term's value is held for every row.
MAX_ROWS = 10_000
# Keeps the weights finite where a term separates the classes.
RIDGE = 0.3
# Deviance that a term must save beyond what chance would.
CAUTION = 1.0
# A stray column would be selected in every row, and plenty of rows leave a real one in no doubt.
# So a new column costs this much more, times the logarithm of the rows over FEW_ROWS.
NEW_COLUMN, FEW_ROWS = 3, 300
# A term in columns that are in use is still priced as one of this many, so that none comes cheap.
MIN_RIVALS = 4
# Newton's method stops early: the fit only has to rank terms, and is redone for each one added.
NEWTON_STEPS, NEWTON_TOLERANCE = 8, 0.1
# In log odds. A longer step can overshoot where a term nearly separates the classes.
MAX_STEP = 2
# On a noiseless target, any crumb of the residual would otherwise look significant.
MIN_VARIANCE = 1e-3


class RegressionTerms:
    """A constant, each shortlisted column's shapes, and the product of each pair's slopes."""

    def __init__(self, problem: TrainingTable, rows: Tensor) -> None:
        self.problem, self.columns = problem, shortlist(problem, rows)
        self.targets = target_directions(problem, rows)
        self.tables = [fine_shape_table(problem.columns[c]).T for c in self.columns.tolist()]
        sizes = torch.tensor([len(table) for table in self.tables])
        self.pairs = torch.triu_indices(len(sizes), len(sizes), 1)
        self.slopes = sizes.cumsum(0) - sizes + 1
        self.first_product = int(sizes.sum()) + 1
        # Each term's two columns, by their place in the shortlist. The constant has neither.
        single = nn.functional.pad(torch.repeat_interleave(sizes), (1, 0), value=-1)
        self.owners = torch.cat([single.expand(2, -1), self.pairs], 1)
        # A column's first shape, its slope, is likelier than any other.
        self.rivals = torch.cat([sizes[single], torch.ones(self.pairs.shape[1])])
        self.rivals[self.slopes] = 1
        self.entry = NEW_COLUMN * math.log(max(1, len(rows) / FEW_ROWS))

    def every_value(self, codes: Tensor) -> Tensor:
        """[terms, rows]"""
        picked = zip(self.tables, codes[:, self.columns].T.contiguous(), strict=True)
        shapes = [table.gather(1, c.expand(len(table), -1)) for table, c in picked]
        slopes = torch.stack([shape[0] for shape in shapes])
        products = [slopes[at] * slopes[at + 1 :] for at in range(len(slopes))]
        return torch.cat([torch.ones(1, len(codes)), *shapes, *products])

    def values(self, codes: Tensor, chosen: list[int]) -> Tensor:
        """The same for a few terms."""
        values = torch.ones(len(chosen), len(codes))
        for value, term in zip(values, chosen, strict=True):
            for at in set(self.owners[:, term].tolist()) - {-1}:
                shape = term - self.slopes[at] if term < self.first_product else 0
                value *= self.tables[at][shape][codes[:, self.columns[at]]]
        return values

    def reads(self, chosen: list[int]) -> list[int]:
        owners = self.owners[:, chosen]
        return self.columns[owners[owners >= 0]].tolist()

    def prices(self, chosen: list[int]) -> Tensor:
        """The deviance that each term must save: what the best of its rivals would by chance.

        A term in a column that is not yet in use has every column for a rival.
        """
        choices = torch.full((len(self.columns) + 1,), len(self.problem.columns))
        choices[self.owners[:, chosen]] = 1
        first, second = choices[self.owners]
        entry = self.entry * (first * second > 1)
        second[: self.first_product] = 2
        rivals = self.rivals * (first * second).clamp_min(MIN_RIVALS)
        charges: Tensor = 2 * rivals.log() + 2 * len(self.targets) + CAUTION + entry
        return charges


class Stepwise:
    """Adds the most significant term until none repays its price, then drops the needless.

    Its `cost` is the deviance plus the terms' prices, which is `saved` less than with no term.
    """

    def __init__(self, terms: RegressionTerms, rows: Tensor, products: bool = True) -> None:
        self.terms, self.linear = terms, isinstance(terms.problem.outcome, Gaussian)
        rows = rows[:MAX_ROWS]
        self.targets = terms.targets[:, rows]
        values = terms.every_value(terms.problem.codes[rows])
        values = values if products else values[: terms.first_product]
        squares, self.chosen = values.square(), [0]
        self._fit(values[:1], torch.zeros(len(self.targets), 1))
        with_no_term = self.deviance
        while len(self.chosen) <= MAX_TERMS:
            excess = self._gains(values, squares) - terms.prices(self.chosen)[: len(values)]
            excess[self.chosen] = -math.inf
            if excess.max() <= 0:
                break
            self.chosen.append(int(excess.argmax()))
            self._fit(values[self.chosen], nn.functional.pad(self.weights, (0, 1)))
        while (needless := self._needless()) is not None:
            kept = [at for at in range(len(self.chosen)) if at != needless]
            del self.chosen[needless]
            self._fit(values[self.chosen], 0 * self.weights[:, kept])
        prices = [terms.prices(self.chosen[:at])[term] for at, term in enumerate(self.chosen)]
        self.cost = self.deviance + float(sum(prices[1:]))
        self.saved = with_no_term - self.cost

    def deviances(self, rows: Tensor) -> Tensor:
        """Twice the loss on each of `rows`, which need not be those fitted."""
        design = self.terms.values(self.terms.problem.codes[rows], self.chosen)
        return self._deviances(self.weights @ design, self.terms.targets[:, rows])

    def _deviances(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.linear:
            return ((targets - scores).square() / self.variance + self.variance.log()).sum(0)
        return 2 * (nn.functional.softplus(scores) - targets * scores).sum(0)

    def _fit(self, design: Tensor, start: Tensor) -> None:
        """Ridge regression by Newton's method."""
        exact, weights = design.double(), start.double()
        ridge = RIDGE * torch.eye(len(design))
        for _ in range(1 if self.linear else NEWTON_STEPS):
            fit = weights @ exact if self.linear else (weights @ exact).sigmoid()
            curvature = torch.ones_like(fit) if self.linear else fit * (1 - fit)
            self.inverse = ((exact * curvature[:, None]) @ exact.T + ridge).inverse()
            slopes = (self.targets - fit) @ exact.T - RIDGE * weights
            step = (self.inverse @ slopes[..., None])[..., 0]
            weights += step if self.linear else step / (step.abs().max() / MAX_STEP).clamp_min(1)
            if step.abs().max() < NEWTON_TOLERANCE:
                break
        self.design, self.weights, self.curvature = design, weights.float(), curvature.float()
        scores = self.weights @ design
        self.residuals = self.targets - (scores if self.linear else scores.sigmoid())
        variance = self.residuals.square().mean().clamp_min(MIN_VARIANCE)
        self.variance = variance if self.linear else torch.ones(())
        self.deviance = float(self._deviances(scores, self.targets).sum())

    def _gains(self, values: Tensor, squares: Tensor) -> Tensor:
        """The deviance that adding each term would save, by a score test."""
        shared = ((self.design * self.curvature[:, None]) @ values.T).double()
        explained = (shared * (self.inverse @ shared)).sum(1).float()
        novel = (self.curvature @ squares.T - explained).clamp_min(0) + RIDGE
        return ((self.residuals @ values.T).square() / novel).sum(0) / self.variance

    def _needless(self) -> int | None:
        """The place of the chosen term that least repays its price by a Wald test, if any fails."""
        worth = (self.weights.square() / self.inverse.diagonal(0, 1, 2)).sum(0) / self.variance
        worth[0] = math.inf
        for at, term in enumerate(self.chosen):
            worth[at] -= self.terms.prices(self.chosen[:at] + self.chosen[at + 1 :])[term]
        return int(worth.argmin()) if worth.min() < 0 else None
