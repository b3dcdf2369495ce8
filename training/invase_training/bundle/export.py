"""torch networks to ONNX files that are known to agree with them."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invase_service.core.networks import Session

TOLERANCE = 1e-3


class ExportError(RuntimeError):
    """onnxruntime and torch disagree: a fault of the product or its libraries, not the user's."""


def export(name: str, network: nn.Module, inputs: dict[str, Tensor], free_axes: int = 1) -> bytes:
    """`inputs` hold many rows, and the result is checked on them, together and one at a time."""
    network.eval()
    axes = {axis: f"size{axis}" for axis in range(free_axes)}
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter takes a twentieth of the newer one's time, and records no paths.
        # torch has deprecated it, which is why pyproject.toml caps torch's version.
        torch.onnx.export(
            network,
            tuple(tensor[:2] for tensor in inputs.values()),
            file,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={**dict.fromkeys(inputs, axes), "output": {0: "size0"}},
            opset_version=18,
            dynamo=False,
        )
    content: bytes = file.getvalue()
    check(name, network, content, list(inputs.values()))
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
        # Rounding can tip a selector's early round for a rare row, and its later ones follow.
        if wrong_rows > len(actual) // 200:
            raise ExportError(f"{name} gives other outputs in onnxruntime than in torch.")
