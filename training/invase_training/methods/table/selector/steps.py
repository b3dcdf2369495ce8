"""Greedy dynamic feature selection: each step, and the stop, sees only the values chosen so far.

From those values a network predicts each hidden feature's information gain: the nats by which
showing it would bring the masked prediction nearer to the full one. A step is taken while some gain
exceeds the penalty, as in INVASE's objective. A step's probability is gain / (gain + penalty),
capped by the previous step's. So any threshold or budget keeps a prefix of the steps.
"""

import math

import torch
from torch import Tensor, nn

from invase_training.methods.table.selector.graph import (
    MASK_OFFSET,
    MIN_DECREASE,
    MIN_PROBABILITY,
    SPAN,
    SelectorGraph,
)
from invase_training.nn.onnx_graph import Graph
from invase_training.nn.tabular.embedding import Lookup
from invase_training.nn.tabular.gated import GatedBody


class StepSelector(nn.Module):
    def __init__(self, lookup: Lookup, log_gains: Tensor, width: int) -> None:
        """`log_gains`, one for each used column, initialises the network's output."""
        super().__init__()
        self.lookup, self.columns, self.start = lookup, len(lookup.used), log_gains
        # `start` is added outside the body, so that weight decay pulls the gains towards it.
        self.body = GatedBody(self.columns * lookup.channels, width, 0 * log_gains, depth=1)
        self.penalty = 1.0
        self.priority = torch.zeros(self.columns)
        """Added to a log gain when choosing among features that are worth their penalty."""

    def log_gains(self, vectors: Tensor, mask: Tensor) -> Tensor:
        output: Tensor = self.body((vectors * mask[..., None]).flatten(1))
        return output + self.start

    def forward(self, codes: Tensor, threshold: Tensor | None = None) -> Tensor:
        """The used columns' probabilities. `threshold` [rows, 1] says where each row stops."""
        threshold = torch.full((len(codes), 1), 0.5) if threshold is None else threshold
        return self.rollout(codes, threshold, self.priority)

    @torch.no_grad()
    def rollout(
        self, codes: Tensor, threshold: Tensor, priority: Tensor, noise: Tensor | float = 0
    ) -> Tensor:
        """`forward` for training, where each row may have its own priority and noise."""
        vectors, shape = self.lookup(codes), (len(codes), self.columns)
        priority, offsets = (
            priority.expand(shape),
            torch.zeros(shape) + noise - math.log(self.penalty),
        )
        mask, probabilities = torch.zeros(shape), torch.zeros(shape)
        rows, level, decrease = torch.arange(len(codes)), torch.ones(len(codes), 1), 0.0
        while len(rows):
            shown = mask[rows]
            score = self.log_gains(vectors.index_select(0, rows), shown) + offsets[rows]
            offered = MIN_PROBABILITY + SPAN * score.sigmoid() - shown
            decrease += SPAN * MIN_DECREASE
            level = (level - SPAN * MIN_DECREASE).minimum(offered.amax(1, keepdim=True) - decrease)
            order = score + priority[rows] * (score > 0) - MASK_OFFSET * shown
            choice = order.argmax(1, keepdim=True)
            # As in the export, the decreases play no part in the stop.
            continues = (level + decrease > threshold[rows])[:, 0]
            offered = offered.minimum(level).scatter(1, choice, level)
            probabilities[rows] = torch.where(shown > 0, probabilities[rows], offered)
            rows, level, choice = rows[continues], level[continues], choice[continues]
            mask[rows, choice[:, 0]] = 1
        return probabilities

    def to_onnx(self, graph: Graph, codes: str, threshold: str) -> str:
        return SelectorGraph(graph, self).probabilities(codes, threshold)
