import shutil
import sys

import onnx
import pytest
from onnx import numpy_helper

from invase_service import Explainer
from invase_service.errors import BundleError
from invase_service.runtime.external_data import check_self_contained
from invase_service.runtime.session import Session
from tests.support import DEMO, replace_file, run


def tensor_paths(message, path=()):
    """Every way from `message` to a tensor in onnx's schema, through each field at most once."""
    if message.name == "TensorProto":
        yield path
    for field in message.fields:
        if field.message_type and field not in path:
            yield from tensor_paths(field.message_type, (*path, field))


@pytest.mark.parametrize(
    "external", [{"data_location": "EXTERNAL"}, {"external_data": [{"key": "location"}]}]
)
def test_external_data_is_found_wherever_onnx_allows_a_tensor(external):
    def model(path, fields):
        for field in reversed(path):
            fields = {field.name: [fields] if field.is_repeated else fields}
        return onnx.ModelProto(**fields).SerializeToString()

    paths = list(tensor_paths(onnx.ModelProto.DESCRIPTOR))
    assert len(paths) > 50
    for path in paths:
        check_self_contained(model(path, {"data_location": "DEFAULT", "raw_data": b"location"}))
        with pytest.raises(ValueError, match="external data"):
            Session(model(path, external))


def test_a_bundle_may_not_read_a_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    version = shutil.copytree(DEMO / "1", tmp_path / "penguins/1")
    network = onnx.load(version / "predictor.onnx")
    weights = max(network.graph.initializer, key=lambda tensor: tensor.ByteSize())
    (tmp_path / "local.bin").write_bytes(numpy_helper.to_array(weights).tobytes())
    weights.ClearField("raw_data")
    weights.data_location = weights.EXTERNAL
    weights.external_data.add(key="location", value="local.bin")
    replace_file(version, "predictor.onnx", network.SerializeToString())
    with pytest.raises(BundleError, match=r"penguins/1 cannot be run: .* external data"):
        Explainer.load(version)
    without_onnx = (
        "import sys; sys.modules['onnx'] = None; from invase_service import Explainer; "
        "Explainer.load(sys.argv[1])"
    )
    assert "has external data" in run(sys.executable, "-c", without_onnx, version).stderr


def test_what_cannot_be_checked_is_not_loaded():
    with pytest.raises(ValueError, match="not a valid ONNX file"):
        Session((DEMO / "1/predictor.onnx").read_bytes()[:-9])
