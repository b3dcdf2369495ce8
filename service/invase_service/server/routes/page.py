"""The page at `/`, and the route that explains a CSV file."""

from email.message import Message
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import ValidationError
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from invase_service.engine.json_columns import as_list, with_ids
from invase_service.engine.options import Options
from invase_service.errors import ErrorDetail, InvalidInput, InvaseError
from invase_service.readers.source import ReadOptions
from invase_service.server.error_responses import HttpError, json_response
from invase_service.server.limits import budgets
from invase_service.server.routes import schemas
from invase_service.server.routes.native import Name, model_response
from invase_service.server.routes.uploads import UploadedFile, read_csv
from invase_service.server.service import service_of

STATIC = Path(__file__).parent.parent / "static"
# Inline styles are for the report, which is shown in a frame that inherits this policy.
POLICY = (
    "default-src 'self'; img-src data: blob:; frame-src blob:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'"
)
# A browser must ask whether its copy is current, or an upgrade would mix old scripts with new.
REVALIDATE = {"Cache-Control": "no-cache"}
# `FastPath` passes no query on, so the route reads its own, and they are described here.
QUERY = [
    {"name": name, "in": "query", "description": schema["description"], "schema": schema}
    for name, schema in schemas.ExplainOptions.model_json_schema()["properties"].items()
]
QUERY += [
    {
        "name": "version",
        "in": "query",
        "description": "The default is the promoted one, or else the highest.",
        "schema": {"type": "string"},
    },
    {
        "name": "ids",
        "in": "query",
        "description": "The column that holds each row's id, for its result and the decision log.",
        "schema": {"type": "string"},
    },
    {
        "name": "predictions",
        "in": "query",
        "description": "The column that holds the user model's predictions, or one for each class.",
        "schema": {"type": "array", "items": {"type": "string"}},
    },
]

router = APIRouter()


class Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(REVALIDATE)
        return response


class CsvReply(schemas.ExplainReply):
    """One explanation for each row."""

    notes: list[str]
    """How the file was read, and what in it was skipped."""


@router.get("/", include_in_schema=False)
async def page(request: Request) -> Response:
    """Browsers ask for HTML by name. KServe's v1 client checks liveness here, and does not."""
    vary = {"Vary": "Accept"}
    if "text/html" not in request.headers.get("Accept", "").lower():
        return json_response({"status": "alive"}, headers=vary)
    headers = {"Content-Security-Policy": POLICY, **REVALIDATE, **vary}
    return FileResponse(STATIC / "index.html", headers=headers)


@router.post(
    "/models/{name}/explain-csv",
    response_model=CsvReply,
    tags=["Explaining"],
    openapi_extra={"parameters": QUERY},
)
async def explain_csv(request: Request, name: Name) -> Response:
    """Explain each row of a CSV file, which is the body, read as `invase explain` reads it."""
    service = service_of(request)
    model = await service.model(request, name, None)
    if not model.modality.in_tables:
        raise HttpError(
            422, "This model's instances do not fit in a CSV file. Send them to /explain."
        )
    options = _options(request)
    model.engine.check(options)

    def work() -> Response:
        reading, query, texts = ReadOptions(encoding=_charset(request)), request.query_params, []
        try:
            source = read_csv(request, model, reading)
            file = UploadedFile(service, model, source, options, budgets.NUMBER_BYTES)
            scores, ids = query.getlist("predictions"), query.get("ids")
            for batch, _, part in file.explain(reading, scores, ids):
                texts += with_ids(part.to_texts(options.selection_probabilities), batch.ids)
        except InvaseError as error:
            raise HttpError(422, str(error)) from None
        return model_response(model, explanations=as_list(texts), notes=source.notes)

    return await service.scheduler.in_thread(work)


def _charset(request: Request) -> str | None:
    header = Message()
    header["Content-Type"] = request.headers.get("Content-Type", "")
    return header.get_content_charset()


def _options(request: Request) -> Options:
    try:
        query = dict(request.query_params)
        return schemas.ExplainOptions.model_validate(
            {name: query[name] for name in schemas.ExplainOptions.model_fields if name in query},
            strict=False,
        ).options
    except ValidationError as error:
        raise InvalidInput([ErrorDetail(e["loc"][:1], e["msg"]) for e in error.errors()]) from None
