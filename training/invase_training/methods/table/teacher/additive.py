"""A generalised additive model with a ridge penalty: good for many weak columns, or few rows."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from torch import Tensor

from invase_service.modalities.table.encoding import MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.teacher.basis import steps
from invase_training.methods.table.teacher.scores import Fold, Loss, Trial, strongest
from invase_training.nn.tabular.embedding import Column

# The regularisation path. It stops when the held-out loss improves by less than this fraction.
PENALTIES, MIN_GAIN = (1000, 250, 60, 15, 4, 1, 0.25, 0.06), 0.002
# Scales of the linear and step features, relative to a one-hot feature. Smaller is shrunk more.
LINEAR_SCALE, STEP_SCALE = 0.5, 0.3
# So simple a model learns little from more rows.
MAX_ROWS = 50_000


class Additive:
    """Every code of every column has a score, and a row's scores are summed."""

    def __init__(self, table: TrainingTable, coefficients: Any) -> None:
        self.table, self.coefficients = table, coefficients

    def __call__(self, codes: Tensor) -> Tensor:
        return torch.from_numpy(_one_hot(self.table, codes) @ self.coefficients)

    def columns(self) -> list[int]:
        counts = [column.counts.numpy() for column in self.table.columns]
        parts = np.split(self.coefficients, np.cumsum([len(c) for c in counts]))
        variances = [c @ (p - c @ p / c.sum()) ** 2 for c, p in zip(counts, parts, strict=False)]
        return strongest(np.sum(variances, 1))


def cross_validate_additive(table: TrainingTable, folds: list[Fold]) -> Trial:
    loss = Loss(table)
    constant = sparse.csr_array(np.ones((1, 1)))
    basis = sparse.block_diag([*map(_basis, table.columns), constant], "csr", np.float32)

    def fit(rows: Tensor, penalty: float, start: Any) -> Any:
        one_hot = _one_hot(table, table.codes[rows[:MAX_ROWS]])
        design = aslinearoperator(one_hot) @ aslinearoperator(basis)
        return loss.ridge(design, rows[:MAX_ROWS], penalty, start)

    held_out = torch.cat([fold.held_out for fold in folds])
    weights, lowest = [None] * len(folds), math.inf
    for penalty in PENALTIES:
        weights = [fit(fold.fitted, penalty, w) for fold, w in zip(folds, weights, strict=True)]
        models = zip((Additive(table, basis @ w) for w in weights), folds, strict=True)
        scores = torch.cat([model(table.codes[fold.held_out]) for model, fold in models])
        error = float(loss(scores, held_out).mean())
        if error > (1 - MIN_GAIN) * lowest:
            break
        lowest, best, chosen, fold_coefficients = (
            error,
            scores,
            (penalty, weights[0]),
            [basis @ w for w in weights],
        )

    def finish() -> Additive:
        coefficients = basis @ fit(torch.arange(table.rows), *chosen)
        sizes = [len(column.counts) for column in table.columns]
        coefficients[:-1][np.repeat(_harmful(table, folds, fold_coefficients, best), sizes)] = 0
        return Additive(table, coefficients)

    return Trial(best, finish)


def _harmful(
    table: TrainingTable, folds: list[Fold], fold_coefficients: list[Any], scores: Tensor
) -> list[bool]:
    """Whether dropping each column lowers the held-out loss. Its noise would be selected."""
    loss, rows = Loss(table), torch.cat([fold.held_out for fold in folds])
    harmful, start, usual = [], 0, loss(scores, rows).mean()
    for index, column in enumerate(table.columns):
        parts = zip(fold_coefficients, folds, strict=True)
        terms = [
            coefficients[start + table.codes[fold.held_out, index].numpy()]
            for coefficients, fold in parts
        ]
        harmful.append(
            bool(loss(scores - torch.from_numpy(np.concatenate(terms)), rows).mean() < usual)
        )
        start += len(column.counts)
    return harmful


def _basis(column: Column) -> Any:
    """For each code: a one-hot category, or two linear terms, steps and a missing indicator."""
    if column.centres is None:
        return sparse.eye_array(len(column.counts))
    score, _, value = column.scales()
    is_missing = torch.arange(len(score)) == MISSING
    features = torch.column_stack(
        [LINEAR_SCALE * score, LINEAR_SCALE * value, STEP_SCALE * steps(column), is_missing]
    )
    return sparse.csr_array((features - column.counts @ features / column.counts.sum()).numpy())


def _one_hot(table: TrainingTable, codes: Tensor) -> Any:
    """The sparse one-hot encoding of `codes`, with a last column of ones for the intercept."""
    offsets = np.cumsum([0, *(len(column.counts) for column in table.columns)])
    indices = (np.pad(codes.numpy(), ((0, 0), (0, 1))) + offsets).ravel()
    starts = np.arange(len(codes) + 1) * len(offsets)
    ones = np.ones(len(indices), np.float32)
    return sparse.csr_array((ones, indices, starts), (len(codes), offsets[-1] + 1))
