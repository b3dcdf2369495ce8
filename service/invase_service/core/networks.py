"""The one interface behind which tables and pictures differ, and the running of ONNX files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from invase_service.core.batch import Batch

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


@dataclass
class Encoded:
    inputs: NDArray[Any]
    """One entry for each instance."""
    boxes: Callable[[int, int], list[int]] | None = None
    """For pictures: where a feature lies, given an instance's index and the feature's."""


class Networks(Protocol):
    """Predictions are class probabilities, or a standardised mean and spread."""

    input_names: list[str]
    """The keys of an instance."""
    example: dict[str, Any]
    chunk_rows: int
    """How many instances to run at a time, to bound memory."""
    cost: int
    """Roughly the microseconds that one instance takes."""

    def encode(self, batch: Batch) -> Encoded: ...

    def look(self, inputs: NDArray[Any]) -> tuple[Floats, Floats]:
        """Selection probabilities and the full prediction."""

    def masked(self, inputs: NDArray[Any], mask: Mask) -> Floats: ...


class Session:
    """One ONNX network."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        # Left alone, onnxruntime spins a thread for each of the host's cores, whatever the quota.
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # It would keep a plan for every batch size that it ever saw.
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._outputs = [tensor.name for tensor in self._session.get_outputs()]

    def __call__(self, *inputs: NDArray[Any]) -> Floats:
        feed = dict(zip(self._inputs, inputs, strict=True))
        output: Floats = self._session.run(self._outputs, feed)[0]
        return output
