"""The attribution `shap`, everywhere that reasons are given."""

import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import shap

from invase_service import Client, Explainer, InvalidInput, plots
from invase_service.cli import main
from invase_training import train
from tests.support import FIXTURES, serving
from tests.tree_models import RAW, TYPED, fit

ROWS = RAW[:40]
WORDING = {
    "features": {"band": {"shown": False}},
    "groups": {"G": {"label": "Profile", "features": ["age", "tier"]}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("shap") / "trees"
    train(RAW, model=fit("lightgbm", "binary"), wording=WORDING, out=out, effort=0.05, seed=3)
    return out


def total(reasons):
    return (
        reasons.base + sum(r.effect for r in reasons.items) + (reasons.withheld or 0) + reasons.rest
    )


def test_exact_values_are_the_default_and_follow_the_wording(folder):
    expected = pd.DataFrame(
        shap.TreeExplainer(fit("lightgbm", "binary")).shap_values(TYPED), columns=RAW.columns
    )
    expected["G"] = expected.age + expected.tier
    for row, one in enumerate(Explainer.load(folder).explain(ROWS, reasons=True, toward=1)):
        assert (one.reasons.attribution, one.reasons.exact, one.reasons.rest) == ("shap", True, 0)
        raw = {item.feature: item.raw_effect for item in one.reasons.items}
        assert raw == pytest.approx(dict(expected.loc[row, ["net income", "state", "G"]]))
        assert total(one.reasons) == pytest.approx(one.full_prediction.probabilities["1"])
        assert "extended" not in [warning.code for warning in one.warnings]


def test_they_depend_on_neither_the_seed_nor_the_selection(folder):
    def effects(model, **options):
        explanations = model.explain(ROWS, reasons=True, **options)
        return [
            [r.effect for r in one.reasons.items if r.feature == "state"] for one in explanations
        ]

    other_seed = Explainer.load(FIXTURES / "format-3/lightgbm")
    copied = pickle.loads(pickle.dumps(Explainer.load(folder)))
    assert np.array(effects(copied, max_features=0)) == pytest.approx(np.array(effects(other_seed)))


def test_a_supplied_prediction_leaves_its_difference_in_rest(folder):
    [own], [other] = (
        Explainer.load(folder).explain(ROWS[:1], reasons=True, toward=1, predictions=supplied)
        for supplied in (None, [0.9])
    )
    assert other.reasons.items == own.reasons.items
    assert total(other.reasons) == pytest.approx(0.9)


def test_the_selection_can_still_be_asked_for(folder):
    [one] = Explainer.load(folder).explain(
        ROWS[:1], reasons=True, attribution="selection", max_features=1
    )
    assert (one.reasons.attribution, one.reasons.exact, one.reasons.raw_base) == (
        "selection",
        False,
        None,
    )
    assert len(one.reasons.items) <= 1


def test_routes_files_frames_and_plots_agree(folder, tmp_path):
    model = Explainer.load(folder)
    expected = model.explain(ROWS, reasons=True)
    firsts = [one.reasons.items[0].effect for one in expected]
    assert model.explain_frame(ROWS, reasons=2).effect_1.tolist() == firsts
    assert model.explain_frame(ROWS[:0], reasons=2).empty
    ROWS.to_csv(tmp_path / "in.csv", index=False)
    options = ["--reasons", "2", "--attribution", "shap", "--out", str(tmp_path / "out.csv")]
    assert main(["explain", str(folder), str(tmp_path / "in.csv"), *options]) == 0
    assert pd.read_csv(tmp_path / "out.csv").effect_1.tolist() == pytest.approx(firsts, abs=1e-6)
    converted = plots.to_shap(model.explain(ROWS, reasons=True, toward=1))
    positive = [one.full_prediction.probabilities["1"] for one in expected]
    assert converted.base_values + converted.values.sum(1) == pytest.approx(positive)

    row = ROWS.astype(object).where(ROWS.notna(), None).iloc[0].to_dict()
    with serving(folder) as server, Client(server.url) as client:
        served = client.explain(ROWS, reasons=True, attribution="shap")
        assert [asdict(one.reasons) for one in served] == [asdict(one.reasons) for one in expected]
        body = {"instances": [row], "reasons": True}
        [one] = server.post("/v1/models/trees:explain", json=body).json()["explanations"]
        inputs = [
            {"name": k, "shape": [1], "datatype": "BYTES", "data": [str(v or "")]}
            for k, v in row.items()
        ]
        body = {"inputs": inputs, "outputs": [{"name": "raw_base"}]}
        [tensor] = server.post("/v2/models/trees/infer", json=body).json()["outputs"]
        assert tensor["data"] == [one["reasons"]["raw_base"]] == [expected[0].reasons.raw_base]
        assert server.get("/models/trees").json()["shap"] == "exact"


@pytest.mark.parametrize(
    ("bundle", "options", "message"),
    [
        ("format-2/classification", {"reasons": True, "attribution": "shap"}, "retrain"),
        ("format-3/text", {"reasons": True, "attribution": "shap"}, "only a model of tables"),
        ("format-3/lightgbm", {"reasons": True, "attribution": "lime"}, "'selection' or 'shap'"),
        ("format-3/lightgbm", {"attribution": "shap"}, "is for reasons"),
    ],
)
def test_what_cannot_be_given_is_an_error_at_attribution(bundle, options, message):
    model = Explainer.load(FIXTURES / bundle)
    with pytest.raises(InvalidInput, match=f"/attribution: .*{message}"):
        model.explain(model.example, **options)
