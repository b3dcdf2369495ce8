"""The errors that each route can give: what each status means, and an example of it."""

from typing import Any

import orjson

from invase_service.errors import ErrorDetail, InvalidInput
from invase_service.server.error_responses import HttpError, render
from invase_service.server.middleware.gateway import PROBES
from invase_service.server.settings import Settings

MEANINGS = {
    400: "The body is not JSON, or not the gzip that its header says.",
    401: "The service has a key, and it was left out or is wrong.",
    404: "There is no such model or version, or it does not load.",
    408: "The body did not arrive in time.",
    413: "The request, or its response, exceeds a limit. Split the batch.",
    415: "The body has a `Content-Encoding` other than gzip.",
    422: "A field, an instance or a value is wrong. `errors` points to each.",
    500: "The service failed. Its log has the cause, under the response's `X-Request-ID`.",
    503: "The service is at capacity. Wait as `Retry-After` says, and try again.",
    504: "The work took longer than `--request-timeout`, and was stopped. Split the batch.",
}
_OF_A_FILE = {
    400: (
        "The body is not the gzip that its header says.",
        HttpError(400, "The body is not the gzip that Content-Encoding says."),
    ),
    422: (
        "The file cannot be read, lacks a column or has a wrong value, and `detail` names the line "
        "and the column. Only a wrong option in the query has `errors`.",
        HttpError(422, "On line 2, column 'age': 'old' is not a number."),
    ),
}
_SCHEMAS = "#/components/schemas/"
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}


def error_responses(method: str, path: str, settings: Settings) -> dict[str, Any]:
    if path == "/v2/health/ready":
        response = {"schema": {"$ref": f"{_SCHEMAS}ServerReady"}, "example": {"ready": False}}
        return {
            "400": {"description": "No model is loaded.", "content": {"application/json": response}}
        }
    if path == "/health/ready":
        return {
            "503": _response(path, "No model is loaded.", HttpError(503, "No model is loaded."))
        }
    if path in PROBES:
        return {}
    statuses = [*MEANINGS] if method == "post" else [401, *[404] * ("{name}" in path), 500, 503]
    described: dict[int, tuple[str, HttpError | InvalidInput]] = {
        status: (MEANINGS[status], _example(status, settings)) for status in statuses
    }
    if path.endswith("/report"):
        described[404] = (
            "There is no such model or version, or it has no report.",
            described[404][1],
        )
    if path.endswith("/explain-csv"):
        described |= _OF_A_FILE
    if _is_standard(path) and 422 in described:
        meaning = "The body is malformed, or a field, an instance or a value is wrong."
        described[400] = meaning, described[400][1]
        del described[422]
    return {str(status): _response(path, *about) for status, about in described.items()}


def _is_standard(path: str) -> bool:
    return path.startswith(("/v1", "/v2"))


def _response(path: str, meaning: str, error: HttpError | InvalidInput) -> dict[str, Any]:
    response = render({"path": path}, error)
    schema = {"$ref": _SCHEMAS + ("ProtocolError" if _is_standard(path) else "Problem")}
    content = {response.media_type: {"schema": schema, "example": orjson.loads(response.body)}}
    headers = {"headers": _RETRY_AFTER} if response.status_code == 503 else {}
    return {"description": meaning, **headers, "content": content}


def _example(status: int, settings: Settings) -> HttpError | InvalidInput:
    if status == 422:
        return InvalidInput([ErrorDetail(("instances", 0, "age"), "'old' is not a number")])
    detail = {
        400: "The body is not JSON: EOF while parsing an object at line 1 column 1.",
        401: "Send the service's key as 'Authorization: Bearer <key>'.",
        404: "There is no model 'absent'.",
        408: "The body did not arrive in time.",
        413: f"The body is over the limit of {settings.max_body_bytes:,} bytes. Split the batch.",
        415: "This Content-Encoding is not supported. Send gzip, or none.",
        500: "The service failed. Its log has this X-Request-ID.",
        503: "The service is at capacity. Try again shortly.",
        504: f"The work was stopped after the limit of {settings.request_timeout:g} s. "
        "Split the batch.",
    }[status]
    return HttpError(status, detail, [ErrorDetail((), detail)] * (status == 400))
