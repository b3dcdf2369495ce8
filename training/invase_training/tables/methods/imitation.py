"""Teaching a network another model's distributions, from whole rows or from masked ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from invase_training.core.descent import Descent, random_masks
from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.embedding import Embedding
from invase_training.tables.layers.gated import ColumnNetwork, gated_network
from invase_training.tables.problem import Problem

BATCH = 512
NEIGHBOUR_CANDIDATES = 128


def student(problem: Problem, used: Tensor) -> ColumnNetwork:
    """An untrained network of the shape that is served."""
    width = 32 if problem.rows < 1000 else 64 if problem.rows < 100_000 else 96
    width = max(width, min(256, 2 * problem.outcome.width))
    embedding = Embedding(problem.columns, used, steps=4, detailed=True)
    return gated_network(embedding, width, problem.prior)


def imitate(
    network: ColumnNetwork,
    outcome: Outcome,
    codes: Tensor,
    targets: Tensor,
    masks: Callable[[Tensor], Tensor | None],
    steps: int,
    rate: float = 1e-2,
) -> None:
    """`masks` gives a mask for each of a batch's row numbers."""
    descent = Descent(network.parameters(), steps, rate, decay=0.05)
    for _ in descent:
        rows = torch.randint(len(codes), (BATCH,))
        descent.step(outcome.cross_entropy(targets[rows], network(codes[rows], masks(rows))).mean())


def random_hiding(features: int) -> Callable[[Tensor], Tensor]:
    """Masks that know nothing of the row carry no code, and teach every subset."""
    return lambda rows: random_masks(len(rows), features)


def blended_rows(problem: Problem, used: Tensor, codes: Tensor, count: int) -> Tensor:
    """New rows, each a real one with some values taken from a similar one.

    On them a student sees the teacher between the real rows, so it cannot just memorise those.
    Similar donors keep most of the correlation between columns.
    """
    if count <= 0:
        return codes[:0]
    ranks = torch.stack([problem.columns[i].scales()[1][codes[:, i]] for i in used.tolist()], 1)
    categories = codes[:, [i for i in used.tolist() if problem.columns[i].centres is None]]
    parts = []
    for rows in torch.randint(len(codes), (count,)).split(256):
        others = torch.randint(len(codes), (min(NEIGHBOUR_CANDIDATES, 2 + len(codes) // 8),))
        distance = torch.cdist(ranks[rows], ranks[others], p=1)
        distance += (categories[rows, None] != categories[others]).sum(2)
        distance[rows[:, None] == others] = torch.inf
        swapped = torch.rand(len(rows), codes.shape[1]) < 0.35
        parts.append(torch.where(swapped, codes[others[distance.argmin(1)]], codes[rows]))
    return torch.cat(parts)
