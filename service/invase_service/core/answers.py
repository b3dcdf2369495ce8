"""A batch's explanations as arrays, and the shapes in which they leave: JSON or flat columns."""

# A keyword makes each call of zip much slower, and it is called for every row.
# ruff: noqa: B905

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from invase_service.bundle.manifest import Manifest, label_text
from invase_service.core.batch import Values
from invase_service.core.networks import CountBins, Describe, Detail, Floats, Mask
from invase_service.core.notices import Warnings
from invase_service.core.predictions import labels, predictions_to_json
from invase_service.core.reasons import BatchReasons


@dataclass
class Answers:
    manifest: Manifest
    probabilities: Floats
    selected: Mask
    masked: Floats
    full: Floats
    divergence: Floats
    contributions: Floats | None
    extended: Mask
    """The rows to which `until_agreed` added features."""
    reasons: BatchReasons | None
    intervals: dict[str, Floats] = field(default_factory=dict)
    """The low and high bounds of the `masked` and the `full` prediction, where they have any."""
    describe: Describe | None = None
    count_bins: CountBins | None = None
    details: dict[str, Detail] = field(default_factory=dict)
    warnings: Warnings = field(default_factory=Warnings)

    def to_json(self) -> list[dict[str, Any]]:
        names, target = self.manifest.feature_names, self.manifest.target
        explanations = [
            {
                "selected_features": selected,
                "selection_probabilities": dict(zip(names, probabilities)),
                "masked_prediction": masked,
                "full_prediction": full,
                "divergence": divergence,
                "warnings": self.warnings.get(row, []),
            }
            for row, (selected, probabilities, masked, full, divergence) in enumerate(
                zip(
                    self._ranked(np.array(names, dtype=object)),
                    self.probabilities.tolist(),
                    predictions_to_json(target, self.masked, self.intervals.get("masked")),
                    predictions_to_json(target, self.full, self.intervals.get("full")),
                    self.divergence.tolist(),
                    strict=True,
                )
            )
        ]
        for key, values in self._extras().items():
            for explanation, value in zip(explanations, values, strict=True):
                explanation[key] = value
        return explanations

    def to_columns(self) -> dict[str, Values]:
        """One flat column for each number. Lists and objects are JSON text."""
        names, target = self.manifest.feature_names, self.manifest.target
        selections = self._ranked(np.array(names, dtype=object))
        columns: dict[str, Values] = {"selected_features": _as_text(selections)}
        for prefix, predictions in [("masked", self.masked), ("full", self.full)]:
            if target.task == "regression":
                columns |= {
                    f"{prefix}_value": predictions[:, 0],
                    f"{prefix}_std": predictions[:, 1],
                }
                continue
            columns[f"{prefix}_label"] = labels(target, predictions)
            for label, column in zip(target.classes, predictions.T, strict=True):
                columns[f"{prefix}_probability:{label_text(label)}"] = column
        columns["divergence"] = self.divergence
        columns["warnings"] = _as_text(self.warnings.by_row(len(selections)))
        columns |= {key: _as_text(values) for key, values in self._extras().items()}
        for name, column in zip(names, self.probabilities.T, strict=True):
            columns[f"selection_probability:{name}"] = column
        for prefix, bounds in self.intervals.items():
            columns |= {f"{prefix}_low": bounds[:, 0], f"{prefix}_high": bounds[:, 1]}
        return columns

    def _ranked(self, items: Any) -> list[list[Any]]:
        """For each row, the items of its selected features, most probable first."""
        order = np.argsort(np.where(self.selected, -self.probabilities, 1), axis=1, kind="stable")
        sizes = self.selected.sum(1).tolist()
        ranked = items[order[:, : max(sizes, default=0)]].tolist()
        return [row[:size] for row, size in zip(ranked, sizes, strict=True)]

    def _extras(self) -> dict[str, list[dict[str, Any]]]:
        falls = self.contributions
        readers: dict[str, Detail] = {}
        if falls is not None:
            readers["contributions"] = lambda row, feature: falls.item(row, feature)
        readers |= self.details
        names = self.manifest.feature_names
        selections = list(enumerate(self._ranked(np.arange(len(names))))) if readers else []
        extras = {
            key: [{names[f]: read(row, f) for f in features} for row, features in selections]
            for key, read in readers.items()
        }
        if self.reasons and self.describe:
            extras["reasons"] = self.reasons.to_json(self.manifest, self.selected, self.describe)
        return extras


def _as_text(values: list[Any]) -> Values:
    return np.array([orjson.dumps(value).decode() for value in values], dtype=object)
