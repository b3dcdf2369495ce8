"""What is kept of a stream of answers: exact counts, and a bounded sample to score."""

from collections import Counter

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.audit_records import FeatureSet, Scores
from invase_service.bundle.manifest import Manifest, Target, label_text
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.predictions import decide
from invase_service.evaluation.metrics import score
from invase_service.evaluation.reservoir import Arrays, Reservoir
from invase_service.evaluation.results import FileMetrics

# Scores come from at most this many rows, and from fewer where rows take many bytes.
MOST_ROWS, MOST_BYTES = 100_000, 32_000_000
# Fewer labelled rows give no score worth stating.
FEWEST_ROWS = 5
LISTED = 10
USUAL_SHARE = 0.9


class Accumulator:
    """`part` is how much of the room for a sample this one may take."""

    def __init__(self, manifest: Manifest, part: float = 1.0) -> None:
        self._manifest, self._target = manifest, manifest.target
        features, classes = len(manifest.features), len(self._target.classes)
        self.rows = self.labelled = 0
        self.selected, self.raises = np.zeros((2, features), dtype=np.intp)
        self.decisions = np.zeros(classes or 1, dtype=np.intp)
        self.mean_prediction = 0.0
        row_bytes = features + 3 * 8 * (classes or 2)
        self._sample = Reservoir(int(part * min(MOST_ROWS, MOST_BYTES // row_bytes)))

    def add(self, explanations: ExplanationBatch, truth: Arrays, rows: Indices) -> None:
        """Counts those `rows`. `truth` is as `Truth.read` gives it."""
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
        return self._named(self.selected / self.rows)

    @property
    def sample(self) -> Arrays:
        return self._sample.arrays()

    def scores(self) -> Scores | None:
        return score_sample(self._target, self.sample) if self.labelled >= FEWEST_ROWS else None

    def metrics(self) -> FileMetrics | None:
        if not (full := self.scores()):
            return None
        sample, names = self.sample, self._manifest.feature_names
        selected, labels = sample["selected"], sample["truth"].argmax(1)
        sets = Counter(tuple(row.nonzero()[0].tolist()) for row in selected)
        classes = self._target.classes
        commonest = [label for label, _ in Counter(labels.tolist()).most_common(LISTED) if classes]
        return FileMetrics(
            rows=self.labelled,
            full=full,
            masked=score_sample(self._target, sample, "masked"),
            fidelity={"served": sample["divergence"].mean()},
            divergence_90=np.quantile(sample["divergence"], USUAL_SHARE),
            features_per_row=selected.sum(1).mean(),
            selection_sizes=(np.bincount(selected.sum(1)) / len(selected)).tolist(),
            selection_rates=self._named(selected.mean(0)),
            selection_rates_by_class={
                label_text(classes[label]): self._named(selected[labels == label].mean(0))
                for label in sorted(commonest)
            },
            common_sets=[
                FeatureSet(features=[names[i] for i in chosen], share=count / len(selected))
                for chosen, count in sets.most_common(LISTED)
            ],
        )

    def _named(self, rates: Floats) -> dict[str, float]:
        return dict(zip(self._manifest.feature_names, rates.tolist(), strict=True))


def score_sample(target: Target, sample: Arrays, name: str = "full") -> Scores:
    """Scores the predictions of that name. A sample holds numbers in the target's units."""
    truth, said = sample["truth"], sample[name]
    if target.task == "regression":
        truth, said = ((table - [target.centre, 0]) / target.scale for table in (truth, said))
    return score(target, truth, said, sample.get(f"{name} bounds"), sample.get("weights"))
