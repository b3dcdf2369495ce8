"""KServe's v1 protocol."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from invase_service.data.batch import Batch
from invase_service.engine.json_columns import as_list
from invase_service.errors import ErrorDetail, InvalidInput
from invase_service.loading import Model
from invase_service.server.error_responses import json_response
from invase_service.server.routes import standard_schemas as responses
from invase_service.server.routes.native import Name
from invase_service.server.routes.schemas import ExplainOptions, WithIds, WithPredictions
from invase_service.server.service import service_of

router = APIRouter(prefix="/v1/models", tags=["KServe v1"])


class KServeRequest(WithIds, WithPredictions, ExplainOptions):
    """Instances for KServe's v1 protocol. The options apply to `:explain`."""

    model_config = ConfigDict(extra="ignore")

    instances: list[Any] = Field(min_length=1)
    """Objects as for `/explain`, or arrays of values in the model's order.
    An image may also be `{"b64": ...}`, as the value of `image` or as the whole instance."""


@router.get("", response_model=responses.ModelNames)
async def v1_list_models(request: Request) -> Response:
    """`{"models": [name, ...]}`"""
    return json_response({"models": list(service_of(request).registry.models)})


@router.post("/{name}:predict", response_model=responses.KServePredictReply)
async def v1_predict(request: Request, name: Name) -> Response:
    """`{"predictions": [...]}`: the full predictions, with `"warnings"` if any row has one."""
    service = service_of(request)
    model = await service.model(request, name, None)
    body = await service.parse(request.scope["body"], KServeRequest)

    def work() -> Response:
        predictions, warnings = service.predict(model, _batch(model, body), None)
        row_warnings = {"warnings": warnings} if any(warnings) else {}
        return json_response({"predictions": as_list(predictions), **row_warnings})

    return await service.run(model, len(body.instances), work)


@router.post("/{name}:explain", response_model=responses.KServeExplainReply)
async def v1_explain(request: Request, name: Name) -> Response:
    """`{"predictions": [...], "explanations": [...]}`, the latter as from `/explain`."""
    service = service_of(request)
    model = await service.model(request, name, None)
    body = await service.parse(request.scope["body"], KServeRequest)

    def work() -> Response:
        batch = _batch(model, body, body.predictions)
        results, predictions = map(as_list, service.explain_json(model, batch, body.options, True))
        return json_response({"predictions": predictions, "explanations": results})

    return await service.run(model, len(body.instances), work, body.options)


@router.get("/{name}", response_model=responses.ModelReady)
async def v1_model_ready(request: Request, name: Name) -> Response:
    """`{"name": ..., "ready": true}`, or 404."""
    model = await service_of(request).model(request, name, None)
    return json_response({"name": model.name, "ready": True})


def _batch(model: Model, body: KServeRequest, supplied: list[Any] | None = None) -> Batch:
    names = model.modality.keys
    for index, row in enumerate(body.instances):
        if isinstance(row, list) and len(row) != len(names):
            detail = f"has {len(row)} values, and the model takes {len(names)}"
            raise InvalidInput([ErrorDetail(("instances", index), detail)])
    rows = [dict(zip(names, r, strict=True)) if isinstance(r, list) else r for r in body.instances]
    if not model.modality.in_tables:
        rows = [_unwrapped(row, names[0]) for row in rows]
    return model.engine.batch(rows, supplied, body.ids)


def _unwrapped(row: Any, key: str) -> Any:
    """The protocol writes a file as {"b64": ...}, and lets a model's only input go unnamed."""
    named = row if isinstance(row, dict) and row.keys() != {"b64"} else {key: row}
    value = named.get(key)
    is_wrapped = isinstance(value, dict) and value.keys() == {"b64"}
    return named | {key: named[key]["b64"]} if is_wrapped else named
