"""A selector that cannot peek: each step, and the stop, sees only the values chosen so far.

From those values a network expects each hidden feature's gain, the nats by which showing it would
bring the masked prediction nearer to the full one. A step is taken while some gain repays the
penalty, which is what INVASE's objective asks. A step's probability is gain / (gain + penalty), and
never more than the step's before. So any threshold, and any budget, keeps the first few steps.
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
        """`forward`, arranged so that a step does little.

        A step adds one value's term to the first layer, and a row that has stopped leaves the
        loop. Until the end, a probability is kept as the sigmoid that it is made from.
        """
        op, span = graph.op, 1 - 2 * LEAST_PROBABILITY
        terms = self.lookup.terms_to_onnx(graph, codes, self.body.first)
        stops = op("Reshape", op("Div", op("Sub", threshold, LEAST_PROBABILITY), span), [-1])

        def step(
            worths: str, levels: str, rows: str, hidden: str, barred: str, level: str, *memory: str
        ) -> list[str]:
            """`worths` and `levels` hold every row, and the others only those that go on."""
            worth, choice, remembered = self._choice_to_onnx(graph, hidden, barred, *memory)
            best = op("Sigmoid", op("ReduceMax", worth, [1], keepdims=0))
            level = op("Min", op("Sub", level, STEP_DOWN / span), best)
            chosen = op("Concat", rows, choice, axis=1)
            hidden = op("Add", hidden, op("GatherND", terms, chosen))
            barred = op("Add", barred, op("GatherND", -_NEVER * torch.eye(self.columns), choice))
            goes_on = op("Greater", level, op("GatherND", stops, rows))
            going = op("Squeeze", op("NonZero", goes_on), [0])
            return [
                op("Cast", op("Size", going), to=TensorProto.BOOL),
                op("ScatterND", worths, rows, worth),
                op("ScatterND", levels, chosen, level),
                *(op("Gather", part, going) for part in (rows, hidden, barred, level, *remembered)),
            ]

        count = op("Size", stops)
        rows = op("Unsqueeze", op("Range", torch.tensor(0), count, torch.tensor(1)), [1])
        firsts = op("Expand", [0], op("Shape", stops))

        def for_each_row(value: Tensor) -> str:
            return op("Gather", value[None], firsts)

        zeros, unset = (for_each_row(torch.full((self.columns,), value)) for value in (0.0, _NEVER))
        level = for_each_row(torch.tensor((1 - LEAST_PROBABILITY) / span))
        state = [zeros, unset, rows, for_each_row(self.body.first.bias), zeros, level]
        if self.commits:
            state += [zeros, for_each_row(torch.ones(1))]
        worths, levels, *_ = graph.loop(step, self.columns, *state)
        offered = op("Min", op("Sigmoid", worths), op("ReduceMin", levels, [1]))
        chances = op("Where", op("Less", levels, unset), levels, offered)
        return op("Add", op("Mul", chances, span), LEAST_PROBABILITY)

    def _choice_to_onnx(
        self, graph: Graph, hidden: str, barred: str, *memory: str
    ) -> tuple[str, str, list[str]]:
        """Each feature's worth, the one to show, and what a selector that commits must remember."""
        op, last = graph.op, self.body.last
        top = self.body.gates_to_onnx(graph, hidden)
        halves = zip(
            last.weight.chunk(2), (last.bias - math.log(self.penalty)).chunk(2), strict=True
        )
        alone, ahead = (op("Gemm", top, weight, bias, transB=1) for weight, bias in halves)
        if self.commits:
            held, last_precedence = memory
            held = op("Where", op("Greater", last_precedence, 0.0), ahead, held)
            ahead = op("Max", ahead, held)
        order = worth = op("Add", op("Max", alone, ahead), barred)
        if self.handicaps.any():
            order = op("Sub", order, self.handicaps)
        if self.precedence.any():
            order = op("Add", order, op("Where", op("Greater", ahead, 0.0), self.precedence, 0.0))
        choice = op("ArgMax", order, axis=1)
        return worth, choice, [held, op("Gather", self.precedence, choice)] if self.commits else []
