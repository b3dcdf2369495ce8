"""From a request's bytes to its schema, or to an error that says what is wrong."""

import codecs
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from invase_service.errors import ErrorDetail, InvalidInput, printable
from invase_service.server.error_responses import HttpError
from invase_service.server.limits.json_splitter import JsonSplitter

Body = TypeVar("Body", bound=BaseModel)

# pydantic-core's own limit. Its error for passing it has no type of its own.
MAX_DEPTH = 200
# pydantic would describe every unknown key, however many there are.
MAX_KEYS = 50
# A body up to this size is parsed in a few milliseconds.
WHOLE_BYTES = 1 << 20


def parse_body(content: bytes, schema: type[Body]) -> Body:
    """Ignores the content type, because `curl -d` and tritonclient do not declare JSON."""
    try:
        # NaN and Infinity get through here, so that the encoder can point at them.
        fields = _from_json(content.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        status, detail = 400, f"The body is not JSON: {error}."
        if JsonSplitter(content).depth > MAX_DEPTH:
            status, detail = 422, f"The body is nested over {MAX_DEPTH} deep."
        raise HttpError(status, detail, [ErrorDetail((), detail)]) from None
    if not isinstance(fields, dict):
        raise InvalidInput([ErrorDetail((), "the body must be a JSON object")])
    if len(fields) > MAX_KEYS:
        raise InvalidInput([ErrorDetail((), "the body has too many keys; rows go in 'instances'")])
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False, include_context=False)
        details = [ErrorDetail(tuple(e["loc"]), printable(e["msg"], 200)) for e in errors]
        raise InvalidInput(details) from None


def _from_json(content: bytes) -> Any:
    if len(content) > WHOLE_BYTES and (splitter := JsonSplitter(content)).depth < MAX_DEPTH:
        # On invalid JSON, fall through: parsing the whole body gives the error's position.
        with suppress(ValueError):
            return splitter.parse()
    return from_json(content)
