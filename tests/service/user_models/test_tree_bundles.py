"""Bundles that hold a boosted-tree model, as they are served."""

import os
import shutil

import pytest

from invase_service import Explainer
from invase_training import train
from tests.support import FIXTURES, serving
from tests.tree_models import LABELS, RAW, fit, library_outputs

ROW = {"net income": 0.3, "state": "Zürich", "age": None, "tier": 2, "band": "low"}


def test_a_server_without_a_library_names_its_extra_and_serves_the_rest(models, tmp_path):
    for name in ("lightgbm", "catboost"):
        shutil.copytree(FIXTURES / "format-3" / name, models / name)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['catboost'] = None")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    with serving(models, PYTHONPATH=path) as server:
        known, unseen = server.explain(ROW, ROW | {"state": "WA"}, model="lightgbm").json()[
            "explanations"
        ]
        assert "pip install '.[catboost]'" in server.log()
    assert "unseen_category" not in [warning["code"] for warning in known["warnings"]]
    assert "unseen_category" in [warning["code"] for warning in unseen["warnings"]]
    [missing] = Explainer.load(models / "lightgbm").predict(ROW | {"state": None})
    assert unseen["full_prediction"]["probabilities"] == missing.probabilities


def test_one_vs_all_is_served_exactly_and_its_training_scores_are_no_baseline(tmp_path):
    model, labelled = fit("lightgbm", "multiclassova"), RAW.assign(y=LABELS["classes"])
    explainer = train(labelled[:200], model=model, target="y", out=tmp_path, effort=0.05)
    explanations = explainer.explain(RAW, reasons=True)
    served = [list(one.full_prediction.probabilities.values()) for one in explanations]
    assert served == pytest.approx(library_outputs(model, RAW), abs=1e-9)
    shuffled = labelled.assign(y=labelled.y.to_numpy()[::-1])
    codes = [finding["code"] for finding in explainer.audit(shuffled)["findings"]]
    assert ("scores_fell" in codes, "partly_checked" in codes) == (False, True)
