import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from invase_service.server.routes.tensors import InputTensor, read_tensors
from tests.support import PENGUIN, random_penguins

ROWS = random_penguins(9)
INFER = "/v2/models/penguins/infer"


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensors(binary, shape):
    inputs = []
    for name in PENGUIN:
        is_text = name in ("island", "sex")
        values = np.array([row[name] or "" for row in ROWS], dtype=object if is_text else float)
        tensor = triton.InferInput(name, list(shape), "BYTES" if is_text else "FP64")
        inputs.append(tensor.set_data_from_numpy(values.reshape(shape), binary_data=binary))
    return inputs


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("shape", [(9,), (9, 1)])
def test_tritonclient_gets_the_explainers_answers(client, demo, binary, shape):
    result = client.infer("penguins", tensors(binary, shape), "1", request_id="abc")
    expected = demo.explain(ROWS)
    assert result.get_response()["id"] == "abc"
    selected = [[name in e.selected_features for name in PENGUIN] for e in expected]
    assert result.as_numpy("selected").tolist() == selected
    masked = [list(e.masked_prediction.probabilities.values()) for e in expected]
    assert result.as_numpy("masked_prediction").tolist() == masked
    assert result.as_numpy("divergence") == pytest.approx([e.divergence for e in expected])


def test_tritonclient_can_choose_outputs_and_options(client):
    wanted = [triton.InferRequestedOutput("selected", binary_data=False)]
    result = client.infer(
        "penguins", tensors(True, (9,)), outputs=wanted, parameters={"max_features": 1}
    )
    assert [output["name"] for output in result.get_response()["outputs"]] == ["selected"]
    assert result.as_numpy("selected").sum(1).tolist() == [1] * 9


def test_tritonclient_reads_health_metadata_and_errors(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("penguins", "1")
    assert not client.is_model_ready("penguins", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert [tensor["name"] for tensor in client.get_model_metadata("penguins")["inputs"]] == list(
        PENGUIN
    )
    with pytest.raises(InferenceServerException, match="no column is named 'island'"):
        client.infer("penguins", tensors(True, (9,))[1:])


@pytest.mark.parametrize("nested", [True, False])
def test_one_matrix_holds_rows_in_the_models_order(server, demo, nested):
    rows = [list(row.values()) for row in ROWS]
    data = rows if nested else [value for row in rows for value in row]
    tensor = {"name": "input-0", "shape": [9, 6], "datatype": "BYTES", "data": data}
    outputs = server.post(INFER, json={"inputs": [tensor]}).json()["outputs"]
    assert outputs[-1]["data"] == pytest.approx([e.divergence for e in demo.explain(ROWS)])


def test_binary_numbers_are_little_endian_and_in_order():
    def tensor(datatype, size):
        return InputTensor(
            name="x", shape=[1], datatype=datatype, parameters={"binary_data_size": size}
        )

    values = read_tensors([tensor("INT16", 2), tensor("FP32", 4)], b"\x01\x02\x00\x00\x80\x3f")
    assert [v.tolist() for v in values] == [[513], [1.0]]


@pytest.mark.parametrize(
    ("change", "binary"),
    [
        ({"data": [1]}, b""),
        ({"datatype": "FP128", "data": [1] * 6}, b""),
        ({"shape": [1, 5], "data": [1] * 5}, b""),
        ({}, b""),
        ({"shape": [1, 0], "data": []}, b""),
        ({"parameters": {"binary_data_size": 24}}, b"short"),
        ({"parameters": {"binary_data_size": 5}}, b"short"),
        ({"datatype": "BYTES", "parameters": {"binary_data_size": 5}}, b"\xff\xff\xff\xffx"),
    ],
)
def test_a_malformed_tensor_gets_the_protocols_error(server, change, binary):
    tensor = {"name": "x", "shape": [1, 6], "datatype": "FP32"} | change
    head = server.build_request("POST", INFER, json={"inputs": [tensor]}).content
    headers = {"Inference-Header-Content-Length": str(len(head))}
    response = server.post(INFER, content=head + binary, headers=headers)
    assert (response.status_code, list(response.json())) == (400, ["error"])


def test_kserve_v1(server):
    assert server.get("/v1/models").json() == {"models": ["penguins"]}
    assert server.get("/v1/models/penguins").json() == {"name": "penguins", "ready": True}
    body = {"instances": [PENGUIN, list(PENGUIN.values())]}
    own = server.explain(PENGUIN, PENGUIN).json()["explanations"]
    predictions = [explanation["full_prediction"] for explanation in own]
    assert server.post("/v1/models/penguins:predict", json=body).json() == {
        "predictions": predictions
    }
    explained = server.post("/v1/models/penguins:explain", json=body).json()
    assert explained == {"predictions": predictions, "explanations": own}
    rejected = server.post("/v1/models/penguins:predict", json={"instances": [[1]]})
    assert (rejected.status_code, list(rejected.json())) == (400, ["error"])


def test_the_root_is_alive_to_kserves_client_and_a_page_to_a_browser(server):
    probe, page = server.get("/"), server.get("/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert probe.json() == {"status": "alive"}
    assert page.headers["Content-Type"].startswith("text/html")
    assert all("Accept" in response.headers["Vary"].split(", ") for response in (probe, page))


def test_every_output_in_the_metadata_can_be_named(client, demo):
    metadata = client.get_model_metadata("penguins")
    assert metadata["platform"] == "onnx_onnxv1"
    named = {}
    for output in metadata["outputs"]:
        name, wanted = output["name"], [triton.InferRequestedOutput(output["name"])]
        result = client.infer("penguins", tensors(True, (9,)), outputs=wanted)
        assert result.get_output(name)["datatype"] == output["datatype"]
        named[name] = result.as_numpy(name)
        assert list(named[name].shape) == [9, *output["shape"][1:]]
    falls = [e.contributions for e in demo.explain(ROWS, contributions=True)]
    assert named["contributions"].tolist() == [[f.get(name, 0) for name in PENGUIN] for f in falls]
    assert named["effects"].any()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("shapes", [{"x": [0, 6]}, {name: [0] for name in PENGUIN}])
def test_no_rows_give_outputs_of_no_rows(client, binary, shapes):
    inputs = [
        triton.InferInput(name, shape, "FP32").set_data_from_numpy(np.empty(shape, "f4"), binary)
        for name, shape in (shapes | {"predictions": [0, 3]}).items()
    ]
    outputs = client.get_model_metadata("penguins")["outputs"]
    wanted = [triton.InferRequestedOutput(output["name"], binary) for output in outputs]
    result = client.infer("penguins", inputs, outputs=wanted)
    for output in outputs:
        assert list(result.as_numpy(output["name"]).shape) == [0, *output["shape"][1:]]


def test_an_image_in_each_form_of_kserve_v1_and_none_in_v2(fixture_server):
    image = fixture_server.get("/models/image").json()["example"]["image"]
    wrapped = {"b64": image}
    forms = [{"image": image}, {"image": wrapped}, wrapped, [wrapped], image]
    response = fixture_server.post("/v1/models/image:explain", json={"instances": forms}).json()
    native = fixture_server.explain(forms[0], model="image").json()
    assert response["explanations"] == native["explanations"] * len(forms)
    rejected = fixture_server.post("/v1/models/image:predict", json={"instances": [{"b64": 3}]})
    assert (rejected.status_code, "/instances/0/image" in rejected.json()["error"]) == (
        400,
        True,
    )
    empty = {"name": "image", "shape": [0], "datatype": "BYTES", "data": []}
    body = {"inputs": [empty], "parameters": {"reasons": True}}
    outputs = fixture_server.post("/v2/models/image/infer", json=body).json()["outputs"]
    assert {output["shape"][0] for output in outputs} == {0}
