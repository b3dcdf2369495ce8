"""Whether scores fell by more than a trifle, and by more than chance explains."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import stats

from invase_service.bundle.audit_records import Finding, Scores, TrueScores
from invase_service.bundle.manifest import Manifest
from invase_service.errors import quote
from invase_service.evaluation.accumulator import score_sample
from invase_service.evaluation.model_summary import TITLES
from invase_service.evaluation.reservoir import Arrays

# The least change for the worse that counts. Log loss is only judged for classes.
MIN_DEGRADATION = {
    "auroc": 0.02,
    "accuracy": 0.03,
    "r2": 0.05,
    "coverage_90": 0.05,
    "log_loss": -0.05,
}
# The chance of a false alarm, among all the scores together.
FALSE_ALARMS = 0.01
# A score's noise is measured by so many resamples, of at most so many rows.
RESAMPLES, RESAMPLED_ROWS = 60, 10_000

Figures = Mapping[str, float]


def figures(scores: Scores | TrueScores) -> dict[str, float]:
    """The scores that are judged. A few wild numbers would sway a regression's log loss."""
    judged = scores.model_dump(include=set(MIN_DEGRADATION), exclude_none=True)
    return {key: value for key, value in judged.items() if key != "log_loss" or scores.r2 is None}


def in_training(manifest: Manifest) -> tuple[Scores | TrueScores, int] | None:
    """What the full prediction scored against true labels, and on how many rows."""
    metrics = manifest.metrics
    if metrics and not manifest.target.imitates_model:
        return metrics.full, metrics.rows
    explained = metrics.explained if metrics else None
    if explained and explained.bundled and explained.truth:
        return explained.truth, explained.truth.rows
    return None


def degradation_findings(manifest: Manifest, sample: Arrays, now: Scores) -> list[Finding]:
    if not (trained := in_training(manifest)):
        message = "Training did not score this surrogate on true labels, so no fall can be seen."
        return [Finding(code="partly_checked", message=message)]
    split = manifest.settings.split
    if split and split.weight and "weights" not in sample:
        message = (
            f"Training's scores were weighted by {quote(split.weight)}, which the data lacks, "
            "so these are not compared with them."
        )
        return [Finding(code="partly_checked", message=message)]
    before, after = figures(trained[0]), figures(now)
    rows = 1 / (1 / trained[1] + 1 / len(sample["truth"]))
    worse, sure = degraded(
        before, after, lambda drawn: figures(score_sample(manifest.target, drawn)), sample, rows
    )
    if sure:
        message = f"The scores are worse than in training: {changes(sure, before, after)}."
        return [Finding(code="scores_fell", message=message)]
    if worse:
        message = (
            f"Some scores are worse than in training: {changes(worse, before, after)}. "
            "With this many rows here and in training's audit, that may be chance."
        )
        return [Finding(code="scores_unsure", message=message)]
    return []


def degraded(
    before: Figures, after: Figures, noisy: Callable[[Arrays], Figures], sample: Arrays, rows: float
) -> tuple[list[str], list[str]]:
    """The scores that are worse by more than a trifle, and those of them that are surely so.

    Chance moves a fall as much as it moves `noisy` on that many `rows`.
    """
    falls = {key: before[key] - after[key] for key in before if key in after}
    worse = [key for key, fall in falls.items() if fall / MIN_DEGRADATION[key] >= 1]
    if not worse:
        return [], []
    count, random = min(len(sample["truth"]), RESAMPLED_ROWS), np.random.default_rng(0)
    resampled = []
    for _ in range(RESAMPLES):
        drawn = random.integers(len(sample["truth"]), size=count)
        resampled.append(noisy({name: array[drawn] for name, array in sample.items()}))
    reach = stats.t.isf(FALSE_ALARMS / len(falls), RESAMPLES - 1) * np.sqrt(count / rows)
    # A resample that holds one class alone has no AUROC.
    noise = {key: np.std([of[key] for of in resampled if key in of]) for key in worse}
    return worse, [key for key in worse if abs(falls[key]) > reach * noise[key]]


def changes(keys: list[str], before: Figures, after: Figures) -> str:
    return "; ".join(f"{TITLES[key]} {after[key]:.3f}, from {before[key]:.3f}" for key in keys)
