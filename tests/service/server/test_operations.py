import json

import pytest

from tests.support import PENGUIN, random_penguins, run, serving, wait_for

KEY = {"Authorization": "Bearer s3cret"}


@pytest.fixture(scope="module")
def guarded():
    with serving("--cors-origins", "http://app.test", INVASE_API_KEY="s3cret") as server:
        yield server


def test_the_key_guards_every_route_but_the_probes(guarded):
    for path, operations in guarded.get("/openapi.json").json()["paths"].items():
        for method in operations:
            url = path.format(name="penguins", version="1")
            for headers in [
                {},
                {"Authorization": "Bearer s3cre"},
                {"Authorization": "Basic s3cret"},
            ]:
                status = guarded.request(method, url, headers=headers).status_code
                assert status == (200 if "/health/" in path else 401), path
            assert guarded.request(method, url, headers=KEY).status_code != 401


def test_behind_a_key_the_docs_reveal_no_model_and_can_authorise(guarded):
    document = guarded.get("/openapi.json")
    assert guarded.get("/docs").status_code == 200
    assert "penguins" not in document.text
    assert "island" not in document.text
    assert document.json()["paths"]["/explain"]["post"]["security"] == [{"key": []}]


def test_cors_is_off_unless_configured(server, guarded):
    def allowed(service, origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return service.options("/explain", headers=headers).headers.get(
            "access-control-allow-origin"
        )

    assert allowed(server, "http://app.test") is None
    assert allowed(guarded, "http://app.test") == "http://app.test"
    assert allowed(guarded, "http://other.test") is None


def test_logs_are_json_with_a_request_id_and_no_value(server):
    body = {"instances": [PENGUIN | {"island": "Secret Isle", "body_mass_g": "secret"}]}
    response = server.post("/explain?secret", json=body, headers={"X-Request-ID": "trace-7"})
    assert response.headers["x-request-id"] == "trace-7"
    wait_for(lambda: "trace-7" in server.log())
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert [line["status"] for line in lines if line.get("request_id") == "trace-7"] == [422]
    assert "secret" not in server.log().lower()
    assert (
        len(server.get("/models", headers={"X-Request-ID": 'a" b'}).headers["x-request-id"]) == 16
    )


def test_metrics_count_what_was_explained():
    with serving() as server:
        rows = [*random_penguins(40), PENGUIN | {"island": "Atlantis"}]
        explanations = server.explain(*rows).json()["explanations"]
        server.explain(PENGUIN, model="made-up")
        island = sum("island" in explanation["selected_features"] for explanation in explanations)
        single = sum(len(explanation["selected_features"]) <= 1 for explanation in explanations)
        assert server.metric('invase_feature_selected_total{feature="island"') == island
        assert server.metric('invase_selection_size_rows_total{le="1"') == single
        assert server.metric('invase_warnings_total{code="unseen_category"') == 1
        assert server.metric('invase_errors_total{status="404"') == 1
        nats = sum(explanation["divergence"] for explanation in explanations)
        assert server.metric("invase_divergence_nats_total") == pytest.approx(nats)
        assert "made-up" not in server.get("/metrics").text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", "tcp://x"], "INVASE_PORT"),
        (["nowhere"], "nowhere is not a folder"),
        (["--default-model", "penguin", "--port", "0"], "Did you mean 'penguins'"),
    ],
)
def test_a_wrong_setting_is_named(arguments, message):
    result = run("invase", "serve", *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert message in result.stderr
