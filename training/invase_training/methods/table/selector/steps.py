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

# It runs once for each step, so it is smaller than the predictor.
WIDTH, DEPTH = 48, 1
# Probabilities decrease by at least this much a step, so that six decimals preserve their order.
# The minimum probability leaves room for every step to stay above 0.
MIN_DECREASE, MIN_PROBABILITY = 3e-6, 5e-4
# Subtracted from the score of a feature that is already shown.
_MASK_OFFSET = 1e4


class StepSelector(nn.Module):
    def __init__(self, lookup: Lookup, log_gains: Tensor) -> None:
        """`log_gains` [2, used columns] initialises the network's output."""
        super().__init__()
        self.lookup, self.columns = lookup, len(lookup.used)
        self.body = GatedBody(self.columns * lookup.channels, WIDTH, log_gains.flatten(), DEPTH)
        self.penalty = 1.0
        self.precedence = torch.zeros(self.columns)
        """A bonus on the log gain when choosing the next feature, if its joint gain beats the
        penalty. It is zero except for switches: columns that determine which others matter.
        """
        self.redundancy_penalties = torch.zeros(self.columns)
        """Subtracted from the log gain when choosing. Nonzero only for redundant columns."""
        self.commits = False
        """Whether joint gains stay at least as high as they were just after the last switch."""

    def log_gains(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """[rows, 2, columns]: each feature's marginal gain, and its share of a joint gain."""
        output: Tensor = self.body((vectors * mask[..., None]).flatten(1))
        return output.view(len(mask), 2, self.columns)

    @torch.no_grad()
    def forward(self, codes: Tensor, threshold: Tensor | None = None) -> Tensor:
        """The used columns' probabilities. `threshold` [rows, 1] says where each row stops."""
        vectors = self.lookup(codes)
        threshold = torch.full((len(codes), 1), 0.5) if threshold is None else threshold
        mask = torch.zeros(len(codes), self.columns)
        probabilities = torch.zeros_like(mask)
        rows, level = torch.arange(len(codes)), torch.ones(len(codes), 1)
        held = torch.full_like(mask, -_MASK_OFFSET)
        after_switch = torch.ones(len(codes), 1, dtype=torch.bool)
        while len(rows):
            shown = mask[rows]
            marginal, joint = self.log_gains(vectors[rows], shown).unbind(1)
            if self.commits:
                held[rows] = torch.where(after_switch, joint, held[rows])
                joint = joint.maximum(held[rows])
            score = marginal.maximum(joint) - math.log(self.penalty)
            offered = MIN_PROBABILITY + (1 - 2 * MIN_PROBABILITY) * score.sigmoid() - shown
            level = (level - MIN_DECREASE).minimum(offered.amax(1, keepdim=True))
            order = score - self.redundancy_penalties - _MASK_OFFSET * shown
            order += self.precedence * (joint > math.log(self.penalty))
            choice = order.argmax(1, keepdim=True)
            continues = (level > threshold[rows])[:, 0]
            offered = offered.minimum(level).scatter(1, choice, level)
            probabilities[rows] = torch.where(shown > 0, probabilities[rows], offered)
            rows, level, choice = rows[continues], level[continues], choice[continues]
            mask[rows, choice[:, 0]] = 1
            after_switch = self.precedence[choice] > 0
        return probabilities

    def to_onnx(self, graph: Graph, codes: str, threshold: str) -> str:
        """`forward`, computed incrementally.

        A step adds one value's term to the first layer, and a row that has stopped leaves the loop.
        Probabilities are kept as plain sigmoids and rescaled at the end.
        """
        op, span = graph.op, 1 - 2 * MIN_PROBABILITY
        terms = self.lookup.terms_to_onnx(graph, codes, self.body.first)
        stops = op("Reshape", op("Div", op("Sub", threshold, MIN_PROBABILITY), span), [-1])

        def step(
            scores: str,
            levels: str,
            rows: str,
            hidden: str,
            mask_offsets: str,
            level: str,
            *memory: str,
        ) -> list[str]:
            """`scores` and `levels` hold every row, and the others only the active rows."""
            score, choice, remembered = self._choice_to_onnx(graph, hidden, mask_offsets, *memory)
            best = op("Sigmoid", op("ReduceMax", score, [1], keepdims=0))
            level = op("Min", op("Sub", level, MIN_DECREASE / span), best)
            chosen = op("Concat", rows, choice, axis=1)
            hidden = op("Add", hidden, op("GatherND", terms, chosen))
            mask_offsets = op(
                "Add", mask_offsets, op("GatherND", -_MASK_OFFSET * torch.eye(self.columns), choice)
            )
            continues = op("Greater", level, op("GatherND", stops, rows))
            active = op("Squeeze", op("NonZero", continues), [0])
            return [
                op("Cast", op("Size", active), to=TensorProto.BOOL),
                op("ScatterND", scores, rows, score),
                op("ScatterND", levels, chosen, level),
                *(
                    op("Gather", part, active)
                    for part in (rows, hidden, mask_offsets, level, *remembered)
                ),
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
        state = [zeros, unset, rows, for_each_row(self.body.first.bias), zeros, level]
        if self.commits:
            state += [zeros, for_each_row(torch.ones(1))]
        scores, levels, *_ = graph.loop(step, self.columns, *state)
        offered = op("Min", op("Sigmoid", scores), op("ReduceMin", levels, [1]))
        probabilities = op("Where", op("Less", levels, unset), levels, offered)
        return op("Add", op("Mul", probabilities, span), MIN_PROBABILITY)

    def _choice_to_onnx(
        self, graph: Graph, hidden: str, mask_offsets: str, *memory: str
    ) -> tuple[str, str, list[str]]:
        """Each feature's score, the one to show, and the state that `commits` needs."""
        op, last = graph.op, self.body.last
        top = self.body.gates_to_onnx(graph, hidden)
        halves = zip(
            last.weight.chunk(2), (last.bias - math.log(self.penalty)).chunk(2), strict=True
        )
        marginal, joint = (op("Gemm", top, weight, bias, transB=1) for weight, bias in halves)
        if self.commits:
            held, last_precedence = memory
            held = op("Where", op("Greater", last_precedence, 0.0), joint, held)
            joint = op("Max", joint, held)
        order = score = op("Add", op("Max", marginal, joint), mask_offsets)
        if self.redundancy_penalties.any():
            order = op("Sub", order, self.redundancy_penalties)
        if self.precedence.any():
            order = op("Add", order, op("Where", op("Greater", joint, 0.0), self.precedence, 0.0))
        choice = op("ArgMax", order, axis=1)
        return score, choice, [held, op("Gather", self.precedence, choice)] if self.commits else []
