"""The reasons of a whole file: importance and segments. The explorer uses it without any extra."""

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Attribution, Label, Manifest
from invase_service.engine.engine import Engine
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.options import Options
from invase_service.engine.predictions import class_to_show, decide
from invase_service.engine.reason_items import ReasonItems
from invase_service.evaluation.conditions import column_bins, column_values
from invase_service.evaluation.reservoir import MAX_SAMPLE_BYTES, MAX_SAMPLE_ROWS, Reservoir
from invase_service.evaluation.results import Importance, Segment
from invase_service.evaluation.segments import find_segments

# Segments are built from this many of the most important reasons, and described by their columns.
MAX_SEGMENT_REASONS = 12
MAX_REASONS = 5


def importance_attribution(manifest: Manifest) -> Attribution:
    """SHAP if possible: a selection lets one of several correlated columns take all the credit."""
    return "shap" if manifest.abilities.shap else "selection"


class EffectSums:
    """Running sums of the effects of each feature or group that the wording shows."""

    def __init__(self, items: ReasonItems) -> None:
        self._items, self._rows = items, 0
        self._signed, self._absolute = np.zeros((2, len(items.keys)))

    def add(self, effects: Floats) -> "EffectSums":
        """`effects` is [rows, items], as `ReasonItems.fold` gives them."""
        self._rows += len(effects)
        self._signed += effects.sum(0)
        self._absolute += abs(effects).sum(0)
        return self

    def ranking(self) -> list[int]:
        """The items, by mean absolute effect."""
        everything = np.ones((1, len(self._signed)))
        shown = self._items.fold(everything, everything > 0)[1][0]
        return [at for at in np.argsort(-self._absolute, kind="stable").tolist() if shown[at]]

    def importance(self) -> dict[str, Importance]:
        return {
            self._items.keys[at]: Importance(
                label=self._items.labels[at],
                mean_abs_effect=self._absolute[at] / self._rows,
                mean_effect=self._signed[at] / self._rows,
            )
            for at in self.ranking()
        }

    def largest(self) -> dict[str, Importance]:
        """The reasons that most move these rows' mean prediction, in either direction."""
        ranked = sorted(self.importance().items(), key=lambda item: -abs(item[1].mean_effect))
        return {key: effect for key, effect in ranked[:MAX_REASONS] if effect.mean_effect}


class Population:
    """Accumulates batches that were explained with `options`.

    Importance is exact. Segments come from a sample of `sample_rows`, bounded by default.
    """

    def __init__(
        self, engine: Engine, toward: Label | None = None, sample_rows: int | None = None
    ) -> None:
        manifest = engine.manifest
        self._manifest, self._items = manifest, engine.reason_items
        self.toward = class_to_show(manifest.target, manifest.base) if toward is None else toward
        self.attribution = importance_attribution(manifest)
        self.options = Options(
            reasons=True, toward=self.toward, until_agreed=False, attribution=self.attribution
        )
        row_bytes = 8 * (2 * len(manifest.features) + 3)
        self._limit = sample_rows or min(MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES // row_bytes)
        self._sums, self._sample, self._rows = EffectSums(self._items), Reservoir(self._limit), 0

    @property
    def sampled_rows(self) -> int | None:
        """The size of the sample that the segments come from, or None if it has every row."""
        return self._limit if self._rows > self._limit else None

    def add(self, explanations: ExplanationBatch) -> Floats:
        """Adds a batch, and returns its effects by item."""
        reasons, rows = explanations.reasons, np.arange(len(explanations.full))
        assert reasons
        effects = self._items.fold(reasons.effects, reasons.listed)[0]
        self._sums.add(effects)
        arrays = {
            "row": self._rows + rows,
            "values": column_values(self._manifest.features, explanations.values),
            "effects": effects,
            "prediction": explanations.full[rows, reasons.toward],
            "decided": decide(self._manifest.target, explanations.full) == reasons.toward,
        }
        self._sample.add(arrays, rows)
        self._rows += len(rows)
        return effects

    def importance(self) -> dict[str, Importance]:
        """Each shown feature or group, by mean absolute effect."""
        return self._sums.importance()

    def segments(self) -> list[Segment]:
        """The segments, highest mean prediction first."""
        sample, features = self._sample.arrays(), self._manifest.features
        effects, ranking = sample["effects"], self._sums.ranking()[:MAX_SEGMENT_REASONS]
        columns = [
            column_bins(features[at], sample["values"][:, at])
            for item in ranking
            if effects[:, item].any()
            for at in self._items.groups.get(item, [item])
        ]
        segments = [
            Segment(
                description=leaf.description,
                rows=round(len(leaf.rows) * self._rows / len(effects)),
                share=len(leaf.rows) / len(effects),
                mean_prediction=sample["prediction"][leaf.rows].mean(),
                decision_rate=None if self.toward is None else sample["decided"][leaf.rows].mean(),
                effects=EffectSums(self._items).add(effects[leaf.rows]).largest(),
                members=np.sort(sample["row"][leaf.rows]).tolist(),
            )
            for leaf in find_segments(columns, effects[:, ranking])
        ]
        return sorted(segments, key=lambda segment: -segment.mean_prediction)
