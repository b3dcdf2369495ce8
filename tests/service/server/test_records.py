"""The decision log and traces, which share a service because starting one is slow."""

import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from invase_service.errors import InvaseError
from invase_service.server.observability.decision_log import DecisionLog
from tests.mock_server import receiving
from tests.support import PENGUIN, random_penguins, serving, wait_for

ROWS = random_penguins(3)
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    file = tmp_path_factory.mktemp("decisions") / "decisions.jsonl"
    with receiving(lambda handler: handler.response(200)) as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        with serving("--decision-log", file, **variables) as server:
            server.file, server.collector = file, collector
            yield server


def decisions(server, response):
    assert response.status_code == 200, response.text
    lines = map(json.loads, server.file.read_text().splitlines())
    return [line for line in lines if line["request_id"] == response.headers["x-request-id"]]


def test_a_line_holds_the_explanation_and_the_model_that_gave_it(recorded):
    response = recorded.explain(*ROWS, reasons=True)
    [version] = recorded.get("/models/penguins").json()["versions"]
    lines, explanations = decisions(recorded, response), response.json()["explanations"]
    for row, (line, explanation) in enumerate(zip(lines, explanations, strict=True)):
        del line["time"], line["request_id"], explanation["selection_probabilities"]
        assert line == {"model": "penguins", **version, "row": row, **explanation}
    assert recorded.file.stat().st_mode & 0o077 == 0


def test_every_route_that_answers_is_recorded(recorded):
    many = random_penguins(300)
    tensor = {"name": "x", "shape": [3, 6], "datatype": "BYTES"}
    tensor["data"] = [list(row.values()) for row in ROWS]
    responses = [
        (300, recorded.explain(*many)),
        (3, recorded.post("/v1/models/penguins:explain", json={"instances": ROWS})),
        (3, recorded.post("/v1/models/penguins:predict", json={"instances": ROWS})),
        (3, recorded.post("/v2/models/penguins/infer", json={"inputs": [tensor]})),
        (3, recorded.post("/models/penguins/explain-csv", content=pd.DataFrame(ROWS).to_csv())),
        (3, kept := recorded.post("/predict", json={"instances": ROWS, "keep": ["island"]})),
    ]
    for count, response in responses:
        assert [line["row"] for line in decisions(recorded, response)] == list(range(count))
    assert [(line["prediction"], line["keep"]) for line in decisions(recorded, kept)] == [
        (prediction, ["island"]) for prediction in kept.json()["predictions"]
    ]


def test_requests_that_arrive_together_keep_their_own_ids(recorded):
    with ThreadPoolExecutor(8) as callers:
        responses = list(callers.map(recorded.explain, random_penguins(24)))
    for response in responses:
        [line], [explanation] = decisions(recorded, response), response.json()["explanations"]
        assert line["full_prediction"] == explanation["full_prediction"]


def test_the_file_can_be_rotated_and_a_failure_to_write_is_counted(recorded):
    recorded.file.rename(recorded.file.with_suffix(".1"))
    recorded.file.mkdir()
    assert recorded.explain(PENGUIN).status_code == 200
    assert recorded.metric("invase_decision_log_failures_total") == 1
    assert "decision_log_failed" in recorded.log()
    recorded.file.rmdir()
    assert len(decisions(recorded, recorded.explain(PENGUIN))) == 1


def test_a_file_that_cannot_be_written_is_rejected_at_the_start(tmp_path):
    with pytest.raises(InvaseError, match=r"--decision-log: cannot write .*No such file"):
        DecisionLog(tmp_path / "nowhere/decisions.jsonl", pytest.fail)


def test_a_request_joins_its_callers_trace(recorded):
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "X-Request-ID": "traced"}
    recorded.get("/health/ready", headers=headers)
    recorded.post("/explain", json={"instances": [PENGUIN | {"sex": "secret"}]}, headers=headers)
    recorded.get("/v1/models/absent", headers=headers)

    def spans():
        exports = map(ExportTraceServiceRequest.FromString, list(recorded.collector.bodies))
        groups = [g for export in exports for r in export.resource_spans for g in r.scope_spans]
        return [span for group in groups for span in group.spans if span.trace_id.hex() == TRACE]

    wait_for(lambda: len(spans()) >= 2)
    assert [span.name for span in spans()] == ["POST /explain", "GET /v1/models/{name}"]
    assert {span.parent_span_id.hex() for span in spans()} == {PARENT}
    attributes = {pair.key: pair.value.string_value for pair in spans()[0].attributes}
    expected = {"http.route": "/explain", "invase.model": "penguins", "invase.request_id": "traced"}
    assert expected.items() <= attributes.items()
    assert b"secret" not in b"".join(recorded.collector.bodies)
    assert f'"trace_id":"{TRACE}"' in recorded.log()
