import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from invase_service import Explainer, InvalidInput
from invase_service.bundle.manifest import Target
from invase_service.engine.supplied_predictions import read_predictions
from tests.support import FIXTURES, PENGUIN, random_penguins

CLASSES = ["Adelie", "Chinstrap", "Gentoo"]
ROWS = random_penguins(9)
SHARES = np.random.default_rng(0).dirichlet([1, 1, 1], 9)
SENT = [dict(zip(CLASSES, row, strict=True)) for row in SHARES.tolist()]


def old(name):
    folder = FIXTURES / "format-1" / name
    return Explainer.load(folder), json.loads((folder / "expected.json").read_text())["instances"]


def test_sent_scores_stand_in_for_the_baseline(demo):
    for e, sent in zip(demo.explain(ROWS, reasons=True, predictions=SENT), SENT, strict=True):
        label, masked = max(sent, key=sent.get), e.masked_prediction
        assert e.full_prediction.probabilities == sent
        assert e.full_prediction.label == e.reasons.toward == label
        assert e.reasons.rest == pytest.approx(sent[label] - masked.probabilities[label])
        nats = sum(p * np.log(p / masked.probabilities[name]) for name, p in sent.items())
        assert e.divergence == pytest.approx(nats, abs=1e-6)
        assert ("label_differs" in [w.code for w in e.warnings]) == (masked.label != label)


def test_with_everything_shown_the_masked_prediction_is_the_models_own(demo):
    explained = demo.explain(ROWS, threshold=0, reasons=True, predictions=SENT)
    for e, row in zip(explained, ROWS, strict=True):
        [own] = demo.predict(row, keep=e.selected_features)
        assert e.masked_prediction.probabilities == pytest.approx(own.probabilities, abs=1e-6)


@pytest.mark.parametrize("library", [pd, pl])
def test_arrays_frames_and_columns_say_the_same(demo, library):
    expected = demo.explain(ROWS, predictions=SENT)
    both = library.DataFrame([row | sent for row, sent in zip(ROWS, SENT, strict=True)])
    assert demo.explain(ROWS, predictions=SHARES) == expected
    assert demo.explain(ROWS, predictions=both[CLASSES[::-1]]) == expected
    assert demo.explain(both, predictions=CLASSES) == expected


@pytest.mark.parametrize(("positive", "shares"), [(None, [0.75, 0.25]), (0, [0.25, 0.75])])
def test_a_number_is_the_positive_classs_probability(positive, shares):
    target = Target(name="y", task="classification", classes=[0, 1], positive=positive)
    assert read_predictions(target, [0.25]).tolist() == [shares]


def test_a_format_1_model_takes_values():
    model, rows = old("regression")
    frame = pd.DataFrame(rows).assign(score=[0.1, 77.7, 130])
    assert list(model.explain_frame(frame, predictions="score").full_value) == [0.1, 77.7, 130]


@pytest.mark.parametrize("wrong", [True, None, "0.5", float("nan"), 1e300, 10**400, [0.5] * 3])
@pytest.mark.parametrize("name", ["classification", "regression"])
def test_a_wrong_number_is_pointed_at(name, wrong):
    model, rows = old(name)
    with pytest.raises(InvalidInput, match=r"^/predictions/1: [^;]*$"):
        model.explain(rows, predictions=[0, wrong, 1])


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ([], ": must hold one for each"),
        ([0.5], "/0: the model has 3 classes"),
        ([{"Adelie": 0.5, "Gentoo": 0.4}], "/0: the probabilities add up to 0.9"),
        ([{"Adelie": -0.5, "Gentoo": 1.5}], "/0/Adelie: -0.5 is not a probability"),
        ([{"Emperor": 1}], "/0/Emperor: 'Emperor' is not a class"),
        ([{"Gentoo": 1, "gentoo": 1}], "/0/gentoo: .* second time"),
    ],
)
def test_wrong_probabilities_are_pointed_at(demo, sent, message):
    with pytest.raises(InvalidInput, match=f"^/predictions{message}"):
        demo.explain([PENGUIN], predictions=sent)


def test_an_image_model_takes_none():
    model, images = old("image")
    with pytest.raises(InvalidInput, match="/predictions: only a model of tables or text"):
        model.explain(images[:1], predictions=[0.5])
