"""Writing a small network's ONNX graph directly.

torch's exporter takes seconds for each network, which is as long as a small table takes to train.
So a layer that is served says in `to_onnx` what its `forward` does, and the export checks that
the two agree.
"""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

OPSET = 18
Operand = str | Tensor | float | list[int]
"""The name of a value in the graph, or a constant."""

_ACTIVATIONS: dict[type, str] = {nn.ReLU: "Relu", nn.Sigmoid: "Sigmoid"}


class Graph:
    def __init__(self, widths: Mapping[str, int] | None = None) -> None:
        """`widths` has the number of columns of some inputs, so that no operator copies them."""
        self._widths = widths or {}
        self._nodes: list[onnx.NodeProto] = []
        self._values = count()
        self._constants: dict[tuple[str, tuple[int, ...], bytes], onnx.TensorProto] = {}

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Adds one ONNX operator, and gives the name of its result."""
        return self.ops(kind, 1, *operands, **attributes)[0]

    def ops(self, kind: str, results: int, *operands: Operand, **attributes: Any) -> list[str]:
        """`op`, for an operator with several results."""
        names = [f"v{next(self._values)}" for _ in range(results)]
        inputs = [self._name(operand) for operand in operands]
        self._nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def floats(self, value: str) -> str:
        return self.op("Cast", value, to=onnx.TensorProto.FLOAT)

    def column(self, value: str, index: int) -> str:
        """`value[:, index : index + 1]`"""
        return self.op("Gather", value, [index], axis=1)

    def columns(self, value: str, indices: Tensor) -> str:
        """`value[:, indices]`. Gather copies one number at a time, and Slice a row at a time."""
        if not indices.equal(torch.arange(len(indices))):
            return self.op("Gather", value, indices, axis=1)
        if self._widths.get(value) == len(indices):
            return value
        return self.op("Slice", value, [0], [len(indices)], [1])

    def call(self, layer: Any, value: str, *more: str | None) -> str:
        """Adds what `layer` does: one of torch's plain layers, or anything with `to_onnx`."""
        if isinstance(layer, nn.Sequential):
            for inner in layer:
                value = self.call(inner, value)
            return value
        if isinstance(layer, nn.Linear):
            return self.op("Gemm", value, layer.weight, layer.bias, transB=1)
        if isinstance(layer, nn.BatchNorm1d):
            assert layer.running_mean is not None and layer.running_var is not None  # noqa: PT018
            learnt = layer.weight, layer.bias, layer.running_mean, layer.running_var
            return self.op("BatchNormalization", value, *learnt, epsilon=layer.eps)
        if type(layer) in _ACTIVATIONS:
            return self.op(_ACTIVATIONS[type(layer)], value)
        result: str = layer.to_onnx(self, value, *more)
        return result

    def loop(
        self, step: Callable[..., list[str]], most: int, *state: Operand, scans: int = 0
    ) -> list[str]:
        """Repeats `step`, which takes the state and gives whether to go on, then the next state.

        It may give `scans` more values. Each of those is stacked over the steps.
        """
        # The body has its own constants. onnxruntime packs a nested body's weights only then, and
        # with unpacked weights one row is rounded differently from several.
        outer = self._nodes, self._constants
        self._nodes, self._constants = [], {}
        turn, going, *before = (f"v{next(self._values)}" for _ in range(2 + len(state)))
        after = step(*before)
        declare, kinds = helper.make_tensor_value_info, onnx.TensorProto
        takes = [declare(turn, kinds.INT64, []), declare(going, kinds.BOOL, [])]
        takes += map(helper.make_empty_tensor_value_info, before)
        gives = [*map(helper.make_empty_tensor_value_info, after)]
        body = helper.make_graph(self._nodes, "step", takes, gives, [*self._constants.values()])
        self._nodes, self._constants = outer
        limits = torch.tensor(most), torch.tensor(True)
        return self.ops("Loop", len(state) + scans, *limits, *state, body=body)

    def either(self, condition: str, if_so: Callable[[], str], if_not: Callable[[], str]) -> str:
        """Runs only the operators that one of the two functions adds."""
        outer, branches = self._nodes, {}
        for name, add in [("then_branch", if_so), ("else_branch", if_not)]:
            self._nodes = []
            result = helper.make_tensor_value_info(add(), onnx.TensorProto.FLOAT, None)
            branches[name] = helper.make_graph(self._nodes, name, [], [result])
        self._nodes = outer
        return self.op("If", condition, **branches)

    def file(self, inputs: Mapping[str, Tensor], result: str, free_axes: int = 1) -> bytes:
        """The whole model. `inputs` are examples, whose first `free_axes` may have any length."""
        free = ["rows", *[None] * (free_axes - 1)]
        declared = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(t.numpy().dtype),
                [*free, *t.shape[free_axes:]],
            )
            for name, t in inputs.items()
        ]
        output = helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, [*free, None])
        nodes = [*self._nodes, helper.make_node("Identity", [result], ["output"])]
        graph = helper.make_graph(nodes, "invase", declared, [output], [*self._constants.values()])
        opsets = [helper.make_opsetid("", OPSET)]
        # The oldest file version that has this operator set, so that older runtimes open it.
        content: bytes = helper.make_model_gen_version(
            graph, opset_imports=opsets
        ).SerializeToString()
        return content

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor):
            array = operand.detach().numpy()
        else:
            array = np.array(operand, np.int64 if isinstance(operand, list) else np.float32)
        # Weights that are used several times are stored once.
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{next(self._values)}")
        name: str = self._constants[key].name
        return name
