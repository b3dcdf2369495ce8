"""Ridge regression with a curve for each column: good at many weak columns, and at few rows."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from torch import Tensor

from invase_service.modalities.table.encoding import MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial, strongest
from invase_training.methods.table.teacher.shapes import steps
from invase_training.nn.tabular.embedding import Column

# Tried in turn, until the held-out loss stops falling by this share.
PENALTIES, MIN_GAIN = (1000, 250, 60, 15, 4, 1, 0.25, 0.06), 0.002
# The sizes of a slope and of a step, where a category's mark is 1. Smaller is more firmly shrunk.
SLOPE, STEP = 0.5, 0.3
# So simple a model learns little from more rows.
MAX_ROWS = 50_000


class Additive:
    """Every code of every column has a score, and a row's scores are summed."""

    def __init__(self, problem: TrainingTable, table: Any) -> None:
        self.problem, self.table = problem, table

    def __call__(self, codes: Tensor) -> Tensor:
        return torch.from_numpy(_marks(self.problem, codes) @ self.table)

    def columns(self) -> list[int]:
        counts = [column.counts.numpy() for column in self.problem.columns]
        parts = np.split(self.table, np.cumsum([len(c) for c in counts]))
        spreads = [c @ (p - c @ p / c.sum()) ** 2 for c, p in zip(counts, parts, strict=False)]
        return strongest(np.sum(spreads, 1))


def try_additive(problem: TrainingTable, folds: list[Fold]) -> Trial:
    loss = Loss(problem)
    constant = sparse.csr_array(np.ones((1, 1)))
    basis = sparse.block_diag([*map(_basis, problem.columns), constant], "csr", np.float32)

    def fit(rows: Tensor, penalty: float, start: Any) -> Any:
        marks = _marks(problem, problem.codes[rows[:MAX_ROWS]])
        design = aslinearoperator(marks) @ aslinearoperator(basis)
        return loss.ridge(design, rows[:MAX_ROWS], penalty, start)

    held_out = torch.cat([fold.held_out for fold in folds])
    weights, lowest = [None] * len(folds), math.inf
    for penalty in PENALTIES:
        weights = [fit(fold.fitted, penalty, w) for fold, w in zip(folds, weights, strict=True)]
        models = zip((Additive(problem, basis @ w) for w in weights), folds, strict=True)
        scores = torch.cat([model(problem.codes[fold.held_out]) for model, fold in models])
        error = float(loss(scores, held_out).mean())
        if error > (1 - MIN_GAIN) * lowest:
            break
        lowest, best, chosen, tables = (
            error,
            scores,
            (penalty, weights[0]),
            [basis @ w for w in weights],
        )

    def finish() -> Additive:
        table = basis @ fit(torch.arange(problem.rows), *chosen)
        sizes = [len(column.counts) for column in problem.columns]
        table[:-1][np.repeat(_harmful(problem, folds, tables, best), sizes)] = 0
        return Additive(problem, table)

    return Trial(best, finish)


def _harmful(
    problem: TrainingTable, folds: list[Fold], tables: list[Any], scores: Tensor
) -> list[bool]:
    """Whether held-out rows are better off without each column. Such noise would be selected."""
    loss, rows = Loss(problem), torch.cat([fold.held_out for fold in folds])
    harmful, start, usual = [], 0, loss(scores, rows).mean()
    for index, column in enumerate(problem.columns):
        parts = zip(tables, folds, strict=True)
        terms = [
            table[start + problem.codes[fold.held_out, index].numpy()] for table, fold in parts
        ]
        harmful.append(
            bool(loss(scores - torch.from_numpy(np.concatenate(terms)), rows).mean() < usual)
        )
        start += len(column.counts)
    return harmful


def _basis(column: Column) -> Any:
    """For each code: a mark of its category; or two slopes, steps, and a mark of a gap."""
    if column.centres is None:
        return sparse.eye_array(len(column.counts))
    score, _, value = column.scales()
    gap = torch.arange(len(score)) == MISSING
    shapes = torch.column_stack([SLOPE * score, SLOPE * value, STEP * steps(column), gap])
    return sparse.csr_array((shapes - column.counts @ shapes / column.counts.sum()).numpy())


def _marks(problem: TrainingTable, codes: Tensor) -> Any:
    """A sparse row for each of `codes`, with a 1 at each of its codes and a last 1 for all."""
    offsets = np.cumsum([0, *(len(column.counts) for column in problem.columns)])
    places = (np.pad(codes.numpy(), ((0, 0), (0, 1))) + offsets).ravel()
    starts = np.arange(len(codes) + 1) * len(offsets)
    ones = np.ones(len(places), np.float32)
    return sparse.csr_array((ones, places, starts), (len(codes), offsets[-1] + 1))
