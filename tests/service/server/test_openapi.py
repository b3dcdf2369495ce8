import importlib
import io
import json
import os
import re
import sys

import pandas as pd
import pytest

from invase_service.loading import load_model
from invase_service.server.openapi.overview import overview
from invase_service.server.routes.outputs import output_types
from invase_service.server.settings import Settings
from tests.support import BIN, FIXTURES, PENGUIN, ROOT, run

GENERATOR = BIN.parent / "generator/bin/openapi-python-client"


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json").json()


def example(described):
    return next(iter(described["content"].values()))["example"]


def test_each_example_response_is_what_its_example_request_gets(server, document):
    posts = {path: item["post"] for path, item in document["paths"].items() if "post" in item}
    assert len(posts) == 8
    for path, operation in posts.items():
        request = example(operation["requestBody"])
        content = request if isinstance(request, str) else json.dumps(request)
        response = server.post(path.format(name="penguins", version=1), content=content)
        assert response.json() == example(operation["responses"]["200"]), path


@pytest.mark.parametrize("path", ["/explain", "/v1/models/{name}:explain"])
def test_errors_are_described_one_by_one_as_they_are_sent(server, document, path):
    responses, body = document["paths"][path]["post"]["responses"], {"instances": [PENGUIN]}
    url = path.format(name="penguins")
    received = [
        server.post(url, content="{"),
        server.post(url, json=body, headers={"Content-Encoding": "br"}),
        server.post(path.format(name="absent"), json=body | {"model": "absent"}),
        server.post(url, content=b" " * (Settings().max_body_bytes + 1)),
    ]
    for response in received:
        described = responses[str(response.status_code)]
        assert response.json() == example(described)
        assert list(described["content"]) == [response.headers["Content-Type"]]
    assert str(server.post(url, json={"instances": [{}]}).status_code) in responses
    assert all(status.isdecimal() for status in responses)


def test_a_files_errors_are_described_as_they_are_sent(server, document):
    responses = document["paths"]["/models/{name}/explain-csv"]["post"]["responses"]
    url, table = "/models/penguins/explain-csv", pd.DataFrame([PENGUIN | {"body_mass_g": "old"}])
    packed = server.post(url, content="a,b", headers={"Content-Encoding": "gzip"})
    assert packed.json() == example(responses["400"])
    wrong = server.post(url, content=table.to_csv(index=False)).text.replace("body_mass_g", "age")
    assert json.loads(wrong) == example(responses["422"])


def test_every_output_tensor_of_every_kind_of_model_is_explained(document):
    description = document["paths"]["/v2/models/{name}/infer"]["post"]["description"]
    for folder in FIXTURES.glob("format-3/*"):
        names = output_types(load_model(folder)[1])
        assert [name for name in names if f"| `{name}` |" not in description] == []


def test_the_digest_header_is_described_where_it_is_sent(server, document):
    for path, operations in document["paths"].items():
        if operation := operations.get("get"):
            sent = server.get(path.format(name="penguins", version=1)).headers
            described = operation["responses"]["200"].get("headers", {})
            assert ("X-Model-Digest" in sent) == ("X-Model-Digest" in described), path


def test_the_overview_has_the_limits_in_force_and_every_code_in_the_manual():
    text = overview(Settings(max_instances=1234))
    assert "**1,234**" in text
    pages = "".join(
        page.read_text() for page in (ROOT / "docs").rglob("*.md") if page.stem != "auditing"
    )
    tables = re.findall(r"^\| (?:Warning|Finding) \|.*?\n\n", pages, re.DOTALL | re.MULTILINE)
    codes = set(re.findall(r"^\| `(\w+)`", "".join(tables), re.MULTILINE))
    assert {"unknown_key", "giveaway", "large_rest"} <= codes
    assert [code for code in codes if f"| `{code}` |" not in text] == []
    assert "Authorize" not in text
    assert "Authorize" in overview(Settings(api_key="s3cret"))


@pytest.mark.skipif(not GENERATOR.exists() and "CI" not in os.environ, reason="run `make test`")
def test_a_generated_client_calls_every_route(server, document, demo, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = ["--path", tmp_path / "openapi.json", "--config", tmp_path / "config.json"]
    made = run(
        GENERATOR, "generate", *options, "--meta", "none", "--output-path", tmp_path / "made"
    )
    assert made.returncode == 0, made.stdout + made.stderr
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    package = importlib.import_module("made")
    models, types = importlib.import_module("made.models"), importlib.import_module("made.types")
    client = package.Client(server.url, raise_on_unexpected_status=True)

    def route(name):
        [file] = tmp_path.glob(f"made/api/*/{name}.py")
        return importlib.import_module(f"made.api.{file.parent.name}.{name}")

    table = pd.DataFrame([PENGUIN]).to_csv(index=False).encode()
    results = {}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            parameters = operation.get("parameters", [])
            arguments = {p["name"]: p["example"] for p in parameters if p["in"] == "path"}
            content = operation.get("requestBody", {}).get("content", {})
            if body := content.get("application/json"):
                shape = getattr(models, body["schema"]["$ref"].rpartition("/")[2])
                arguments["body"] = shape.from_dict(body["example"])
            elif content:
                arguments |= {"body": types.File(io.BytesIO(table)), "reasons": True}
            response = route(operation["operationId"]).sync_detailed(client=client, **arguments)
            assert response.status_code == 200, path
            # Whatever the document does not describe would be left among the additional properties.
            assert response.parsed is not None, path
            assert not getattr(response.parsed, "additional_properties", None), path
            results[operation["operationId"]] = response.parsed

    [expected], [got] = demo.explain(PENGUIN, reasons=True), results["explain_csv"].explanations
    assert [item.text for item in got.reasons.items] == [i.text for i in expected.reasons.items]
    assert results["v1_predict"].predictions[0].label in ("Adelie", "Chinstrap", "Gentoo")
    assert results["v2_infer"].outputs[0].name == "selected"
    assert route("describe_model").sync("absent", client=client).status == 404
