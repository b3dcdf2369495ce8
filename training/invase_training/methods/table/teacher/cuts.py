"""Where the rule may change: each column's likeliest threshold, or set of categories.

This is model-based partitioning (Zeileis, Hothorn and Hornik, 2008). Fit an additive model, then
ask of every cut of every column whether the other columns' effects differ on its two sides.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.shapes import SHAPES, column_shapes
from invase_training.methods.table.teacher.terms import RegressionTerms, Stepwise

# Fewer rows could not support a regression of their own.
MIN_REGION_ROWS = 30
# Only the order of the categories is used, so a rough leading direction serves.
POWER_ITERATIONS = 6
# A squared z-score under this is taken for chance.
CHANCE = 4.0
# The share of a straight line that its best step explains, for a normal column.
GRADUAL = 2 / math.pi
# One bit, as deviance. A category can go to either side, so enough of them would sort any labels.
CATEGORY_PRICE = 2 * math.log(2)


@dataclass(frozen=True)
class Cut:
    evidence: float
    column: int
    side: Tensor
    """For each of the column's codes, whether it lies past the cut."""


def likely_cuts(terms: RegressionTerms, rows: Tensor) -> list[Cut]:
    """Each column's best cut, by a score test."""
    problem, columns = terms.problem, terms.columns.tolist()
    codes = problem.codes[rows]
    shapes = torch.stack([column_shapes(problem.columns[c], codes[:, c]) for c in columns], 1)
    first, second = torch.triu_indices(len(columns), len(columns), 1)
    effects = torch.cat([shapes.flatten(1), shapes[:, first, 0] * shapes[:, second, 0]], 1)
    single = torch.arange(len(columns)).repeat_interleave(SHAPES)
    first, second = torch.cat([single, first]), torch.cat([single, second])
    residuals = Stepwise(terms, rows, products=False).residuals
    residuals = residuals / residuals.std(1, keepdim=True).clamp_min(1e-6)
    scores = torch.cat([residual[:, None] * effects for residual in residuals], 1)
    squares = scores.square()
    cuts = []
    for index, column in enumerate(columns):
        others = ((first != index) & (second != index)).repeat(len(residuals))
        slope = shapes[:, index, 0]
        cuts.append(_best_cut(problem, column, codes[:, column], scores, squares, others, slope))
    return cuts


def _best_cut(
    problem: TrainingTable,
    column: int,
    codes: Tensor,
    scores: Tensor,
    squares: Tensor,
    others: Tensor,
    slope: Tensor,
) -> Cut:
    """`scores` is residual × effect for each row; `others` marks effects free of this column."""
    size = len(problem.columns[column].counts)
    counts = codes.bincount(minlength=size)
    sums = torch.zeros(size, scores.shape[1]).index_add_(0, codes, scores)[:, others]
    spreads = torch.zeros(size, scores.shape[1]).index_add_(0, codes, squares)[:, others] + 1e-9
    sums -= sums.sum(0) * spreads / spreads.sum(0)
    if problem.columns[column].centres is None:
        # Line the categories up along the direction in which their effects differ most.
        weight = counts.clamp_min(1).sqrt()[:, None]
        effects = sums / spreads.sum(0).sqrt() / weight
        leading = torch.svd_lowrank(effects, q=1, niter=POWER_ITERATIONS)[0]
        order = (leading / weight)[:, 0].argsort()
        handicap = CATEGORY_PRICE * (counts > 0).sum()
    else:
        # A product such as x1·x2 changes an effect too, but gradually. That is no switch.
        order = torch.arange(size)
        slopes = torch.zeros(size).index_add_(0, codes, slope) / counts.clamp_min(1)
        handicap = GRADUAL * _excess(slopes @ sums, slopes.square() @ spreads)
    below, below_spread = sums[order].cumsum(0), spreads[order].cumsum(0)
    evidence = _excess(below, below_spread * (1 - below_spread / spreads.sum(0))) - handicap
    best, side = peak(evidence, order, codes)
    return Cut(best, column, side)


def peak(evidence: Tensor, order: Tensor, codes: Tensor) -> tuple[float, Tensor]:
    """`evidence` is for a cut after each code of `order`. Gives the best, and the codes past it."""
    rows_below = codes.bincount(minlength=len(order))[order].cumsum(0)
    too_small = rows_below.minimum(len(codes) - rows_below) < MIN_REGION_ROWS
    evidence = evidence.masked_fill(too_small, -math.inf)
    side = torch.zeros(len(order), dtype=torch.bool)
    side[order[int(evidence.argmax()) + 1 :]] = True
    return float(evidence.max()), side


def _excess(total: Tensor, variance: Tensor) -> Tensor:
    return (total.square() / variance.clamp_min(1e-3) - CHANCE).clamp_min(0).sum(-1)
