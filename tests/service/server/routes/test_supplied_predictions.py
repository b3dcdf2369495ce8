import pandas as pd
import pytest
import tritonclient.http as triton

from invase_service import Client, InvalidInput, ServiceError
from invase_service.results.explanation import explanation_from_json
from tests.service.engine.test_supplied_predictions import CLASSES, SENT, SHARES
from tests.service.server.routes.test_standard_protocols import ROWS, tensors

BOTH = pd.DataFrame([row | sent for row, sent in zip(ROWS, SENT, strict=True)])


def test_every_route_and_client_takes_predictions(server, demo):
    expected = demo.explain(ROWS, reasons=True, predictions=SENT)
    fields, csv = {"reasons": True, "predictions": SENT}, BOTH.to_csv(index=False)
    query = fields | {"predictions": CLASSES}
    for response in [
        server.explain(*ROWS, **fields),
        server.post("/v1/models/penguins:explain", json={"instances": ROWS, **fields}),
        server.post("/models/penguins/explain-csv", content=csv, params=query),
    ]:
        assert list(map(explanation_from_json, response.json()["explanations"])) == expected
    with Client(server.url, batch_size=4) as client:
        assert client.explain(ROWS, reasons=True, predictions=SHARES) == expected
        assert client.explain(BOTH, reasons=True, predictions=CLASSES) == expected


def test_a_client_counts_across_its_batches(server):
    with Client(server.url, batch_size=4) as client:
        with pytest.raises(ServiceError, match="422: /predictions/8:"):
            client.explain(ROWS, predictions=[*SENT[:8], 0.5])
        with pytest.raises(InvalidInput, match="one for each"):
            client.explain(ROWS[:4], predictions=SENT)


@pytest.mark.parametrize("binary", [True, False])
def test_predictions_may_be_an_input_tensor(server, binary):
    sent = triton.InferInput("predictions", [9, 3], "FP64").set_data_from_numpy(SHARES, binary)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        result = client.infer("penguins", [sent, *tensors(binary, (9,))])
    assert result.as_numpy("full_prediction") == pytest.approx(SHARES)
