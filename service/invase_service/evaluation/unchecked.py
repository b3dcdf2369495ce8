"""Findings about what an audit could not measure, so that silence is not read as a pass."""

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.audit_records import Finding
from invase_service.bundle.manifest import Feature, Manifest
from invase_service.errors import plural, quote
from invase_service.evaluation.accumulator import Accumulator
from invase_service.evaluation.drift import MAX_NAMED
from invase_service.modalities.table.encoding import FIRST_VALUE, UNSEEN

# With fewer rows than this, only a very large change is significant.
FEW_ROWS = 100
# The fewest values of a column, or rows outside the commonest class, that a check needs.
FEW_VALUES = 20


def unchecked_findings(
    manifest: Manifest, histograms: list[Indices], accumulator: Accumulator, is_scored: bool
) -> list[Finding]:
    few, partly = [], []
    if accumulator.rows < FEW_ROWS:
        few.append(
            f"With only {plural(accumulator.rows, 'row')}, even a large change may go unseen."
        )
    elif is_scored and accumulator.labelled < FEW_ROWS:
        few.append(f"Only {accumulator.labelled} rows are scored, so degradation may go unseen.")
    if manifest.metrics and manifest.metrics.rows < FEW_ROWS:
        few.append(
            f"Training held out only {manifest.metrics.rows} rows, so a change in the scores or "
            "the reasons may go unseen."
        )
    if is_scored:
        partly += _label_messages(manifest, accumulator)
    columns = zip(manifest.features, histograms, strict=True)
    sparse = [feature for feature, counts in columns if counts[UNSEEN:].sum() < FEW_VALUES]
    if sparse and accumulator.rows >= FEW_ROWS:
        partly.append(f"Too few rows have a value to check the values of {_names(sparse)}.")
    if unbinned := [feature for feature in manifest.features if _has_one_bin(feature)]:
        partly.append(
            "Training recorded too little to check more than missing and unfamiliar values in "
            f"{_names(unbinned)}."
        )
    found = [Finding(code="partly_checked", message=message) for message in partly]
    return found + [Finding(code="few_rows", message=message) for message in few]


def _label_messages(manifest: Manifest, accumulator: Accumulator) -> list[str]:
    truth = accumulator.sample["truth"]
    score = "AUROC" if manifest.target.classes else "R²"
    if (truth == truth[0]).all():
        return [f"Every scored row has the same target, so {score} could not be measured."]
    if manifest.target.classes and len(truth) >= FEW_ROWS:
        others = len(truth) - int(np.max(truth.sum(0)))
        if others < FEW_VALUES:
            return [
                f"All but {others} of the scored rows have one label, so {score} is unreliable."
            ]
    return []


def _has_one_bin(feature: Feature) -> bool:
    """Whether a feature varied in training, and yet all of its values share a bin."""
    varies = len(set(feature.range or feature.categories or [])) != 1
    bins = np.count_nonzero(feature.histogram.counts[FIRST_VALUE:]) if feature.histogram else None
    return bool(varies and bins is not None and bins <= 1)


def _names(features: list[Feature]) -> str:
    names = ", ".join(quote(feature.name) for feature in features[:MAX_NAMED])
    return names + (f" and {len(features) - MAX_NAMED:,} more" if features[MAX_NAMED:] else "")
