"""Detects degraded scores. A change must pass both an effect-size and a significance test."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import stats

from invase_service.bundle.audit_records import Finding, Scores, TrueScores
from invase_service.bundle.manifest import Manifest
from invase_service.errors import quote
from invase_service.evaluation.accumulator import score_sample
from invase_service.evaluation.model_summary import TITLES
from invase_service.evaluation.reservoir import Arrays

# The minimum effect size for each score. The sign gives the direction that is worse.
MIN_DEGRADATION = {
    "auroc": 0.02,
    "accuracy": 0.03,
    "r2": 0.05,
    "coverage_90": 0.05,
    "log_loss": -0.05,
}
# The significance level for all scores together (Bonferroni correction).
SIGNIFICANCE_LEVEL = 0.01
# The number and the maximum size of the bootstrap resamples that estimate standard errors.
RESAMPLES, RESAMPLED_ROWS = 60, 10_000

ScoreValues = Mapping[str, float]


def comparable_scores(scores: Scores | TrueScores) -> dict[str, float]:
    """The scores to compare. Regression log loss is omitted, since outliers dominate it."""
    judged = scores.model_dump(include=set(MIN_DEGRADATION), exclude_none=True)
    return {key: value for key, value in judged.items() if key != "log_loss" or scores.r2 is None}


def training_scores(manifest: Manifest) -> tuple[Scores | TrueScores, int] | None:
    """The full prediction's scores on true labels in the training audit, and the row count."""
    metrics = manifest.metrics
    if metrics and not manifest.target.imitates_model:
        return metrics.full, metrics.rows
    explained = metrics.explained if metrics else None
    # A user model may have been fitted on any row of the training table, so only --test counts.
    split = manifest.settings.split
    if explained and explained.bundled and explained.truth and split and split.test:
        return explained.truth, explained.truth.rows
    return None


def degradation_findings(manifest: Manifest, sample: Arrays, now: Scores) -> list[Finding]:
    if not (trained := training_scores(manifest)):
        message = (
            "Training did not score your model on a --test table with true labels, so there are "
            "no scores to compare these with."
        )
        return [Finding(code="partly_checked", message=message)]
    split = manifest.settings.split
    if split and split.weight and "weights" not in sample:
        message = (
            f"Training's scores were weighted by {quote(split.weight)}, which the data lacks, "
            "so these are not compared with them."
        )
        return [Finding(code="partly_checked", message=message)]
    before, after = comparable_scores(trained[0]), comparable_scores(now)
    rows = 1 / (1 / trained[1] + 1 / len(sample["truth"]))
    worse, significant = find_degraded(
        before,
        after,
        lambda drawn: comparable_scores(score_sample(manifest.target, drawn)),
        sample,
        rows,
    )
    if significant:
        changes = describe_changes(significant, before, after)
        message = f"The scores are worse than in training: {changes}."
        return [Finding(code="scores_fell", message=message)]
    if worse:
        message = (
            f"Some scores are worse than in training: {describe_changes(worse, before, after)}. "
            "With this many rows here and in training's audit, that may be chance."
        )
        return [Finding(code="scores_unsure", message=message)]
    return []


def find_degraded(
    before: ScoreValues,
    after: ScoreValues,
    statistic: Callable[[Arrays], ScoreValues],
    sample: Arrays,
    rows: float,
) -> tuple[list[str], list[str]]:
    """Returns the scores that pass the effect-size test, and those that are also significant.

    Standard errors come from bootstrapping `statistic`, scaled to an effective size of `rows`.
    """
    drops = {key: before[key] - after[key] for key in before if key in after}
    worse = [key for key, drop in drops.items() if drop / MIN_DEGRADATION[key] >= 1]
    if not worse:
        return [], []
    count, random = min(len(sample["truth"]), RESAMPLED_ROWS), np.random.default_rng(0)
    resampled = []
    for _ in range(RESAMPLES):
        drawn = random.integers(len(sample["truth"]), size=count)
        resampled.append(statistic({name: array[drawn] for name, array in sample.items()}))
    critical_value = stats.t.isf(SIGNIFICANCE_LEVEL / len(drops), RESAMPLES - 1) * np.sqrt(
        count / rows
    )
    # A resample that holds one class alone has no AUROC.
    std_errors = {
        key: np.std([scores[key] for scores in resampled if key in scores]) for key in worse
    }
    return worse, [key for key in worse if abs(drops[key]) > critical_value * std_errors[key]]


def describe_changes(keys: list[str], before: ScoreValues, after: ScoreValues) -> str:
    return "; ".join(f"{TITLES[key]} {after[key]:.3f}, from {before[key]:.3f}" for key in keys)
