"""Both attributions against the full model's Shapley values."""

import html

import numpy as np
import pandas as pd
import pytest

from invase_service.bundle.audit_records import AttributionAudit, Metrics
from invase_service.bundle.folder import read_manifest
from invase_service.evaluation.attributions import attribution_findings, comparisons
from invase_service.evaluation.model_summary import summarise
from invase_service.server.routes.model_schemas import public_schema
from invase_training import train
from invase_training.audit.attributions import agreement
from tests.tree_models import RAW, fit

REFERENCE = np.array([[5.0, -4, 3, 2, 1], [0, 0.01, 1, -2, 0]])


def figures(effects, reference=REFERENCE):
    return list(
        agreement(np.array(effects, float), np.array(reference, float)).model_dump().values()
    )


def test_each_figure_on_rows_that_can_be_checked_by_hand():
    assert figures(REFERENCE) == [1, 1, 0, 0]
    # The first row swaps its first two reasons, flips one and misses one. The second has only one.
    assert figures([[4, 5, 3, 0, 1], [0, 0, 0, -3, 0]]) == pytest.approx(
        [1 / 2, (3 / 4 + 1 / 2) / 2, 1 / 5, 14.01 / 18.01]
    )
    assert figures(0 * REFERENCE) == [0, 0, 0, 1]


def test_ties_and_negligible_effects_are_no_mistakes_but_an_inflated_one_is():
    assert figures([[0.9, 1.1, -0.01], [0, 0, 0]], [[1, 1, 0.01], [0, 0, 0]])[:3] == [1, 1, 0]
    assert figures([[1, -0.5]], [[1, 0.01]])[2] == 0.5


def test_either_attribution_is_marked_poor_and_only_the_default_is_a_finding():
    poor, good = agreement(-REFERENCE, REFERENCE), agreement(REFERENCE, REFERENCE)
    audit = AttributionAudit(reference="user_model", rows=2, selection=poor, shap=good)
    assert [of.is_poor for of in comparisons(audit, "shap")] == [True, False]
    assert attribution_findings(audit, "shap") == []
    [finding] = attribution_findings(audit, "selection")
    assert finding.code == "poor_attribution"
    assert "ask for the attribution shap" in finding.message
    [finding] = attribution_findings(audit.model_copy(update={"shap": poor}), "selection")
    assert "ask for" not in finding.message


def test_a_short_selection_with_the_right_first_reason_is_not_poor():
    short = agreement(np.array([[5.0, 0, 0, 0, 0]]), REFERENCE[:1])
    audit = AttributionAudit(reference="baseline", rows=1, selection=short, shap=short)
    assert [of.is_poor for of in comparisons(audit, "selection")] == [False, True]


@pytest.mark.parametrize(("rows", "is_poor"), [(10, False), (500, True)])
def test_wrong_signs_must_be_beyond_chance(rows, is_poor):
    result = agreement(REFERENCE, REFERENCE).model_copy(update={"wrong_signs": 0.1})
    audit = AttributionAudit(reference="baseline", rows=rows, selection=result, shap=result)
    assert bool(attribution_findings(audit, "shap")) == is_poor


def test_an_exact_bundle_is_audited_on_the_reasons_that_it_serves(tmp_path):
    test = RAW[200:]
    options = {"test": test, "max_features": 1, "effort": 0.05}
    model = train(RAW[:200], model=fit("lightgbm", "poisson"), out=tmp_path, **options)

    def served(attribution):
        rows = model.explain(test, reasons=True, attribution=attribution)
        effects = [{r.feature: r.effect for r in row.reasons.items} for row in rows]
        return pd.DataFrame(effects, columns=model.features, dtype=float).fillna(0).to_numpy()

    audit = public_schema(Metrics).model_validate(read_manifest(tmp_path / "1")[0].metrics)
    result = audit.attributions
    assert (result.reference, result.rows, result.shap.relative_error) == ("tree_shap", 100, 0)
    expected = agreement(served("selection"), served("shap")).model_dump()
    assert result.selection.model_dump() == pytest.approx(expected, abs=1e-4)
    assert "poor_attribution" not in [finding.code for finding in audit.findings]
    page = (tmp_path / "1/report.html").read_text()
    assert "default attribution, <code>shap</code>" in page
    for text in (summarise(tmp_path / "1"), html.unescape(page)):
        assert f"{result.selection.relative_error:.1%}" in text
        assert all(words in text for words in ["own TreeSHAP", "shap (default)", "poor"])


def test_a_column_that_takes_the_credit_of_its_twins_is_a_finding(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 1)) + random.normal(size=(600, 3)) / 50)
    frame = frame.add_prefix("x")
    options = {"max_features": 1, "effort": 0.2}
    model = train(frame, predictions=lambda rows: 100 * rows.sum(axis=1), out=tmp_path, **options)
    metrics = model.metrics
    assert metrics["attributions"]["reference"] == "user_model"
    assert metrics["attributions"]["shap"]["relative_error"] < 0.3
    assert metrics["attributions"]["selection"]["relative_error"] > 0.5
    assert "poor_attribution" in [finding["code"] for finding in metrics["findings"]]
    assert metrics["features_until_agreed"] >= metrics["features_per_row"]
