"""The responses of the KServe and Open Inference routes. Their docstrings are the text of /docs."""

from typing import Any

from invase_service.results.explanation import Explanation
from invase_service.results.types import Notice, Prediction
from invase_service.server.routes.schemas import ResponseSchema, Strict


class ProtocolError(Strict):
    """An error on the KServe and Open Inference routes."""

    error: str
    """The cause, and the remedy."""


class ModelNames(ResponseSchema):
    """The models that are being served."""

    models: list[str]
    """Their names."""


class ModelReady(ResponseSchema):
    """A model that can serve requests."""

    name: str
    """Its name."""
    ready: bool
    """Always true: a model that is not ready gets a 404."""


class KServePredictReply(ResponseSchema):
    """One prediction for each instance."""

    predictions: list[Prediction]
    """The full predictions, in the order of the instances."""
    warnings: list[list[Notice]] = []
    """Each instance's warnings. It is left out if there are none."""


class KServeExplainReply(ResponseSchema):
    """One prediction and one explanation for each instance."""

    predictions: list[Prediction]
    """The full predictions, in the order of the instances."""
    explanations: list[Explanation]
    """As from `/explain`."""


class ServerMetadata(ResponseSchema):
    """What this server is."""

    name: str
    """`invase`."""
    version: str
    """The version of the service, not of a model."""
    extensions: list[str]
    """The parts that it adds to the protocol: `binary_tensor_data`."""


class ServerLive(ResponseSchema):
    """The process is responding."""

    live: bool
    """Always true."""


class ServerReady(ResponseSchema):
    """Whether requests can be served."""

    ready: bool
    """Whether a model is loaded and warm."""


class TensorMetadata(ResponseSchema):
    """A tensor that a model takes or gives."""

    name: str
    """For an input, the feature's name."""
    datatype: str
    """BOOL, BYTES, INT64, FP32 or FP64."""
    shape: list[int]
    """The first size is the number of rows, which is -1 in a model's metadata."""


class ModelMetadata(ResponseSchema):
    """A model's tensors."""

    name: str
    """The model's name."""
    versions: list[str]
    """Those that can be asked for, highest first."""
    platform: str
    """`onnx_onnxv1`."""
    inputs: list[TensorMetadata]
    """One for each feature, in the model's order."""
    outputs: list[TensorMetadata]
    """All that can be named in a request's `outputs`."""


class OutputTensor(TensorMetadata):
    """One part of the explanations, for all rows."""

    name: str
    """One of the outputs that the description of `infer` lists."""
    data: list[bool | float | str] = []
    """The values, row after row. It is left out if they are sent as binary."""
    parameters: dict[str, Any] = {}
    """`binary_data_size` says how many bytes of the binary part are this tensor's."""


class InferReply(ResponseSchema):
    """Explanations as tensors."""

    model_name: str
    """The model that served the request."""
    model_version: str
    """Its version."""
    id: str | None = None
    """The request's, if it had one."""
    parameters: dict[str, str] = {}
    """`warnings` holds the codes of any row's warnings, separated by commas."""
    outputs: list[OutputTensor]
    """In the order in which they were asked for."""
