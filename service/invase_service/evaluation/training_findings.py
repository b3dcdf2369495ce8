"""Turns the training audit's metrics into findings."""

from collections.abc import Mapping

from invase_service.bundle.audit_records import (
    Driver,
    ExplainedModel,
    Finding,
    Metrics,
    RatedFinding,
)
from invase_service.bundle.manifest import Target
from invase_service.errors import quote
from invase_service.evaluation.model_summary import amount
from invase_service.evaluation.quality_findings import score_findings

# A single column with this score suggests target leakage. A lower threshold would flag columns that
# are only strong predictors.
TARGET_LEAKAGE_SCORE = 0.95
# The share of selections that must not change when hidden values do. It allows for near ties.
MIN_STABILITY = 0.85
# On fewer rows, an accuracy's standard error can pass five points.
FEW_ROWS = 100
# The z-score of a one-sided test at the 5% level.
MIN_Z_SCORE = 1.65
# In nats. Below this, the model gives practically the same prediction for every row.
MIN_INFORMATION = 1e-4
# Shares of the information that all features give about the target. Every selection loses some and
# the evaluator is imperfect, so lower thresholds would flag sound models.
LEAKED_SHARE = 0.2
LOST_SHARE = 0.25
# Past this, more of the prediction lies outside the selections than in them.
SERIOUS_LOST_SHARE = 0.5
# Agreement with the user model, per class. One or two misses may be near ties.
MIN_AGREEMENT, MIN_MISSES = 0.9, 3
# Limits on the 90th percentile of `rest`, in probability or in the target's standard deviations.
MAX_CLASS_REST, MAX_NUMBER_REST = 0.15, 0.5
MAX_NAMED = 3
# With a bundled user model, these concern only the selection and the masked prediction.
_SELECTION_CODES = {
    "leak",
    "poor_fidelity",
    "unstable",
    "poor_calibration",
    "poor_agreement",
    "large_rest",
}


def findings(
    metrics: Metrics,
    evidence: float,
    single_feature_scores: Mapping[str, float],
    sees_everything: bool = False,
    lost: float | None = None,
    advice: str | None = None,
    evaluator_error: float = 0.0,
) -> list[Finding]:
    """The findings about the model and its selections.

    `evidence` is the baseline's z-score against guessing, and `single_feature_scores` each
    feature's score by itself. `lost` overrides the share of information that the selections lose,
    and `advice` the remedy. `evaluator_error` is the evaluator's divergence with nothing hidden.
    """
    found: list[Finding] = []

    def add(code: str, message: str) -> None:
        found.append(Finding(code=code, message=message))

    if evidence < MIN_Z_SCORE or metrics.fidelity.nothing < MIN_INFORMATION:
        add(
            "weak_model",
            "The model is no better than guessing on held-out rows, so its explanations mean "
            "nothing. It needs more rows, or columns that bear on the target.",
        )
    else:
        subject = "The surrogate for your model" if metrics.explained else "The model"
        found += score_findings(metrics.full, subject, evidence)
        found += _selection_findings(metrics, lost, advice, evaluator_error)
    for name, strength in single_feature_scores.items():
        if strength >= TARGET_LEAKAGE_SCORE:
            add(
                "giveaway",
                f"{quote(name)} alone nearly determines the target (it scores {strength:.3f}). "
                "If it is not known when the prediction is made, leave it out with --drop.",
            )
    if metrics.stability < MIN_STABILITY and not sees_everything:
        add(
            "unstable",
            f"In {1 - metrics.stability:.0%} of rows the selection changes when hidden values do, "
            "so it rests on more than it shows.",
        )
    if metrics.rows < FEW_ROWS:
        add("few_rows", f"Only {metrics.rows} rows were held out, so these scores are rough.")
    return found


def _selection_findings(
    metrics: Metrics, lost: float | None, advice: str | None, evaluator_error: float
) -> list[Finding]:
    fidelity = metrics.fidelity
    found: list[Finding] = []
    # A selection that ignores the hidden values cannot leak them. Any difference is then the
    # evaluator's error, which is large with few rows and many columns.
    can_leak = metrics.stability < 1
    excess = fidelity.selected - fidelity.served - evaluator_error
    if can_leak and excess > LEAKED_SHARE * fidelity.nothing:
        message = (
            "An independent evaluator learns much less from the selected values than the predictor "
            "does. The choice of features, and not their values, may encode the prediction."
        )
        found.append(Finding(code="leak", message=message))
    lost = 1 - fidelity.kept(fidelity.served) if lost is None else lost
    if lost > LOST_SHARE:
        advice = advice or "A lower --penalty or a higher --max-features would keep more."
        found.append(
            RatedFinding(
                code="poor_fidelity",
                message=f"The selections lose {lost:.0%} of what the full model knows. {advice}",
                seriousness="serious" if lost > SERIOUS_LOST_SHARE else "caution",
            )
        )
    return found


def user_model_findings(
    model: ExplainedModel, target: Target, can_bundle: bool = True
) -> list[Finding]:
    """Findings about how well the explanations match the user model."""
    found = [Finding(code="left_out_driver", message=_driver_message(d)) for d in model.drivers]
    if model.truth:
        found += score_findings(model.truth, "On the true labels, your model")
    remedy = "Ask for until_agreed, which adds features until the two agree"
    if model.bundled:
        remedy += ", or train with a lower --penalty."
    else:
        remedy += ", and send your model's score with each request"
        remedy += " or train with --model." if can_bundle else "."
    poor = [
        f"{misses:,} of the {of.rows:,} rows that it labels {quote(of.label)}"
        for of in sorted(model.agreement, key=lambda of: of.masked)
        if of.masked < MIN_AGREEMENT and (misses := round(of.rows * (1 - of.masked))) >= MIN_MISSES
    ]
    if poor:
        message = f"The masked label is not your model's in {' and '.join(poor[:MAX_NAMED])}. "
        found.append(Finding(code="poor_agreement", message=message + remedy))
    limit = MAX_CLASS_REST if target.classes else MAX_NUMBER_REST * target.scale
    # Against hard labels, even a calibrated probability leaves a large `rest`.
    if model.rest_90 > limit and not model.labels_only:
        message = (
            f"In one row in ten, the selected features leave {amount(model.rest_90)} or more of "
            f"your model's {'probability' if target.classes else 'value'} unexplained. "
        )
        advice = "The same remedy applies." if poor else remedy
        found.append(Finding(code="large_rest", message=message + advice))
    return found


def beside_exact_reasons(finding: Finding) -> Finding:
    """A poor selection is no reason to reject a model whose default reasons are exact."""
    if finding.code not in _SELECTION_CODES:
        return finding
    message = f"{finding.message} The full prediction and the exact SHAP reasons are not affected."
    return RatedFinding(code=finding.code, message=message, seriousness="caution")


def _driver_message(driver: Driver) -> str:
    seen = (
        f"{quote(driver.column)} was left out, but it accounts for {driver.share:.0%} of what the "
        "features cannot explain in your model's outputs. "
    )
    if driver.like_labels:
        return seen + (
            "If it holds the true labels, your model may only have memorised these rows: pass it "
            "as --target, and prefer rows that your model was not trained on. If your model reads "
            "it, keep it, or other columns will get its blame."
        )
    return seen + (
        "Your model probably uses it, or something like it, and the explanations put its effect "
        "on other columns. Keep it: do not --drop it, or name it in --categorical or --numeric."
    )
