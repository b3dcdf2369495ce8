import json
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import PENGUIN, random_penguins


def explanations(server, rows):
    return server.explain(*rows).raise_for_status().json()["explanations"]


def test_a_response_is_the_explainers_answer(server, demo):
    response = server.explain(PENGUIN, model="penguins", version=1, contributions=True).json()
    assert (response["model"], response["version"]) == ("penguins", "1")
    expected = asdict(demo.explain([PENGUIN], contributions=True)[0])
    assert (
        response["explanations"][0] | dict.fromkeys(["boxes", "reasons", "spans", "id"]) == expected
    )


@given(st.integers(0, 10**6))
def test_unselected_values_move_neither_the_masked_prediction_nor_the_selection(server, seed):
    row, other = random_penguins(2, seed)
    [explanation] = explanations(server, [row])
    kept = explanation["selected_features"]
    changed = other | {name: row[name] for name in kept}
    response = server.post("/predict", json={"instances": [changed], "keep": kept}).json()
    assert response["predictions"] == [explanation["masked_prediction"]]
    [again] = explanations(server, [changed])
    assert again["selection_probabilities"] == explanation["selection_probabilities"]


def test_key_order_and_batching_never_change_an_answer(server):
    rows = random_penguins(700)
    together = explanations(server, rows)
    assert explanations(server, [dict(reversed(row.items())) for row in rows]) == together
    assert explanations(server, rows[5:12]) == together[5:12]
    assert [explanations(server, [row])[0] for row in rows[::14]] == together[::14]


def test_hidden_missing_and_zero_differ(server):
    def predict(value, keep):
        body = {"instances": [PENGUIN | {"bill_length_mm": value}], "keep": keep}
        return json.dumps(server.post("/predict", json=body).json()["predictions"])

    kept = ["bill_length_mm"]
    assert len({predict(0, []), predict(None, kept), predict(0, kept)}) == 3


def test_predict_without_keep_is_the_full_prediction(server):
    response = server.post("/predict", json={"instances": [PENGUIN]}).json()
    assert response["predictions"] == [explanations(server, [PENGUIN])[0]["full_prediction"]]


def body_with(name, literal):
    return json.dumps({"instances": [PENGUIN, PENGUIN | {name: "@"}]}).replace('"@"', literal)


@pytest.mark.parametrize(
    ("body", "status", "pointer"),
    [
        *[
            (body_with("body_mass_g", literal), 422, "/instances/1/body_mass_g")
            for literal in [
                "NaN",
                "-Infinity",
                "1e999",
                "9" * 400,
                "true",
                '"heavy"',
                '"NaN"',
                "[1]",
            ]
        ],
        *[(body_with("island", v), 422, "/instances/1/island") for v in ["NaN", "7", "{}", "true"]],
        (json.dumps({"instances": [dict(list(PENGUIN.items())[1:])]}), 422, "/instances/0/island"),
        ('{"instances": [3]}', 422, "/instances/0"),
        ('{"instances": []}', 422, "/instances"),
        ('{"instances": [{}], "threshold": NaN}', 422, "/threshold"),
        ('{"instances": [{}], "treshold": 0.3}', 422, "/treshold"),
        ('{"instances": [', 400, ""),
        ('{"instances": ["\\ud800"]}', 400, ""),
        (b"\xff\xfe", 400, ""),
        ("[]", 422, ""),
    ],
)
def test_bad_input_is_pointed_at(server, body, status, pointer):
    response = server.post("/explain", content=body)
    assert response.headers["content-type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == status
    assert response.json()["errors"][0]["pointer"] == pointer


def test_unknown_names_get_a_suggestion(server):
    response = server.explain(PENGUIN, model="pinguins")
    assert (response.status_code, "Did you mean 'penguins'" in response.text) == (404, True)
    assert server.explain(PENGUIN, version="7").status_code == 404
    response = server.post("/predict", json={"instances": [PENGUIN], "keep": ["iland"]})
    assert (response.status_code, "Did you mean 'island'" in response.text) == (422, True)


def test_errors_echo_nothing_large_or_unprintable(server):
    nasty = "\x1b[2J\x00" + "x" * 100_000
    for response in [
        server.explain(PENGUIN | {"body_mass_g": nasty}),
        server.explain(PENGUIN, model=nasty),
        server.explain(PENGUIN, **{nasty: 1}),
    ]:
        assert response.is_client_error
        assert len(response.content) < 1500
        assert "\\u00" not in response.text


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"island": "Atlantis"}, "unseen_category"),
        ({"island": None}, "unexpected_missing"),
        ({"body_mass_g": 3e38}, "out_of_range"),
        ({"body_mass_g": -1e300}, "out_of_range"),
        ({"colour": "black"}, "unknown_key"),
    ],
)
def test_odd_values_get_an_answer_and_a_warning(server, change, code):
    [explanation] = explanations(server, [PENGUIN | change | {"species": "?", "year": 2007}])
    # An absurd value may also change the full label, which has a warning of its own.
    warnings = [w for w in explanation["warnings"] if w["code"] != "label_differs"]
    assert [(w["feature"], w["code"]) for w in warnings] == [(*change, code)]
    assert explanation["divergence"] >= 0


def test_models_are_described_with_an_example_that_works(server):
    assert [model["name"] for model in server.get("/models").json()["models"]] == ["penguins"]
    details = server.get("/models/penguins").json()
    assert [feature["name"] for feature in details["features"]] == list(PENGUIN)
    assert len(details["versions"][0]["digest"]) == 64
    assert explanations(server, [details["example"]])[0]["warnings"] == []


def test_every_example_in_the_openapi_document_succeeds(server):
    for path, operations in server.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            values = {p["name"]: p.get("example") for p in operation.get("parameters", [])}
            bodies = operation.get("requestBody", {}).get("content", {})
            example = next((body["example"] for body in bodies.values()), "")
            content = example if isinstance(example, str) else json.dumps(example)
            response = server.request(method, path.format(**values), content=content)
            assert response.status_code == 200, path


def test_every_field_in_the_openapi_document_is_described(server):
    schemas = server.get("/openapi.json").json()["components"]["schemas"]
    undescribed = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, about in schema.get("properties", {}).items()
        if not about.get("description")
    ]
    assert "Explanation" in schemas
    assert undescribed == []
