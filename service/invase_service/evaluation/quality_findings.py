"""Findings about the predictions' performance and calibration."""

import math
from collections.abc import Mapping

from scipy import stats

from invase_service.bundle.audit_records import Finding, RatedFinding, Scores, TrueScores
from invase_service.evaluation.model_summary import amount

# The thresholds for a serious finding and for a caution. An AUROC under 0.7 is commonly called
# poor. Each R² roughly matches the corresponding AUROC, rounded up.
LOW_AUROC, LOW_R2 = (0.6, 0.7), (0.05, 0.2)
# A low score is also serious unless it beats guessing by this z-score (p = 0.001).
MIN_Z_SCORE = 3.1
# Calibration error thresholds: a caution if significant, a caution in any case, and serious if
# significant.
NOTABLE_ERROR, LARGE_ERROR, SERIOUS_ERROR = 0.05, 0.15, 0.2
# A tail of an interval should hold 5%. It is poor if it holds more than this.
MAX_TAIL = 0.07
# The level is low because every prediction, tail and group of rows is tested.
SIGNIFICANCE_LEVEL = 0.005


def score_findings(
    scores: Scores | TrueScores, subject: str, evidence: float = math.inf
) -> list[RatedFinding]:
    """`subject` starts the sentence. `evidence` is a z-score against guessing."""
    if scores.auroc is not None:
        value, (serious_below, low) = scores.auroc, LOW_AUROC
        detail = f"its AUROC is {value:.3f}, where guessing gets 0.5"
    elif scores.r2 is not None:
        value, (serious_below, low) = scores.r2, LOW_R2
        detail = f"its R² is {value:.3f}, where guessing the average gets 0"
    else:
        return []
    if value >= low:
        return []
    if value < serious_below or evidence < MIN_Z_SCORE:
        how = (
            "is little or no better than guessing" if value < serious_below else "may only be lucky"
        )
        message = f"{subject} {how}: {detail}. It needs more rows, or columns that tell more."
        return [RatedFinding(code="low_score", message=message, seriousness="serious")]
    message = f"{subject} predicts poorly: {detail}. The reasons explain a rough estimate."
    return [RatedFinding(code="low_score", message=message, seriousness="caution")]


def probability_findings(scores: Mapping[str, Scores], rows: float) -> list[RatedFinding]:
    """A finding for the first of these predictions that is poorly calibrated."""
    for name, result in scores.items():
        error, is_significant = (
            result.calibration_error,
            result.calibration_error > _critical_error(result, rows),
        )
        if error >= (NOTABLE_ERROR if is_significant else LARGE_ERROR):
            message = (
                f"The {name} prediction's probabilities are off by {100 * error:.0f} percentage "
                "points on average. "
            )
            if is_significant:
                message += "Do not read them as chances."
            else:
                message += "With so few rows that may be chance, but take them with care."
            is_serious = is_significant and error >= SERIOUS_ERROR
            return [
                RatedFinding(
                    code="poor_calibration",
                    message=message,
                    seriousness="serious" if is_serious else "caution",
                )
            ]
    return []


def _critical_error(scores: Scores, rows: float) -> float:
    """The critical calibration error under perfect calibration. Bin errors are half-normal."""
    bins = len(scores.calibration)
    variance = sum(stated * (1 - stated) for stated, _ in scores.calibration) / bins / rows
    mean, deviation = math.sqrt(2 / math.pi * bins), math.sqrt(1 - 2 / math.pi)
    return math.sqrt(max(variance, 0)) * float(
        mean + stats.norm.isf(SIGNIFICANCE_LEVEL) * deviation
    )


def interval_findings(scores: Mapping[str, Scores]) -> list[Finding]:
    """A finding for the interval tail that most significantly holds too many values."""
    tails = []
    for name, result in scores.items():
        everywhere = (
            sum(group.rows for group in result.tails),
            result.below_90,
            result.above_90,
            "of all rows",
        )
        groups = [
            (g.rows, g.below, g.above, f"of the rows with predictions near {amount(g.predicted)}")
            for g in result.tails
        ]
        for rows, below, above, where in [everywhere, *groups]:
            for side, share in [("under", below or 0), ("over", above or 0)]:
                p_value = stats.binom.sf(round(share * rows) - 1, rows, MAX_TAIL)
                message = (
                    f"The value is {side} the {name} prediction's 90% interval in {share:.0%} "
                    f"{where}, and not in 5%. Take that bound with care."
                )
                tails.append((p_value, message))
    p_value, message = min(tails, key=lambda tail: tail[0], default=(1, ""))
    return (
        [Finding(code="poor_calibration", message=message)] if p_value < SIGNIFICANCE_LEVEL else []
    )
