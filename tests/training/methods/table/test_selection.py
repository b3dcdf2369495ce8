"""Real training on small data with known answers."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

import synthetic
from harness import selections
from invase_service.bundle.folder import read_manifest
from invase_training import train
from invase_training.core import settings
from invase_training.methods.table.effects import fitting, full_model
from tests.support import simple_frame


@pytest.fixture(autouse=True)
def brief_effects_training(monkeypatch):
    """The effects networks are trained after the selector, and no test here reads their output."""
    brief = replace(settings.CONFIG, effect_rows=200, effect_steps=10, shap_steps=10)
    monkeypatch.setattr(settings, "CONFIG", brief)
    monkeypatch.setattr(fitting, "MIN_ROWS", 200)
    monkeypatch.setattr(full_model, "ROWS", 200)


def train_on(sample, out, **options):
    return train(sample.frame.assign(y=sample.labels), target="y", out=out, **options)


def rates(explainer, sample):
    selected = selections(explainer, explainer.explain(sample.frame))
    return synthetic.discovery_rates(selected, sample.relevant)


def test_a_switching_rule_is_recovered_from_a_wide_table(tmp_path):
    explainer = train_on(synthetic.generate("syn4", 6000, 40, seed=11), tmp_path, effort=0.7)
    test = synthetic.generate("syn4", 1000, 40, seed=12)
    tpr, fdr = rates(explainer, test)
    assert tpr > 92
    assert fdr < 8
    sizes = selections(explainer, explainer.explain(test.frame)).sum(1)
    assert [np.median(sizes[side]) for side in (test.frame.x11 < 0, test.frame.x11 > 0)] == [3, 5]
    assert explainer.metrics["stability"] == 1
    assert explainer.metrics["fidelity"]["selected"] < explainer.metrics["fidelity"]["fixed"]
    screened = [
        p for p in explainer.explain(test.frame[:1])[0].selection_probabilities.values() if p == 0
    ]
    assert len(screened) > 20


def test_a_few_hundred_rows_are_enough_to_place_a_strong_switch(tmp_path):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(rng.normal(size=(1400, 4)), columns=["a", "b", "noise", "more_noise"])
    frame["hours"] = rng.uniform(0, 100, len(frame))
    busy = frame.hours > 68
    frame["y"] = np.where(busy, 4 * frame.a, -4 * frame.b) > rng.logistic(size=len(frame))
    explainer = train(frame[:400], target="y", out=tmp_path, effort=0.5)
    right = [
        set(explanation.selected_features) == {"hours", "a" if is_busy else "b"}
        for explanation, is_busy in zip(explainer.explain(frame[400:]), busy[400:], strict=True)
    ]
    assert np.mean(right) > 0.9


def test_a_column_of_many_useless_categories_is_not_taken_for_a_switch(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["a", "noise", "more_noise"])
    frame["branch"] = [f"b{number}" for number in rng.integers(300, size=len(frame))]
    frame["y"] = 1.2 * frame.a - 3 > rng.logistic(size=len(frame))
    chosen = train(frame, target="y", out=tmp_path, effort=0.3).metrics["selection_rates"]
    assert chosen["a"] > 0.9
    assert chosen["branch"] < 0.05


def test_regression_switching_on_a_category_in_any_units(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2500, 3)), columns=["a", "b", "noise"])
    frame["kind"] = rng.choice(["x", "y", "z"], len(frame))
    truth = 1e40 * (5 + np.where(frame.kind == "y", 2 * frame.a, -2 * frame.b))
    noisy = truth + 0.5e40 * rng.normal(size=len(frame))
    explainer = train(frame.assign(price=noisy), target="price", out=tmp_path, effort=0.4)
    explanations = explainer.explain(frame)
    expected = [{"kind", "a" if kind == "y" else "b"} for kind in frame.kind]
    assert (
        np.mean(
            [set(e.selected_features) == s for e, s in zip(explanations, expected, strict=True)]
        )
        > 0.9
    )
    assert np.median(abs([e.masked_prediction.value for e in explanations] - truth)) < 0.2e40
    assert np.median([e.masked_prediction.std for e in explanations]) == pytest.approx(
        0.5e40, rel=0.25
    )
    assert 0.83 < explainer.metrics["masked"]["coverage_90"] < 0.97


def test_a_target_without_noise_gets_short_selections(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(500, 8)), columns=list("abcdefgh"))
    frame["y"] = np.select([frame.a < -0.5, frame.a < 0.6], [frame.b, frame.c**2], -2 * frame.d)
    metrics = train(frame, target="y", out=tmp_path).metrics
    assert metrics["features_per_row"] == pytest.approx(2, abs=0.3)
    assert metrics["masked"]["r2"] > 0.9
    # Shapley values also credit the columns of the branches that a row does not take.
    assert {finding["code"] for finding in metrics["findings"]} <= {"poor_attribution"}


def test_shuffled_labels_select_nothing_and_say_so(tmp_path):
    frame = simple_frame(600)
    frame["y"] = np.random.default_rng(1).permutation(frame.y)
    for explanation in train(frame, target="y", out=tmp_path, effort=0.2).explain(frame):
        assert {w.code for w in explanation.warnings} == {"empty_selection", "weak_model"}


def test_a_trained_budget_binds_every_request(tmp_path):
    sample = synthetic.generate("syn2", 800, 11, seed=3)
    explainer = train_on(sample, tmp_path, max_features=2, penalty=0.005, effort=0.25)
    assert rates(explainer, sample) == pytest.approx((50, 0), abs=5)
    loosened = explainer.explain(sample.frame, threshold=0, max_features=9)
    assert max(len(e.selected_features) for e in loosened) == 2


@pytest.mark.parametrize(
    ("method", "options"), [("joint", {"effort": 0.4}), ("l2x", {"max_features": 1, "effort": 0.2})]
)
def test_the_published_methods_find_the_signal_and_warn_of_a_supplied_mask(
    tmp_path, method, options
):
    frame = simple_frame(500)
    explainer = train(frame, target="y", out=tmp_path, method=method, **options)
    chosen = explainer.metrics["selection_rates"]
    assert chosen["signal"] > 0.8
    assert chosen["noise"] < 0.3
    if method == "l2x":
        assert {len(e.selected_features) for e in explainer.explain(frame, threshold=0.9)} == {1}
    _, warnings = explainer._engine.predict(explainer._engine.batch(frame[:1]), ["noise"])
    assert [warning["code"] for warning in warnings[0]] == ["untrained_mask"]


def test_joint_leaves_out_many_columns_of_noise(tmp_path):
    sample = synthetic.generate("syn2", 3000, 40, seed=4)
    tpr, fdr = rates(train_on(sample, tmp_path, method="joint", effort=0.4), sample)
    assert tpr > 90
    assert fdr < 10


def test_l2x_finds_two_columns_that_tell_nothing_apart(tmp_path):
    sample = synthetic.generate("syn1", 3000, 6, seed=4)
    explainer = train_on(sample, tmp_path, method="l2x", max_features=2, effort=0.3)
    assert rates(explainer, sample)[0] > 90


def test_an_existing_models_probabilities_are_distilled(tmp_path):
    frame = simple_frame(500).drop(columns="y")
    chance = 1 / (1 + np.exp(-2 * frame.signal))
    outputs = frame.assign(low=1 - chance, high=chance)
    explainer = train(outputs, predictions=["low", "high"], out=tmp_path, effort=0.2)
    predicted = [e.masked_prediction.probabilities["high"] for e in explainer.explain(frame)]
    assert abs(predicted - chance).mean() < 0.03
    assert explainer.metrics["masked"]["accuracy"] > 0.93


def test_seeds_agree_between_near_copies_and_the_manifest_records_the_config(tmp_path):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=600)
    frame = pd.DataFrame({"copy": signal + 0.05 * rng.normal(size=600), "signal": signal})

    def model(rows):
        return (0.4 * rows["copy"] + 0.6 * rows.signal).to_numpy()

    for seed in (1, 2):
        explainer = train(
            frame, predictions=model, out=tmp_path, seed=seed, max_features=1, effort=0.1
        )
        assert explainer.metrics["selection_rates"]["signal"] > 0.95
    manifest, _ = read_manifest(tmp_path / "2")
    assert manifest.settings.config["effect_steps"] == 10
    assert set(manifest.settings.config) == set(asdict(settings.CONFIG))
