import shutil

import pytest

from tests.support import DEMO, PENGUIN, serving

ROWS = {"json": {"instances": [PENGUIN]}}
CSV = {"content": ",".join(PENGUIN) + "\nBiscoe,47.5,14.2,215,5100,male\n"}
TENSORS = [
    {"name": name, "shape": [1], "datatype": "BYTES", "data": [str(value or "")]}
    for name, value in PENGUIN.items()
]


@pytest.fixture(scope="module")
def two_versions(tmp_path_factory):
    model = tmp_path_factory.mktemp("models") / "penguins"
    for version in "12":
        shutil.copytree(DEMO / "1", model / version)
    # The same model, with another digest.
    with (model / "2/manifest.json").open("a") as manifest:
        manifest.write("\n")
    with serving(model) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/explain", ROWS),
        ("/predict", ROWS),
        ("/models/penguins", {}),
        ("/models/penguins/explain-csv", CSV),
        ("/v1/models/penguins", {}),
        ("/v1/models/penguins:predict", ROWS),
        ("/v1/models/penguins:explain", ROWS),
        ("/v2/models/penguins", {}),
        ("/v2/models/penguins/ready", {}),
        ("/v2/models/penguins/infer", {"json": {"inputs": TENSORS}}),
    ],
)
def test_every_route_of_a_model_follows_the_version_in_the_query(two_versions, path, body):
    def call(query):
        return two_versions.request("POST" if body else "GET", path + query, **body)

    versions = two_versions.get("/models/penguins").json()["versions"]
    digests = {entry["version"]: entry["digest"] for entry in versions}
    assert digests["1"] != digests["2"]
    assert call("").raise_for_status().headers["X-Model-Digest"] == digests["2"]
    assert call("?version=1").raise_for_status().headers["X-Model-Digest"] == digests["1"]
    assert call("?version=99").status_code == 404


def test_a_request_may_not_name_two_versions(two_versions):
    body = {"instances": [PENGUIN], "version": 1}
    assert two_versions.post("/explain?version=1", json=body).json()["version"] == "1"
    assert two_versions.post("/explain?version=2", json=body).status_code == 422
    assert two_versions.get("/v2/models/penguins/versions/1?version=2").status_code == 400
