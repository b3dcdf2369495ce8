"""From a batch to arrays of answers: the logic that every protocol, file and the audit share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Manifest
from invase_service.core import batch as batches
from invase_service.core.answers import Answers, predictions_to_json
from invase_service.core.batch import Batch, warning
from invase_service.core.networks import Floats, Mask, Networks
from invase_service.errors import Fault, InvalidInput, quote, suggest
from invase_service.inputs.images.image_input import ImageNetworks
from invase_service.inputs.tables.table_input import TableNetworks

# No class is ever given probability 0, so that every divergence is finite.
_LEAST_PROBABILITY = 2.0**-30


@dataclass(frozen=True)
class Options:
    threshold: float = 0.5
    max_features: int | None = None
    contributions: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InvalidInput([Fault(("threshold",), "must lie between 0 and 1")])
        if self.max_features is not None and self.max_features < 0:
            raise InvalidInput([Fault(("max_features",), "must not be negative")])


class Engine:
    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], threads: int = 1) -> None:
        self.manifest = manifest
        self.names = manifest.feature_names
        self.networks = _open_networks(manifest, files, threads)
        self.known_keys = {*self.networks.input_names, *manifest.left_out}
        self._is_regression = manifest.target.task == "regression"
        self._standing_warnings = []
        if manifest.metrics and manifest.metrics.weak:
            message = "The audit found this model no better than guessing."
            self._standing_warnings.append(warning(None, "weak_model", message))

    def batch(self, instances: Any) -> Batch:
        """From a frame, a sequence of rows, or one row."""
        if hasattr(instances, "columns"):
            return batches.from_frame(instances, self.networks.input_names, self.known_keys)
        rows = [instances] if isinstance(instances, Mapping) else list(instances)
        return batches.from_rows(rows, self.networks.input_names, self.known_keys)

    def explain(self, batch: Batch, options: Options) -> Answers:
        encoded = self.networks.encode(batch)
        answers = self.answer(encoded.inputs, options)
        answers.boxes, answers.warnings = encoded.boxes, batch.warnings
        for row in (answers.selected.sum(1) == 0).nonzero()[0].tolist():
            message = "No feature was selected: the masked prediction is the same for any instance."
            batch.warnings[row].append(warning(None, "empty_selection", message))
        for notice in self._standing_warnings:
            for row in range(len(batch)):
                batch.warnings[row].append(notice)
        return answers

    def answer(self, inputs: NDArray[Any], options: Options) -> Answers:
        """Explain instances that are already encoded."""
        looks = self._in_chunks(len(inputs), lambda rows: self.networks.look(inputs[rows]))
        probabilities = _join([look[0] for look in looks], len(self.names)).round(6)
        full = self._predictions([look[1] for look in looks])
        settings = self.manifest.settings
        # An L2X selector is exported so that its top k, and no others, exceed a half.
        selected = probabilities > (0.5 if settings.method == "l2x" else options.threshold)
        budgets = [k for k in (options.max_features, settings.max_features) if k is not None]
        if budgets:
            self._cut(inputs, selected, min(*budgets, len(self.names)))
        masked = self.masked(inputs, selected)
        falls = self._falls(inputs, selected, masked) if options.contributions else None
        return Answers(
            self.manifest,
            probabilities,
            selected,
            self._in_units(masked),
            self._in_units(full),
            self._divergence(full, masked),
            None if falls is None else falls * self.manifest.target.scale,
        )

    def predict(self, batch: Batch, keep: Sequence[str] | None) -> list[dict[str, Any]]:
        """Predictions as JSON, each with its warnings."""
        kept = None if keep is None else self._mask_of(keep)
        inputs = self.networks.encode(batch).inputs
        standing = list(self._standing_warnings)
        if kept is None:
            parts = self._in_chunks(len(inputs), lambda rows: self.networks.look(inputs[rows])[1])
            predictions = self._predictions(parts)
        else:
            predictions = self.masked(inputs, np.tile(kept, (len(inputs), 1)))
            if self.manifest.settings.method != "staged":
                message = "This predictor was trained on its own selector's masks only."
                standing.append(warning(None, "untrained_mask", message))
        for row in range(len(inputs) if standing else 0):
            batch.warnings[row] += standing
        return predictions_to_json(self.manifest.target, self._in_units(predictions))

    def masked(self, inputs: NDArray[Any], mask: Mask) -> Floats:
        parts = self._in_chunks(len(mask), lambda at: self.networks.masked(inputs[at], mask[at]))
        return self._predictions(parts)

    def _predictions(self, parts: list[Floats]) -> Floats:
        joined = _join(parts, len(self.manifest.target.classes) or 2)
        return joined if self._is_regression else np.maximum(joined, _LEAST_PROBABILITY)

    def _in_chunks(self, count: int, run: Callable[[slice], Any]) -> list[Any]:
        size = self.networks.chunk_rows
        return [run(slice(start, start + size)) for start in range(0, count, size)]

    def _mask_of(self, keep: Sequence[str]) -> Mask:
        known = set(self.names)
        for index, name in enumerate(keep):
            if name not in known:
                detail = f"{quote(name)} is not a feature.{suggest(str(name), self.names)}"
                raise InvalidInput([Fault(("keep", index), detail)])
        wanted = set(keep)
        return np.array([name in wanted for name in self.names])

    def _falls(self, inputs: NDArray[Any], selected: Mask, masked: Floats) -> Floats:
        """How much the masked prediction falls when each selected feature is hidden too."""
        rows, features = selected.nonzero()

        def without(pairs: slice) -> Floats:
            mask = selected[rows[pairs]]
            mask[np.arange(len(mask)), features[pairs]] = False
            return self.networks.masked(inputs[rows[pairs]], mask)

        lessened = self._predictions(self._in_chunks(len(rows), without))
        watched = np.zeros_like(rows) if self._is_regression else masked.argmax(1)[rows]
        falls = np.zeros(selected.shape)
        falls[rows, features] = masked[rows, watched] - lessened[np.arange(len(rows)), watched]
        return falls

    def _cut(self, inputs: NDArray[Any], selected: Mask, budget: int) -> None:
        over = (selected.sum(1) > budget).nonzero()[0]
        if len(over):
            inputs, mask = inputs[over], selected[over]
            moves = np.where(mask, abs(self._falls(inputs, mask, self.masked(inputs, mask))), -1)
            selected[over[:, None], np.argsort(-moves, axis=1, kind="stable")[:, budget:]] = False

    def _divergence(self, full: Floats, masked: Floats) -> Floats:
        if self._is_regression:
            ratio = full[:, 1] / masked[:, 1]
            gap = (full[:, 0] - masked[:, 0]) / masked[:, 1]
            nats = (ratio**2 + gap**2 - 1) / 2 - np.log(ratio)
        else:
            nats = (full * np.log(full / masked)).sum(1)
        divergence: Floats = np.maximum(nats, 0)
        return divergence

    def _in_units(self, predictions: Floats) -> Floats:
        if not self._is_regression:
            return predictions
        target = self.manifest.target
        scaled: Floats = predictions * target.scale + np.array([target.centre, 0])
        return scaled


def _join(parts: list[Floats], width: int) -> Floats:
    if len(parts) == 1:
        return parts[0].astype(np.float64)
    return np.concatenate(parts, dtype=np.float64) if parts else np.empty((0, width))


def _open_networks(manifest: Manifest, files: Mapping[str, bytes], threads: int) -> Networks:
    if manifest.image:
        return ImageNetworks(manifest.image, files, threads)
    return TableNetworks(manifest, files)
