"""The published methods: INVASE's joint loop (Yoon et al., 2019) and L2X (Chen et al., 2018)."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from invase_service.bundle.manifest import Abilities
from invase_training.core.progress import track
from invase_training.core.settings import Settings
from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.interfaces import Trained
from invase_training.methods.table.screening import NARROW
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.optimization import Descent
from invase_training.nn.tabular.embedding import Lookup, PlainEmbedding
from invase_training.nn.tabular.gated import ColumnNetwork

STEPS, BATCH, RATE, WIDTH = 2000, 256, 5e-3, 100
# Nats for each selected feature: the authors' 0.1 for all of 11 columns, however many there are.
PENALTY = 0.1 / 11
# For the length of each column's weights, times the size of the largest chance pattern, which is
# about sqrt(log(columns) / rows). A predictor that memorised noise would reward showing it.
COLUMN_PRICE = 0.5
# The share of the steps over which that price rises from zero.
PRICE_RISE = 0.5
# The selector's, the predictor's and the baseline's shares of the price of weights. The selector
# has the least to gain. The baseline, from which nothing is hidden, overfits the soonest.
WEIGHT_SHARES = (0.1, 1, 4)
# A wide table's column is idle if its weights are shorter than this share of the longest.
IDLE_SHARE = 0.05
# The first reward for the mask's entropy, which falls to zero. A selector that is sure too soon
# stops trying other masks, and never learns that rows differ.
EXPLORATION = 0.02
# Both papers charge this much for each squared weight.
WEIGHT_PRICE = 1e-3
# That drives unused weights down to subnormal numbers, which processors multiply very slowly.
NEGLIGIBLE_WEIGHT = 1e-10
L2X_SELECTOR_WIDTH, L2X_PREDICTOR_WIDTH = 100, 200
L2X_STEPS, L2X_BATCH, L2X_RATE, L2X_TEMPERATURE = 2000, 500, 1e-3, 0.1

JointNetworks = tuple[ColumnNetwork, ColumnNetwork, ColumnNetwork]


def train_joint(problem: TrainingTable, settings: Settings) -> Trained:
    """All three networks learn from each batch, the selector by REINFORCE."""
    selector, predictor, baseline = networks = _networks(problem, WIDTH, WIDTH, normalised=False)
    # In a small table, a feature must also pay more than it could gain by chance.
    penalty = settings.penalty or max(PENALTY, math.log(problem.rows) / problem.rows)
    column_price = COLUMN_PRICE * math.sqrt(math.log(len(problem.columns)) / problem.rows)
    descent = Descent(nn.ModuleList(networks).parameters(), problem.steps(STEPS), RATE)
    for done in track(descent, "Training all three networks"):
        rows = problem.draw(BATCH)
        codes, targets = problem.codes[rows], problem.targets[rows]
        logits = selector(codes)
        chances = logits.detach().sigmoid()
        mask = (torch.rand_like(chances) < chances).float()
        predictor_loss = problem.outcome.cross_entropy(targets, predictor(codes, mask))
        baseline_loss = problem.outcome.cross_entropy(targets, baseline(codes))
        cost = (predictor_loss - baseline_loss).detach()[:, None]
        # The slopes, along each logit, of the expected cost, and of the penalty less the entropy.
        price = penalty + EXPLORATION * (1 - done) * logits.detach()
        slopes = (cost - cost.mean()) * (mask - chances) + price * chances * (1 - chances)
        loss = (predictor_loss + baseline_loss + (slopes * logits).sum(1)).mean()
        # The price rises from zero, or columns that only tell together would go before being found.
        descent.step(loss + _weight_charge(networks, column_price * min(1, done / PRICE_RISE)))
    _freeze(networks)
    if len(problem.columns) > NARROW:
        _drop_idle_columns(networks, problem.codes)
    served = nn.Sequential(selector, nn.Sigmoid())
    return Trained(served, predictor, baseline, penalty, abilities=Abilities(any_mask=False))


def train_l2x(problem: TrainingTable, settings: Settings) -> Trained:
    """The mask is the greatest of k relaxed one-hot draws, so gradients reach the selector."""
    selector, predictor, baseline = networks = _networks(
        problem, L2X_SELECTOR_WIDTH, L2X_PREDICTOR_WIDTH, normalised=True
    )
    k = min(settings.max_features or 1, len(problem.columns))
    optimizer = _adam(networks, L2X_RATE)
    for _ in track(range(problem.steps(L2X_STEPS)), "Training all three networks"):
        rows = problem.draw(min(L2X_BATCH, problem.rows))
        codes, targets = problem.codes[rows], problem.targets[rows]
        logits = selector(codes)[:, None].expand(-1, k, -1)
        mask = nn.functional.gumbel_softmax(logits, tau=L2X_TEMPERATURE).amax(1)
        outputs = torch.stack([predictor(codes, mask), baseline(codes)])
        optimizer.zero_grad()
        torch.autograd.backward(problem.outcome.cross_entropy(targets, outputs).sum(0).mean())
        optimizer.step()
    _freeze(networks)
    abilities = Abilities(any_threshold=False, any_mask=False)
    return Trained(nn.Sequential(selector, TopK(k)), predictor, baseline, 0.0, abilities=abilities)


class TopK(nn.Module):
    """Scores to probabilities, of which the k greatest, and no others, exceed a half."""

    # How far under the lowest score the bar lies if k is every column.
    FLOOR = 20.0
    # Keeps a score that is barely over the bar from rounding to a half.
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


def _weight_charge(networks: JointNetworks, column_price: float) -> Tensor:
    """L2, and a group lasso whose groups are each column's weights in all three networks."""
    charge = by_input = torch.zeros(())
    for network, share in zip(networks, WEIGHT_SHARES, strict=True):
        first, *others = (weights.square() for weights in network.parameters() if weights.ndim > 1)
        # Never less than in full, or the selector would memorise the labels from noise.
        by_input = by_input + max(share, 1) * first.sum(0)
        charge = charge + share * WEIGHT_PRICE * sum(squares.sum() for squares in others)
    by_column = by_input.view(len(networks[0].used), -1).sum(1)
    return charge + column_price * (by_column + 1e-12).sqrt().sum()


@torch.no_grad()
def _freeze(networks: JointNetworks) -> None:
    for network in networks:
        network.freeze()
        for weights in network.parameters():
            weights.masked_fill_(weights.abs() < NEGLIGIBLE_WEIGHT, 0)


@torch.no_grad()
def _drop_idle_columns(networks: JointNetworks, codes: Tensor) -> None:
    """Those that are never selected and barely read, which `until_agreed` would try in vain."""
    selector, _, baseline = networks
    columns = len(selector.used)
    lengths = baseline.split()[0].weight.square().sum(0).view(columns, -1).sum(1).sqrt()
    kept = (lengths >= IDLE_SHARE * lengths.max()) | (selector.outputs(codes) > 0).any(0)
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
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 2 * WEIGHT_PRICE},
        {"params": [p for p in parameters if p.ndim == 1]},
    ]
    return torch.optim.Adam(groups, rate, fused=True)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    """Started as in Keras, which both papers used."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _networks(
    problem: TrainingTable, selector_width: int, predictor_width: int, normalised: bool
) -> JointNetworks:
    def network(width: int, outputs: int, is_selector: bool) -> ColumnNetwork:
        embedding = PlainEmbedding(problem.columns)
        layers: list[nn.Module] = []
        for inputs, size in pairwise([len(problem.columns) * embedding.channels, width, width]):
            layers += [_linear(inputs, size), nn.ReLU()]
            layers += [nn.BatchNorm1d(size)] if normalised and not is_selector else []
        return ColumnNetwork(embedding, nn.Sequential(*layers, _linear(width, outputs)))

    width = problem.outcome.width
    return (
        network(selector_width, len(problem.columns), True),
        network(predictor_width, width, False),
        network(predictor_width, width, False),
    )
