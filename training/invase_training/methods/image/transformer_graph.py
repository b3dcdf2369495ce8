"""DINOv2's layers as ONNX operators, in floats or in 8-bit integers."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from invase_training.nn.onnx_graph import Graph

# Weights use seven bits. With eight, sums overflow on x86 processors that lack VNNI.
LARGEST_WEIGHT = 63


@dataclass
class TransformerGraph:
    """The operators are in the patterns that onnxruntime fuses."""

    graph: Graph
    quantized: bool

    def encoder(self, layers: nn.ModuleList, norm: nn.LayerNorm, hidden: str) -> str:
        for layer in layers:
            hidden = self._layer(layer, hidden)
        return self._norm(norm, hidden)

    def _layer(self, layer: Any, hidden: str) -> str:
        op, mlp = self.graph.op, layer.mlp
        attended = self._attend(layer.attention, self._norm(layer.norm1, hidden))
        added = self._linear(layer.attention.o_proj, attended, layer.layer_scale1.lambda1)
        hidden = op("Add", hidden, added)
        normed = self._norm(layer.norm2, hidden)
        if hasattr(mlp, "gate_proj"):
            gate, up = self._linear(mlp.gate_proj, normed), self._linear(mlp.up_proj, normed)
            inner, last = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up), mlp.down_proj
        else:
            inner, last = self._gelu(self._linear(mlp.fc1, normed)), mlp.fc2
        return op("Add", hidden, self._linear(last, inner, layer.layer_scale2.lambda1))

    def _attend(self, attention: Any, value: str) -> str:
        op = self.graph.op

        def heads(layer: nn.Linear, order: list[int], scale: float = 1) -> str:
            shape = [0, 0, attention.num_attention_heads, attention.head_dim]
            flat = self._linear(layer, value, torch.tensor([scale]))
            return op("Transpose", op("Reshape", flat, shape), perm=order)

        queries = heads(attention.q_proj, [0, 2, 1, 3], attention.scaling)
        weights = op("Softmax", op("MatMul", queries, heads(attention.k_proj, [0, 2, 3, 1])))
        mixed = op("MatMul", weights, heads(attention.v_proj, [0, 2, 1, 3]))
        return op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def _linear(self, layer: nn.Linear, value: str, scale: Tensor | float = 1.0) -> str:
        """`scale` multiplies the outputs."""
        op, weights = self.graph.op, layer.weight.T * scale
        if self.quantized:
            steps = weights.abs().amax(0).clamp_min(1e-12) / LARGEST_WEIGHT
            rounded, step, zero = self.graph.ops("DynamicQuantizeLinear", 3, value)
            sums = op("MatMulInteger", rounded, (weights / steps).round().to(torch.int8), zero)
            product = op("Mul", self.graph.floats(sums), op("Mul", step, steps))
        else:
            product = op("MatMul", value, weights)
        return product if layer.bias is None else op("Add", product, layer.bias * scale)

    def _norm(self, norm: nn.LayerNorm, value: str) -> str:
        return self.graph.op("LayerNormalization", value, norm.weight, norm.bias, epsilon=norm.eps)

    def _gelu(self, value: str) -> str:
        op = self.graph.op
        doubled = op("Mul", value, op("Add", op("Erf", op("Div", value, math.sqrt(2))), 1.0))
        return op("Mul", doubled, 0.5)
