"""Univariate and pairwise screening of a wide table's columns against the target."""

import math

import torch
from torch import Tensor

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.basis import (
    BASIS_SIZE,
    standardised_basis,
    target_directions,
)

# Every pair of the kept columns is a term of the rule, so its cost grows with the square of this.
KEPT = 16
# Few rows cannot single out one pair among millions. So pairs are tested among the best single
# columns: one column for every ROWS_PER_PAIRED rows, up to a limit.
ROWS_PER_PAIRED, MAX_PAIRED = 3, 500
# Pairs cost rows × columns² to test, so a very wide table is tested on fewer rows.
MAX_PRODUCTS = 2e10
# More rows would mostly cost memory.
MAX_ROWS = 20_000


def shortlist(table: TrainingTable, rows: Tensor) -> Tensor:
    """The columns that do best in a Bonferroni-corrected score test.

    Trees that must find x1·x2 among a hundred columns seldom do. A test of every pair is one
    matrix product, and does not miss it.
    """
    count = len(table.columns)
    if count <= KEPT:
        return table.all_columns
    rows = rows[:MAX_ROWS]
    targets = target_directions(table, rows)[:, rows]
    targets = (targets - targets.mean(1, True)) / targets.std(1, keepdim=True).clamp_min(1e-6)
    codes = table.codes[rows]
    basis = torch.stack(
        [standardised_basis(c, codes[:, i]) for i, c in enumerate(table.columns)], 1
    )
    evidence = _squared_z(targets, basis.flatten(1)).amax(0).view(count, BASIS_SIZE).amax(1)
    evidence -= 2 * math.log(count * BASIS_SIZE)

    paired = evidence.argsort(descending=True)[: min(MAX_PAIRED, len(rows) // ROWS_PER_PAIRED)]
    tests = len(paired) * BASIS_SIZE
    some = slice(int(MAX_PRODUCTS / tests**2 / len(targets)))
    basis = basis[some, paired].flatten(1)
    for target in targets[:, some]:
        best = _squared_z(basis.T * target, basis).reshape(len(paired), -1).amax(1)
        evidence[paired] = evidence[paired].maximum(best - 4 * math.log(tests))
    return evidence.topk(KEPT).indices


def _squared_z(left: Tensor, right: Tensor) -> Tensor:
    """Robust squared z-scores of the inner products of `left`'s rows and `right`'s columns."""
    return (left @ right).square() / (left.square() @ right.square() + 1)
