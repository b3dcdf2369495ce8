import json
import math
import pickle
import sys

import pandas as pd
import polars as pl
import pytest

from invase_service import BundleError, Explainer, InvalidInput
from invase_service.runtime.cpus import usable_cores
from tests.support import DEMO, FIXTURES, PENGUIN, edit_manifest, random_penguins, replace_file, run

ROWS = random_penguins(60)


def test_the_demo_knows_a_gentoo(demo):
    [explanation] = demo.explain([PENGUIN])
    assert explanation.masked_prediction.label == explanation.full_prediction.label == "Gentoo"
    assert list(explanation.selection_probabilities) == list(PENGUIN)


@pytest.mark.parametrize("threshold", [0, 0.01, 0.5, 0.99, 1])
def test_selected_features_exceed_the_threshold_most_probable_first(demo, threshold):
    for explanation in demo.explain(ROWS, threshold=threshold):
        chances = explanation.selection_probabilities
        above = [name for name in chances if chances[name] > threshold]
        assert explanation.selected_features == sorted(above, key=lambda name: -chances[name])
        assert ("empty_selection" in [w.code for w in explanation.warnings]) == (not above)


def test_divergence_is_kl_from_full_to_masked(demo):
    for e in demo.explain(ROWS):
        full, masked = e.full_prediction.probabilities, e.masked_prediction.probabilities
        kl = sum(p * math.log(p / masked[label]) for label, p in full.items())
        assert e.divergence == pytest.approx(kl, abs=1e-4)


def falls(demo, row, kept):
    [masked] = demo.predict([row], keep=kept)
    return {
        name: masked.probabilities[masked.label]
        - demo.predict([row], keep=[k for k in kept if k != name])[0].probabilities[masked.label]
        for name in kept
    }


def test_a_contribution_is_the_fall_when_a_feature_is_hidden_too(demo):
    for row, e in zip(ROWS, demo.explain(ROWS, contributions=True), strict=True):
        assert e.contributions == pytest.approx(falls(demo, row, e.selected_features))


def test_a_budget_keeps_the_first_steps(demo):
    uncut = demo.explain(ROWS)
    assert any(len(e.selected_features) > 2 for e in uncut)
    for row, before, after in zip(ROWS, uncut, demo.explain(ROWS, max_features=2), strict=True):
        assert after.selected_features == before.selected_features[:2]
        assert [after.masked_prediction] == demo.predict([row], keep=after.selected_features)


def test_a_selector_without_steps_keeps_the_features_that_move_the_prediction_most():
    old = Explainer.load(FIXTURES / "format-1/classification")
    rows = json.loads((FIXTURES / "format-1/classification/expected.json").read_text())["instances"]
    uncut = old.explain(rows, contributions=True)
    assert any(len(e.selected_features) > 1 for e in uncut)
    for before, after in zip(uncut, old.explain(rows, max_features=1), strict=True):
        moves = {f: abs(before.contributions[f]) for f in old.features if f in before.contributions}
        assert after.selected_features == [max(moves, key=moves.get)]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_frame_in_any_column_order_matches_rows(demo, make):
    assert demo.explain(make(ROWS)[demo.features[::-1]]) == demo.explain(ROWS)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_frame_comes_back_as_its_own_kind(demo, make):
    explained = demo.explain_frame(make(ROWS))
    assert type(explained) is make
    assert list(explained["divergence"]) == [e.divergence for e in demo.explain(ROWS)]


def test_a_pandas_frame_keeps_its_index(demo):
    assert list(demo.explain_frame(pd.DataFrame(ROWS[:2], index=["b", "a"])).index) == ["b", "a"]


def test_a_frame_that_lacks_a_feature_is_told_which(demo):
    with pytest.raises(InvalidInput, match="no column is named 'sex'"):
        demo.explain(pd.DataFrame(ROWS).drop(columns="sex"))


def test_it_survives_pickling(demo):
    assert pickle.loads(pickle.dumps(demo)).explain(ROWS) == demo.explain(ROWS)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda v: (v / "selector.onnx").write_bytes(b"x"), "selector.onnx has a wrong checksum"),
        (lambda v: (v / "baseline.onnx").unlink(), "baseline.onnx is absent"),
        (lambda v: (v / "manifest.json").write_text("{"), "manifest.json is damaged"),
        (lambda v: edit_manifest(v, format_version=99), "format version 99.*Upgrade"),
        (lambda v: edit_manifest(v, files={"../README.md": ""}), "a file outside it"),
        (lambda v: replace_file(v, "predictor.onnx", b"x"), "cannot be run"),
    ],
)
def test_a_bad_bundle_is_rejected_by_name(models, damage, message):
    damage(models / "penguins/1")
    with pytest.raises(BundleError, match=f"penguins/1.*{message}"):
        Explainer.load(models / "penguins")


def test_the_highest_version_that_loads_is_the_default(models):
    (models / "penguins/2").mkdir()
    assert Explainer.load(models / "penguins").version == "1"


def test_serving_imports_neither_torch_nor_a_table_reader():
    code = (
        "import sys; from invase_service import cli; import invase_service.server.launch;"
        f"cli.main(['inspect', {str(DEMO)!r}]);"
        "assert not {'torch', 'pandas', 'pyarrow'} & set(sys.modules)"
    )
    result = run(sys.executable, "-c", code)
    assert result.returncode == 0, result.stderr
    assert "bill_length_mm" in result.stdout


@pytest.mark.parametrize(("quota", "is_one"), [("100000 100000", True), ("max 100000", False)])
def test_a_containers_quota_limits_the_cores(tmp_path, quota, is_one):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text(quota)
    assert usable_cores(tmp_path) == (1 if is_one else unlimited)
