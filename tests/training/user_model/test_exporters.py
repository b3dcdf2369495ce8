"""Models as the real libraries export them."""

import runpy
import sys

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import invase_training
from invase_service.errors import InvaseError
from invase_service.user_models.runtimes import Onnx
from invase_service.user_models.user_model import MAX_BATCH_BYTES, UserModel
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset
from tests.support import ROOT
from tests.tree_models import LABELS, TYPED
from tests.user_models import NUMBERS, read, user_outputs

ROWS = NUMBERS.astype("float32")
SIZES = np.array(["small", "large", "middling"])[np.digitize(ROWS.a, [-0.5, 0.5])]


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    ("estimator", "labels", "zipmap"),
    [
        (RandomForestClassifier(5, random_state=0), SIZES, True),
        (RandomForestClassifier(5, random_state=0), 1 + (ROWS.a > 0), False),
        (MLPClassifier(4, max_iter=3, random_state=0), SIZES, False),
        (LogisticRegression(), SIZES, "columns"),
    ],
    ids=["zipmap", "tensor", "network", "columns"],
)
def test_a_scikit_learn_pipeline(tmp_path, estimator, labels, zipmap):
    work, town = np.resize([" Private", " ?", " State"], 200), np.resize(["Ely", None], 200)
    frame = ROWS.assign(**{"work class": work, "town": town, "rooms": np.arange(200) % 4})
    encoder = make_column_transformer(
        (OneHotEncoder(), ["work class", "rooms"]),
        (
            make_pipeline(SimpleImputer(missing_values="", strategy="constant"), OneHotEncoder()),
            ["town"],
        ),
        remainder="passthrough",
    )
    filled = frame.fillna("")
    pipeline = make_pipeline(encoder, estimator).fit(filled, labels)
    dataset = read(tmp_path, to_onnx(pipeline, filled[:1], options={"zipmap": zipmap}), frame)
    assert dataset.target.classes == pipeline.classes_.tolist()
    assert user_outputs(dataset, frame) == pytest.approx(pipeline.predict_proba(filled), abs=1e-5)


def test_margins_are_not_taken_for_probabilities(tmp_path):
    matrix = ROWS.to_numpy()
    with pytest.raises(InvaseError, match="not probabilities"):
        read(tmp_path, to_onnx(LinearSVC().fit(matrix, SIZES), matrix))


@pytest.mark.parametrize(
    ("kind", "labels"), [(CatBoostClassifier, SIZES), (CatBoostRegressor, ROWS.a)], ids=["c", "r"]
)
def test_catboost(tmp_path, kind, labels):
    trees = kind(iterations=5, verbose=0, thread_count=1, allow_writing_files=False)
    trees.fit(ROWS, labels).save_model(str(tmp_path / "trees.onnx"), format="onnx")
    dataset = read(tmp_path, (tmp_path / "trees.onnx").read_bytes(), ROWS)
    expected = getattr(trees, "predict_proba", trees.predict)(ROWS).reshape(200, -1)
    assert user_outputs(dataset, ROWS) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "convert"), [(LGBMClassifier, convert_lightgbm), (XGBClassifier, convert_xgboost)]
)
def test_boosted_trees_of_two_classes_with_gaps(tmp_path, kind, convert):
    gappy = ROWS.mask(abs(ROWS) < 0.1)
    trees = kind(n_estimators=5, n_jobs=1).fit(gappy.to_numpy(), (ROWS.a > ROWS.b) * 1)
    exported = convert(trees, initial_types=[("rows", FloatTensorType([None, 2]))])
    said = user_outputs(read(tmp_path, exported, gappy), gappy)
    assert said == pytest.approx(trees.predict_proba(gappy.to_numpy()), abs=1e-5)


@pytest.mark.parametrize("library", ["lightgbm", "torch"])
def test_an_examples_export_repeats_the_original(tmp_path, monkeypatch, capsys, library):
    """Training itself is the same whatever the library, so these stop before it."""
    datasets = []

    def read_only(data, out, effort, **options):
        datasets.append(build_dataset(Request(data, **options), Settings()))

    monkeypatch.setattr(invase_training, "train", read_only)
    monkeypatch.setattr(sys, "argv", ["example", "model"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / f"examples/own_{library}.py"))
    assert datasets[0].target.classes == ["Adelie", "Chinstrap", "Gentoo"]
    assert "The model matches" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(3, random_state=0), "not the class with the highest score"),
        (MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", tol=1), "2 separate things"),
    ],
    ids=["distances", "two targets"],
)
def test_several_outputs_that_are_not_classes_are_rejected(tmp_path, model, message):
    rows = NUMBERS.to_numpy("float32")
    with pytest.raises(InvaseError, match=message):
        read(tmp_path, to_onnx(model.fit(rows, rows), rows[:1]))


def test_an_export_that_expects_codes_is_not_given_values(tmp_path):
    rows = TYPED[["net income", "tier"]]
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(rows, LABELS["binary"])
    exported = convert_lightgbm(model, initial_types=[("rows", FloatTensorType([None, 2]))])
    with pytest.raises(InvaseError, match=r"'tier' holds categories.*--model-categories"):
        read(tmp_path, exported, rows)
    dataset = read(tmp_path, exported, rows, model_categories={"tier": [1, 2, 3, 4]})
    assert user_outputs(dataset, rows) == pytest.approx(model.predict_proba(rows), abs=1e-5)


def test_a_model_that_stores_many_numbers_gets_few_rows_a_call(tmp_path):
    rows = np.random.default_rng(0).normal(size=(20_000, 2)).astype("float32")
    dataset = read(
        tmp_path, to_onnx(KNeighborsRegressor().fit(rows, rows[:, 0]), rows[:1]), NUMBERS[:60]
    )
    layout = dataset.model.layout
    model = UserModel(Onnx(dataset.model.content), layout, dataset.features)
    assert 1 < model.batch_rows * rows.nbytes <= MAX_BATCH_BYTES
