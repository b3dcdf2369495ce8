"""`--target` beside a model to explain."""

import numpy as np
import pytest

from invase_service import InvaseError
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset
from tests.support import simple_frame

FRAME = simple_frame(200)
YES = 1 / (1 + np.exp(-2 * FRAME.signal))


def read(frame, predictions, **options):
    return build_dataset(Request(frame, "y", predictions, **options), Settings())


@pytest.mark.parametrize(
    ("outputs", "positive", "classes", "place_of_yes"),
    [
        ({"p": YES}, None, ["no", "yes"], 1),
        ({"p": 1 - YES}, "no", ["yes", "no"], 0),
        ({"p": 1 * (YES > 0.5)}, None, ["no", "yes"], 1),
        ({"p": np.where(YES > 0.5, "YES", "NO")}, None, ["NO", "YES"], 1),
        ({"p_yes": YES, "p_no": 1 - YES}, None, ["p_yes", "p_no"], 0),
    ],
)
def test_the_labels_are_matched_to_the_classes(outputs, positive, classes, place_of_yes):
    dataset = read(FRAME.assign(**outputs), list(outputs), positive=positive)
    assert dataset.target.classes == classes
    assert dataset.audit_truth[:, place_of_yes].tolist() == list(
        FRAME.y[dataset.audit_rows] == "yes"
    )
    assert "y" in dataset.left_out


def test_a_model_never_sees_the_labels_and_rows_without_one_are_still_learnt_from():
    def model(rows):
        assert list(rows) == ["signal", "noise"]
        return 1 / (1 + np.exp(-rows.signal))

    dataset = read(FRAME.assign(y=FRAME.y.where(FRAME.index % 2 == 0)), model, drop=["colour"])
    assert dataset.table.query
    assert dataset.table.rows + len(dataset.audit_rows) == 200
    assert dataset.audit_truth[:, 0].isnan().tolist() == list(dataset.audit_rows % 2 == 1)
    assert not dataset.audit_unused


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (1 - YES, "with --positive"),
        (np.where(YES > 0.5, "good", "bad"), "Give them the same names"),
        (100 * YES, "does not hold numbers"),
    ],
)
def test_labels_that_do_not_fit_the_model_are_rejected(outputs, message):
    with pytest.raises(InvaseError, match=message):
        read(FRAME.assign(p=outputs), "p")
