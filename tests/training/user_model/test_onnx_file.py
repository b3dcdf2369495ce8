"""Files that are rejected before any training."""

import pickle

import numpy as np
import onnx
import pytest

from invase_service.errors import InvaseError
from invase_training import train
from tests.user_models import DIFFERENCE, NUMBERS, graph, read


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"", "not an ONNX model"),
        (b"a,b\n1,2\n", "not an ONNX model"),
        (graph(DIFFERENCE).SerializeToString()[:30], "not an ONNX model"),
        (pickle.dumps({"a": 1}), "looks like a pickle"),
        (DIFFERENCE.replace("Sub", "acme.Magic"), "custom operator 'Magic'"),
        (DIFFERENCE.replace("Sub", "Magic"), "onnxruntime cannot load"),
        ("(float[N,2,2] x) => (float[N,2,2] y) { y = Abs(x) }", "3 axes"),
        ("(float[N,2] x) => (int64[N,1] y) { y = ArgMax<axis=1>(x) }", "exactly one that holds"),
        ("(float[N] a) => (float[N] y) { y = Sub(a, a) }", "every row the same output"),
        ("(float[N] a) => (float[N] y) { m = ReduceMean(a) y = Sub(a, m) }", "alone than among"),
    ],
    ids=lambda value: value if isinstance(value, str) and "=>" not in value else "",
)
def test_what_cannot_be_explained_is_rejected(tmp_path, model, message):
    with pytest.raises(InvaseError, match=message):
        read(tmp_path, model)


def test_outside_weights_are_found_in_a_subgraphs_attribute(tmp_path):
    branch = "g () => (float[1] k) { k = Constant<value = float[1] {1}>() }"
    model = graph(f"(bool a) => (float[1] y) {{ y = If(a) <then_branch = {branch}> }}")
    tensor = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.ones(1, np.float32)))
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    with pytest.raises(InvaseError, match="weights in other files"):
        read(tmp_path, model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "absent.onnx"}, "cannot be read"),
        ({"model": object()}, "not a model with a `predict`"),
        ({"model": "absent.onnx", "method": "joint"}, "use the default method"),
        ({"model": "absent.onnx", "predictions": len}, "must name a column"),
        ({"model_inputs": ["a"], "target": "b"}, "--model, which was not given"),
    ],
)
def test_options_that_do_not_go_together(tmp_path, options, message):
    with pytest.raises(InvaseError, match=message):
        train(NUMBERS, out=tmp_path, **options)


def test_a_larger_model_costs_more(tmp_path):
    def cost(width):
        model = graph("(float[N,2] x) => (float[N,1] y) { h = MatMul(x, w) y = MatMul(h, v) }")
        for name, shape in [("w", (2, width)), ("v", (width, 1))]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
        return read(tmp_path, model).model.layout.cost

    assert cost(50_000) > 10 * cost(4)
