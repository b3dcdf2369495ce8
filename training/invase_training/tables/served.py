"""A table's networks as they are served: over every column, and giving distributions."""

import torch
from torch import Tensor, nn

from invase_training.core.descent import random_masks
from invase_training.core.graph import Graph
from invase_training.core.kind import Network
from invase_training.core.outcomes import Outcome
from invase_training.tables.layers.gated import ColumnNetwork
from invase_training.tables.methods.parts import Trained
from invase_training.tables.problem import Problem

CHECKED_ROWS = 512


def served_networks(trained: Trained, problem: Problem) -> dict[str, Network]:
    codes, used, outcome = problem.codes[:CHECKED_ROWS], trained.baseline.used, problem.outcome
    whole, masked = {"codes": codes}, {"codes": codes, "mask": random_masks(*codes.shape)}
    return {
        "selector": Network(ServedSelector(trained.selector, used, codes.shape[1]), whole),
        "predictor": Network(ServedPredictor(trained.predictor, outcome), masked),
        "baseline": Network(ServedPredictor(trained.baseline, outcome), whole),
    }


class ServedSelector(nn.Module):
    """Gives every column a probability: 0 for those that screening removed."""

    def __init__(self, selector: nn.Module, used: Tensor, columns: int) -> None:
        super().__init__()
        self.selector = selector
        self.places = torch.full((columns,), len(used))
        self.places[used] = torch.arange(len(used))

    def forward(self, codes: Tensor) -> Tensor:
        return nn.functional.pad(self.selector(codes), (0, 1)).index_select(1, self.places)

    def to_onnx(self, graph: Graph, codes: str) -> str:
        padded = graph.op("Pad", graph.call(self.selector, codes), [0, 0, 0, 1])
        return graph.op("Gather", padded, self.places, axis=1)


class ServedPredictor(nn.Module):
    def __init__(self, network: ColumnNetwork, outcome: Outcome) -> None:
        super().__init__()
        self.network, self.outcome = network, outcome

    def forward(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        used_mask = None if mask is None else mask.index_select(1, self.network.used)
        return self.outcome.distribution(self.network(codes, used_mask))

    def to_onnx(self, graph: Graph, codes: str, mask: str | None = None) -> str:
        used_mask = mask and graph.op("Gather", mask, self.network.used, axis=1)
        return self.outcome.distribution_to_onnx(graph, graph.call(self.network, codes, used_mask))
