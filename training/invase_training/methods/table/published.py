"""The published methods: INVASE's joint loop (Yoon et al., 2019) and L2X (Chen et al., 2018)."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from invase_service.bundle.manifest import Abilities
from invase_training.core.progress import track
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import REFERENCE_ROWS, TrainingTable
from invase_training.methods.table.interfaces import Trained
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.optimization import OneCycleAdamW
from invase_training.nn.tabular.embedding import Lookup, PlainEmbedding
from invase_training.nn.tabular.gated import ColumnNetwork

STEPS, BATCH_SIZE, LEARNING_RATE, WIDTH = 2000, 256, 5e-3, 100
# Nats for each selected feature. At the authors' 0.1 / 11, this more freely trained selector drops
# relevant features from the rows where they happen to change little.
PENALTY = 0.004
# The group-lasso penalty, in units of the noise level sqrt(log(columns) / rows). A predictor that
# memorised noise would reward the selector for showing it.
GROUP_LASSO = 0.5
# The fraction of the steps over which that penalty rises from zero.
LASSO_WARM_UP = 0.5
# L2 multipliers for the selector, the predictor and the baseline. The selector's gradients are the
# weakest, and the baseline, which sees every column, overfits first.
L2_MULTIPLIERS = (0.1, 1, 4)
# A wide table's column is unused if its weight norm is below this fraction of the largest.
UNUSED_NORM_SHARE = 0.05
# The initial entropy bonus, annealed to zero. Without it the selector stops exploring early, and
# never learns that rows differ.
ENTROPY_BONUS = 0.02
# The L2 penalty of both papers.
L2_PENALTY = 1e-3
# That drives unused weights down to subnormal numbers, which processors multiply very slowly.
NEGLIGIBLE_WEIGHT = 1e-10
L2X_SELECTOR_WIDTH, L2X_PREDICTOR_WIDTH = 100, 200
L2X_STEPS, L2X_BATCH, L2X_RATE, L2X_TEMPERATURE = 2000, 500, 1e-3, 0.1

JointNetworks = tuple[ColumnNetwork, ColumnNetwork, ColumnNetwork]


def train_joint(table: TrainingTable, settings: Settings) -> Trained:
    """All three networks learn from each batch, the selector by REINFORCE."""
    selector, predictor, baseline = networks = _networks(table, WIDTH, WIDTH, normalised=False)
    # In a small table, a feature must also gain more than it could by chance.
    penalty = settings.penalty or PENALTY * max(1, REFERENCE_ROWS / table.rows) ** 0.5
    group_lasso = GROUP_LASSO * math.sqrt(math.log(len(table.columns)) / table.rows)
    optimizer = OneCycleAdamW(
        nn.ModuleList(networks).parameters(), table.steps(STEPS), LEARNING_RATE
    )
    for done in track(optimizer, "Training all three networks"):
        rows = table.draw(BATCH_SIZE)
        codes, targets = table.codes[rows], table.targets[rows]
        logits = selector(codes)
        probabilities = logits.detach().sigmoid()
        mask = (torch.rand_like(probabilities) < probabilities).float()
        predictor_loss = table.outcome.cross_entropy(targets, predictor(codes, mask))
        baseline_loss = table.outcome.cross_entropy(targets, baseline(codes))
        cost = (predictor_loss - baseline_loss).detach()[:, None]
        # Gradients for each logit: of the expected cost, and of the penalty less the entropy.
        regulariser = penalty + ENTROPY_BONUS * (1 - done) * logits.detach()
        gradients = (cost - cost.mean()) * (mask - probabilities) + regulariser * probabilities * (
            1 - probabilities
        )
        loss = (predictor_loss + baseline_loss + (gradients * logits).sum(1)).mean()
        # Warm-up, or columns that matter only in interactions would be pruned before being found.
        optimizer.step(loss + _weight_penalty(networks, group_lasso * min(1, done / LASSO_WARM_UP)))
    _freeze(networks)
    if len(table.columns) > table.config.screen_above:
        _drop_unused_columns(networks, table.codes)
    served = nn.Sequential(selector, nn.Sigmoid())
    return Trained(served, predictor, baseline, penalty, abilities=Abilities(any_mask=False))


def train_l2x(table: TrainingTable, settings: Settings) -> Trained:
    """The mask is the maximum of k Gumbel-softmax samples, so gradients reach the selector."""
    selector, predictor, baseline = networks = _networks(
        table, L2X_SELECTOR_WIDTH, L2X_PREDICTOR_WIDTH, normalised=True
    )
    k = min(settings.max_features or 1, len(table.columns))
    optimizer = _adam(networks, L2X_RATE)
    for _ in track(range(table.steps(L2X_STEPS)), "Training all three networks"):
        rows = table.draw(min(L2X_BATCH, table.rows))
        codes, targets = table.codes[rows], table.targets[rows]
        logits = selector(codes)[:, None].expand(-1, k, -1)
        mask = nn.functional.gumbel_softmax(logits, tau=L2X_TEMPERATURE).amax(1)
        outputs = torch.stack([predictor(codes, mask), baseline(codes)])
        optimizer.zero_grad()
        torch.autograd.backward(table.outcome.cross_entropy(targets, outputs).sum(0).mean())
        optimizer.step()
    _freeze(networks)
    abilities = Abilities(any_threshold=False, any_mask=False)
    return Trained(nn.Sequential(selector, TopK(k)), predictor, baseline, 0.0, abilities=abilities)


class TopK(nn.Module):
    """Scores to probabilities, of which the k greatest, and no others, exceed a half."""

    # How far below the lowest score the threshold lies if k is every column.
    FLOOR = 20.0
    # Keeps a score just over the threshold from rounding to a probability of 0.5.
    MARGIN = 1e-4

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, scores: Tensor) -> Tensor:
        padded = torch.cat([scores, scores.amin(1, keepdim=True) - self.FLOOR], 1)
        top = padded.topk(self.k + 1).values
        return (scores - top[:, -1:] + self.MARGIN * (scores > top[:, -1:])).sigmoid()

    def to_onnx(self, graph: Graph, scores: str) -> str:
        floor = graph.op("Sub", graph.op("ReduceMin", scores, [1]), self.FLOOR)
        top, _ = graph.ops("TopK", 2, graph.op("Concat", scores, floor, axis=1), [self.k + 1])
        lead = graph.op("Sub", scores, graph.column(top, self.k))
        margin = graph.op("Mul", graph.floats(graph.op("Greater", lead, 0.0)), self.MARGIN)
        return graph.op("Sigmoid", graph.op("Add", lead, margin))


def _weight_penalty(networks: JointNetworks, group_lasso: float) -> Tensor:
    """L2, and a group lasso whose groups are each column's weights in all three networks."""
    l2 = by_input = torch.zeros(())
    for network, share in zip(networks, L2_MULTIPLIERS, strict=True):
        first, *others = (weights.square() for weights in network.parameters() if weights.ndim > 1)
        # The multiplier is at least 1, or the selector would memorise the labels from noise.
        by_input = by_input + max(share, 1) * first.sum(0)
        l2 = l2 + share * L2_PENALTY * sum(squares.sum() for squares in others)
    by_column = by_input.view(len(networks[0].used), -1).sum(1)
    return l2 + group_lasso * (by_column + 1e-12).sqrt().sum()


@torch.no_grad()
def _freeze(networks: JointNetworks) -> None:
    for network in networks:
        network.freeze()
        for weights in network.parameters():
            weights.masked_fill_(weights.abs() < NEGLIGIBLE_WEIGHT, 0)


@torch.no_grad()
def _drop_unused_columns(networks: JointNetworks, codes: Tensor) -> None:
    """Prunes columns that are never selected and barely used, which saves `until_agreed` time."""
    selector, _, baseline = networks
    columns = len(selector.used)
    norms = baseline.split()[0].weight.square().sum(0).view(columns, -1).sum(1).sqrt()
    kept = (norms >= UNUSED_NORM_SHARE * norms.max()) | (selector.outputs(codes) > 0).any(0)
    for network in networks:
        lookup, (first, _) = network.embedding, network.split()
        assert isinstance(lookup, Lookup)
        network.used, network.embedding = lookup.used[kept], lookup.only(kept)
        first.weight.data = first.weight[:, kept.repeat_interleave(lookup.channels)]
    last = list(selector.modules())[-1]
    assert isinstance(last, nn.Linear)
    last.weight.data, last.bias.data = last.weight[kept], last.bias[kept]


def _adam(networks: JointNetworks, rate: float) -> torch.optim.Adam:
    parameters = [parameter for network in networks for parameter in network.parameters()]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 2 * L2_PENALTY},
        {"params": [p for p in parameters if p.ndim == 1]},
    ]
    return torch.optim.Adam(groups, rate, fused=True)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    """Glorot initialisation as in Keras, which both papers used."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _networks(
    table: TrainingTable, selector_width: int, predictor_width: int, normalised: bool
) -> JointNetworks:
    def network(width: int, outputs: int, is_selector: bool) -> ColumnNetwork:
        embedding = PlainEmbedding(table.columns)
        layers: list[nn.Module] = []
        for inputs, size in pairwise([len(table.columns) * embedding.channels, width, width]):
            layers += [_linear(inputs, size), nn.ReLU()]
            layers += [nn.BatchNorm1d(size)] if normalised and not is_selector else []
        return ColumnNetwork(embedding, nn.Sequential(*layers, _linear(width, outputs)))

    width = table.outcome.width
    return (
        network(selector_width, len(table.columns), True),
        network(predictor_width, width, False),
        network(predictor_width, width, False),
    )
