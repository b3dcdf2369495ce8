"""A selector that cannot peek: each step, and the stop, sees only the values chosen so far.

From those values a network expects each hidden feature's gain, the nats by which showing it would
bring the masked prediction nearer to the full one. A step is taken while some gain repays the
penalty, which is what INVASE's objective asks. A step's probability is gain / (gain + penalty), and
never more than the step's before. So any threshold, and any budget, keeps the first few steps.
"""

import math

import torch
from torch import Tensor, nn

from invase_training.core.graph import Graph
from invase_training.tables.layers.embedding import Lookup
from invase_training.tables.layers.gated import GatedBody

# It runs once for each step, so it is smaller than the predictor.
WIDTH, DEPTH = 48, 1
# Each step is at least this much less probable than the last, so that their order can be read from
# probabilities of six decimals. The least probability leaves room for every step to stay over 0.
STEP_DOWN, LEAST_PROBABILITY = 3e-6, 5e-4
# Puts a feature that is already shown behind any other.
_NEVER = 1e4


class StepSelector(nn.Module):
    def __init__(self, lookup: Lookup, log_gains: Tensor) -> None:
        """`log_gains` [2, used columns] is where the network's expectations start."""
        super().__init__()
        self.lookup, self.columns = lookup, len(lookup.used)
        self.body = GatedBody(self.columns * lookup.channels, WIDTH, log_gains.flatten(), DEPTH)
        self.penalty = 1.0
        self.precedence = torch.zeros(self.columns)
        """Added to the log gain of a feature that the whole answer needs, to choose the next.
        It is zero but for switches: columns that tell which of the others matter."""
        self.handicaps = torch.zeros(self.columns)
        """Taken from the log gain to choose the next. It is zero but for the lesser of twins."""
        self.commits = False
        """Whether a feature that was worth showing when the last switch was seen stays so."""

    def log_gains(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """[rows, 2, columns]: each feature's gain now, and its share of a gain with others."""
        output: Tensor = self.body((vectors * mask[..., None]).flatten(1))
        return output.view(len(mask), 2, self.columns)

    @torch.no_grad()
    def forward(self, codes: Tensor, threshold: Tensor | None = None) -> Tensor:
        """The used columns' probabilities. `threshold` [rows, 1] says where each row stops."""
        vectors = self.lookup(codes)
        threshold = torch.full((len(codes), 1), 0.5) if threshold is None else threshold
        mask = torch.zeros(len(codes), self.columns)
        chances = torch.zeros_like(mask)
        rows, level = torch.arange(len(codes)), torch.ones(len(codes), 1)
        held = torch.full_like(mask, -_NEVER)
        after_switch = torch.ones(len(codes), 1, dtype=torch.bool)
        while len(rows):
            shown = mask[rows]
            alone, ahead = self.log_gains(vectors[rows], shown).unbind(1)
            if self.commits:
                held[rows] = torch.where(after_switch, ahead, held[rows])
                ahead = ahead.maximum(held[rows])
            worth = alone.maximum(ahead) - math.log(self.penalty)
            offered = LEAST_PROBABILITY + (1 - 2 * LEAST_PROBABILITY) * worth.sigmoid() - shown
            level = (level - STEP_DOWN).minimum(offered.amax(1, keepdim=True))
            order = worth - self.handicaps - _NEVER * shown
            order += self.precedence * (ahead > math.log(self.penalty))
            choice = order.argmax(1, keepdim=True)
            goes_on = (level > threshold[rows])[:, 0]
            offered = offered.minimum(level).scatter(1, choice, level)
            chances[rows] = torch.where(shown > 0, chances[rows], offered)
            rows, level, choice = rows[goes_on], level[goes_on], choice[goes_on]
            mask[rows, choice[:, 0]] = 1
            after_switch = self.precedence[choice] > 0
        return chances

    def to_onnx(self, graph: Graph, codes: str, threshold: str) -> str:
        """All rows take steps until the last has stopped, but a stopped row stays as it is."""
        op, vectors = graph.op, graph.call(self.lookup, codes)

        def step(chances: str, shown: str, level: str, held: str, after_switch: str) -> list[str]:
            seen = op("Flatten", op("Mul", vectors, op("Unsqueeze", shown, [2])))
            alone, ahead = graph.ops("Split", 2, graph.call(self.body, seen), axis=1, num_outputs=2)
            if self.commits:
                held = op("Where", op("Greater", after_switch, 0.0), ahead, held)
                ahead = op("Max", ahead, held)
            worth = op("Sub", op("Max", alone, ahead), math.log(self.penalty))
            offered = op("Mul", op("Sigmoid", worth), 1 - 2 * LEAST_PROBABILITY)
            offered = op("Sub", op("Add", offered, LEAST_PROBABILITY), shown)
            now = op("Min", op("Sub", level, STEP_DOWN), op("ReduceMax", offered, [1]))
            order = op("Sub", op("Sub", worth, self.handicaps), op("Mul", shown, _NEVER))
            if self.precedence.any():
                repays = op("Greater", ahead, math.log(self.penalty))
                order = op("Add", order, op("Where", repays, self.precedence, 0.0))
            choice, goes_on = op("Hardmax", order), op("Greater", now, threshold)
            taken = op("Mul", choice, graph.floats(goes_on))
            if self.commits:
                after_switch = op("MatMul", taken, self.precedence[:, None])
            offered = op("Min", op("Add", offered, choice), now)
            return [
                op("Greater", op("ReduceMax", taken, keepdims=0), 0.0),
                op("Add", op("Mul", chances, shown), op("Mul", offered, op("Sub", 1.0, shown))),
                op("Add", shown, taken),
                op("Where", goes_on, now, level),
                held,
                after_switch,
            ]

        ones = op("Add", op("Mul", threshold, 0.0), 1.0)
        zeros = op("Mul", ones, torch.zeros(self.columns))
        return graph.loop(step, zeros, zeros, ones, zeros, ones)[0]
