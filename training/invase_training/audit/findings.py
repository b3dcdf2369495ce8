"""The audit's verdicts, in plain words."""

from collections.abc import Mapping

from invase_service.bundle.audit import Finding, Metrics
from invase_service.errors import quote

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


def findings(metrics: Metrics, evidence: float, alone: Mapping[str, float]) -> list[Finding]:
    """`evidence` is a z-score of the baseline against guessing."""
    found = []

    def add(code: str, message: str) -> None:
        found.append(Finding(code=code, message=message))

    fidelity = metrics.fidelity
    if evidence < MIN_EVIDENCE or fidelity.nothing < MIN_INFORMATION:
        add(
            "weak_model",
            "The model is no better than guessing on held-out rows, so its explanations mean "
            "nothing. It needs more rows, or columns that bear on the target.",
        )
    elif fidelity.selected - fidelity.served > LEAKED_SHARE * fidelity.nothing:
        add(
            "leak",
            "An independent evaluator learns much less from the selected values than the predictor "
            "does. The choice of features, and not their values, may be carrying the answer.",
        )
    elif fidelity.served > LOST_SHARE * fidelity.nothing:
        add(
            "poor_fidelity",
            f"The selections lose {min(1, fidelity.served / fidelity.nothing):.0%} of what the "
            "full model knows. A lower --penalty or a higher --max-features would keep more.",
        )
    for name, strength in alone.items():
        if strength >= GIVEAWAY_SCORE:
            add(
                "giveaway",
                f"{quote(name)} alone nearly gives the answer away (it scores {strength:.3f}). "
                "If it is not known when the prediction is made, leave it out with --drop.",
            )
    if metrics.stability < MIN_STABILITY:
        add(
            "unstable",
            f"In {1 - metrics.stability:.0%} of rows the selection changes when hidden values do, "
            "so it rests on more than it shows.",
        )
    if metrics.rows < FEW_ROWS:
        add("few_rows", f"Only {metrics.rows} rows were held out, so these scores are rough.")
    return found
