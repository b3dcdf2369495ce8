"""The user model's inputs, and how its outputs are read."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from invase_service.errors import InvalidInput, InvaseError
from invase_training.methods.table.teacher.user_model import UserModelTeacher
from tests.user_models import DIFFERENCE, NUMBERS, read, user_outputs

GAP = (NUMBERS.a - NUMBERS.b).to_numpy()
CHANCES = np.stack([expit(-GAP), expit(GAP)], 1)
SIGMOID = DIFFERENCE.replace("y = Sub(a, b)", "d = Sub(a, b) y = Sigmoid(d)")
PAIR = "(float[N,2] x) => (float[N,2] y) { y = %s(x) }"
WORDS = """(string[N] w) => (float[N] y) { y = ai.onnx.ml.LabelEncoder <
    keys_strings = [" Private", " ?", "nan", "007", "2.0"], values_floats = [1., 2., 3., 4., 5.],
    default_float = -1.> (w) }"""
LOOKUP = "(int64[N] a) => (float[N] y) <float[3] t = {1, 2, 4}> { y = Gather(t, a) }"


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (SIGMOID, {}, CHANCES),
        (SIGMOID, {"task": "regression"}, CHANCES[:, 1:]),
        (DIFFERENCE, {"task": "classification"}, CHANCES),
        *[(PAIR % op, {}, softmax(NUMBERS, 1)) for op in ("Softmax", "LogSoftmax", "Identity")],
    ],
    ids=range(6),
)
def test_scores_are_read_for_what_they_are(tmp_path, model, options, expected):
    dataset = read(tmp_path, model, **options)
    assert user_outputs(dataset, NUMBERS) == pytest.approx(expected, abs=1e-6)
    problem = dataset.table
    assert UserModelTeacher(problem)(problem.codes).shape == problem.targets.shape


def test_several_sigmoids_are_not_classes(tmp_path):
    with pytest.raises(InvaseError, match="2 separate things"):
        read(tmp_path, PAIR % "Sigmoid")


def test_true_labels_make_a_lone_score_a_logit_and_name_its_classes(tmp_path):
    frame = NUMBERS.assign(y=np.where(GAP > 0, "yes", "no"))
    dataset = read(tmp_path, DIFFERENCE, frame, target="y")
    assert dataset.target.classes == ["no", "yes"]
    assert user_outputs(dataset, frame) == pytest.approx(CHANCES, abs=1e-6)


def test_text_reaches_it_in_its_own_spelling(tmp_path):
    (tmp_path / "words.csv").write_text("w,x\n" + " Private,1\n ?,1\n,1\n007,1\n2.0,1\n" * 20)
    dataset = read(tmp_path, WORDS, tmp_path / "words.csv")
    assert dataset.table.rows + len(dataset.audit_rows) == 100
    sent = [" Private", "Private", "private", " ?", "?", None, "", "007", 2, "new"]
    expected = [1, 1, 1, 2, 2, 3, 3, 4, 5, -1]
    assert user_outputs(dataset, pd.DataFrame({"w": sent}))[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("values", "options"), [([True, False], {}), ([10, 2.5], {"categorical": "b"})]
)
def test_a_category_reaches_a_float_input_as_its_number(tmp_path, values, options):
    frame = NUMBERS.assign(b=values * 100)
    said = user_outputs(read(tmp_path, DIFFERENCE, frame, **options), frame)
    assert said[:, 0] == pytest.approx(frame.a - frame.b, abs=1e-5)


def test_a_missing_number_reaches_it_as_nan(tmp_path):
    model = "(float[N] a) => (float[N] y) <float k = {9}> { m = IsNaN(a) y = Where(m, k, a) }"
    said = user_outputs(read(tmp_path, model), pd.DataFrame({"a": [None, 1.0]}))
    assert said.tolist() == [[9], [1]]


@pytest.mark.parametrize(
    ("model", "value", "pointer", "detail"),
    [
        (DIFFERENCE, 1e39, "/instances/150/a", "fits in a float"),
        (DIFFERENCE, np.nan, "/instances/150", "no finite output"),
        (LOOKUP, 1.5, "/instances/150/a", "a whole number"),
        (LOOKUP, np.nan, "/instances/150/a", "a whole number"),
        (LOOKUP, 7, "/instances/150", "fails on this row"),
    ],
    ids=range(5),
)
def test_a_row_without_an_answer_is_skipped_in_training_and_named_in_serving(
    tmp_path, capsys, model, value, pointer, detail
):
    frame = NUMBERS.assign(a=np.arange(200.0) % 3)
    frame.loc[150, "a"] = value
    dataset = read(tmp_path, model, frame)
    assert "no output for 1 row(s). On row 151" in capsys.readouterr().err
    assert dataset.table.rows + len(dataset.audit_rows) == 199
    with pytest.raises(InvalidInput, match=detail) as refusal:
        user_outputs(dataset, frame)
    assert [fault.pointer for fault in refusal.value.faults] == [pointer]


@pytest.mark.parametrize(
    ("scores", "options"),
    [
        ({"p": CHANCES[:, 1].round(2)}, {}),
        ({"p": np.r_[0.999, CHANCES[1:, 1]]}, {}),
        ({"p": CHANCES[:, 0]}, {"positive": 0}),
        ({"p": CHANCES[:, 1] >= 0.3}, {"cutoff": 0.3}),
        ({"1": CHANCES[:, 1], "0": CHANCES[:, 0]}, {}),
    ],
    ids=["rounded", "one tipped", "first class", "labels", "named columns"],
)
def test_the_originals_scores_confirm_the_model(tmp_path, capsys, scores, options):
    frame = NUMBERS.assign(**{name: values * 1 for name, values in scores.items()})
    read(tmp_path, SIGMOID, frame, predictions=list(scores), **options)
    assert "The model matches" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "scores"),
    [(SIGMOID, expit(1.1 * GAP)), (SIGMOID, (GAP < 0) * 1), (DIFFERENCE, GAP + 0.05)],
    ids=["probabilities", "labels", "values"],
)
def test_a_wrongly_converted_model_is_rejected(tmp_path, model, scores):
    with pytest.raises(InvaseError, match=r"differs from 'p' on .* On row \d+ it gives"):
        read(tmp_path, model, NUMBERS.assign(p=scores), predictions="p")


@pytest.mark.parametrize(("options", "expected"), [({}, 7), ({"numeric": "a"}, 0.07)])
def test_a_percentage_reaches_an_onnx_model_as_it_is_written(tmp_path, options, expected):
    frame = NUMBERS.assign(a=[f"{row % 40}%" for row in range(200)])
    rows = pd.DataFrame({"a": ["7%", 0.07], "b": 0.0})
    outputs = user_outputs(read(tmp_path, DIFFERENCE, frame, **options), rows)
    assert outputs[:, 0] == pytest.approx([expected] * 2)
