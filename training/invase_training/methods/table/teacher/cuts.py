"""Candidate splits: each column's best threshold, or partition of its categories.

This is model-based recursive partitioning (Zeileis, Hothorn and Hornik, 2008). Fit an additive
model, then test every cut of every column for parameter instability in the other columns.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.basis import BASIS_SIZE, standardised_basis
from invase_training.methods.table.teacher.terms import RegressionTerms, Stepwise

# Fewer rows could not support a regression of their own.
MIN_REGION_ROWS = 30
# Only the order of the categories is used, so a rough leading direction serves.
POWER_ITERATIONS = 6
# A squared z-score below this is treated as noise.
NOISE_Z_SQUARED = 4.0
# The fraction of a linear trend's variance that its best step explains, for a normal column.
LINEAR_STEP_SHARE = 2 / math.pi
# One bit, as deviance. Each category can go to either side, so many could fit any labels.
CATEGORY_PENALTY = 2 * math.log(2)


@dataclass(frozen=True)
class Cut:
    evidence: float
    column: int
    side: Tensor
    """For each of the column's codes, whether it lies past the cut."""


def candidate_cuts(terms: RegressionTerms, rows: Tensor) -> list[Cut]:
    """Each column's best cut, by a score test."""
    table, columns = terms.table, terms.columns.tolist()
    codes = table.codes[rows]
    basis = torch.stack([standardised_basis(table.columns[c], codes[:, c]) for c in columns], 1)
    first, second = torch.triu_indices(len(columns), len(columns), 1)
    effects = torch.cat([basis.flatten(1), basis[:, first, 0] * basis[:, second, 0]], 1)
    single = torch.arange(len(columns)).repeat_interleave(BASIS_SIZE)
    first, second = torch.cat([single, first]), torch.cat([single, second])
    residuals = Stepwise(terms, rows, products=False).residuals
    residuals = residuals / residuals.std(1, keepdim=True).clamp_min(1e-6)
    scores = torch.cat([residual[:, None] * effects for residual in residuals], 1)
    squares = scores.square()
    cuts = []
    for index, column in enumerate(columns):
        others = ((first != index) & (second != index)).repeat(len(residuals))
        slope = basis[:, index, 0]
        cuts.append(_best_cut(table, column, codes[:, column], scores, squares, others, slope))
    return cuts


def _best_cut(
    table: TrainingTable,
    column: int,
    codes: Tensor,
    scores: Tensor,
    squares: Tensor,
    others: Tensor,
    slope: Tensor,
) -> Cut:
    """`scores` is residual × effect for each row; `others` marks effects free of this column."""
    size = len(table.columns[column].counts)
    counts = codes.bincount(minlength=size)
    sums = torch.zeros(size, scores.shape[1]).index_add_(0, codes, scores)[:, others]
    variances = torch.zeros(size, scores.shape[1]).index_add_(0, codes, squares)[:, others] + 1e-9
    sums -= sums.sum(0) * variances / variances.sum(0)
    if table.columns[column].centres is None:
        # Order the categories along the first principal component of their effects.
        weight = counts.clamp_min(1).sqrt()[:, None]
        effects = sums / variances.sum(0).sqrt() / weight
        leading = effects[:, effects.norm(dim=0).argmax(), None]
        for _ in range(POWER_ITERATIONS):
            leading = torch.nn.functional.normalize(effects @ (effects.T @ leading), dim=0)
        order = (leading / weight)[:, 0].argsort()
        penalty = CATEGORY_PENALTY * (counts > 0).sum()
    else:
        # An interaction such as x1·x2 also changes an effect, but gradually, so it is discounted.
        order = torch.arange(size)
        slopes = torch.zeros(size).index_add_(0, codes, slope) / counts.clamp_min(1)
        penalty = LINEAR_STEP_SHARE * _excess(slopes @ sums, slopes.square() @ variances)
    below, below_variance = sums[order].cumsum(0), variances[order].cumsum(0)
    evidence = _excess(below, below_variance * (1 - below_variance / variances.sum(0))) - penalty
    best, side = best_threshold(evidence, order, codes)
    return Cut(best, column, side)


def best_threshold(evidence: Tensor, order: Tensor, codes: Tensor) -> tuple[float, Tensor]:
    """`evidence` is for a cut after each code of `order`. Gives the best, and the codes past it."""
    rows_below = codes.bincount(minlength=len(order))[order].cumsum(0)
    too_small = rows_below.minimum(len(codes) - rows_below) < MIN_REGION_ROWS
    evidence = evidence.masked_fill(too_small, -math.inf)
    side = torch.zeros(len(order), dtype=torch.bool)
    side[order[int(evidence.argmax()) + 1 :]] = True
    return float(evidence.max()), side


def _excess(total: Tensor, variance: Tensor) -> Tensor:
    return (total.square() / variance.clamp_min(1e-3) - NOISE_Z_SQUARED).clamp_min(0).sum(-1)
