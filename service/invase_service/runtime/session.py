"""Running an ONNX file."""

from typing import Any

import onnxruntime
from numpy.typing import NDArray

from invase_service.arrays import Floats
from invase_service.runtime.cancellation import checkpoint, current_job
from invase_service.runtime.external_data import check_self_contained


class Session:
    """One ONNX network."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        check_self_contained(content)
        options = onnxruntime.SessionOptions()
        # Otherwise it may read the bytes as its own format, which was not checked.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        # Left alone, onnxruntime spins a thread for each of the host's cores, whatever the quota.
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # It would keep a plan for every batch size that it ever saw.
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.inputs, self.outputs = self._session.get_inputs(), self._session.get_outputs()
        self._inputs = [tensor.name for tensor in self.inputs]
        self._outputs = [tensor.name for tensor in self.outputs]
        # The wrapper repeats the checks of the session inside it, at a third of a small run's cost.
        self._run = getattr(self._session, "_sess", self._session).run

    def __call__(self, *inputs: NDArray[Any]) -> Floats:
        output: Floats = self.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))[0]
        return output

    def run(self, outputs: list[str], feed: dict[str, NDArray[Any]]) -> list[Any]:
        if job := current_job.get():
            job.checkpoint()
        try:
            results: list[Any] = self._run(outputs, feed, job and job.run_options)
        except Exception:
            # A run that is terminated fails like any other.
            checkpoint()
            raise
        return results
