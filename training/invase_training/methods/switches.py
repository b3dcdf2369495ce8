"""Finding where the rule changes: a threshold, or a set of categories, that switches other effects.

This is model-based partitioning (Zeileis, Hothorn and Hornik, 2008). Fit an additive model, then
ask of every cut of every column whether the other columns' effects differ on its two sides.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invase_training.methods.shapes import SHAPES, column_shapes, target_directions
from invase_training.outcomes import Gaussian
from invase_training.tables.problem import Problem

MAX_REGIONS = 8
MAX_COLUMNS = 24
MAX_ROWS = 20_000
MIN_REGION_ROWS = 100
# A squared z-score under this is taken for chance.
CHANCE = 6.0


@dataclass(frozen=True)
class Switch:
    evidence: float
    column: int
    side: Tensor
    """For each of the column's codes, whether it leaves for the new region."""


class Regions:
    """The table cut at its switches, strongest first. Called, it gives each row's region."""

    def __init__(self, problem: Problem, rows: Tensor, candidates: Tensor) -> None:
        self.cuts: list[tuple[int, Switch]] = []
        rows, columns = rows[:MAX_ROWS], candidates[:MAX_COLUMNS].tolist()
        best = [_best_switch(problem, rows, columns)]
        while self.count < MAX_REGIONS:
            found = [(region, switch) for region, switch in enumerate(best) if switch]
            if not found:
                break
            region, switch = max(found, key=lambda pair: pair[1].evidence)
            self.cuts.append((region, switch))
            regions = self(problem.codes[rows])
            best[region] = _best_switch(problem, rows[regions == region], columns)
            best.append(_best_switch(problem, rows[regions == len(self.cuts)], columns))

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    def __call__(self, codes: Tensor) -> Tensor:
        regions = torch.zeros(len(codes), dtype=torch.long)
        for new, (old, switch) in enumerate(self.cuts, 1):
            regions[(regions == old) & switch.side[codes[:, switch.column]]] = new
        return regions


def _best_switch(problem: Problem, rows: Tensor, columns: list[int]) -> Switch | None:
    if len(rows) < 2 * MIN_REGION_ROWS or len(columns) < 2:
        return None
    codes = problem.codes[rows]
    shapes = torch.stack([column_shapes(problem.columns[c], codes[:, c]) for c in columns], 1)
    first, second = torch.triu_indices(len(columns), len(columns), 1)
    effects = torch.cat([shapes.flatten(1), shapes[:, first, 0] * shapes[:, second, 0]], 1)
    single = torch.arange(len(columns)).repeat_interleave(SHAPES)
    first, second = torch.cat([single, first]), torch.cat([single, second])
    linear = isinstance(problem.outcome, Gaussian)
    directions = target_directions(problem, rows)[:4]
    residuals = [_residual(shapes.flatten(1), direction, linear) for direction in directions]
    scores = torch.cat([residual[:, None] * effects for residual in residuals], 1)
    squares = scores.square()
    switches = []
    for index, column in enumerate(columns):
        others = ((first != index) & (second != index)).repeat(len(residuals))
        slope = shapes[:, index, 0]
        switches.append(
            _best_cut(problem, column, codes[:, column], scores, squares, others, slope)
        )
    best = max(switches, key=lambda switch: switch.evidence)
    return best if best.evidence > 4 * math.log(len(rows) * len(columns)) else None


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
        leading = torch.svd_lowrank(sums / spreads.sum(0).sqrt() / weight, q=1, niter=6)[0]
        order, gradual = (leading / weight)[:, 0].argsort(), torch.tensor(0.0)
    else:
        # A product such as x1·x2 changes an effect too, but gradually. That is no switch.
        order = torch.arange(size)
        slopes = torch.zeros(size).index_add_(0, codes, slope) / counts.clamp_min(1)
        gradual = _excess(slopes @ sums, slopes.square() @ spreads)
    below, below_spread = sums[order].cumsum(0), spreads[order].cumsum(0)
    evidence = _excess(below, below_spread * (1 - below_spread / spreads.sum(0))) - gradual
    rows_below = counts[order].cumsum(0)
    too_small = rows_below.minimum(len(codes) - rows_below) < MIN_REGION_ROWS
    evidence[too_small] = -math.inf
    side = torch.zeros(size, dtype=torch.bool)
    side[order[int(evidence.argmax()) + 1 :]] = True
    return Switch(float(evidence.max()), column, side)


def _excess(total: Tensor, variance: Tensor) -> Tensor:
    return (total.square() / variance.clamp_min(1e-3) - CHANCE).clamp_min(0).sum(-1)


def _residual(shapes: Tensor, target: Tensor, linear: bool) -> Tensor:
    """Of a ridge regression, linear or logistic, by Newton's method."""
    design = torch.nn.functional.pad(shapes, (0, 1), value=1.0).double()
    weights = torch.zeros(design.shape[1], dtype=torch.double)
    for _ in range(1 if linear else 5):
        fit = design @ weights if linear else (design @ weights).sigmoid()
        curvature = torch.ones_like(fit) if linear else fit * (1 - fit)
        hessian = (design.T * curvature) @ design + 2 * torch.eye(len(weights))
        weights += torch.linalg.solve(hessian, design.T @ (target - fit) - 2 * weights)
    residual = target - (design @ weights if linear else (design @ weights).sigmoid())
    return (residual / residual.std().clamp_min(1e-6)).float()
