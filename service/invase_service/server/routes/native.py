"""The service's own routes.

The POST routes parse their own bodies and serialise their own responses, which is several times
quicker than leaving it to FastAPI. `server/openapi/` describes their bodies.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from invase_service.bundle import folder as bundles
from invase_service.bundle.report import named_report
from invase_service.data.ids import read_ids
from invase_service.data.tables import FRAME_HEADER, Table, table_of_rows
from invase_service.engine.json_columns import as_list, with_ids
from invase_service.errors import BundleError, ErrorDetail, InvalidInput, quote
from invase_service.loading import Model
from invase_service.runtime.cancellation import reserve_memory
from invase_service.server.error_responses import HttpError, json_response
from invase_service.server.limits import budgets
from invase_service.server.routes import schemas
from invase_service.server.routes.model_schemas import ModelDetails, ModelList, public_schema
from invase_service.server.scheduler import INLINE_MICROSECONDS
from invase_service.server.service import service_of

router = APIRouter()
Name = Annotated[str, Path(description="The model's name.")]
Version = Annotated[
    str | None, Query(description="The default is the promoted one, or else the highest.")
]
# Roughly the working memory of a search for counterfactuals.
SEARCH_BYTES = 4 << 20
REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@router.post("/explain", response_model=schemas.ExplainReply, tags=["Explaining"])
async def explain(request: Request) -> Response:
    """For each instance: the few features that decide it, and the prediction from those alone."""
    service = service_of(request)
    body = await service.parse(request.scope["body"], schemas.ExplainRequest)
    model = await service.model(request, body.model, body.version)
    rows, options, supplied = body.instances, body.options, body.predictions
    ids, is_frame = read_ids(body.ids, len(rows)), FRAME_HEADER in request.headers
    if not is_frame and service.microseconds(model, len(rows), options) <= INLINE_MICROSECONDS:
        service.check_count(model, len(rows))
        if texts := await service.batcher.explain(model, rows, options, supplied):
            return model_response(model, explanations=as_list(with_ids(texts, ids)))

    def work() -> Response:
        batch = model.engine.batch(_instances(request, rows), supplied, ids)
        texts, _ = service.explain_json(model, batch, options)
        return model_response(model, explanations=as_list(texts))

    return await service.run(model, len(rows), work, options)


@router.post("/predict", response_model=schemas.PredictReply, tags=["Explaining"])
async def predict(request: Request) -> Response:
    """The full prediction or, with `keep`, the masked one: a way to check an explanation."""
    service = service_of(request)
    body = await service.parse(request.scope["body"], schemas.PredictRequest)
    model = await service.model(request, body.model, body.version)

    def work() -> Response:
        batch = model.engine.batch(_instances(request, body.instances), ids=body.ids)
        predictions, warnings = service.predict(model, batch, body.keep)
        return model_response(model, predictions=as_list(predictions), warnings=warnings)

    return await service.run(model, len(body.instances), work)


@router.post(
    "/counterfactuals", response_model=schemas.CounterfactualsResponse, tags=["Explaining"]
)
async def counterfactuals(request: Request) -> Response:
    """For each instance: the smallest changes that reach a goal, verified on the full model."""
    service = service_of(request)
    body = await service.parse(request.scope["body"], schemas.CounterfactualsRequest)
    model = await service.model(request, body.model, body.version)
    rows = len(body.instances)
    service.check_count(model, rows)
    service.check_response(
        model, rows, budgets.options_size(model.manifest, rows * body.count, body.max_changes)
    )

    def work() -> Response:
        options: dict[str, Any] = {"goal": body.goal, "constraints": body.constraints}
        options |= {"max_changes": body.max_changes, "count": body.count}
        batch = model.engine.batch(_instances(request, body.instances), ids=body.ids)
        reserve_memory(SEARCH_BYTES)
        return model_response(model, counterfactuals=service.counterfactuals(model, batch, options))

    return await service.scheduler.in_thread(work, is_batch=rows > 1)


@router.get("/models", response_model=public_schema(ModelList), tags=["Models"])
async def list_models(request: Request) -> dict[str, Any]:
    """The models that are being served."""
    service = service_of(request)
    entries = [_model_fields(model) for model in service.registry.models.values()]
    return {"models": entries, "default_model": service.settings.default_model}


@router.get("/models/{name}", response_model=public_schema(ModelDetails), tags=["Models"])
async def describe_model(request: Request, name: Name, version: Version = None) -> dict[str, Any]:
    """A model's features, audit and versions, and an instance to try."""
    service = service_of(request)
    model = await service.model(request, name, version)
    digests = await service.scheduler.in_thread(lambda: service.registry.digests(name))
    versions = [{"version": version, "digest": digest} for version, digest in digests.items()]
    extra = {"versions": versions, "example": model.modality.example}
    abilities = {
        "has_reasons": model.manifest.abilities.reasons,
        "shap": model.manifest.abilities.shap,
        "attribution": model.manifest.attribution,
    }
    return _model_fields(model) | extra | abilities


@router.get("/models/{name}/report", response_class=HTMLResponse, tags=["Models"])
async def model_report(request: Request, name: Name, version: Version = None) -> Response:
    """The audit as a page, for whoever signs the model off."""
    service = service_of(request)
    model = await service.model(request, name, version)
    manifest, which = model.manifest, f"Version {model.version} of {quote(name)}"
    if bundles.REPORT not in manifest.files:
        raise HttpError(404, f"{which} was written without a report. Train it again to get one.")
    try:
        page = await service.scheduler.in_thread(
            lambda: named_report(model.folder, manifest, model.name, model.version, model.digest)
        )
    except BundleError:
        raise HttpError(404, f"{which} has lost its report since it was loaded.") from None
    return HTMLResponse(page, headers={"Content-Security-Policy": REPORT_POLICY})


@router.get("/health/live", tags=["Operations"])
async def live() -> schemas.Health:
    """Whether the process responds."""
    return schemas.Health(status="ok")


@router.get("/health/ready", tags=["Operations"])
async def ready(request: Request) -> schemas.Health:
    """Whether a model is loaded and warm. If none is, 503."""
    if not service_of(request).registry.models:
        raise HttpError(503, "No model is loaded.")
    return schemas.Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse, tags=["Operations"])
async def metrics(request: Request) -> Response:
    """Prometheus metrics, summed over all workers."""
    monitor = service_of(request).monitor
    monitor.flush()
    return Response(monitor.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def model_response(model: Model, **fields: Any) -> Response:
    return json_response({"model": model.name, "version": model.version, **fields})


def _instances(request: Request, rows: list[Any]) -> Table | list[Any]:
    """A dataframe writes missing values as NaN or NA, so its rows are read more leniently."""
    if FRAME_HEADER not in request.headers:
        return rows
    keys = rows[0].keys() if isinstance(rows[0], dict) else None
    if not all(isinstance(row, dict) and row.keys() == keys for row in rows):
        raise InvalidInput(
            [ErrorDetail(("instances",), "a frame's rows must all have the same keys")]
        )
    return table_of_rows(rows)


def _model_fields(model: Model) -> dict[str, Any]:
    """A superset of the response: each schema takes only the fields that it declares."""
    identity = {"name": model.name, "version": model.version, "input": model.manifest.input.kind}
    return dict(model.manifest) | identity
