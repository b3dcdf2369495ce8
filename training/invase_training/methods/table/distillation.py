"""Knowledge distillation into the surrogate network, with random masks and augmented rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from invase_service.modalities.table.encoding import MISSING
from invase_training.data.encoded_table import TrainingTable
from invase_training.nn.optimization import OneCycleMuon
from invase_training.nn.tabular.embedding import Embedding
from invase_training.nn.tabular.gated import ColumnNetwork, gated_network

# Hidden width by table size. A wider surrogate is more faithful, but slower to serve.
WIDTH_UNDER_ROWS = {1000: 32, 100_000: 64, math.inf: 96}
# Many classes need a wider network, or its last layer could not separate them.
WIDTH_PER_CLASS, MAX_WIDTH = 2, 256
# A donor is the nearest of this many random rows. More keep augmented rows more realistic. A small
# table offers only one row in CANDIDATE_ONE_IN, or a row would always get the same donor.
NEIGHBOUR_CANDIDATES, CANDIDATE_ONE_IN = 128, 8
# This many augmented rows share one draw of candidates, so their distances are one matrix.
ROWS_PER_DRAW = 256
# Augmented rows hold a code for every column, used or not, so a very wide table gets fewer.
MAX_CELLS = 10_000_000
# In a table with dates, one row in this many is repeated with dates after the training period.
LATER_ONE_IN = 8


def surrogate_network(table: TrainingTable, used: Tensor) -> ColumnNetwork:
    """An untrained network of the shape that is served."""
    width = next(width for rows, width in WIDTH_UNDER_ROWS.items() if table.size < rows)
    width = max(width, min(MAX_WIDTH, WIDTH_PER_CLASS * table.outcome.width))
    embedding = Embedding(table.columns, used, table.config.thresholds, detailed=True)
    return gated_network(embedding, width, table.prior)


def distil(
    network: ColumnNetwork,
    table: TrainingTable,
    codes: Tensor,
    targets: Tensor,
    masks: Callable[[Tensor], Tensor],
    steps: int,
    rate: float | None = None,
) -> None:
    """Fits `network` to the soft `targets`. `masks` maps a batch's row numbers to its masks."""
    config, body = table.config, network.body
    matrices = [layer.weight for layer in body.modules() if isinstance(layer, nn.Linear)][:-1]
    rate = rate or config.learning_rate
    optimizer = OneCycleMuon(network, matrices, table.steps(steps), rate, config.predictor_decay)
    for _ in optimizer:
        rows = torch.randint(len(codes), (config.predictor_batch,))
        output = network(codes.index_select(0, rows), masks(rows))
        optimizer.step(table.outcome.cross_entropy(targets.index_select(0, rows), output).mean())


def mask_sampler(table: TrainingTable, importance: Tensor) -> Callable[[Tensor], Tensor]:
    """Masks drawn independently of the row, so they cover all subsets and leak no information.

    Each has its own keep rate, and its own bias towards important columns, which selections have.
    """
    bias = importance.log() - importance.log().mean()

    def sample(rows: Tensor) -> Tensor:
        rate, strength = torch.rand(2, len(rows), 1)
        logits = (rate / (1 - table.config.unmasked_rate)).clamp(max=1).logit() + strength * bias
        return torch.rand(logits.shape).lt(logits.sigmoid()).float()

    return sample


def later_rows(table: TrainingTable, codes: Tensor) -> Tensor:
    """Copies of some rows, with dates moved to the last bin and cyclical date features kept.

    That is how future dates are encoded, and no real row combines the last bin with the coming
    months.
    """
    dates = [i for i, c in enumerate(table.columns) if c.has_cyclical_features]
    # A user model can only be called on real dates.
    if table.query or not dates:
        return codes[:0]
    later = codes[::LATER_ONE_IN].clone()
    for column in dates:
        size, own = len(table.columns[column].counts), later[:, column]
        # Of several dates, some may always stay in the past, as a date of birth does.
        moved = (own % size != MISSING) & (torch.rand(len(own)) < 1 / len(dates) ** 0.5)
        own[moved] += size - 1 - own[moved] % size
    return later


def augmented_rows(table: TrainingTable, used: Tensor, codes: Tensor, count: int) -> Tensor:
    """Data augmentation like MUNGE: real rows with some values swapped in from a near neighbour.

    They show the surrogate the teacher's function between the real rows, so it cannot just memorise
    those. Similar donors preserve most of the correlation between columns.
    """
    return codes.gather(0, augmented_sources(table, used, codes, count))


def augmented_sources(table: TrainingTable, used: Tensor, codes: Tensor, count: int) -> Tensor:
    """For each value of each augmented row, the row of `codes` that it comes from."""
    count = min(count, MAX_CELLS // codes.shape[1])
    if count <= 0:
        return codes[:0]
    first = table.first_digits(codes)
    ranks = torch.stack([table.columns[i].scales()[1][first[:, i]] for i in used.tolist()], 1)
    categories = first[:, [i for i in used.tolist() if table.columns[i].centres is None]]
    candidates = min(NEIGHBOUR_CANDIDATES, 2 + len(codes) // CANDIDATE_ONE_IN)
    parts = []
    for rows in torch.randint(len(codes), (count,)).split(ROWS_PER_DRAW):
        others = torch.randint(len(codes), (candidates,))
        distance = torch.cdist(ranks[rows], ranks[others], p=1)
        distance += (categories[rows, None] != categories[others]).sum(2)
        distance[rows[:, None] == others] = torch.inf
        swapped = torch.rand(len(rows), codes.shape[1]) < table.config.swap_probability
        parts.append(torch.where(swapped, others[distance.argmin(1), None], rows[:, None]))
    return torch.cat(parts)
