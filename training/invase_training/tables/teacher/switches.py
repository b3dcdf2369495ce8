"""Finding where the rule changes: a threshold, or a set of categories, that switches other effects.

This is model-based partitioning (Zeileis, Hothorn and Hornik, 2008). Fit an additive model, then
ask of every cut of every column whether the other columns' effects differ on its two sides. A
likely cut is kept if a stepwise regression on each side is cheaper than one on both.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.tables.problem import Problem
from invase_training.tables.teacher.shapes import SHAPES, column_shapes
from invase_training.tables.teacher.terms import MAX_ROWS, Stepwise, Terms

# Each region adds a first layer to the networks, and leaves the others fewer rows.
MAX_REGIONS = 8
# Fewer rows could not support a regression of their own.
MIN_REGION_ROWS = 30
# Trying a cut costs regressions, so only the likeliest few are tried, and none whose evidence is
# this many times weaker than the best one's.
MAX_TRIED, MAX_WEAKER = 3, 3
# Cuts are scored on the commonest classes alone, since each class adds a copy of every effect.
MAX_RESIDUALS = 4
# Only the order of the categories is used, so a rough leading direction serves.
POWER_ITERATIONS = 6
# A squared z-score under this is taken for chance.
CHANCE = 4.0
# The share of a straight line that its best step explains, for a normal column.
GRADUAL = 2 / math.pi
# One bit, as deviance. A category can go to either side, so enough of them would sort any labels.
CATEGORY_PRICE = 2 * math.log(2)


@dataclass(frozen=True)
class Switch:
    evidence: float
    column: int
    side: Tensor
    """For each of the column's codes, whether it leaves for the new region."""


class Regions:
    """The table cut at its switches. Called, it gives each row's region."""

    def __init__(self, cuts: list[tuple[int, Switch]]) -> None:
        self.cuts = cuts

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    def __call__(self, codes: Tensor) -> Tensor:
        regions = torch.zeros(len(codes), dtype=torch.long)
        for new, (old, switch) in enumerate(self.cuts, 1):
            regions[(regions == old) & switch.side[codes[:, switch.column]]] = new
        return regions

    def split(self, codes: Tensor, rows: Tensor) -> list[Tensor]:
        """Those of `rows` that lie in each region."""
        regions = self(codes[rows])
        return [rows[regions == region] for region in range(self.count)]

    def columns(self) -> list[int]:
        return [switch.column for _, switch in self.cuts]


def find_regions(terms: Terms) -> Regions:
    """Strongest switch first."""
    regions, codes = Regions([]), terms.problem.codes

    def best_in(region: int) -> Switch | None:
        return _best_switch(terms, (regions(codes) == region).nonzero()[:MAX_ROWS, 0])

    best = {0: best_in(0)}
    while regions.count < MAX_REGIONS:
        found = [(region, switch) for region, switch in best.items() if switch]
        if not found:
            break
        region, switch = max(found, key=lambda pair: pair[1].evidence)
        regions.cuts.append((region, switch))
        best |= {changed: best_in(changed) for changed in (region, len(regions.cuts))}
    return regions


def _best_switch(terms: Terms, rows: Tensor) -> Switch | None:
    if len(rows) < 2 * MIN_REGION_ROWS or len(terms.columns) < 2:
        return None
    cuts = sorted(_likely_cuts(terms, rows), key=lambda cut: -cut.evidence)[:MAX_TRIED]
    cuts = [cut for cut in cuts if cut.evidence > max(CHANCE, cuts[0].evidence / MAX_WEAKER)]
    if not cuts:
        return None
    whole = Stepwise(terms, rows).cost
    best = max((_settled(terms, rows, cut, whole) for cut in cuts), key=lambda s: s.evidence)
    return best if best.evidence > 0 else None


def _settled(terms: Terms, rows: Tensor, cut: Switch, cost_uncut: float) -> Switch:
    """The cut moved to where its two sides' regressions part best, and the cost that it saves."""
    problem = terms.problem
    codes = problem.codes[rows, cut.column]
    stays, leaves = (Stepwise(terms, rows[cut.side[codes] == side]) for side in (False, True))
    gains = torch.zeros(len(cut.side)).index_add_(
        0, codes, stays.deviances(rows) - leaves.deviances(rows)
    )
    if problem.columns[cut.column].centres is None:
        order = gains.argsort()
    else:
        order = torch.arange(len(gains))
    _, side = _peak(-gains[order].cumsum(0), order, codes)
    moved = float(gains[side].sum() - gains[cut.side].sum())
    cost = stays.cost + leaves.cost - moved + _price(problem, cut.column, codes)
    return Switch(cost_uncut - cost, cut.column, side)


def _price(problem: Problem, column: int, codes: Tensor) -> float:
    """The deviance that the best of all possible cuts would save by chance."""
    place = 2 * math.log(len(codes))
    if problem.columns[column].centres is None:
        place = max(place, CATEGORY_PRICE * len(codes.unique()))
    return place + 2 * math.log(len(problem.columns))


def _likely_cuts(terms: Terms, rows: Tensor) -> list[Switch]:
    """Each column's best cut, by a score test."""
    problem, columns = terms.problem, terms.columns.tolist()
    codes = problem.codes[rows]
    shapes = torch.stack([column_shapes(problem.columns[c], codes[:, c]) for c in columns], 1)
    first, second = torch.triu_indices(len(columns), len(columns), 1)
    effects = torch.cat([shapes.flatten(1), shapes[:, first, 0] * shapes[:, second, 0]], 1)
    single = torch.arange(len(columns)).repeat_interleave(SHAPES)
    first, second = torch.cat([single, first]), torch.cat([single, second])
    residuals = Stepwise(terms, rows, products=False).residuals[:MAX_RESIDUALS]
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
    problem: Problem,
    column: int,
    codes: Tensor,
    scores: Tensor,
    squares: Tensor,
    others: Tensor,
    slope: Tensor,
) -> Switch:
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
    peak, side = _peak(evidence, order, codes)
    return Switch(peak, column, side)


def _peak(evidence: Tensor, order: Tensor, codes: Tensor) -> tuple[float, Tensor]:
    """`evidence` is for a cut after each code of `order`. Gives the best, and the codes past it."""
    rows_below = codes.bincount(minlength=len(order))[order].cumsum(0)
    too_small = rows_below.minimum(len(codes) - rows_below) < MIN_REGION_ROWS
    evidence = evidence.masked_fill(too_small, -math.inf)
    side = torch.zeros(len(order), dtype=torch.bool)
    side[order[int(evidence.argmax()) + 1 :]] = True
    return float(evidence.max()), side


def _excess(total: Tensor, variance: Tensor) -> Tensor:
    return (total.square() / variance.clamp_min(1e-3) - CHANCE).clamp_min(0).sum(-1)
