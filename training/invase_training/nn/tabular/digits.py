"""Unpacking a date's or a text's mixed-radix code into one column for each digit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invase_training.nn.onnx_graph import Graph


class Digits:
    """Codes [rows, columns] to digits: every column's first, and then all the further ones."""

    def __init__(self, sizes: Sequence[Sequence[int]]) -> None:
        """For each column, how many values each of its digits can take."""
        indices = [(column, 0) for column in range(len(sizes))]
        indices += [(column, at) for column, own in enumerate(sizes) for at in range(1, len(own))]
        self.columns, self.are_packed = len(sizes), len(indices) > len(sizes)
        self.owners = torch.tensor([column for column, _ in indices])
        self.sizes = torch.tensor([sizes[column][at] for column, at in indices])
        self._strides = torch.stack([torch.tensor([1, *sizes[c][:at]]).prod() for c, at in indices])

    def __call__(self, codes: Tensor) -> Tensor:
        if not self.are_packed:
            return codes
        return codes.index_select(1, self.owners) // self._strides % self.sizes

    def joined(self, vectors: Tensor) -> Tensor:
        """From a vector for each digit to one for each column, which is their sum."""
        if not self.are_packed:
            return vectors
        first, extra = vectors.tensor_split([self.columns], 1)
        return first.index_add(1, self.owners[self.columns :], extra)

    def to_onnx(self, graph: Graph, codes: str) -> str:
        if not self.are_packed:
            return codes
        repeated = graph.op("Gather", codes, self.owners, axis=1)
        return graph.op("Mod", graph.op("Div", repeated, self._strides), self.sizes)

    def joined_to_onnx(self, graph: Graph, vectors: str) -> str:
        if not self.are_packed:
            return vectors
        belongs = torch.arange(self.columns)[:, None] == self.owners
        return graph.op("MatMul", belongs.float(), vectors)
