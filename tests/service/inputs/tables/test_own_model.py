"""A bundle that holds a caller's own model: the one that the pipeline example trains."""

import json
import os
import runpy
import shutil
import sys

import pytest

import invase_training
from invase_service import Explainer
from invase_service.errors import BundleError
from tests.support import BIN, ROOT, edit_manifest, run, serving


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's variables, and the folder that it ran in."""
    folder, train = tmp_path_factory.mktemp("own"), invase_training.train
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["own_pipeline.py", str(folder / "sex")])
        patch.setattr(invase_training, "train", lambda d, **o: train(d, **o | {"effort": 0.02}))
        return runpy.run_path(str(ROOT / "examples/own_pipeline.py")) | {"folder": folder}


def test_the_full_prediction_is_the_models_own(example):
    explainer, penguins, folder = example["explainer"], example["penguins"], example["folder"]
    assert (folder / "sex/1/model.onnx").read_bytes() == (folder / "pipeline.onnx").read_bytes()
    explained = [e.full_prediction for e in explainer.explain(penguins)]
    for predictions in (explained, explainer.predict(penguins)):
        said = [prediction.probabilities["male"] for prediction in predictions]
        assert said == pytest.approx(example["scored"].score.tolist(), abs=1e-5)
    assert explainer.metrics["full"]["accuracy"] == 1


def test_a_row_that_it_cannot_answer_is_that_rows_error(example, tmp_path):
    good = example["explainer"].example
    for name in ("onnx", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('serving must not need this')")
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with serving(example["folder"] / "sex", **path) as server:
        assert server.explain(good).status_code == 200
        reply = server.explain(good, good | {"body_mass_g": None})
    assert reply.status_code == 422
    assert [error["pointer"] for error in reply.json()["errors"]] == ["/instances/1"]


def test_a_file_names_the_line(example, tmp_path):
    rows = example["rows"][:3].assign(body_mass_g=[4000, None, 4000])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    result = run(BIN / "invase", "explain", example["folder"] / "sex", tmp_path / "rows.csv")
    assert "On line 3, the model gives no finite answer" in result.stderr


@pytest.mark.parametrize(
    "change",
    [{"scores": "value"}, {"outputs": ["absent"]}, {"batch": 0}, {"inputs": []}],
    ids=str,
)
def test_a_manifest_that_misdescribes_it_is_refused(example, tmp_path, change):
    version = shutil.copytree(example["folder"] / "sex/1", tmp_path / "sex/1")
    stated = json.loads((version / "manifest.json").read_text())["input"]
    stated["layout"]["model"] |= change
    edit_manifest(version, input=stated)
    with pytest.raises(BundleError, match="cannot be run"):
        Explainer.load(version)
