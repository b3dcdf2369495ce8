"""A quick first cut of a wide table: which columns move the target, alone or in a pair?"""

import math

import torch
from torch import Tensor

from invase_training.tables.problem import Problem
from invase_training.tables.teacher.shapes import SHAPES, column_shapes, target_directions

# Every pair of the kept columns is a term of the rule, so its cost grows with the square of this.
KEPT = 16
# Pairs cost rows × columns² to test, so a very wide table is tested on fewer rows.
MAX_PRODUCTS = 2e11
# However wide the table, fewer rows would show little. More would mostly cost memory.
MIN_ROWS, MAX_ROWS = 1000, 100_000


def shortlist(problem: Problem, rows: Tensor) -> Tensor:
    """The columns that do best in a Bonferroni-corrected score test.

    Trees that must find x1·x2 among a hundred columns seldom do. A test of every pair is one
    matrix product, and does not miss it.
    """
    count = len(problem.columns)
    if count <= KEPT:
        return problem.all_columns
    directions = target_directions(problem, rows)[:, rows]
    directions = (directions - directions.mean(1, True)) / directions.std(
        1, keepdim=True
    ).clamp_min(1e-6)
    tests = count * SHAPES
    limit = min(MAX_ROWS, max(MIN_ROWS, int(MAX_PRODUCTS / tests**2 / len(directions))))
    codes = problem.codes[rows[:limit]]
    shapes = torch.cat([column_shapes(c, codes[:, i]) for i, c in enumerate(problem.columns)], 1)
    squares = shapes.square()
    evidence = torch.full((tests,), -math.inf)
    for residual in directions[:, :limit]:
        alone = (residual @ shapes).square() / (residual.square() @ squares + 1)
        evidence = evidence.maximum(alone - 2 * math.log(tests))
        for block in torch.arange(tests).split(1024):
            weighted = shapes[:, block].T * residual
            paired = (weighted @ shapes).square() / (weighted.square() @ squares + 1)
            evidence[block] = evidence[block].maximum(paired.amax(1) - 4 * math.log(tests))
    return evidence.view(count, SHAPES).amax(1).topk(KEPT).indices
