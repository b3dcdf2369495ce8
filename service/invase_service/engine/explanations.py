"""A batch's explanations as arrays, and the shapes in which they leave: JSON or flat columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Manifest, label_text
from invase_service.data.batch import Values
from invase_service.engine.agreement import Check
from invase_service.engine.json_columns import (
    JsonColumn,
    of_fields,
    of_lists,
    of_named_shares,
    of_numbers,
    of_values,
    parsed,
)
from invase_service.engine.networks import Describe, Detail
from invase_service.engine.predictions import labels, prediction_texts
from invase_service.engine.reasons import BatchReasons
from invase_service.engine.warnings import Warnings


@dataclass
class ExplanationBatch:
    manifest: Manifest
    names: list[str]
    """The feature of each column of the arrays."""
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
    values: Any = None
    """As in `Encoded`."""
    details: dict[str, Detail] = field(default_factory=dict)
    warnings: Warnings = field(default_factory=Warnings)
    counterfactuals: list[dict[str, Any]] | None = None
    """Each row's, as JSON, where a file's rows are given a goal."""
    lengths: Indices | None = None
    """Each instance's number of features, if that varies."""
    disagreements: dict[Check, Mask] = field(default_factory=dict)
    """For each check of supplied predictions that was made, the rows that fail it."""

    def to_texts(self, with_probabilities: bool = True) -> JsonColumn:
        """Each row's explanation, as it is sent."""
        extras = {key: of_values(values) for key, values in self._extras().items()}
        return of_fields(self._fields(with_probabilities) | extras)

    def to_json(self) -> list[dict[str, Any]]:
        """`to_texts`, parsed."""
        explanations = parsed(of_fields(self._fields(with_probabilities=True)))
        for key, values in self._extras().items():
            for explanation, value in zip(explanations, values, strict=True):
                explanation[key] = value
        for explanation, found in zip(explanations, self.counterfactuals or [], strict=False):
            explanation["counterfactuals"] = found
        return explanations

    def full_texts(self) -> JsonColumn:
        return prediction_texts(self.manifest.target, self.full, self.intervals.get("full"))

    def to_columns(self) -> dict[str, Values]:
        """One flat column for each number. Lists and objects are JSON text."""
        names, target = self.names, self.manifest.target
        selections = self._selection_texts()
        columns: dict[str, Values] = {"selected_features": _as_cells(selections)}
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
        columns["warnings"] = _as_cells(self.warnings.to_texts(len(selections)))
        columns |= {key: _as_cells(of_values(values)) for key, values in self._extras().items()}
        if self.lengths is None:
            for name, column in zip(names, self.probabilities.T, strict=True):
                columns[f"selection_probability:{name}"] = column
        for prefix, bounds in self.intervals.items():
            columns |= {f"{prefix}_low": bounds[:, 0], f"{prefix}_high": bounds[:, 1]}
        return columns

    def _fields(self, with_probabilities: bool) -> dict[str, JsonColumn]:
        """Those that every explanation has."""
        target, rows = self.manifest.target, len(self.full)
        return {
            "selected_features": self._selection_texts(),
            "selection_probabilities": (
                self._named_probabilities() if with_probabilities else [b"{}"] * rows
            ),
            "masked_prediction": prediction_texts(
                target, self.masked, self.intervals.get("masked")
            ),
            "full_prediction": self.full_texts(),
            "divergence": of_numbers(self.divergence),
            "warnings": self.warnings.to_texts(rows),
        }

    def _named_probabilities(self) -> JsonColumn:
        names = self.names
        if self.lengths is None:
            return of_named_shares(names, self.probabilities)
        rows = zip(self.probabilities, self.lengths, strict=True)
        return of_values(dict(zip(names, row[:end].tolist(), strict=False)) for row, end in rows)

    def _ranked(self) -> tuple[Indices, Indices]:
        """The selected features, row by row and most probable first, and how many each row has."""
        order = np.argsort(np.where(self.selected, -self.probabilities, 1), axis=1, kind="stable")
        sizes = self.selected.sum(1)
        return order[np.arange(order.shape[1]) < sizes[:, None]], sizes

    def _selection_texts(self) -> JsonColumn:
        features, sizes = self._ranked()
        return of_lists(of_values(self.names), features, sizes)

    def _extras(self) -> dict[str, list[dict[str, Any]]]:
        falls = self.contributions
        readers: dict[str, Detail] = {}
        if falls is not None:
            readers["contributions"] = lambda row, feature: falls.item(row, feature)
        readers |= self.details
        names = self.names
        selections = []
        if readers:
            ranked, sizes = self._ranked()
            selections = list(
                enumerate(part.tolist() for part in np.split(ranked, sizes.cumsum())[:-1])
            )
        extras = {
            key: [{names[f]: read(row, f) for f in features} for row, features in selections]
            for key, read in readers.items()
        }
        if self.reasons and self.describe:
            extras["reasons"] = self.reasons.to_json(self.manifest, self.describe)
        return extras


def _as_cells(texts: JsonColumn) -> Values:
    # JSON text has no line breaks, and one call decodes it all.
    return np.array(b"\n".join(texts).decode().split("\n") if texts else [], dtype=object)
