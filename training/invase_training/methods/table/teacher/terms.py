"""Stepwise regression with a multiple-testing penalty, as in the risk inflation criterion."""

import math

import torch
from torch import Tensor, nn

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.basis import fine_basis, target_directions
from invase_training.methods.table.teacher.shortlist import shortlist
from invase_training.nn.outcomes import Gaussian

# More rows would show fainter terms, but every term's value is held for every row.
MAX_ROWS = 10_000
# Keeps the weights finite where a term separates the classes.
RIDGE = 0.3
# Deviance that a term must save beyond what chance would.
EXTRA_PENALTY = 1.0
# A spurious column would be selected in every row, and a real one is clear in a large table. So a
# new column's penalty is higher by this much, times the logarithm of the rows over FEW_ROWS.
NEW_COLUMN_PENALTY, FEW_ROWS = 3, 300
# A term in columns that are already in use is penalised as one of at least this many candidates.
MIN_CANDIDATES = 4
# Newton's method stops early: the fit only has to rank terms, and is redone for each one added.
NEWTON_STEPS, NEWTON_TOLERANCE = 8, 0.1
# In log odds. A longer step can overshoot where a term nearly separates the classes.
MAX_STEP = 2
# On a noiseless target, any tiny residual would otherwise look significant.
MIN_VARIANCE = 1e-3


class RegressionTerms:
    """Candidate terms: an intercept, each shortlisted column's basis, and pairwise products."""

    def __init__(self, table: TrainingTable, rows: Tensor) -> None:
        self.table, self.columns = table, shortlist(table, rows)
        self.targets = target_directions(table, rows)
        self.bases = [fine_basis(table.columns[c]).T for c in self.columns.tolist()]
        sizes = torch.tensor([len(basis) for basis in self.bases])
        self.pairs = torch.triu_indices(len(sizes), len(sizes), 1)
        self.slopes = sizes.cumsum(0) - sizes + 1
        self.first_product = int(sizes.sum()) + 1
        # Each term's two columns, by index in the shortlist. The intercept has neither.
        single = nn.functional.pad(torch.repeat_interleave(sizes), (1, 0), value=-1)
        self.owners = torch.cat([single.expand(2, -1), self.pairs], 1)
        # A column's linear term is a priori likelier than its other basis functions.
        self.candidates = torch.cat([sizes[single], torch.ones(self.pairs.shape[1])])
        self.candidates[self.slopes] = 1
        self.entry_penalty = NEW_COLUMN_PENALTY * math.log(max(1, len(rows) / FEW_ROWS))

    def every_value(self, codes: Tensor) -> Tensor:
        """[terms, rows]"""
        picked = zip(self.bases, codes[:, self.columns].T.contiguous(), strict=True)
        evaluated = [basis.gather(1, c.expand(len(basis), -1)) for basis, c in picked]
        slopes = torch.stack([function[0] for function in evaluated])
        products = [slopes[at] * slopes[at + 1 :] for at in range(len(slopes))]
        return torch.cat([torch.ones(1, len(codes)), *evaluated, *products])

    def values(self, codes: Tensor, chosen: list[int]) -> Tensor:
        """The same for a few terms."""
        values = torch.ones(len(chosen), len(codes))
        for value, term in zip(values, chosen, strict=True):
            for at in set(self.owners[:, term].tolist()) - {-1}:
                function = term - self.slopes[at] if term < self.first_product else 0
                value *= self.bases[at][function][codes[:, self.columns[at]]]
        return values

    def reads(self, chosen: list[int]) -> list[int]:
        owners = self.owners[:, chosen]
        return self.columns[owners[owners >= 0]].tolist()

    def penalties(self, chosen: list[int]) -> Tensor:
        """The deviance that each term must save: what the best of its candidates saves by chance.

        For a term in a column that is not yet in use, every column is a candidate.
        """
        choices = torch.full((len(self.columns) + 1,), len(self.table.columns))
        choices[self.owners[:, chosen]] = 1
        first, second = choices[self.owners]
        entry_penalty = self.entry_penalty * (first * second > 1)
        second[: self.first_product] = 2
        candidates = self.candidates * (first * second).clamp_min(MIN_CANDIDATES)
        penalties: Tensor = (
            2 * candidates.log() + 2 * len(self.targets) + EXTRA_PENALTY + entry_penalty
        )
        return penalties


class Stepwise:
    """Forward selection by score tests, then backward elimination by Wald tests.

    `cost` is the deviance plus the terms' penalties. `saved` is its reduction from the null model.
    """

    def __init__(self, terms: RegressionTerms, rows: Tensor, products: bool = True) -> None:
        self.terms, self.linear = terms, isinstance(terms.table.outcome, Gaussian)
        rows = rows[:MAX_ROWS]
        self.targets = terms.targets[:, rows]
        values = terms.every_value(terms.table.codes[rows])
        values = values if products else values[: terms.first_product]
        squares, self.chosen = values.square(), [0]
        self._fit(values[:1], torch.zeros(len(self.targets), 1))
        with_no_term = self.deviance
        while len(self.chosen) <= terms.table.config.rule_terms:
            excess = self._gains(values, squares) - terms.penalties(self.chosen)[: len(values)]
            excess[self.chosen] = -math.inf
            if excess.max() <= 0:
                break
            self.chosen.append(int(excess.argmax()))
            self._fit(values[self.chosen], nn.functional.pad(self.weights, (0, 1)))
        while (weakest := self._weakest_term()) is not None:
            kept = [at for at in range(len(self.chosen)) if at != weakest]
            del self.chosen[weakest]
            self._fit(values[self.chosen], 0 * self.weights[:, kept])
        penalties = [terms.penalties(self.chosen[:at])[term] for at, term in enumerate(self.chosen)]
        self.cost = self.deviance + float(sum(penalties[1:]))
        self.saved = with_no_term - self.cost

    def deviances(self, rows: Tensor) -> Tensor:
        """Twice the loss on each of `rows`, which need not be those fitted."""
        design = self.terms.values(self.terms.table.codes[rows], self.chosen)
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
            hessian = torch.ones_like(fit) if self.linear else fit * (1 - fit)
            self.inverse = ((exact * hessian[:, None]) @ exact.T + ridge).inverse()
            slopes = (self.targets - fit) @ exact.T - RIDGE * weights
            step = (self.inverse @ slopes[..., None])[..., 0]
            weights += step if self.linear else step / (step.abs().max() / MAX_STEP).clamp_min(1)
            if step.abs().max() < NEWTON_TOLERANCE:
                break
        self.design, self.weights, self.hessian = design, weights.float(), hessian.float()
        scores = self.weights @ design
        self.residuals = self.targets - (scores if self.linear else scores.sigmoid())
        variance = self.residuals.square().mean().clamp_min(MIN_VARIANCE)
        self.variance = variance if self.linear else torch.ones(())
        self.deviance = float(self._deviances(scores, self.targets).sum())

    def _gains(self, values: Tensor, squares: Tensor) -> Tensor:
        """The deviance that adding each term would save, by a score test."""
        shared = ((self.design * self.hessian[:, None]) @ values.T).double()
        explained = (shared * (self.inverse @ shared)).sum(1).float()
        novel = (self.hessian @ squares.T - explained).clamp_min(0) + RIDGE
        return ((self.residuals @ values.T).square() / novel).sum(0) / self.variance

    def _weakest_term(self) -> int | None:
        """The index of the weakest chosen term by a Wald test, if it falls short of its penalty."""
        wald = (self.weights.square() / self.inverse.diagonal(0, 1, 2)).sum(0) / self.variance
        wald[0] = math.inf
        for at, term in enumerate(self.chosen):
            wald[at] -= self.terms.penalties(self.chosen[:at] + self.chosen[at + 1 :])[term]
        return int(wald.argmin()) if wald.min() < 0 else None
