"""From a request's bytes to its schema, or to an error that says what is wrong."""

import codecs
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from invase_service.errors import Fault, InvalidInput, printable
from invase_service.server.problems import Refusal

Body = TypeVar("Body", bound=BaseModel)

# pydantic-core's own limit. Its error for passing it has no type of its own.
MAX_DEPTH = 200
# pydantic would describe every stray key, however many there are.
MAX_KEYS = 50


def parse_body(content: bytes, shape: type[Body]) -> Body:
    """Whatever the content type says, since `curl -d` and tritonclient do not say JSON."""
    try:
        # NaN and Infinity get through here, so that the encoder can point at them.
        fields = from_json(content.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        status, detail = 400, f"The body is not JSON: {error}."
        if _depth(content) > MAX_DEPTH:
            status, detail = 422, f"The body is nested over {MAX_DEPTH} deep."
        raise Refusal(status, detail, [Fault((), detail)]) from None
    if not isinstance(fields, dict):
        raise InvalidInput([Fault((), "the body must be a JSON object")])
    if len(fields) > MAX_KEYS:
        raise InvalidInput([Fault((), "the body has too many keys; rows go in 'instances'")])
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False, include_context=False)
        faults = [Fault(tuple(p["loc"]), printable(p["msg"], 200)) for p in problems]
        raise InvalidInput(faults) from None


def _depth(content: bytes) -> int:
    """The most brackets that are open at once, apart from those in strings."""
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    chars = np.frombuffer(unescaped, "S1")
    in_string = np.logical_xor.accumulate(chars == b'"')
    opens, closes = (chars == b"[") | (chars == b"{"), (chars == b"]") | (chars == b"}")
    steps = (opens.astype(np.int8) - closes)[(opens | closes) & ~in_string]
    return int(steps.cumsum(dtype=np.int32).max(initial=0))
