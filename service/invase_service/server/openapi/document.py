"""FastAPI's document, with the request bodies, the errors and live examples added."""

import copy
from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from invase_service.server.middleware.gateway import PROBES
from invase_service.server.openapi.examples import Examples
from invase_service.server.openapi.overview import REPORT_LINK, overview, table
from invase_service.server.openapi.statuses import error_responses
from invase_service.server.routes import outputs, schemas
from invase_service.server.routes.kserve import KServeRequest
from invase_service.server.routes.open_inference import HEADER_LENGTH, InferRequest
from invase_service.server.routes.standard_schemas import ProtocolError
from invase_service.server.service import Service

JSON, BINARY = "application/json", "application/octet-stream"
_REFERENCE = "#/components/schemas/{model}"
# By how a route's path ends.
_BODIES: dict[str, type[BaseModel]] = {
    "/explain": schemas.ExplainRequest,
    "/predict": schemas.PredictRequest,
    "/counterfactuals": schemas.CounterfactualsRequest,
    ":explain": KServeRequest,
    ":predict": KServeRequest,
    "/infer": InferRequest,
}
_CSV = "/explain-csv"
_DIGEST = {
    "description": "The SHA-256 that identifies the content of the version that was used, whatever "
    "its name and number. It is the `digest` in `GET /models/{name}` and in the logs.",
    "schema": {"type": "string"},
}


@cache
def _skeleton(app: FastAPI) -> dict[str, Any]:
    """The part that never changes, and is slow to make."""
    spec = get_openapi(title=app.title, version=app.version, routes=app.routes)
    bodies: list[type[BaseModel]] = [*_BODIES.values(), schemas.Problem, ProtocolError]
    _, extra = models_json_schema([(s, "validation") for s in bodies], ref_template=_REFERENCE)
    spec["components"]["schemas"] |= extra["$defs"]
    for unused in ("HTTPValidationError", "ValidationError"):
        spec["components"]["schemas"].pop(unused, None)
    return spec


def document(app: FastAPI, service: Service) -> dict[str, Any]:
    """Rebuilt on each call, since the examples come from a model that is being served."""
    spec, settings, examples = copy.deepcopy(_skeleton(app)), service.settings, Examples(service)
    spec["info"]["description"] = overview(settings)
    if settings.api_key:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            responses = operation["responses"]
            responses.pop("422", None)
            responses["200"]["description"] = "Success."
            if method == "post" or "{name}" in path:
                responses["200"]["headers"] = {"X-Model-Digest": _DIGEST}
            if path.endswith("/report"):
                operation["description"] += f"\n\n{REPORT_LINK}"
            responses |= error_responses(method, path, settings)
            if settings.api_key and path not in PROBES:
                operation["security"] = [{"key": []}]
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "path":
                    parameter["example"] = examples.parameters[parameter["name"]]
            if method == "post":
                _describe_post(path, operation, examples)
    return spec


def _describe_post(path: str, operation: dict[str, Any], examples: Examples) -> None:
    ending = next(ending for ending in [*_BODIES, _CSV] if path.endswith(ending))
    example, success = examples.requests[ending], operation["responses"]["200"]
    if ending == _CSV:
        # Generators of clients know bytes better than they know CSV.
        content = {"text/csv": {"schema": {"type": "string"}, "example": example}}
        content[BINARY] = _bytes("The file as it is stored, which may be compressed.")
    else:
        schema = {"$ref": _REFERENCE.format(model=_BODIES[ending].__name__)}
        content = {JSON: {"schema": schema, "example": example}}
    if ending == "/infer":
        layout = f"The JSON, of {HEADER_LENGTH} bytes, and then each binary tensor in turn."
        content[BINARY] = success["content"][BINARY] = _bytes(layout)
        length = {
            "description": "How many bytes of the body are JSON, if binary tensors follow it.",
            "schema": {"type": "integer", "minimum": 0},
        }
        operation["parameters"].append({"name": HEADER_LENGTH, "in": "header", **length})
        success["headers"][HEADER_LENGTH] = length
        operation["description"] += f"\n\n{table('Output', outputs.MEANINGS.items())}"
    operation["requestBody"] = {"required": True, "content": content}
    if ending in examples.responses:
        success["content"][JSON]["example"] = examples.responses[ending]


def _bytes(description: str) -> dict[str, Any]:
    return {"schema": {"type": "string", "format": "binary", "description": description}}
