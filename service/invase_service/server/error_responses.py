"""Errors as responses: RFC 9457 problem details, or the standard protocols' own shape."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import orjson
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from invase_service.errors import ErrorDetail, InvalidInput, printable
from invase_service.server.registry import NotAvailable

PROBLEM_JSON = "application/problem+json"
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    415: {"Accept-Encoding": "gzip"},
    503: {"Retry-After": "1"},
}


class HttpError(HTTPException):
    """A rejected request, with its HTTP status and the details of each invalid field."""

    def __init__(self, status: int, detail: str, details: Sequence[ErrorDetail] = ()) -> None:
        super().__init__(status, detail, _HEADERS.get(status))
        self.details = details


def json_response(
    content: Any,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    media_type: str = "application/json",
) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, headers, media_type)


def route_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path


def render(scope: Scope, error: HTTPException | InvalidInput | NotAvailable) -> Response:
    if isinstance(error, InvalidInput):
        error = HttpError(422, str(error), error.faults)
    elif isinstance(error, NotAvailable):
        error = HttpError(404, str(error))
    status = error.status_code
    if route_path(scope).startswith(("/v1/", "/v2")):
        return json_response(
            {"error": error.detail}, 400 if status == 422 else status, error.headers
        )
    body: dict[str, Any] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": error.detail,
    }
    if isinstance(error, HttpError) and error.details:
        body["errors"] = [
            {"pointer": printable(item.pointer, 300), "detail": item.detail}
            for item in error.details
        ]
    return json_response(body, status, error.headers, PROBLEM_JSON)
