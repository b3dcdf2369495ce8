"""Which column feeds which input."""

import pytest

from invase_service.errors import InvaseError
from tests.user_models import DIFFERENCE, NUMBERS, read, user_outputs

MATRIX = """(float[N,2] x) => (float[N,1] y) <float[2,1] w = {1, -1}> { y = MatMul(x, w) }"""
SANITISED = "(float[N,1] _1_b, float[N,1] a_x) => (float[N,1] y) { y = Sub(a_x, _1_b) }"


@pytest.mark.parametrize(
    ("model", "frame", "options"),
    [
        (DIFFERENCE, NUMBERS[["b", "a"]].assign(other=1), {}),
        (DIFFERENCE.replace("float", "double"), NUMBERS, {}),
        (SANITISED, NUMBERS.set_axis(["a x", "1-b"], axis=1), {}),
        (SANITISED, NUMBERS.set_axis(["a x", "1-b"], axis=1).assign(a_x=0), {"drop": "a_x"}),
        (MATRIX, NUMBERS, {"earlier_order": ["b", "a"]}),
        (MATRIX, NUMBERS.assign(other=1), {"drop": "other"}),
        (MATRIX, NUMBERS[["b", "a"]].assign(other=1), {"model_inputs": ["a", "b"]}),
        (MATRIX.replace("N", "1"), NUMBERS, {}),
        (MATRIX.replace("N", "64"), NUMBERS, {}),
        (MATRIX.replace("N,2", "N,K"), NUMBERS, {}),
    ],
    ids=range(10),
)
def test_each_input_gets_its_column(tmp_path, model, frame, options):
    dataset = read(tmp_path, model, frame, **options)
    assert user_outputs(dataset, frame)[:, 0] == pytest.approx(NUMBERS.a - NUMBERS.b, abs=1e-5)
    assert user_outputs(dataset, frame[:0]).shape == (0, 1)


@pytest.mark.parametrize(
    ("model", "frame", "options", "message"),
    [
        (MATRIX, NUMBERS.assign(c=1), {}, "takes 2 .* offers 3: 'a', 'b', 'c'.*--model-input"),
        (MATRIX, NUMBERS, {"drop": "a"}, "cannot be dropped"),
        (MATRIX, NUMBERS, {"model_inputs": ["a"]}, "--model-input names 1"),
        (MATRIX, NUMBERS, {"model_inputs": ["a", "a"]}, "would feed 2 inputs"),
        (MATRIX, NUMBERS.assign(b="red"), {}, "'b' as a number, and it holds text, such as 'red'"),
        (MATRIX, NUMBERS.assign(b="2024-01-31"), {}, "holds dates"),
        (MATRIX, NUMBERS.assign(b=None), {}, "has no values"),
        (DIFFERENCE, NUMBERS, {"drop": "a"}, "--drop: the model takes 'a'"),
        (DIFFERENCE, NUMBERS, {"target": "a"}, "cannot be its output too"),
        (DIFFERENCE, NUMBERS.set_axis(["a", "c"], axis=1), {}, "No column matches .* 'b'"),
        (SANITISED, NUMBERS.set_axis(["a x", "1-b"], axis=1).assign(a_x=0), {}, "'a x', 'a_x'"),
    ],
    ids=range(11),
)
def test_a_doubt_is_named(tmp_path, model, frame, options, message):
    with pytest.raises(InvaseError, match=message):
        read(tmp_path, model, frame, **options)


def test_the_features_are_the_columns_that_it_takes(tmp_path):
    frame = NUMBERS.assign(a=range(200), b=7, copy=NUMBERS.a)
    dataset = read(tmp_path, DIFFERENCE, frame)
    assert [feature.name for feature in dataset.features] == ["a", "b"]
    assert dataset.left_out == {"copy": "the model does not take it"}
