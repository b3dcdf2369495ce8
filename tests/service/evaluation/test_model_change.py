"""Supplied predictions from a changed model are noticed, and those of the same model are not."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from invase_service import Explainer, InvalidInput
from invase_service.bundle.manifest import Target
from invase_service.cli import main
from invase_service.engine.agreement import Agreement
from invase_service.engine.options import Options
from invase_service.engine.supplied_predictions import read_predictions
from invase_service.loading import load_model
from invase_service.server.observability.prometheus import Monitor
from invase_training import train
from tests.support import FIXTURES, edit_manifest, random_penguins
from tests.tree_models import RAW

BUNDLED = FIXTURES / "format-3/lightgbm"


def own_scores(model, rows):
    predictions = model.predict(rows)
    return np.array(
        [
            [*p.probabilities.values()] if hasattr(p, "probabilities") else p.value
            for p in predictions
        ]
    )


def codes(audit):
    return {finding["code"] for finding in audit["findings"]}


def mismatches(target, supplied, own):
    manifest = load_model(BUNDLED)[1].manifest.model_copy(update={"target": target})
    read = read_predictions(target, supplied.tolist())
    return Agreement(manifest).disagreements(read, own)["mismatch"]


def scored(rows, seed, weight=2.0):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 3)), columns=[*"abc"])
    return frame.assign(score=1 / (1 + np.exp(-weight * frame.a - frame.b)))


@pytest.fixture(scope="module")
def surrogate(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "surrogate"
    train(scored(1000, 0), predictions="score", out=out, effort=0.05)
    return out


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_only_the_rows_with_another_prediction_are_warned(library):
    model, rows = Explainer.load(FIXTURES / "format-3" / library), RAW[:50]
    scores = own_scores(model, rows).round(3)
    scores[7] = scores[7] + 1 if scores.ndim == 1 else np.eye(scores.shape[1])[scores[7].argmin()]
    explanations = model.explain(rows, predictions=scores)
    warned = ["prediction_mismatch" in [w.code for w in e.warnings] for e in explanations]
    assert np.flatnonzero(warned).tolist() == [7]


@pytest.mark.parametrize("count", [2, 10, 300])
def test_rounding_is_no_mismatch_with_any_number_of_classes(count):
    target = Target(name="y", task="classification", classes=list(range(count)))
    own = np.random.default_rng(0).dirichlet(np.full(count, 0.3), 100)
    # Every small class is rounded down, so the row is scaled up as far as it can be.
    own[0] = [1 - 0.00049 * (count - 1), *[0.00049] * (count - 1)]
    assert not mismatches(target, own.round(3), own).any()
    assert mismatches(target, np.roll(own, 1, axis=1), own).mean() > 0.95


@pytest.mark.parametrize(("centre", "scale"), [(0, 1e-6), (0.01, 0.01), (5, 1), (1e9, 1e5)])
def test_values_are_compared_in_any_unit(centre, scale):
    target = Target(name="y", task="regression", centre=centre, scale=scale)
    own = np.random.default_rng(0).normal(centre, scale, (200, 1))
    for same in (own.round(3), own.astype(np.float32), own.round(3).astype(np.float32)):
        assert not mismatches(target, same, own).any()
    assert mismatches(target, own + 0.1 * scale, own).all()


def test_the_command_exits_with_3_for_a_changed_model(tmp_path, capsys):
    scores, data = own_scores(Explainer.load(BUNDLED), RAW).round(3), tmp_path / "rows.csv"
    RAW.assign(**{"0": scores[:, 0], "1": scores[:, 1], "new": scores[::-1, 1]}).to_csv(data)
    command = ["audit", str(BUNDLED), str(data), "--predictions"]
    main([*command, "0", "--predictions", "1", "--json"])
    same = json.loads(capsys.readouterr().out)
    assert same["predictions"]["checks"]["mismatch"]["rows"] == 0
    assert not codes(same) & {"model_changed", "predictions_unsure"}
    assert main([*command, "new", "--report", str(tmp_path / "audit.html")]) == 3
    for text in (capsys.readouterr().out, (tmp_path / "audit.html").read_text()):
        assert "the deployed model has changed" in text
        assert "the limit is 1.0%" in text


def test_one_mismatch_is_a_note_and_the_rest_of_the_audit_is_unchanged():
    model = Explainer.load(BUNDLED)
    scores = own_scores(model, RAW)[:, 1]
    scores[0] = scores[0] < 0.5
    audit, plain = model.audit(RAW, predictions=scores), model.audit(RAW)
    assert codes(audit) - codes(plain) == {"predictions_unsure"}
    assert {key for key in plain if plain[key] != audit[key]} == {"findings", "predictions"}


def test_a_surrogate_is_compared_with_its_audited_level(surrogate):
    model = Explainer.load(surrogate)
    for same in (scored(3000, 1), scored(3000, 2).round({"score": 3}), scored(5, 3)):
        assert "model_changed" not in codes(model.audit(same, predictions="score"))
    audit = model.audit(scored(300, 1, weight=0).to_dict("records"), predictions="score")
    assert "model_changed" in codes(audit)
    checks = audit["predictions"]["checks"]
    assert (checks["distance"]["changed"], checks["label"]["changed"]) == (True, True)


def test_a_bundle_without_an_audited_level_says_so(surrogate, demo, tmp_path):
    version = shutil.copytree(surrogate, tmp_path / "old") / "1"
    edit_manifest(version, metrics=Explainer.load(version).metrics | {"explained": None})
    old = Explainer.load(version).audit(scored(200, 1, weight=0), predictions="score")
    labelled = demo.audit(random_penguins(5), predictions=[[1, 0, 0]] * 5)
    for audit, cause in [(old, "does not record"), (labelled, "learnt from labels")]:
        assert audit["predictions"]["checks"] == {}
        assert any(cause in finding["message"] for finding in audit["findings"])


def test_predictions_that_cannot_be_matched_to_rows_are_rejected(tmp_path):
    model = Explainer.load(BUNDLED)
    RAW.to_csv(tmp_path / "rows.csv")
    with pytest.raises(InvalidInput, match="one for each instance"):
        model.audit(RAW, predictions=[0.5])
    with pytest.raises(InvalidInput, match="must name the file's column"):
        model.audit(tmp_path / "rows.csv", predictions=[0.5] * len(RAW))


def test_the_metrics_count_what_the_audit_counts(surrogate):
    model, older, monitor = load_model(surrogate)[1], load_model(surrogate)[1], Monitor()
    monitor.serving({"surrogate": model})
    rows = scored(200, 1, weight=0)
    for version in (model, older):
        explanations = version.engine.explain(version.engine.batch(rows, "score"), Options())
        monitor.explained(version, explanations)
    assert "prediction_mismatch" not in str(explanations.warnings)
    checks = Explainer.load(surrogate).audit(rows, predictions="score")["predictions"]["checks"]
    for name, check in checks.items():
        labels = {"model": "surrogate", "check": name}
        series = ["compared_rows_total", "disagreeing_rows_total", "disagreement_limit"]
        values = [monitor.registry.get_sample_value(f"invase_{s}", labels) for s in series]
        assert values == [200, check["rows"], check["limit"]]
