"""Teaching a network another model's distributions, from whole rows or from masked ones."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from invase_service.modalities.table.encoding import MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.nn.optimization import Descent
from invase_training.nn.outcomes import Outcome
from invase_training.nn.tabular.embedding import Embedding
from invase_training.nn.tabular.gated import ColumnNetwork, gated_network

# A teacher's answers are less noisy than labels, so a high rate and a light decay serve.
BATCH, RATE, DECAY = 512, 1e-2, 0.05
# This share of random masks hides nothing. The others keep any share of the features, evenly.
WHOLE_SHARE = 0.25
# Widths for tables under so many rows. A wider student is more faithful, but slower to serve.
WIDTH_UNDER_ROWS = {1000: 32, 100_000: 64, math.inf: 96}
# Many classes need a wider one, or its last layer could not tell them apart.
WIDTH_PER_CLASS, MAX_WIDTH = 2, 256
# Learnt thresholds for each column. More follow the teacher's trees better, and widen the input.
THRESHOLDS = 4
# A donor is the nearest of this many random rows. More keep new rows closer to real ones. A small
# table offers only one row in CANDIDATE_ONE_IN, or a row would always get the same donor.
NEIGHBOUR_CANDIDATES, CANDIDATE_ONE_IN = 128, 8
# The share of values that come from the donor. More makes a row newer, and less realistic.
SWAPPED_SHARE = 0.35
# This many new rows share one draw of candidates, which makes their distances one quick matrix.
ROWS_PER_DRAW = 256
# New rows hold a code for every column, read or not, so a very wide table gets fewer of them.
MAX_CELLS = 10_000_000
# In a table with dates, one lesson in this many is taught again as if it came after training.
LATER_ONE_IN = 8


def surrogate_network(problem: TrainingTable, used: Tensor) -> ColumnNetwork:
    """An untrained network of the shape that is served."""
    width = next(width for rows, width in WIDTH_UNDER_ROWS.items() if problem.size < rows)
    width = max(width, min(MAX_WIDTH, WIDTH_PER_CLASS * problem.outcome.width))
    embedding = Embedding(problem.columns, used, steps=THRESHOLDS, detailed=True)
    return gated_network(embedding, width, problem.prior)


def distil(
    network: ColumnNetwork,
    outcome: Outcome,
    codes: Tensor,
    targets: Tensor,
    masks: Callable[[Tensor], Tensor | None],
    steps: int,
    rate: float = RATE,
) -> None:
    """`masks` gives a mask for each of a batch's row numbers."""
    descent = Descent(network.parameters(), steps, rate, DECAY)
    for _ in descent:
        rows = torch.randint(len(codes), (BATCH,))
        descent.step(
            outcome.cross_entropy(
                targets[rows], network(codes.index_select(0, rows), masks(rows))
            ).mean()
        )


def random_masks(rows: int, features: int) -> Tensor:
    """Masks that know nothing of the row carry no code, and teach every subset."""
    return (torch.rand(rows, features) < torch.rand(rows, 1) / (1 - WHOLE_SHARE)).float()


def random_hiding(features: int) -> Callable[[Tensor], Tensor]:
    return lambda rows: random_masks(len(rows), features)


def later_rows(problem: TrainingTable, codes: Tensor) -> Tensor:
    """Some rows, with their dates moved to the last bin and their rhythms kept.

    That is how later dates are encoded, and no real row has the last bin with the coming months.
    """
    dates = [i for i, c in enumerate(problem.columns) if c.has_rhythms]
    # A caller's model can only be asked about real dates.
    if problem.ask or not dates:
        return codes[:0]
    later = codes[::LATER_ONE_IN].clone()
    for column in dates:
        size, own = len(problem.columns[column].counts), later[:, column]
        # Of several dates, some may lie in the past for ever, as a date of birth does.
        moved = (own % size != MISSING) & (torch.rand(len(own)) < 1 / len(dates) ** 0.5)
        own[moved] += size - 1 - own[moved] % size
    return later


def augmented_rows(problem: TrainingTable, used: Tensor, codes: Tensor, count: int) -> Tensor:
    """New rows, each a real one with some values taken from a similar one.

    On them a student sees the teacher between the real rows, so it cannot just memorise those.
    Similar donors keep most of the correlation between columns.
    """
    count = min(count, MAX_CELLS // codes.shape[1])
    if count <= 0:
        return codes[:0]
    first = problem.first_digits(codes)
    ranks = torch.stack([problem.columns[i].scales()[1][first[:, i]] for i in used.tolist()], 1)
    categories = first[:, [i for i in used.tolist() if problem.columns[i].centres is None]]
    candidates = min(NEIGHBOUR_CANDIDATES, 2 + len(codes) // CANDIDATE_ONE_IN)
    parts = []
    for rows in torch.randint(len(codes), (count,)).split(ROWS_PER_DRAW):
        others = torch.randint(len(codes), (candidates,))
        distance = torch.cdist(ranks[rows], ranks[others], p=1)
        distance += (categories[rows, None] != categories[others]).sum(2)
        distance[rows[:, None] == others] = torch.inf
        swapped = torch.rand(len(rows), codes.shape[1]) < SWAPPED_SHARE
        parts.append(torch.where(swapped, codes[others[distance.argmin(1)]], codes[rows]))
    return torch.cat(parts)
