"""One real training, whose true effects are known."""

import numpy as np
import pandas as pd
import pytest
import torch

from invase_training import train
from invase_training.methods.table.effects.sampling import ShapleySampler
from invase_training.nn.outcomes import Classes
from invase_training.nn.tabular.embedding import Lookup
from invase_training.nn.tabular.gated import ColumnNetwork, GatedBody
from reasons import effects_of, exact_effects


def test_sampled_effects_are_those_of_enumerating_every_coalition():
    torch.manual_seed(0)
    lookup = Lookup(torch.arange(4), 5 * torch.arange(4), 4 * torch.randn(20, 3))
    predictor = ColumnNetwork(lookup, GatedBody(12, 8, torch.zeros(3)))
    background, mask = torch.randint(5, (200, 4)), torch.tensor([[1.0, 0, 1, 1]])
    row = torch.tensor([[0, 1, 2, 3]])

    def predict(codes):
        return (
            predictor.outputs(torch.tensor(codes), mask.expand(len(codes), 4))
            .softmax(1)[:, 2]
            .numpy()
        )

    exact = exact_effects(predict, row[0].numpy(), mask[0].numpy(), background.numpy())
    sampler = ShapleySampler(predictor, Classes(3), background)
    sampled = sampler.effects(row, mask, torch.tensor([[2]]), permutations=20_000)[0, :, 0].numpy()
    assert abs(sampled - exact).sum() < 0.05 * abs(exact).sum()


def test_an_additive_models_effects_are_its_terms_in_the_targets_units(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 3)), columns=["a", "b", "noise"])
    terms = pd.DataFrame({"a": 300 * frame.a, "b": 400.0 * (frame.b > 0)})
    y = 5000 + terms.sum(axis=1) + 50 * rng.normal(size=len(frame))
    explainer = train(frame.assign(y=y), target="y", out=tmp_path, effort=0.2)
    error = effects_of(explainer, frame)[["a", "b"]] - (terms - terms.mean())
    assert error.abs().mean().max() < 35
    reasons = explainer.explain(frame[:1], reasons=True)[0].reasons
    assert (reasons.toward, reasons.base) == (None, pytest.approx(y.mean(), abs=25))
    assert 0 < explainer.metrics["effect_error"] < 0.15


def test_labels_reasons_and_the_audit_follow_the_cutoff(tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["debt", "noise"])
    y = np.where(1.5 * frame.debt - 3 > rng.logistic(size=len(frame)), "bad", "good")
    options = {"positive": "BAD", "cutoff": 0.1, "effort": 0.1}
    explainer = train(frame.assign(y=y), target="y", out=tmp_path, **options)
    explanations = explainer.explain(frame, reasons=True)
    for e in explanations:
        label = "bad" if e.full_prediction.probabilities["bad"] >= 0.1 else "good"
        assert (e.full_prediction.label, e.masked_prediction.label) == (label, label)
    assert {e.reasons.toward for e in explanations} == {"bad"}
    toward_bad, toward_good = (effects_of(explainer, frame, toward=c).debt for c in ("bad", "good"))
    assert np.corrcoef(toward_bad, frame.debt)[0, 1] > 0.7
    assert toward_good.to_numpy() == pytest.approx(-toward_bad.to_numpy(), abs=1e-6)
    scores = explainer.metrics["full"]
    assert scores["recall"] > 0.6 > scores["precision"]
