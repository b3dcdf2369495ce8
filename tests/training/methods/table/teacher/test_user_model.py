"""A Python model as the teacher."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from invase_training import train
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.teacher.user_model import UserModelTeacher
from invase_training.preparation import build_dataset
from tests.support import simple_frame

FRAME = simple_frame(200).drop(columns="y")


def probabilities(frame):
    logit = 2 * np.asarray(frame["signal"]) + 2 * np.asarray(frame["colour"] == "red") - 1
    return 1 / (1 + np.exp(-logit))


def test_it_is_asked_in_the_frames_own_types_and_a_copy_that_it_ignores_is_never_a_reason(tmp_path):
    frame = FRAME.astype({"colour": "category", "signal": "float32"}).assign(copy=FRAME.signal)
    asked = []

    def model(rows):
        asked.append(rows)
        return pd.DataFrame({1: 1 - probabilities(rows), 2: probabilities(rows)})

    explainer = train(frame, predictions=model, out=tmp_path, effort=0.15)
    assert all(rows.dtypes.equals(frame.dtypes) for rows in asked)
    assert len(pd.concat(asked).drop_duplicates()) > 5 * len(frame)
    explanations = explainer.explain(frame, reasons=True, threshold=0)
    assert {name for e in explanations for name in e.selected_features} == {"signal", "colour"}
    predicted = [e.masked_prediction.probabilities["2"] for e in explanations]
    assert abs(predicted - probabilities(frame)).mean() < 0.02
    report = (tmp_path / "1/report.html").read_text()
    assert "never selected: <strong>noise</strong>, <strong>copy</strong>." in report


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "model",
    [
        probabilities,
        lambda f: 1e6 * probabilities(f),
        lambda f: np.where(probabilities(f) > 0.5, "yes", "no"),
    ],
    ids=["probability", "number", "label"],
)
def test_every_kind_of_answer_is_read_as_it_was_for_the_given_rows(make, model):
    table = build_dataset(Request(make(FRAME), predictions=model), Settings()).table
    teacher = UserModelTeacher(table)
    assert teacher(table.codes).numpy() == pytest.approx(table.targets.numpy(), abs=1e-5)
    assert teacher.columns() == {0, 2}


@pytest.mark.parametrize(
    "model", [lambda _: probabilities(FRAME), lambda f: probabilities(FRAME)[f.index]]
)
def test_a_function_that_only_knows_the_given_rows_is_not_asked_about_others(model, capsys):
    assert build_dataset(Request(FRAME, predictions=model), Settings()).table.query is None
    assert "only its outputs for the given rows" in capsys.readouterr().err
