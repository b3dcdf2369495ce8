"""Bundles that hold a user model, as the examples train them."""

import json
import os
import runpy
import shutil
import sys

import pytest

import invase_training
from invase_service import Explainer
from invase_service.errors import BundleError
from invase_service.evaluation.model_summary import summarise
from tests.support import BIN, ROOT, edit_manifest, run, serving


def run_example(name, folder):
    """The example's variables, and the folder that it ran in."""
    train = invase_training.train
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", [name, str(folder / "theirs")])
        patch.setattr(invase_training, "train", lambda d, **o: train(d, **o | {"effort": 0.02}))
        return runpy.run_path(str(ROOT / "examples" / name)) | {"folder": folder}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return run_example("own_pipeline.py", tmp_path_factory.mktemp("own"))


def test_the_full_prediction_is_the_models_own(example):
    explainer, penguins, folder = example["explainer"], example["penguins"], example["folder"]
    assert (folder / "theirs/1/model.onnx").read_bytes() == (folder / "pipeline.onnx").read_bytes()
    explained = [e.full_prediction for e in explainer.explain(penguins)]
    for predictions in (explained, explainer.predict(penguins)):
        said = [prediction.probabilities["male"] for prediction in predictions]
        assert said == pytest.approx(example["scored"].score.tolist(), abs=1e-5)
    assert explainer.metrics["full"]["accuracy"] == 1


def test_a_regressors_value_is_its_own(tmp_path):
    made = run_example("own_xgboost.py", tmp_path)
    said = [e.full_prediction.value for e in made["explainer"].explain(made["penguins"])]
    assert said == pytest.approx(made["trees"].predict(made["matrix"]).tolist(), rel=1e-5)


def test_a_column_that_it_takes_and_never_reads_is_never_selected(example):
    explainer, rows = example["explainer"], example["rows"]
    # Mixed rows are unlike any real one, so `until_agreed` has much to add.
    mixed = rows.assign(body_mass_g=rows.body_mass_g.to_numpy()[::-1])
    for options in ({"threshold": 0.01}, {"threshold": 0.99, "until_agreed": True}):
        selected = {f for e in explainer.explain(mixed, **options) for f in e.selected_features}
        assert "body_mass_g" in selected
        assert "flipper_length_mm" not in selected
    assert "never reacts to: 'flipper_length_mm'" in summarise(example["folder"] / "theirs/1")


def test_a_changed_model_file_is_rejected(example, tmp_path):
    version = shutil.copytree(example["folder"] / "theirs/1", tmp_path / "theirs/1")
    (version / "model.onnx").write_bytes((version / "baseline.onnx").read_bytes())
    with pytest.raises(BundleError, match=r"model\.onnx .*checksum"):
        Explainer.load(version)


def test_a_row_that_it_cannot_score_is_that_rows_error(example, tmp_path):
    good = example["explainer"].example
    for name in ("onnx", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('serving must not need this')")
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with serving(example["folder"] / "theirs", **path) as server:
        assert server.explain(good).status_code == 200
        response = server.explain(good, good | {"body_mass_g": None})
    assert response.status_code == 422
    assert [error["pointer"] for error in response.json()["errors"]] == ["/instances/1"]


def test_a_file_names_the_line(example, tmp_path):
    rows = example["rows"][:3].assign(body_mass_g=[4000, None, 4000])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    result = run(BIN / "invase", "explain", example["folder"] / "theirs", tmp_path / "rows.csv")
    assert "On line 3, the model gives no finite output" in result.stderr


@pytest.mark.parametrize(
    "change",
    [{"scores": "value"}, {"outputs": ["absent"]}, {"batch": 0}, {"inputs": []}],
    ids=str,
)
def test_a_manifest_that_misdescribes_it_is_rejected(example, tmp_path, change):
    version = shutil.copytree(example["folder"] / "theirs/1", tmp_path / "theirs/1")
    stated = json.loads((version / "manifest.json").read_text())["input"]
    stated["layout"]["model"] |= change
    edit_manifest(version, input=stated)
    with pytest.raises(BundleError, match="cannot be run"):
        Explainer.load(version)
