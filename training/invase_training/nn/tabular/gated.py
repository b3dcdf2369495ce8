"""The layers of the staged method's networks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from invase_training.nn.onnx_graph import Graph
from invase_training.nn.tabular.embedding import Embedding, Lookup

# The last layer starts this much smaller, so that the first outputs lie near `start`.
OUTPUT_INIT_SCALE = 0.1
CHUNK_ROWS = 8192


class GatedBody(nn.Module):
    """Residual SwiGLU layers, SiLU(a)·b. They learn products of features easily."""

    def __init__(self, inputs: int, width: int, start: Tensor, depth: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.gates = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.values = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last = nn.Linear(width, len(start))
        self.last.weight.data.mul_(OUTPUT_INIT_SCALE)
        self.last.bias.data.copy_(start)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.after_first(self.first(inputs))

    def after_first(self, hidden: Tensor) -> Tensor:
        for gate, value in zip(self.gates, self.values, strict=True):
            hidden = hidden + nn.functional.silu(gate(hidden)) * value(hidden)
        output: Tensor = self.last(hidden)
        return output

    def to_onnx(self, graph: Graph, inputs: str) -> str:
        return graph.call(self.last, self.gates_to_onnx(graph, graph.call(self.first, inputs)))

    def gates_to_onnx(self, graph: Graph, hidden: str) -> str:
        """What lies between the first layer and the last."""
        for gate, value in zip(self.gates, self.values, strict=True):
            opening = graph.call(gate, hidden)
            silu = graph.op("Mul", opening, graph.op("Sigmoid", opening))
            hidden = graph.op("Add", hidden, graph.op("Mul", silu, graph.call(value, hidden)))
        return hidden


class ColumnNetwork(nn.Module):
    """A body over embedded columns. A column whose mask is 0 reaches it as exact zeros."""

    def __init__(self, embedding: Embedding | Lookup, body: GatedBody | nn.Sequential) -> None:
        super().__init__()
        self.embedding = embedding
        self.body = body
        self.used = embedding.used

    def forward(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` covers the used columns."""
        if isinstance(self.embedding, Embedding):
            visible = self.embedding(codes, mask)
        else:
            visible = self.embedding(codes) * (1 if mask is None else mask.unsqueeze(-1))
        output: Tensor = self.body(visible.flatten(-2))
        return output

    @torch.no_grad()
    def outputs(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        """`forward` for any number of rows, when nothing is to be learnt."""
        parts = [slice(at, at + CHUNK_ROWS) for at in range(0, len(codes), CHUNK_ROWS)]
        return torch.cat([self(codes[at], None if mask is None else mask[at]) for at in parts])

    def to_onnx(self, graph: Graph, codes: str, mask: str | None = None) -> str:
        return graph.call(self.body, graph.op("Flatten", graph.call(self.embedding, codes, mask)))

    def split(self) -> tuple[nn.Linear, Callable[[Tensor], Tensor]]:
        """The body's first layer, and the rest of it."""
        if isinstance(self.body, GatedBody):
            return self.body.first, self.body.after_first
        first, *rest = self.body
        assert isinstance(first, nn.Linear)
        return first, nn.Sequential(*rest)

    def freeze(self) -> None:
        """The embedding becomes a plain table, which is quicker and can be exported."""
        if isinstance(self.embedding, Embedding):
            self.embedding = self.embedding.frozen()
        self.eval()


def gated_network(embedding: Embedding, width: int, start: Tensor, depth: int = 2) -> ColumnNetwork:
    """A network whose output begins near `start`."""
    inputs = len(embedding.used) * embedding.channels
    return ColumnNetwork(embedding, GatedBody(inputs, width, start, depth))
