"""A quick first cut of a wide table: which columns move the target, alone or in a pair?"""

import math

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.shapes import SHAPES, column_shapes, target_directions

# Every pair of the kept columns is a term of the rule, so its cost grows with the square of this.
KEPT = 16
# Few rows cannot tell one pair from millions. So pairs are tested among the columns that do best
# alone: one for every so many rows, up to a limit.
ROWS_PER_PAIRED, MAX_PAIRED = 3, 500
# Pairs cost rows × columns² to test, so a very wide table is tested on fewer rows.
MAX_PRODUCTS = 2e10
# More rows would mostly cost memory.
MAX_ROWS = 20_000


def shortlist(problem: TrainingTable, rows: Tensor) -> Tensor:
    """The columns that do best in a Bonferroni-corrected score test.

    Trees that must find x1·x2 among a hundred columns seldom do. A test of every pair is one
    matrix product, and does not miss it.
    """
    count = len(problem.columns)
    if count <= KEPT:
        return problem.all_columns
    rows = rows[:MAX_ROWS]
    targets = target_directions(problem, rows)[:, rows]
    targets = (targets - targets.mean(1, True)) / targets.std(1, keepdim=True).clamp_min(1e-6)
    codes = problem.codes[rows]
    shapes = torch.stack([column_shapes(c, codes[:, i]) for i, c in enumerate(problem.columns)], 1)
    evidence = _squared_z(targets, shapes.flatten(1)).amax(0).view(count, SHAPES).amax(1)
    evidence -= 2 * math.log(count * SHAPES)

    paired = evidence.argsort(descending=True)[: min(MAX_PAIRED, len(rows) // ROWS_PER_PAIRED)]
    tests = len(paired) * SHAPES
    some = slice(int(MAX_PRODUCTS / tests**2 / len(targets)))
    shapes = shapes[some, paired].flatten(1)
    for target in targets[:, some]:
        best = _squared_z(shapes.T * target, shapes).reshape(len(paired), -1).amax(1)
        evidence[paired] = evidence[paired].maximum(best - 4 * math.log(tests))
    return evidence.topk(KEPT).indices


def _squared_z(left: Tensor, right: Tensor) -> Tensor:
    """For each row of `left` and column of `right`, how clearly their products' sum is not zero."""
    return (left @ right).square() / (left.square() @ right.square() + 1)
