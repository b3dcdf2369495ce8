"""The engine's steps for one instance, in plain Python, since numpy costs a microsecond a call.

The results equal the batch path's, bit for bit, and a property test checks that. Anything that is
rare for one row, such as extending its selection, is left to the engine's own methods.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import orjson

from invase_service.arrays import Mask
from invase_service.bundle.manifest import label_text
from invase_service.data.batch import Batch
from invase_service.engine.engine import MIN_PROBABILITY, Engine
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.json_columns import JsonColumn, of_named_shares
from invase_service.engine.networks import Encoded
from invase_service.engine.options import Options
from invase_service.engine.predictions import divergence, in_units, named_class
from invase_service.engine.reasons import MIN_WEIGHT
from invase_service.engine.until_agreed import CLASS_TOLERANCE, NUMBER_TOLERANCE
from invase_service.engine.warnings import MESSAGES, Warnings, unknown_key_warnings

Numbers = list[float]
_FIRST = np.zeros(1, np.intp)


@dataclass(slots=True)
class RowExplanation:
    """As much of an `ExplanationBatch` as its JSON and the server's metrics need."""

    fields: dict[str, Any]
    selected: Mask
    divergence: Numbers
    warnings: Warnings
    values: Any

    def to_json(self) -> list[dict[str, Any]]:
        return [self.fields]

    def to_texts(self, with_probabilities: bool = True) -> JsonColumn:
        shares, text = self.fields["selection_probabilities"], b"{}"
        if with_probabilities:
            [text] = of_named_shares(list(shares), np.array([[*shares.values()]]))
        return [orjson.dumps(self.fields | {"selection_probabilities": orjson.Fragment(text)})]


Explained = ExplanationBatch | RowExplanation


class JsonEngine:
    """Explains batches that will leave as JSON or as Python objects, by the quicker path."""

    def __init__(self, engine: Engine) -> None:
        manifest = engine.manifest
        self._engine, self._networks, self._target = engine, engine.networks, manifest.target
        self._class_keys = list(map(label_text, manifest.target.classes))
        self._positive = named_class(manifest.target, None)
        self._mattering = set(engine.matters.nonzero()[0].tolist())
        self._is_supported = (
            engine.networks.has_columns
            and manifest.abilities.reasons
            and manifest.abilities.any_threshold
            and manifest.settings.max_features is None
        )

    def explain(self, batch: Batch, options: Options) -> Explained:
        """As `Engine.explain`."""
        is_usual = not options.contributions and options.max_features is None
        if len(batch) == 1 and self._is_supported and is_usual and batch.supplied is None:
            return self._row(batch, options)
        return self._engine.explain(batch, options)

    def _row(self, batch: Batch, options: Options) -> RowExplanation:
        engine, networks, names = self._engine, self._networks, self._engine.names
        engine.check(options)
        warnings = unknown_key_warnings(batch, engine.known_keys)
        encoded = networks.encode(batch, warnings)
        inputs, threshold = encoded.inputs, options.threshold
        found, baseline = networks.select(inputs, threshold, len(names))
        probabilities = np.rint(np.multiply(found, 1e6, dtype=np.float64)) / 1e6
        selected, shares = probabilities > threshold, probabilities.tolist()[0]
        chosen = [at for at, share in enumerate(shares) if share > threshold]
        size, full = len(chosen), baseline.tolist()[0]
        if encoded.user_outputs is not None:
            full[: encoded.user_outputs.shape[1]] = encoded.user_outputs.tolist()[0]
        full = self._floored(full)
        if 0 < size < len(self._mattering):
            masked = self._floored(networks.masked(inputs, selected).tolist()[0])
        else:
            masked = engine.masked(inputs, _FIRST, selected, np.array([full])).tolist()[0]

        if engine.extends(options) and self._disagree(masked, full):
            reached, aim = np.array([masked]), np.array([full])
            engine.extend(len(names), inputs, probabilities, selected, reached, aim, aim)
            masked, chosen = reached.tolist()[0], selected.nonzero()[1].tolist()
        flags = {
            "empty_selection": not chosen,
            "extended": len(chosen) > size,
            "label_differs": self._decide(masked) != self._decide(full),
            "weak_model": engine.is_weak,
        }
        for code, is_raised in flags.items():
            if is_raised:
                warnings.add([0], code, MESSAGES[code])

        ranked = sorted(chosen, key=shares.__getitem__, reverse=True)
        fields = {
            "selected_features": [names[at] for at in ranked],
            "selection_probabilities": dict(zip(names, shares, strict=True)),
            "masked_prediction": self._prediction("masked", masked),
            "full_prediction": self._prediction("full", full),
            "divergence": (nats := self._divergence(full, masked)),
            "warnings": warnings.get(0, []),
        }
        if options.reasons:
            fields["reasons"] = self._reasons(encoded, options, selected, chosen, masked, full)
        return RowExplanation(fields, selected, [nats], warnings, encoded.values)

    def _floored(self, prediction: Numbers) -> Numbers:
        if self._class_keys and min(prediction) < MIN_PROBABILITY:
            return [max(probability, MIN_PROBABILITY) for probability in prediction]
        return prediction

    def _decide(self, prediction: Numbers) -> int:
        if (positive := self._positive) is not None:
            return positive if prediction[positive] >= self._target.cutoff else 1 - positive
        return prediction.index(max(prediction)) if self._class_keys else 0

    def _disagree(self, masked: Numbers, full: Numbers) -> bool:
        if not self._class_keys:
            return abs(masked[0] - full[0]) / NUMBER_TOLERANCE > 1
        distance = max([abs(one - other) for one, other in zip(masked, full, strict=True)])
        return distance / CLASS_TOLERANCE > 1 or self._decide(masked) != self._decide(full)

    def _divergence(self, full: Numbers, masked: Numbers) -> float:
        if not self._class_keys:
            return float(divergence(self._target, np.array([full]), np.array([masked]))[0])
        total, masked_total = _total(full), _total(masked)
        full = [probability / total for probability in full]
        # math.log may differ from numpy's in the last bit.
        logs = np.log([p / (q / masked_total) for p, q in zip(full, masked, strict=True)]).tolist()
        return max(_total([p * log for p, log in zip(full, logs, strict=True)]), 0.0)

    def _prediction(self, name: str, prediction: Numbers) -> dict[str, Any]:
        if self._class_keys:
            shares = dict(zip(self._class_keys, prediction, strict=True))
            return {
                "label": self._target.classes[self._decide(prediction)],
                "probabilities": shares,
            }
        reported = in_units(self._target, np.array([prediction]))
        fields: dict[str, Any] = {"value": reported.item(0), "std": reported.item(1)}
        for bounds in self._engine.intervals({name: reported}).values():
            fields["interval"] = bounds.tolist()[0]
        return fields

    def _reasons(
        self,
        encoded: Encoded,
        options: Options,
        selected: Mask,
        chosen: list[int],
        masked: Numbers,
        full: Numbers,
    ) -> dict[str, Any]:
        engine, target, listing = self._engine, self._target, self._engine.reason_items
        inputs, networks = encoded.inputs, self._networks
        if not listing.is_plain:
            aim, shown = np.array([full]), np.array([masked])
            reasons = engine.reasons(options, inputs, encoded.values, selected, shown, aim, aim)
            return reasons.to_json(engine.manifest, encoded.describe)[0]
        toward = named_class(target, options.toward)
        toward = self._decide(full) if toward is None else toward
        towards, raw = np.array([toward]), None
        is_shap, if_exact = engine.gives_shap(options), {}
        if is_shap:
            shap = networks.shap(inputs, encoded.values, np.array([full]), towards)
            base, estimates, reached = shap.base.item(), shap.effects.tolist()[0], full[toward]
            if shap.raw_base is not None and shap.raw_effects is not None:
                if_exact["raw_base"] = shap.raw_base.item()
                raw = shap.raw_effects.tolist()[0]
            acting = [at for at, e in enumerate(estimates) if e and (raw or at in self._mattering)]
            listed, rest = sorted(self._mattering.union(acting)), 0.0 if acting else reached - base
        else:
            found = networks.effects(inputs, selected, np.array([masked]), towards)
            estimates, base = found.tolist()[0], engine.manifest.base[toward]
            reached = masked[toward]
            acting, listed, rest = chosen, chosen, full[toward] - reached

        effects = _adding_up(estimates, acting, reached - base)
        if options.direction or options.max_reasons:
            sign = {"raises": 1, "lowers": -1, None: 0}[options.direction]
            kept = [at for at in listed if not sign or sign * effects[at] > 0]
            kept = sorted(_largest_first(kept, effects)[: options.max_reasons])
            rest += _total([effects[at] for at in listed if at not in kept])
            listed = kept
        if not self._class_keys:
            effects = [effect * target.scale for effect in effects]
        order = _largest_first(listed, effects)
        values, texts = encoded.describe(_FIRST.repeat(len(order)), np.array(order, np.intp))
        columns = [effects[at] for at in order], raw and [raw[at] for at in order]
        return {
            "attribution": "shap" if is_shap else "selection",
            "exact": raw is not None,
            "toward": target.classes[toward] if self._class_keys else None,
            "base": base * target.scale + target.centre,
            "rest": rest * target.scale,
            "items": listing.to_json(order, values, texts, *columns),
            **if_exact,
        }


def _total(numbers: Iterable[float]) -> float:
    """As `row_sums`. The built-in `sum` compensates for rounding, from Python 3.12 on."""
    return reduce(add, numbers, 0.0)


def _largest_first(features: list[int], effects: Numbers) -> list[int]:
    return sorted(features, key=list(map(abs, effects)).__getitem__, reverse=True)


def _adding_up(estimates: Numbers, acting: list[int], total: float) -> Numbers:
    weights = [abs(estimates[at]) + MIN_WEIGHT for at in acting]
    shortfall = total - _total([estimates[at] for at in acting])
    effects, weight_sum = [0.0] * len(estimates), _total(weights)
    for at, weight in zip(acting, weights, strict=True):
        effects[at] = estimates[at] + shortfall * (weight / weight_sum)
    return effects
