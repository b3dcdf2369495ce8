"""Whether the predictions are good enough to be worth explaining, and as sure as they should be."""

import math
from collections.abc import Mapping

from scipy import stats

from invase_service.bundle.audit_records import Finding, RatedFinding, Scores, TrueScores
from invase_service.evaluation.model_summary import amount

# A score under the first is serious, and under the second low. An AUROC under 0.7 is commonly
# called poor. Each R² is near what a predictor with that AUROC would explain, rounded up.
LOW_AUROC, LOW_R2 = (0.6, 0.7), (0.05, 0.2)
# A low score is serious too unless luck gives it less than once in a thousand audits.
SURE_EVIDENCE = 3.1
# A calibration error counts from the first size if chance does not explain it, and from the
# second in any case. From the third it is serious, again if chance does not explain it.
NOTABLE_GAP, LARGE_GAP, SERIOUS_GAP = 0.05, 0.15, 0.2
# A tail of an interval should hold 5%. It is poor if it holds more than this.
MAX_TAIL = 0.07
# The chance is small because each prediction is tested, and each tail in each group of rows.
CHANCE = 0.005


def score_findings(
    scores: Scores | TrueScores, subject: str, evidence: float = math.inf
) -> list[RatedFinding]:
    """`subject` starts the sentence. `evidence` is a z-score against guessing."""
    if scores.auroc is not None:
        value, (least, low) = scores.auroc, LOW_AUROC
        said = f"its AUROC is {value:.3f}, where guessing gets 0.5"
    elif scores.r2 is not None:
        value, (least, low) = scores.r2, LOW_R2
        said = f"its R² is {value:.3f}, where guessing the average gets 0"
    else:
        return []
    if value >= low:
        return []
    if value < least or evidence < SURE_EVIDENCE:
        how = "is little or no better than guessing" if value < least else "may only be lucky"
        message = f"{subject} {how}: {said}. It needs more rows, or columns that tell more."
        return [RatedFinding(code="low_score", message=message, seriousness="serious")]
    message = f"{subject} predicts poorly: {said}. The reasons explain a rough estimate."
    return [RatedFinding(code="low_score", message=message, seriousness="caution")]


def probability_findings(scores: Mapping[str, Scores], rows: float) -> list[RatedFinding]:
    """The first of these predictions whose probabilities are off."""
    for name, of in scores.items():
        gap, is_sure = of.calibration_error, of.calibration_error > _gap_by_chance(of, rows)
        if gap >= (NOTABLE_GAP if is_sure else LARGE_GAP):
            message = (
                f"The {name} prediction's probabilities are off by {100 * gap:.0f} percentage "
                "points on average. "
            )
            if is_sure:
                message += "Do not read them as chances."
            else:
                message += "With so few rows that may be chance, but take them with care."
            is_serious = is_sure and gap >= SERIOUS_GAP
            return [
                RatedFinding(
                    code="poor_calibration",
                    message=message,
                    seriousness="serious" if is_serious else "caution",
                )
            ]
    return []


def _gap_by_chance(scores: Scores, rows: float) -> float:
    """A calibration error that true probabilities seldom reach. Each bin's gap is half-normal."""
    bins = len(scores.calibration)
    variance = sum(stated * (1 - stated) for stated, _ in scores.calibration) / bins / rows
    mean, deviation = math.sqrt(2 / math.pi * bins), math.sqrt(1 - 2 / math.pi)
    return math.sqrt(max(variance, 0)) * float(mean + stats.norm.isf(CHANCE) * deviation)


def interval_findings(scores: Mapping[str, Scores]) -> list[Finding]:
    """The tail, of any of these predictions, that most clearly holds too many values."""
    tails = []
    for name, of in scores.items():
        everywhere = sum(group.rows for group in of.tails), of.below_90, of.above_90, "of all rows"
        groups = [
            (g.rows, g.below, g.above, f"of the rows with predictions near {amount(g.predicted)}")
            for g in of.tails
        ]
        for rows, below, above, where in [everywhere, *groups]:
            for side, share in [("under", below or 0), ("over", above or 0)]:
                chance = stats.binom.sf(round(share * rows) - 1, rows, MAX_TAIL)
                message = (
                    f"The value is {side} the {name} prediction's 90% interval in {share:.0%} "
                    f"{where}, and not in 5%. Take that bound with care."
                )
                tails.append((chance, message))
    chance, message = min(tails, key=lambda tail: tail[0], default=(1, ""))
    return [Finding(code="poor_calibration", message=message)] if chance < CHANCE else []
