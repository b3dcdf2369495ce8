"""The OpenAPI document: FastAPI's, with the request bodies, the errors and live examples added."""

import copy
import csv
import io
from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from invase_service.server.middleware.gateway import PROBES
from invase_service.server.problems import PROBLEM_JSON
from invase_service.server.protocols import schemas
from invase_service.server.protocols.kserve import KServeRequest
from invase_service.server.protocols.open_inference import InferRequest
from invase_service.server.service import Service

_REFERENCE = "#/components/schemas/{model}"
_BODIES: list[type[BaseModel]] = [
    schemas.ExplainRequest,
    schemas.PredictRequest,
    KServeRequest,
    InferRequest,
]


class ProtocolError(schemas.Strict):
    """An error on the KServe and Open Inference routes."""

    error: str
    """The cause, and the remedy."""


@cache
def _skeleton(app: FastAPI) -> dict[str, Any]:
    """The part that never changes, and is slow to make."""
    spec = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    shapes: list[type[BaseModel]] = [*_BODIES, schemas.Problem, ProtocolError]
    _, extra = models_json_schema([(s, "validation") for s in shapes], ref_template=_REFERENCE)
    spec["components"]["schemas"] |= extra["$defs"]
    for unused in ("HTTPValidationError", "ValidationError"):
        spec["components"]["schemas"].pop(unused, None)
    return spec


def document(app: FastAPI, service: Service) -> dict[str, Any]:
    """Made anew each time, since the examples come from a model that is being served."""
    spec = copy.deepcopy(_skeleton(app))
    if service.settings.api_key:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}

    parameters, bodies = _examples(service)
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            operation["responses"].pop("422", None)
            operation["responses"] |= _error_responses(path)
            if service.settings.api_key and path not in PROBES:
                operation["security"] = [{"key": []}]
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "path":
                    parameter["example"] = parameters[parameter["name"]]
            if method == "post":
                content = next(body for ending, body in bodies.items() if path.endswith(ending))
                operation["requestBody"] = {"required": True, "content": content}
    return spec


def _reference(shape: type[BaseModel]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=shape.__name__)}


def _error_responses(path: str) -> dict[str, Any]:
    if path.startswith(("/v1", "/v2")):
        content = {"application/json": {"schema": _reference(ProtocolError)}}
    else:
        content = {PROBLEM_JSON: {"schema": _reference(schemas.Problem)}}
    return {
        "4XX": {"description": "Bad input, no such model, a limit or the key.", "content": content},
        "503": {"description": "At capacity or not ready. See Retry-After.", "content": content},
    }


def _examples(service: Service) -> tuple[dict[str, str], dict[str, Any]]:
    """Path parameters, and bodies by path ending. Behind a key they are generic."""
    models = service.registry.models
    # A light instance, such as a row, is the easier to read and edit.
    by_ease = sorted(models.values(), key=lambda model: model.kind.is_heavy)
    model = models.get(service.settings.default_model or "") or next(iter(by_ease), None)
    name, version, instance = "my-model", "1", {"age": 39, "job": "teacher"}
    if model and not service.settings.api_key:
        name, version, instance = model.name, model.version, model.kind.example
    datatypes = {str: "BYTES", bool: "BOOL"}
    tensors = [
        {"name": key, "shape": [1], "datatype": datatypes.get(type(value), "FP64"), "data": [value]}
        for key, value in instance.items()
    ]
    table = io.StringIO()
    csv.writer(table).writerows([instance, instance.values()])

    def body(shape: type[BaseModel], example: Any) -> dict[str, Any]:
        return {"application/json": {"schema": _reference(shape), "example": example}}

    own = {"model": name, "instances": [instance]}
    return {"name": name, "version": version}, {
        "/explain": body(schemas.ExplainRequest, own),
        "/predict": body(schemas.PredictRequest, own),
        ":explain": body(KServeRequest, {"instances": [instance]}),
        ":predict": body(KServeRequest, {"instances": [instance]}),
        "/infer": body(InferRequest, {"inputs": tensors}),
        "/explain-csv": {"text/csv": {"schema": {"type": "string"}, "example": table.getvalue()}},
    }
