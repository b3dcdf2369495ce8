"""From a batch to arrays of answers: the logic that every protocol, file and the audit share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invase_service.bundle.manifest import Manifest
from invase_service.core import batch as batches
from invase_service.core.answers import Answers, predictions_to_json
from invase_service.core.batch import Batch
from invase_service.core.networks import Floats, Inputs, Mask, Networks
from invase_service.core.notices import Warnings, unknown_key_warnings
from invase_service.errors import Fault, InvalidInput, quote, suggest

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
    def __init__(self, manifest: Manifest, networks: Networks) -> None:
        self.manifest, self.networks = manifest, networks
        self.names = manifest.feature_names
        self._known_keys = {*networks.keys, *manifest.left_out}
        self._is_regression = manifest.target.task == "regression"
        self._is_weak = bool(manifest.metrics and manifest.metrics.weak)

    def batch(self, instances: Any) -> Batch:
        """From a frame, a sequence of rows, or one row."""
        if hasattr(instances, "columns"):
            return batches.from_frame(instances, self.networks.keys)
        rows = [instances] if isinstance(instances, Mapping) else list(instances)
        return batches.from_rows(rows, self.networks.keys)

    def explain(self, batch: Batch, options: Options) -> Answers:
        warnings = unknown_key_warnings(batch, self._known_keys)
        encoded = self.networks.encode(batch, warnings)
        answers = self.answer(encoded.inputs, options)
        answers.details, answers.warnings = encoded.details, warnings
        message = "No feature was selected: the masked prediction is the same for any instance."
        warnings.add(np.flatnonzero(~answers.selected.any(1)).tolist(), "empty_selection", message)
        self._warn_if_weak(warnings, len(batch))
        return answers

    def answer(self, inputs: Inputs, options: Options) -> Answers:
        """Explain instances that are already encoded."""
        looks = self._in_chunks(len(inputs), lambda rows: self.networks.look(inputs[rows]))
        probabilities = _join([look[0] for look in looks], len(self.names)).round(6)
        full = self._predictions([look[1] for look in looks])
        threshold = options.threshold if self.manifest.abilities.any_threshold else 0.5
        selected = probabilities > threshold
        limits = options.max_features, self.manifest.settings.max_features
        budgets = [limit for limit in limits if limit is not None]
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

    def predict(
        self, batch: Batch, keep: Sequence[str] | None
    ) -> tuple[list[dict[str, Any]], Warnings]:
        """Predictions as JSON, and their warnings."""
        kept = None if keep is None else self._mask_of(keep)
        warnings = unknown_key_warnings(batch, self._known_keys)
        inputs = self.networks.encode(batch, warnings).inputs
        self._warn_if_weak(warnings, len(batch))
        if kept is None:
            parts = self._in_chunks(len(inputs), lambda rows: self.networks.full(inputs[rows]))
            predictions = self._predictions(parts)
        else:
            predictions = self.masked(inputs, np.tile(kept, (len(inputs), 1)))
            if not self.manifest.abilities.any_mask:
                message = "This predictor was trained on its own selector's masks only."
                warnings.add(range(len(batch)), "untrained_mask", message)
        return predictions_to_json(self.manifest.target, self._in_units(predictions)), warnings

    def masked(self, inputs: Inputs, mask: Mask) -> Floats:
        parts = self._in_chunks(len(mask), lambda at: self.networks.masked(inputs[at], mask[at]))
        return self._predictions(parts)

    def _warn_if_weak(self, warnings: Warnings, rows: int) -> None:
        if self._is_weak:
            message = "The audit found this model no better than guessing."
            warnings.add(range(rows), "weak_model", message)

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

    def _falls(self, inputs: Inputs, selected: Mask, masked: Floats) -> Floats:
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

    def _cut(self, inputs: Inputs, selected: Mask, budget: int) -> None:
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
