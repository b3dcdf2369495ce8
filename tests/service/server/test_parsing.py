import json

import pytest

from invase_service.server.error_responses import HttpError
from invase_service.server.parsing import MAX_DEPTH, parse_body
from invase_service.server.routes.schemas import ExplainRequest


def nested(depth):
    return b'{"instances": ' + b"[" * (depth - 1) + b"1" + b"]" * (depth - 1) + b"}"


def status_of(content):
    with pytest.raises(HttpError) as rejected:
        parse_body(content, ExplainRequest)
    return rejected.value.status_code


def test_the_stated_depth_is_the_parsers_own():
    assert parse_body(nested(MAX_DEPTH), ExplainRequest).instances
    assert status_of(nested(MAX_DEPTH + 1)) == 422


@pytest.mark.parametrize("text", ["", '"', "\\", '\\"'])
def test_only_brackets_outside_strings_are_nesting(text):
    start = json.dumps([text, text + "[" * 300]).encode()[:-1]
    assert status_of(start) == 400
    assert status_of(start + b"," + b"[" * 300) == 422


def test_an_empty_body_is_not_json():
    assert status_of(b"") == 400
