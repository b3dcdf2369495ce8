"""The audit against a caller's own model."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from invase_service.bundle.audit_records import Metrics
from invase_service.bundle.folder import read_manifest
from invase_service.bundle.manifest import Target
from invase_service.evaluation.model_summary import summarise
from invase_service.evaluation.training_findings import user_model_findings
from invase_service.server.routes.model_schemas import public_schema
from invase_training import train
from invase_training.audit.user_model import measure_user_model
from invase_training.core.modality import HeldOut, UserModelOutputs
from tests.support import simple_frame

LOANS = Target(name="y", task="classification", classes=["approve", "decline"])


def two(chances):
    chances = torch.tensor(chances, dtype=torch.float32)
    return torch.stack([1 - chances, chances], 1)


def audited(theirs, masked, truth=None, target=LOANS):
    held_out = HeldOut(None, theirs, model=UserModelOutputs(False, truth, {}))
    result = measure_user_model(held_out, target, masked, theirs, theirs)
    return result, {f.code: f.message for f in user_model_findings(result, target)}


def test_misses_in_a_rare_class_are_a_finding_however_good_the_whole():
    theirs = [0.52] * 20 + [0.1] * 380
    result, found = audited(two(theirs), two([0.48] * 5 + theirs[5:]))
    assert [(a.label, a.rows, a.masked) for a in result.agreement] == [
        ("approve", 380, 1),
        ("decline", 20, 0.75),
    ]
    assert list(found) == ["poor_agreement"]
    assert "5 of the 20 rows" in found["poor_agreement"]
    assert not audited(two(theirs), two([0.48] * 2 + theirs[2:]))[1]


def test_agreement_follows_the_cutoff():
    target = LOANS.model_copy(update={"positive": "decline", "cutoff": 0.2})
    result, _ = audited(two([0.21, 0.21, 0.1]), two([0.19, 0.3, 0.1]), target=target)
    assert [(a.rows, a.masked) for a in result.agreement] == [(1, 1), (2, 0.5)]


def test_a_large_rest_is_a_finding_but_not_beside_bare_labels():
    assert list(audited(two([0.9, 0.1] * 20), two([0.7, 0.1] * 20))[1]) == ["large_rest"]
    assert not audited(two([1, 0] * 20), two([0.7, 0.1] * 20))[1]


def test_a_number_has_its_rest_in_its_own_units_and_is_scored_on_the_labelled_rows():
    theirs = torch.stack([torch.linspace(-2, 2, 50), torch.zeros(50)], 1)
    truth = theirs.clone()
    truth[:10, 0] = torch.nan
    target = Target(name="price", task="regression", centre=5000, scale=1000)
    result, found = audited(theirs, theirs + 0.6, truth, target)
    assert (result.rest_mean, result.rest_90) == pytest.approx((600, 600))
    assert (result.truth.rows, result.truth.r2) == (40, 1)
    assert "600 or more" in found["large_rest"]


def test_it_all_reaches_the_summary_the_api_and_the_report(tmp_path):
    frame = simple_frame(1000).assign(id=range(1000))
    frame["score"] = 1 / (1 + np.exp(-2 * frame.signal - (frame.colour == "red")))
    options = {"predictions": "score", "target": "y", "drop": ["colour", "noise"], "effort": 0.1}
    assert train(frame, out=tmp_path, **options).features == ["signal"]
    metrics = public_schema(Metrics).model_validate(read_manifest(tmp_path / "1")[0].metrics)
    assert [driver.column for driver in metrics.explained.drivers] == ["colour"]
    assert [of.label for of in metrics.explained.agreement] == ["no", "yes"]
    expected = roc_auc_score(frame.y, frame.score)
    assert metrics.explained.truth.auroc == pytest.approx(expected, abs=0.06)
    for text in (summarise(tmp_path / "1"), (tmp_path / "1/report.html").read_text()):
        assert "was left out, but" in text
        assert f"{metrics.explained.truth.auroc:.3f}" in text
        assert f"{metrics.explained.agreement[0].masked:.1%}" in text
        assert "never react" not in text
        assert "Shapley values of the surrogate" in text
