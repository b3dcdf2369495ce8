"""The published methods: INVASE's joint loop (Yoon et al., 2019) and L2X (Chen et al., 2018)."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from invase_service.bundle.manifest import Abilities
from invase_training.core.graph import Graph
from invase_training.core.progress import track
from invase_training.core.settings import Settings
from invase_training.tables.layers.embedding import PlainEmbedding
from invase_training.tables.layers.gated import ColumnNetwork
from invase_training.tables.methods.parts import Trained
from invase_training.tables.problem import Problem

# The INVASE authors' settings. Their price is for the mean of a row's selection probabilities.
STEPS, BATCH, RATE, SELECTION_PRICE = 10_000, 1000, 1e-4, 0.1
SELECTOR_WIDTH, PREDICTOR_WIDTH = 100, 200
# So many steps would only overfit a small table.
FEWEST_STEPS, STEPS_A_ROW = 2000, 2
# Both papers charge this much for each squared weight.
WEIGHT_PRICE = 1e-3
L2X_STEPS, L2X_BATCH, L2X_RATE, L2X_TEMPERATURE = 2000, 500, 1e-3, 0.1

Networks = tuple[ColumnNetwork, ColumnNetwork, ColumnNetwork]


def train_joint(problem: Problem, settings: Settings) -> Trained:
    """All three networks learn from each batch, the selector by REINFORCE."""
    selector, predictor, baseline = networks = _networks(problem, nn.SELU)
    penalty = settings.penalty or SELECTION_PRICE / len(problem.columns)
    optimizer = _adam(networks, RATE)
    steps = int(problem.effort * min(STEPS, max(FEWEST_STEPS, STEPS_A_ROW * problem.rows)))
    for _ in track(range(steps), "Training all three networks"):
        rows = problem.draw(min(BATCH, problem.rows))
        codes, targets = problem.codes[rows], problem.targets[rows]
        logits = selector(codes)
        mask = torch.bernoulli(logits.detach().sigmoid())
        predictor_loss = problem.outcome.cross_entropy(targets, predictor(codes, mask))
        baseline_loss = problem.outcome.cross_entropy(targets, baseline(codes))
        cost = (predictor_loss - baseline_loss).detach()
        surprise = nn.functional.binary_cross_entropy_with_logits(logits, mask, reduction="none")
        selector_loss = -cost * surprise.sum(1) + penalty * logits.sigmoid().sum(1)
        optimizer.zero_grad()
        torch.autograd.backward((predictor_loss + baseline_loss + selector_loss).mean())
        optimizer.step()
    for network in networks:
        network.freeze()
    served = nn.Sequential(selector, nn.Sigmoid())
    return Trained(served, predictor, baseline, penalty, abilities=Abilities(any_mask=False))


def train_l2x(problem: Problem, settings: Settings) -> Trained:
    """The mask is the greatest of k relaxed one-hot draws, so gradients reach the selector."""
    selector, predictor, baseline = networks = _networks(problem, nn.ReLU)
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
    for network in networks:
        network.freeze()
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


def _adam(networks: Networks, rate: float) -> torch.optim.Adam:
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


def _networks(problem: Problem, activation: type[nn.Module]) -> Networks:
    def network(width: int, outputs: int, is_selector: bool) -> ColumnNetwork:
        embedding = PlainEmbedding(problem.columns)
        layers: list[nn.Module] = []
        for inputs, size in pairwise([len(problem.columns) * embedding.channels, width, width]):
            layers += [_linear(inputs, size), activation()]
            layers += [] if is_selector else [nn.BatchNorm1d(size)]
        return ColumnNetwork(embedding, nn.Sequential(*layers, _linear(width, outputs)))

    width = problem.outcome.width
    return (
        network(SELECTOR_WIDTH, len(problem.columns), True),
        network(PREDICTOR_WIDTH, width, False),
        network(PREDICTOR_WIDTH, width, False),
    )
