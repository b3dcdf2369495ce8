"""Exports torch networks to ONNX, and checks that the outputs match."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from invase_service.runtime.session import Session
from invase_training.core.modality import Network
from invase_training.nn.onnx_graph import Graph

TOLERANCE = 1e-3
# Rounding can flip a selector's early choice in a rare row, which changes its later choices.
# Every other network must match on every row.
MAX_TIPPED_SHARE = 0.005


class ExportError(RuntimeError):
    """onnxruntime and torch disagree. This is a bug, and not an error in the user's input."""


def export(name: str, network: Network) -> bytes:
    """The result is checked on the network's examples, together and one at a time."""
    module, examples = network.module.eval(), network.examples
    graph = Graph({name: t.shape[1] for name, t in examples.items() if t.ndim == 2})
    content = graph.file(examples, graph.call(module, *examples), network.free_axes)
    check(name, module, content, list(examples.values()))
    return content


def check(name: str, network: nn.Module, content: bytes, inputs: Sequence[Tensor]) -> None:
    session = Session(content)
    with torch.no_grad():
        expected = network(*inputs).numpy()
    arrays = [tensor.contiguous().numpy() for tensor in inputs]
    alone = np.concatenate([session(*(a[row : row + 1] for a in arrays)) for row in range(3)])
    for actual in (session(*arrays), alone):
        close = np.isclose(actual, expected[: len(actual)], rtol=TOLERANCE, atol=TOLERANCE)
        wrong_rows = int((~close.reshape(len(actual), -1).all(1)).sum())
        allowed = MAX_TIPPED_SHARE * len(actual) if name == "selector" else 0
        if wrong_rows > allowed or not np.isfinite(actual).all():
            raise ExportError(f"{name} gives other outputs in onnxruntime than in torch.")
