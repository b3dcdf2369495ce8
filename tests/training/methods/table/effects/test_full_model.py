"""SHAP values of user models whose true values are known."""

import numpy as np
import pandas as pd
import pytest
import torch

from invase_training import train
from invase_training.api import _reproducible
from invase_training.core import settings
from invase_training.core.config import StagedConfig
from invase_training.core.request import Request
from invase_training.core.settings import Settings
from invase_training.methods.table.effects import full_model
from invase_training.methods.table.effects.full_model import paired_estimates
from invase_training.methods.table.effects.games import NetworkGame, UserModelGame
from invase_training.methods.table.training import TableTraining
from invase_training.nn.outcomes import Classes
from invase_training.nn.tabular.embedding import Lookup
from invase_training.nn.tabular.gated import ColumnNetwork, GatedBody
from reasons import exact_effects

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=["a", "b", "ignored"])


def terms(frame):
    return pd.DataFrame({"a": 300 * frame.a, "b": 400.0 * (frame.b > 0)})


def additive(frame):
    return 5000 + terms(frame).sum(axis=1)


def shap_of(explainer, frame, **options):
    explanations = explainer.explain(frame, reasons=True, attribution="shap", **options)
    effects = [{item.feature: item.effect for item in e.reasons.items} for e in explanations]
    return explanations, pd.DataFrame(effects, columns=frame.columns).fillna(0)


@pytest.mark.parametrize("kind", ["network", "user model"])
def test_paired_estimates_are_those_of_enumerating_every_coalition(kind):
    torch.manual_seed(0)
    lookup = Lookup(torch.arange(4), 5 * torch.arange(4), 4 * torch.randn(20, 3))
    network = ColumnNetwork(lookup, GatedBody(12, 8, torch.zeros(3)))
    codes = torch.randint(5, (60, 4))

    def predict(rows):
        return network.outputs(torch.as_tensor(rows)).softmax(1)

    game = NetworkGame(network, Classes(3), codes)
    if kind == "user model":
        game = UserModelGame(lambda rows: predict(codes.gather(0, rows)), network.used, codes)
    sampled = paired_estimates(game, torch.arange(60)[:, None].expand(-1, 4), 200, 3)[:8, :, 2]
    exact = [
        exact_effects(lambda rows: predict(rows)[:, 2].numpy(), row, np.ones(4), codes.numpy())
        for row in codes[:8].numpy()
    ]
    assert abs(sampled.numpy() - exact).sum() < 0.06 * np.abs(exact).sum()


def test_an_additive_models_values_are_its_terms_and_an_ignored_column_has_none(tmp_path):
    explainer = train(FRAME, predictions=additive, out=tmp_path, effort=0.15)
    explanations, effects = shap_of(explainer, FRAME)
    assert (effects[["a", "b"]] - (terms(FRAME) - terms(FRAME).mean())).abs().mean().max() < 20
    assert (effects.ignored == 0).all()
    assert not explanations[0].reasons.exact
    sums = effects.sum(axis=1) + [e.reasons.base for e in explanations]
    assert sums.tolist() == pytest.approx([e.full_prediction.value for e in explanations])


def test_a_column_that_screening_drops_keeps_its_effect(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(settings, "CONFIG", StagedConfig(screen_above=1, max_columns=1))
    explainer = train(FRAME, predictions=additive, out=tmp_path, effort=0.05)
    assert "Screening kept 1 of 3" in capsys.readouterr().err
    assert shap_of(explainer, FRAME)[1].b.corr(terms(FRAME).b) > 0.7


def test_the_reference_calls_the_model_on_the_held_out_rows_within_a_budget(monkeypatch):
    calls = []

    def counted(frame):
        calls.append(len(frame))
        return additive(frame)

    monkeypatch.setattr(full_model, "_timed_cost", lambda *_: 500)
    with _reproducible(0):
        training = TableTraining(Request(FRAME, predictions=counted), Settings(effort=0.05))
        training.fit()
        calls.clear()
        rows = np.arange(training.reference_rows)
        effects = training.reference_shap(rows, np.zeros_like(rows))
    assert 0 < sum(calls) <= 0.05 * full_model.USER_MODEL_SECONDS * 1e6 / 500
    assert effects.sum(1) == pytest.approx(training.held_out.targets[rows, 0].numpy(), abs=0.3)
    assert (effects[:, 2] == 0).all()
