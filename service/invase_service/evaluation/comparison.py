"""`--against`: how two versions differ on the same rows."""

import numpy as np

from invase_service.bundle.audit_records import Finding
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.predictions import decide
from invase_service.errors import InvaseError
from invase_service.evaluation.accumulator import Accumulator, score_sample
from invase_service.evaluation.degradation import comparable_scores, describe_changes, find_degraded
from invase_service.evaluation.reservoir import Arrays
from invase_service.evaluation.results import Against
from invase_service.loading import Model


class VersionComparison:
    def __init__(self, model: Model, other: Model) -> None:
        current, reference = model.manifest, other.manifest
        if (current.input.kind, current.target.classes) != (
            reference.input.kind,
            reference.target.classes,
        ):
            raise InvaseError(
                f"Versions {model.version} and {other.version} do not predict the same classes "
                "from the same kind of input, so they cannot be compared."
            )
        self._target, self._other, self._accumulator = current.target, other, Accumulator(reference)
        shared = np.intersect1d(current.feature_names, reference.feature_names, return_indices=True)
        self._current_columns, self._reference_columns = shared[1:]
        self._relabelled = self._reselected = 0
        self._difference = 0.0

    def add(self, current: ExplanationBatch, reference: ExplanationBatch, truth: Arrays) -> None:
        # Both versions' predictions go into one sample, so both are scored on the same rows.
        paired = {"current": current.full}
        if "full" in current.intervals:
            paired["current bounds"] = current.intervals["full"]
        self._accumulator.add(reference, truth | paired, np.arange(len(current.full)))
        labels = [
            decide(explanations.manifest.target, explanations.full)
            for explanations in (current, reference)
        ]
        self._relabelled += int((labels[0] != labels[1]).sum())
        width = len(self._target.classes) or 1
        self._difference += float(abs(current.full - reference.full)[:, :width].max(1).sum())
        both = (
            current.selected[:, self._current_columns]
            & reference.selected[:, self._reference_columns]
        )
        either = np.maximum(current.selected.sum(1), reference.selected.sum(1))
        self._reselected += int((both.sum(1) < either).sum())

    def result(self) -> Against:
        rows = self._accumulator.rows
        return Against(
            version=self._other.version,
            scores=self._accumulator.scores(),
            labels_changed=self._relabelled / rows if self._target.classes else None,
            mean_difference=self._difference / rows,
            selections_changed=self._reselected / rows,
            selection_rates=self._accumulator.selection_rates,
        )

    def findings(self) -> list[Finding]:
        if not self._accumulator.scores():
            return []
        sample = self._accumulator.sample
        before, after = self._paired_scores(sample)
        _, significant = find_degraded(
            before, after, self._score_differences, sample, len(sample["truth"])
        )
        message = (
            f"The scores are worse than those of version {self._other.version} on the same rows: "
            f"{describe_changes(significant, before, after)}."
        )
        return [Finding(code="worse_version", message=message)] if significant else []

    def _paired_scores(self, sample: Arrays) -> tuple[dict[str, float], dict[str, float]]:
        reference = score_sample(self._other.manifest.target, sample)
        return comparable_scores(reference), comparable_scores(
            score_sample(self._target, sample, "current")
        )

    def _score_differences(self, sample: Arrays) -> dict[str, float]:
        before, after = self._paired_scores(sample)
        return {key: before[key] - after[key] for key in before}
