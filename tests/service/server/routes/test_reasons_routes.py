import asyncio
import json

import pandas as pd
import pytest
import tritonclient.http as triton

from invase_service import AsyncClient, Client
from invase_service.results.explanation import explanation_from_json
from tests.service.server.routes.test_standard_protocols import ROWS, tensors
from tests.support import FIXTURES, PENGUIN

CSV = pd.DataFrame(ROWS).to_csv(index=False)
CHOICES = [
    {"reasons": True},
    {"reasons": True, "toward": "Adelie", "until_agreed": False, "threshold": 0.99},
    {"until_agreed": True, "threshold": 0.99},
]


@pytest.mark.parametrize("choices", CHOICES)
def test_every_route_and_client_gives_the_explainers_answers(server, demo, choices):
    expected = demo.explain(ROWS, **choices)
    assert expected != demo.explain(ROWS, threshold=choices.get("threshold", 0.5))
    for response in [
        server.explain(*ROWS, **choices),
        server.post("/v1/models/penguins:explain", json={"instances": ROWS, **choices}),
        server.post("/models/penguins/explain-csv", content=CSV, params=choices),
    ]:
        assert list(map(explanation_from_json, response.json()["explanations"])) == expected

    async def one_row_each_at_once():
        async with AsyncClient(server.url) as client:
            return await asyncio.gather(*(client.explain(row, **choices) for row in ROWS))

    assert [one for [one] in asyncio.run(one_row_each_at_once())] == expected
    with Client(server.url, batch_size=4) as client:
        assert client.explain(ROWS, **choices) == expected


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_reasons_by_naming_the_outputs_in_the_metadata(server, demo, binary):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        described = client.get_model_metadata("penguins")["outputs"]
        wanted = [triton.InferRequestedOutput(output["name"], binary) for output in described]
        inputs, parameters = tensors(binary, (9,)), {"toward": "Gentoo"}
        result = client.infer("penguins", inputs, outputs=wanted, parameters=parameters)
        unnamed = client.infer("penguins", inputs, parameters=parameters | {"reasons": True})
    assert unnamed.as_numpy("effects").tolist() == result.as_numpy("effects").tolist()
    for output in described:
        assert result.as_numpy(output["name"]).shape == (9, *output["shape"][1:])
    assert result.as_numpy("toward").astype(str).tolist() == ["Gentoo"] * 9
    for row, explanation in enumerate(demo.explain(ROWS, reasons=True, toward="Gentoo")):
        reasons = explanation.reasons
        assert result.as_numpy("base")[row] == reasons.base
        assert result.as_numpy("rest")[row] == reasons.rest
        effects, texts = result.as_numpy("effects")[row], result.as_numpy("texts")[row].astype(str)
        got = {n: (e, t) for n, e, t in zip(PENGUIN, effects, texts, strict=True) if e or t}
        assert got == {item.feature: (item.effect, item.text) for item in reasons.items}


@pytest.mark.parametrize(
    ("choices", "pointer"),
    [
        ({"reasons": True, "toward": "Emperor"}, "/toward"),
        ({"reasons": True, "toward": []}, "/toward"),
        ({"toward": "Gentoo"}, "/toward"),
        ({"reasons": "three"}, "/reasons"),
    ],
)
def test_a_wrong_choice_is_pointed_at(server, choices, pointer):
    query = {name: str(value) for name, value in choices.items()}
    for response in [
        server.explain(PENGUIN, **choices),
        server.post("/models/penguins/explain-csv", content=CSV, params=query),
    ]:
        assert response.status_code == 422
        assert [error["pointer"] for error in response.json()["errors"]] == [pointer]


def test_a_format_1_model_explains_but_says_to_retrain_for_reasons(fixture_server):
    folder = FIXTURES / "format-1/classification"
    rows = json.loads((folder / "expected.json").read_text())["instances"]
    assert (
        "reasons"
        not in fixture_server.explain(*rows, model="classification").json()["explanations"][0]
    )
    assert fixture_server.explain(*rows, model="classification", until_agreed=True).is_success
    outputs = fixture_server.get("/v2/models/classification").json()["outputs"]
    assert "effects" not in [output["name"] for output in outputs]
    for response in [
        fixture_server.explain(*rows, model="classification", reasons=True),
        fixture_server.post("/models/classification/explain-csv?reasons=true", content="size\n1"),
    ]:
        assert response.status_code == 422
        assert "retrain" in response.json()["detail"]


def test_a_client_sends_no_field_that_an_older_service_rejects(server):
    sent = []
    with Client(server.url) as client:
        client._http.event_hooks["request"].append(lambda r: sent.extend(json.loads(r.content)))
        client.explain(PENGUIN)
    known = {"model", "version", "instances", "threshold", "max_features", "contributions"}
    assert set(sent) == known
