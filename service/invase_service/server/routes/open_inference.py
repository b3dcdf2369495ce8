"""The Open Inference Protocol (v2) over REST."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import APIRouter, Path, Request, Response
from pydantic import Field

from invase_service.data.batch import Batch, Values, from_columns, listed
from invase_service.data.ids import Id, read_ids
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.errors import ErrorDetail, InvalidInput, quote
from invase_service.loading import Model
from invase_service.server.error_responses import HttpError, json_response
from invase_service.server.limits.budgets import HELD_WORD_BYTES, extras_size
from invase_service.server.routes import standard_schemas as responses
from invase_service.server.routes.native import Name
from invase_service.server.routes.outputs import REASON_OUTPUTS, output_tensors, output_types
from invase_service.server.routes.schemas import ExplainOptions
from invase_service.server.routes.tensors import InputTensor, Lenient, read_tensors, to_binary
from invase_service.server.service import service_of

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
Version = Annotated[str, Path(description="The model's version.")]
HEADER_LENGTH = "Inference-Header-Content-Length"
PREDICTIONS_TENSOR, IDS_TENSOR = "predictions", "ids"


class InferParameters(ExplainOptions, Lenient):
    """The options of `/explain`, and how to send the outputs."""

    binary_data_output: bool = False
    """Send outputs as binary, unless one says otherwise."""


class WantedOutput(Lenient):
    """An output to send."""

    name: str
    """One of the outputs in the model's metadata."""
    parameters: dict[str, Any] | None = None
    """`binary_data` says whether to send it as binary."""


class InferRequest(Lenient):
    """Tensors to explain."""

    id: str | None = Field(None, max_length=1000)
    """Sent back with the response."""
    parameters: InferParameters | None = None
    """Options."""
    inputs: list[InputTensor] = Field(min_length=1, max_length=5000, fail_fast=True)
    """One tensor for each feature, or one matrix with the features in the model's order.
    A further tensor named `predictions` may hold the user model's predictions, and one named `ids`
    an id for each row, which is returned as the output `id`."""
    outputs: Annotated[list[WantedOutput], Field(max_length=20, fail_fast=True)] | None = None
    """The default is all, but reasons and `contributions` only if `parameters` asks for them."""


@router.get("", response_model=responses.ServerMetadata)
async def v2_server_metadata() -> Response:
    """The server's name, version and extensions."""
    version = metadata.version("invase-service")
    return json_response(
        {"name": "invase", "version": version, "extensions": ["binary_tensor_data"]}
    )


@router.get("/health/live", response_model=responses.ServerLive)
async def v2_live() -> Response:
    """`{"live": true}`"""
    return json_response({"live": True})


@router.get("/health/ready", response_model=responses.ServerReady)
async def v2_ready(request: Request) -> Response:
    """`{"ready": ...}`. The protocol says false with a 4xx status."""
    ready = bool(service_of(request).registry.models)
    return json_response({"ready": ready}, 200 if ready else 400)


@router.post("/models/{name}/infer", response_model=responses.InferReply)
async def v2_infer(request: Request, name: Name) -> Response:
    """Explanations as tensors. The response's `parameters.warnings` lists any warnings' codes."""
    return await _infer(request, name, None)


@router.post("/models/{name}/versions/{version}/infer", response_model=responses.InferReply)
async def v2_infer_version(request: Request, name: Name, version: Version) -> Response:
    """As `infer`, with one version."""
    return await _infer(request, name, version)


@router.get("/models/{name}", response_model=responses.ModelMetadata)
async def v2_model_metadata(request: Request, name: Name) -> Response:
    """The tensors that a model takes and gives."""
    return await _metadata(request, name, None)


@router.get("/models/{name}/versions/{version}", response_model=responses.ModelMetadata)
async def v2_version_metadata(request: Request, name: Name, version: Version) -> Response:
    """The tensors that one version takes and gives."""
    return await _metadata(request, name, version)


@router.get("/models/{name}/ready", response_model=responses.ModelReady)
async def v2_model_ready(request: Request, name: Name) -> Response:
    """`{"name": ..., "ready": true}`, or 404."""
    await service_of(request).model(request, name, None)
    return json_response({"name": name, "ready": True})


@router.get("/models/{name}/versions/{version}/ready", response_model=responses.ModelReady)
async def v2_version_ready(request: Request, name: Name, version: Version) -> Response:
    """`{"name": ..., "ready": true}`, or 404."""
    await service_of(request).model(request, name, version)
    return json_response({"name": name, "ready": True})


async def _metadata(request: Request, name: str, version: str | None) -> Response:
    service = service_of(request)
    model = await service.model(request, name, version)
    kinds = {feature.name: feature.kind for feature in model.manifest.features}
    datatypes = {"number": "FP64", "boolean": "BOOL"}
    inputs = [
        {"name": key, "datatype": datatypes.get(kinds.get(key, ""), "BYTES"), "shape": [-1]}
        for key in model.modality.keys
    ]
    outputs = [
        {"name": key, "datatype": datatype, "shape": [-1, *width]}
        for key, (datatype, width) in output_types(model).items()
    ]
    versions = list(service.registry.versions(name))
    about = {"name": name, "versions": versions, "platform": "onnx_onnxv1"}
    return json_response(about | {"inputs": inputs, "outputs": outputs})


async def _infer(request: Request, name: str, version: str | None) -> Response:
    service, content = service_of(request), request.scope["body"]
    model = await service.model(request, name, version)
    length = request.headers.get(HEADER_LENGTH, str(len(content)))
    if not length.isdecimal() or len(length) > 12 or int(length) > len(content):
        raise HttpError(400, f"{HEADER_LENGTH} must be a number of bytes within the body.")
    body = await service.parse(content[: int(length)], InferRequest)
    options = _options(body)

    def work() -> Response:
        batch = _batch(model, body.inputs, content[int(length) :])
        extras = service.expected_extras(model, batch, options, HELD_WORD_BYTES, is_padded=True)
        explanations = model.engine.explain(batch, options)
        service.check_response(model, len(batch), extras + extras_size(explanations))
        service.record(model, batch, options, explanations)
        return infer_response(model, body, explanations, batch.ids)

    return await service.run(model, max(tensor.shape[0] for tensor in body.inputs), work, options)


def _batch(model: Model, tensors: list[InputTensor], binary: bytes) -> Batch:
    names, values = model.modality.keys, read_tensors(tensors, binary)
    extras: dict[str, int] = {}
    for at, tensor in enumerate(tensors):
        if tensor.name in (PREDICTIONS_TENSOR, IDS_TENSOR) and tensor.name not in names:
            # A matrix of all the features may be named `ids`.
            if tensor.name == IDS_TENSOR and len(tensors) == 1:
                continue
            if tensor.name in extras or len(extras) + 1 == len(tensors):
                detail = f"there may be one tensor named {quote(tensor.name)}, beside the features"
                raise InvalidInput([ErrorDetail(("inputs", at, "name"), detail)])
            extras[tensor.name] = at
    others = {at: tensor for at, tensor in enumerate(tensors) if at not in extras.values()}
    batch = _features(names, others, values)
    if IDS_TENSOR in extras:
        batch = replace(batch, ids=read_ids(values[extras[IDS_TENSOR]], len(batch)))
    if (place := extras.get(PREDICTIONS_TENSOR)) is None:
        return batch
    flat, width = listed(values[place]), math.prod(tensors[place].shape[1:])
    if not 0 < width <= (most := len(model.manifest.target.classes) or 1):
        raise InvalidInput([ErrorDetail(("inputs", place, "shape"), f"must be [n] or [n, {most}]")])
    return replace(batch, supplied=[flat[at : at + width] for at in range(0, len(flat), width)])


def _features(names: list[str], tensors: dict[int, InputTensor], values: list[Values]) -> Batch:
    """`tensors` and `values` are both indexed by position in the request."""
    positions = list(tensors)
    first = tensors[positions[0]]
    is_matrix = len(tensors) == 1 and first.shape[1:] == [len(names)]
    for index, tensor in tensors.items():
        if not is_matrix and (
            tensor.shape[0] != first.shape[0] or tensor.shape[1:] not in ([], [1])
        ):
            detail = f"must be [n] or [n, 1] with one n for all, or one matrix [n, {len(names)}]"
            raise InvalidInput([ErrorDetail(("inputs", index, "shape"), detail)])
    if is_matrix:
        return Batch([values[positions[0]][column :: len(names)] for column in range(len(names))])
    return from_columns([t.name for t in tensors.values()], lambda at: values[positions[at]], names)


def _options(body: InferRequest) -> Options:
    """Naming an output turns on the option that produces it."""
    parameters = body.parameters or InferParameters.model_validate({})
    named = {output.name for output in body.outputs or []}
    requested = {"reasons": named & REASON_OUTPUTS, "contributions": named & {"contributions"}}
    return parameters.model_copy(
        update={key: True for key in requested if requested[key] and not getattr(parameters, key)}
    ).options


def infer_response(
    model: Model,
    body: InferRequest,
    explanations: ExplanationBatch,
    ids: Sequence[Id] | None = None,
) -> Response:
    tensors = output_tensors(model, explanations)
    if ids is not None and all(isinstance(one, int) and one < 2**63 for one in ids):
        tensors["id"] = "INT64", np.array(ids, "<i8")
    elif ids is not None:
        tensors["id"] = "BYTES", np.array(list(map(str, ids)), object)
    if body.parameters and not body.parameters.selection_probabilities and not body.outputs:
        del tensors["selection_probabilities"]
    as_binary = bool(body.parameters and body.parameters.binary_data_output)
    wanted = [(o.name, o.parameters or {}) for o in body.outputs or []] or [
        (key, {}) for key in tensors
    ]
    outputs, binary = [], []
    for index, (key, parameters) in enumerate(wanted):
        if key not in tensors:
            raise InvalidInput(
                [ErrorDetail(("outputs", index), f"there is no output {quote(key)}")]
            )
        datatype, array = tensors[key]
        output: dict[str, Any] = {"name": key, "datatype": datatype, "shape": array.shape}
        if parameters.get("binary_data", as_binary):
            binary.append(to_binary(array))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = array.ravel().tolist() if datatype == "BYTES" else array.ravel()
        outputs.append(output)
    response: dict[str, Any] = {"model_name": model.name, "model_version": model.version}
    response |= {"outputs": outputs} | ({} if body.id is None else {"id": body.id})
    if codes := {warning["code"] for row in explanations.warnings.values() for warning in row}:
        response["parameters"] = {"warnings": ",".join(sorted(codes))}
    if not binary:
        return json_response(response)
    header = orjson.dumps(response, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {HEADER_LENGTH: str(len(header))}
    return Response(b"".join([header, *binary]), 200, headers, "application/octet-stream")
