"""Greedy dynamic feature selection: each step, and the stop, sees only the values chosen so far.

From those values a network predicts each hidden feature's information gain: the nats by which
showing it would bring the masked prediction nearer to the full one. A step is taken while some gain
exceeds the penalty, as in INVASE's objective. A step's probability is gain / (gain + penalty),
capped by the previous step's. So any threshold or budget keeps a prefix of the steps.
"""

import math

import torch
from onnx import TensorProto
from torch import Tensor, nn

from invase_training.nn.onnx_graph import Graph
from invase_training.nn.tabular.embedding import Lookup
from invase_training.nn.tabular.gated import GatedBody

# Probabilities decrease by at least this much a step, so that six decimals preserve their order.
# The minimum probability leaves room for every step to stay above 0.
MIN_DECREASE, MIN_PROBABILITY = 3e-6, 5e-4
# Subtracted from the score of a feature that is already shown.
_MASK_OFFSET = 1e4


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
        rows, level = torch.arange(len(codes)), torch.ones(len(codes), 1)
        while len(rows):
            shown = mask[rows]
            score = self.log_gains(vectors.index_select(0, rows), shown) + offsets[rows]
            offered = MIN_PROBABILITY + (1 - 2 * MIN_PROBABILITY) * score.sigmoid() - shown
            level = (level - MIN_DECREASE).minimum(offered.amax(1, keepdim=True))
            order = score + priority[rows] * (score > 0) - _MASK_OFFSET * shown
            choice = order.argmax(1, keepdim=True)
            continues = (level > threshold[rows])[:, 0]
            offered = offered.minimum(level).scatter(1, choice, level)
            probabilities[rows] = torch.where(shown > 0, probabilities[rows], offered)
            rows, level, choice = rows[continues], level[continues], choice[continues]
            mask[rows, choice[:, 0]] = 1
        return probabilities

    def to_onnx(self, graph: Graph, codes: str, threshold: str) -> str:
        """`forward`, computed incrementally.

        A step adds one value's term to the first layer, and a row that has stopped leaves the loop.
        Probabilities are kept as plain sigmoids and rescaled at the end.
        """
        op, span = graph.op, 1 - 2 * MIN_PROBABILITY
        terms = self.lookup.terms_to_onnx(graph, codes, self.body.first)
        stops = op("Reshape", op("Div", op("Sub", threshold, MIN_PROBABILITY), span), [-1])

        last, bias = self.body.last, self.body.last.bias + self.start - math.log(self.penalty)

        def step(
            scores: str, levels: str, rows: str, hidden: str, offsets: str, level: str
        ) -> list[str]:
            """`scores` and `levels` hold every row, and the others only the active rows."""
            score = op(
                "Gemm", self.body.gates_to_onnx(graph, hidden), last.weight, offsets, transB=1
            )
            bonus = op("Mul", graph.floats(op("Greater", score, 0.0)), self.priority)
            choice = op("ArgMax", op("Add", score, bonus), axis=1)
            best = op("Sigmoid", op("ReduceMax", score, [1], keepdims=0))
            level = op("Min", op("Sub", level, MIN_DECREASE / span), best)
            chosen = op("Concat", rows, choice, axis=1)
            hidden = op("Add", hidden, op("GatherND", terms, chosen))
            offsets = op(
                "Add", offsets, op("GatherND", -_MASK_OFFSET * torch.eye(self.columns), choice)
            )
            continues = op("Greater", level, op("GatherND", stops, rows))
            active = op("Squeeze", op("NonZero", continues), [0])
            return [
                op("Cast", op("Size", active), to=TensorProto.BOOL),
                op("ScatterND", scores, rows, score),
                op("ScatterND", levels, chosen, level),
                *(op("Gather", part, active) for part in (rows, hidden, offsets, level)),
            ]

        count = op("Size", stops)
        rows = op("Unsqueeze", op("Range", torch.tensor(0), count, torch.tensor(1)), [1])
        firsts = op("Expand", [0], op("Shape", stops))

        def for_each_row(value: Tensor) -> str:
            return op("Gather", value[None], firsts)

        zeros, unset = (
            for_each_row(torch.full((self.columns,), value)) for value in (0.0, _MASK_OFFSET)
        )
        level = for_each_row(torch.tensor((1 - MIN_PROBABILITY) / span))
        state = [zeros, unset, rows, for_each_row(self.body.first.bias), for_each_row(bias), level]
        scores, levels, *_ = graph.loop(step, self.columns, *state)
        offered = op("Min", op("Sigmoid", scores), op("ReduceMin", levels, [1]))
        probabilities = op("Where", op("Less", levels, unset), levels, offered)
        return op("Add", op("Mul", probabilities, span), MIN_PROBABILITY)
