"""Exact SHAP values, against the `shap` package."""

import lightgbm
import numpy as np
import pytest
import shap

from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.preparation import build_dataset
from tests.tree_models import LABELS, OBJECTIVES, RAW, TYPED, as_fitted, fit, library_outputs
from tests.user_models import as_served

STOPPED = [(library, "early stopping") for library in ("lightgbm", "xgboost", "catboost")]


def served(model):
    """With the columns in another order than the model's."""
    dataset = build_dataset(Request(RAW[RAW.columns[::-1]], model=model), Settings())
    return *as_served(dataset, RAW), len(dataset.target.classes)


@pytest.mark.parametrize(("library", "objective"), OBJECTIVES + STOPPED)
def test_raw_effects_are_shaps_own_and_effects_add_up_to_the_prediction(library, objective):
    model = fit(library, objective)
    user_model, read, classes = served(model)
    expected = shap.TreeExplainer(model).shap_values(as_fitted(library, RAW))
    if classes <= 2:
        expected = np.stack([-expected, expected] if classes else [expected], 2)
    for toward, outputs in enumerate(library_outputs(model, RAW).T):
        values = user_model.shap(read, np.full(len(RAW), toward), classes)
        assert values.raw_effects[:, ::-1] == pytest.approx(expected[..., toward], abs=1e-5)
        assert values.base + values.effects.sum(1) == pytest.approx(outputs, abs=1e-5, rel=1e-5)
        if user_model.layout.link.name != "softmax":
            assert (np.sign(values.effects) == np.sign(values.raw_effects)).all()


@pytest.mark.parametrize(
    ("labels", "options", "link"),
    [
        ("binary", {"objective": "binary", "sigmoid": 0.5}, ("sigmoid", 0.5)),
        ("amount", {"boosting": "rf", "subsample": 0.5, "subsample_freq": 1}, ("identity", 0.2)),
        ("amount", {"reg_sqrt": True}, ("square", 1)),
        ("share", {"objective": "cross_entropy_lambda"}, ("softplus", 1)),
        ("amount", {"linear_tree": True}, None),
    ],
    ids=["scaled", "forest", "square root", "softplus", "linear leaves"],
)
def test_the_link_is_found_from_the_predictions(labels, options, link):
    rows = lightgbm.Dataset(TYPED, LABELS[labels])
    found = served(lightgbm.train({"verbose": -1, "num_threads": 1} | options, rows, 5))[
        0
    ].layout.link
    assert (found and (found.name, round(found.scale, 6))) == link
