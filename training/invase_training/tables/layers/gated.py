"""The layers of the staged method's networks."""

from torch import Tensor, nn

from invase_training.tables.layers.embedding import Embedding, Lookup


class GatedBody(nn.Module):
    """Residual layers of SiLU(a)·b. Products of features, which plain layers miss, come easily."""

    def __init__(self, inputs: int, width: int, start: Tensor, depth: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.gates = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.values = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last = nn.Linear(width, len(start))
        self.last.weight.data.mul_(0.1)
        self.last.bias.data.copy_(start)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(inputs)
        for gate, value in zip(self.gates, self.values, strict=True):
            hidden = hidden + nn.functional.silu(gate(hidden)) * value(hidden)
        output: Tensor = self.last(hidden)
        return output


class ColumnNetwork(nn.Module):
    """A body over embedded columns. A column whose mask is 0 reaches it as exact zeros."""

    def __init__(self, embedding: Embedding | Lookup, body: nn.Module) -> None:
        super().__init__()
        self.embedding: nn.Module = embedding
        self.body = body
        self.used = embedding.used

    def forward(self, codes: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` covers the used columns."""
        return self.from_vectors(self.embedding(codes), mask)

    def from_vectors(self, vectors: Tensor, mask: Tensor | None) -> Tensor:
        visible = vectors if mask is None else vectors * mask.unsqueeze(-1)
        output: Tensor = self.body(visible.flatten(-2))
        return output

    def freeze(self) -> None:
        """The embedding becomes a plain table, which is quicker and can be exported."""
        if isinstance(self.embedding, Embedding):
            self.embedding = self.embedding.frozen()
        self.eval()


def gated_network(embedding: Embedding, width: int, start: Tensor, depth: int = 2) -> ColumnNetwork:
    """A network whose output begins near `start`."""
    inputs = len(embedding.used) * embedding.channels
    return ColumnNetwork(embedding, GatedBody(inputs, width, start, depth))
