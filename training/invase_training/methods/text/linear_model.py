"""A linear model on unigram and bigram counts, with features scaled as in NBSVM."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor

from invase_service.modalities.text.vocabulary import FIRST_KNOWN
from invase_training.methods.text.corpus import Corpus

MAX_ITERATIONS = 100


def count_matrix(corpus: Corpus) -> Any:
    """[texts, codes]: how often each text holds each word's code, and then each pair's."""
    line, vocabulary = corpus.line(corpus.texts), corpus.vocabulary
    words, pairs, rows = corpus.codes[line.form_ids, 0], line.pairs, line.rows
    first_pair = FIRST_KNOWN + len(vocabulary.words)
    known, paired = words >= FIRST_KNOWN, pairs > 0
    at_rows = torch.cat([rows[known], rows[paired]]).numpy()
    at_codes = torch.cat([words[known], first_pair + pairs[paired]]).numpy()
    shape = len(corpus.texts), first_pair + 1 + len(vocabulary.pairs)
    return sparse.csr_array((np.ones(len(at_rows), np.float32), (at_rows, at_codes)), shape)


def fit_weights(
    counts: Any, targets: Tensor, loss: Callable[[Tensor], Tensor], ridge: float
) -> Tensor:
    """[codes, scores]. `loss` is the total over the texts, given each one's sum of weights."""
    scales = _scales(counts, targets)
    scaled = counts @ sparse.diags_array(scales)
    shape = counts.shape[1], targets.shape[1]

    def objective(weights: Tensor) -> Tensor:
        sums = _SparseProduct.apply(scaled, weights)  # type: ignore[no-untyped-call]
        return loss(sums) + ridge / 2 * weights.square().sum()

    return minimise_lbfgs(objective, torch.zeros(shape)) * torch.from_numpy(scales)[:, None]


def minimise_lbfgs(
    objective: Callable[[Tensor], Tensor], start: Tensor, least: float | None = None
) -> Tensor:
    """Minimises by L-BFGS, for small smooth problems. `least` is a lower bound."""

    def with_gradient(flat: Any) -> tuple[float, Any]:
        point = torch.tensor(flat, dtype=torch.float32).view(start.shape).requires_grad_()
        value = objective(point)
        return value.item(), torch.autograd.grad(value, point)[0].double().flatten().numpy()

    limits = {"maxiter": MAX_ITERATIONS, "ftol": 1e-5}
    found = optimize.minimize(
        with_gradient,
        start.flatten().numpy(),
        method="L-BFGS-B",
        jac=True,
        bounds=None if least is None else [(least, None)] * start.numel(),
        options=limits,
    )
    return torch.tensor(found.x, dtype=torch.float32).view(start.shape)


def _scales(counts: Any, targets: Tensor) -> Any:
    """Feature scales, from the inverse document frequency and the naive Bayes log-count ratio.

    For regression, the two classes are the targets above and below the median.
    """
    if targets.shape[1] == 1:
        upper = (targets > targets.median()).float()
        targets = torch.cat([upper, 1 - upper], 1)
    occurs = (counts > 0).astype(np.float32)
    by_class = occurs.T @ targets.numpy() + 1
    log_count_ratio = np.log(by_class / by_class.sum(0)).std(1)
    idf = np.log((counts.shape[0] + 1) / (occurs.sum(0) + 1))
    scales = np.sqrt(log_count_ratio * idf)
    return (scales / max(scales.mean(), 1e-6)).astype(np.float32)


class _SparseProduct(torch.autograd.Function):
    """scipy's product is several times quicker than torch's."""

    @staticmethod
    def forward(context: Any, matrix: Any, weights: Tensor) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ weights.detach().numpy())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.matrix.T @ gradients[0].numpy())
