"""Streaming statistics of explanations: exact counts, and a bounded sample for the metrics."""

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import Scores
from invase_service.bundle.manifest import Manifest, Target
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.predictions import decide
from invase_service.evaluation.metrics import score
from invase_service.evaluation.reservoir import MAX_SAMPLE_BYTES, MAX_SAMPLE_ROWS, Arrays, Reservoir
from invase_service.evaluation.results import FileMetrics
from invase_service.evaluation.selection_stats import common_sets, rates_by_class

# The minimum number of labelled rows for reporting a score.
MIN_SCORED_ROWS = 5


class Accumulator:
    """Accumulates batches. `sample_fraction` scales the limit on the sample's size."""

    def __init__(self, manifest: Manifest, sample_fraction: float = 1.0) -> None:
        self._manifest, self._target = manifest, manifest.target
        features, classes = len(manifest.features), len(self._target.classes)
        self.rows = self.labelled = 0
        self.selected, self.raises = np.zeros((2, features), dtype=np.intp)
        self.decisions = np.zeros(classes or 1, dtype=np.intp)
        self.mean_prediction = 0.0
        row_bytes = features + 3 * 8 * (classes or 2)
        self._sample = Reservoir(
            int(sample_fraction * min(MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES // row_bytes))
        )

    def add(self, explanations: ExplanationBatch, truth: Arrays, rows: Indices) -> None:
        """Adds the given `rows` of a batch. `truth` comes from `TrueLabels.read`."""
        self.rows += len(rows)
        self.selected += explanations.selected[rows].sum(0)
        if explanations.reasons:
            self.raises += (
                explanations.selected[rows] & (explanations.reasons.effects[rows] >= 0)
            ).sum(0)
        full = explanations.full[rows]
        self.decisions += np.bincount(decide(self._target, full), minlength=len(self.decisions))
        self.mean_prediction += float(((full[:, 0] - self.mean_prediction) / self.rows).sum())
        labelled = rows[~np.isnan(truth["truth"][rows, 0])]
        self.labelled += len(labelled)
        kept = {name: getattr(explanations, name) for name in ("full", "masked", "selected")}
        bounds = {f"{name} bounds": bounds for name, bounds in explanations.intervals.items()}
        self._sample.add(truth | kept | bounds | {"divergence": explanations.divergence}, labelled)

    @property
    def selection_rates(self) -> dict[str, float]:
        return self._by_feature(self.selected / self.rows)

    @property
    def sample(self) -> Arrays:
        return self._sample.arrays()

    def scores(self) -> Scores | None:
        return score_sample(self._target, self.sample) if self.labelled >= MIN_SCORED_ROWS else None

    def metrics(self) -> FileMetrics | None:
        if not (full := self.scores()):
            return None
        sample, names = self.sample, self._manifest.feature_names
        selected, labels = sample["selected"], sample["truth"].argmax(1)
        return FileMetrics(
            rows=self.labelled,
            full=full,
            masked=score_sample(self._target, sample, "masked"),
            fidelity={"served": sample["divergence"].mean()},
            divergence_90=np.quantile(sample["divergence"], 0.9),
            features_per_row=selected.sum(1).mean(),
            selection_sizes=(np.bincount(selected.sum(1)) / len(selected)).tolist(),
            selection_rates=self._by_feature(selected.mean(0)),
            selection_rates_by_class=rates_by_class(self._target, names, selected, labels),
            common_sets=common_sets(names, selected),
        )

    def _by_feature(self, rates: Floats) -> dict[str, float]:
        return dict(zip(self._manifest.feature_names, rates.tolist(), strict=True))


def score_sample(target: Target, sample: Arrays, name: str = "full") -> Scores:
    """Scores the predictions `sample[name]`. Regression values are in the target's units."""
    truth, predicted = sample["truth"], sample[name]
    if target.task == "regression":
        truth, predicted = (
            (table - [target.centre, 0]) / target.scale for table in (truth, predicted)
        )
    scores = score(target, truth, predicted, sample.get(f"{name} bounds"), sample.get("weights"))
    # R² is undefined for a constant target, where scikit-learn returns 0.
    return scores.model_copy(update={"r2": None}) if (truth == truth[0]).all() else scores
