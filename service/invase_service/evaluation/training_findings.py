"""What the audit finds wrong, in plain words."""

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

# One column that scores this well alone may be a copy of the target. Lower would accuse more
# columns that are merely strong.
GIVEAWAY_SCORE = 0.95
# The share of rows whose selection must hold when hidden values change. It allows for close calls.
MIN_STABILITY = 0.85
# On fewer rows, an accuracy's standard error can pass five points.
FEW_ROWS = 100
# One-sided, at 5%.
MIN_EVIDENCE = 1.65
# In nats. Below this the model gives every row practically the same answer.
MIN_INFORMATION = 1e-4
# Shares of what all the features together tell about the target. Every selection loses some, and
# the evaluator is imperfect, so lower shares would warn of sound models too.
LEAKED_SHARE = 0.2
LOST_SHARE = 0.25
# Past this, more of the prediction lies outside the selections than in them.
SERIOUS_LOST_SHARE = 0.5
# Within each class of an explained model. One or two misses may be close calls, however few rows.
MIN_AGREEMENT, MIN_MISSES = 0.9, 3
# What one row in ten may leave in `rest`: in probability, or in the target's standard deviations.
MAX_CLASS_REST, MAX_NUMBER_REST = 0.15, 0.5
MAX_NAMED = 3


def findings(
    metrics: Metrics,
    evidence: float,
    alone: Mapping[str, float],
    sees_everything: bool = False,
    lost: float | None = None,
    advice: str | None = None,
    evaluator_error: float = 0.0,
) -> list[Finding]:
    """`evidence` is a z-score of the baseline against guessing.

    `lost` is the share that the selections lose, if only some rows count, and `advice` its remedy.
    `evaluator_error` is its divergence with nothing hidden, which cannot be due to a leak.
    """
    found: list[Finding] = []

    def add(code: str, message: str) -> None:
        found.append(Finding(code=code, message=message))

    if evidence < MIN_EVIDENCE or metrics.fidelity.nothing < MIN_INFORMATION:
        add(
            "weak_model",
            "The model is no better than guessing on held-out rows, so its explanations mean "
            "nothing. It needs more rows, or columns that bear on the target.",
        )
    else:
        subject = "The surrogate for your model" if metrics.explained else "The model"
        found += score_findings(metrics.full, subject, evidence)
        found += _selection_findings(metrics, lost, advice, evaluator_error)
    for name, strength in alone.items():
        if strength >= GIVEAWAY_SCORE:
            add(
                "giveaway",
                f"{quote(name)} alone nearly gives the answer away (it scores {strength:.3f}). "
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
    # A selection that ignores the hidden values cannot signal them. Any gap is then the evaluator's
    # own error, which is large where rows are few and columns many.
    can_leak = metrics.stability < 1
    gap = fidelity.selected - fidelity.served - evaluator_error
    if can_leak and gap > LEAKED_SHARE * fidelity.nothing:
        message = (
            "An independent evaluator learns much less from the selected values than the predictor "
            "does. The choice of features, and not their values, may be carrying the answer."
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


def explained_findings(
    model: ExplainedModel, target: Target, can_bundle: bool = True
) -> list[Finding]:
    """How the explanations fall short of a caller's own model."""
    found = [Finding(code="left_out_driver", message=_driver(d)) for d in model.drivers]
    if model.truth:
        found += score_findings(model.truth, "On the true labels, your model")
    remedy = "Ask for reasons or until_agreed, which add features until the two agree"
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
    # Beside a bare label, any honest probability leaves a large rest.
    if model.rest_90 > limit and not model.labels_only:
        message = (
            f"In one row in ten, the selected features leave {amount(model.rest_90)} or more of "
            f"your model's {'probability' if target.classes else 'value'} unexplained. "
        )
        advice = "The same remedy applies." if poor else remedy
        found.append(Finding(code="large_rest", message=message + advice))
    return found


def _driver(driver: Driver) -> str:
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
