"""`--against`: how two versions differ on the same rows."""

import numpy as np

from invase_service.bundle.audit_records import Finding
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.predictions import decide
from invase_service.errors import InvaseError
from invase_service.evaluation.accumulator import Accumulator, score_sample
from invase_service.evaluation.degradation import changes, degraded, figures
from invase_service.evaluation.reservoir import Arrays
from invase_service.evaluation.results import Against
from invase_service.loading import Model


class VersionComparison:
    def __init__(self, model: Model, other: Model) -> None:
        ours, theirs = model.manifest, other.manifest
        if (ours.input.kind, ours.target.classes) != (theirs.input.kind, theirs.target.classes):
            raise InvaseError(
                f"Versions {model.version} and {other.version} do not predict the same classes "
                "from the same kind of input, so they cannot be compared."
            )
        self._target, self._other, self._tally = ours.target, other, Accumulator(theirs)
        shared = np.intersect1d(ours.feature_names, theirs.feature_names, return_indices=True)
        self._our_places, self._their_places = shared[1:]
        self._relabelled = self._reselected = 0
        self._difference = 0.0

    def add(self, ours: ExplanationBatch, theirs: ExplanationBatch, truth: Arrays) -> None:
        # Our predictions go into their sample, so that both are scored on the same rows.
        beside = {"ours": ours.full}
        if "full" in ours.intervals:
            beside["ours bounds"] = ours.intervals["full"]
        self._tally.add(theirs, truth | beside, np.arange(len(ours.full)))
        labels = [
            decide(explanations.manifest.target, explanations.full)
            for explanations in (ours, theirs)
        ]
        self._relabelled += int((labels[0] != labels[1]).sum())
        width = len(self._target.classes) or 1
        self._difference += float(abs(ours.full - theirs.full)[:, :width].max(1).sum())
        both = ours.selected[:, self._our_places] & theirs.selected[:, self._their_places]
        either = np.maximum(ours.selected.sum(1), theirs.selected.sum(1))
        self._reselected += int((both.sum(1) < either).sum())

    def result(self) -> Against:
        rows = self._tally.rows
        return Against(
            version=self._other.version,
            scores=self._tally.scores(),
            labels_changed=self._relabelled / rows if self._target.classes else None,
            mean_difference=self._difference / rows,
            selections_changed=self._reselected / rows,
            selection_rates=self._tally.selection_rates,
        )

    def findings(self) -> list[Finding]:
        if not self._tally.scores():
            return []
        sample = self._tally.sample
        before, after = self._both(sample)
        _, sure = degraded(before, after, self._gaps, sample, len(sample["truth"]))
        message = (
            f"The scores are worse than those of version {self._other.version} on the same rows: "
            f"{changes(sure, before, after)}."
        )
        return [Finding(code="worse_version", message=message)] if sure else []

    def _both(self, sample: Arrays) -> tuple[dict[str, float], dict[str, float]]:
        theirs = score_sample(self._other.manifest.target, sample)
        return figures(theirs), figures(score_sample(self._target, sample, "ours"))

    def _gaps(self, sample: Arrays) -> dict[str, float]:
        before, after = self._both(sample)
        return {key: before[key] - after[key] for key in before}
