"""From a batch to arrays of explanations: the logic that routes, files and audits share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Manifest
from invase_service.data.batch import Batch, from_rows
from invase_service.data.ids import read_ids
from invase_service.data.tables import Table, as_table_or_rows
from invase_service.engine.agreement import Agreement
from invase_service.engine.explanations import ExplanationBatch
from invase_service.engine.intervals import intervals
from invase_service.engine.json_columns import JsonColumn
from invase_service.engine.networks import Networks
from invase_service.engine.options import Options
from invase_service.engine.predictions import (
    decide,
    divergence,
    in_units,
    named_class,
    prediction_texts,
)
from invase_service.engine.reason_items import ReasonItems
from invase_service.engine.reasons import BatchReasons, adding_up, shap_reasons
from invase_service.engine.supplied_predictions import (
    check_count,
    gather,
    predictions_error,
    read_predictions,
)
from invase_service.engine.until_agreed import Search
from invase_service.engine.warnings import Warnings, unknown_key_warnings
from invase_service.errors import ErrorDetail, InvalidInput, quote, suggest

# No class is ever given probability 0, so that every divergence is finite.
MIN_PROBABILITY = 2.0**-30


class Engine:
    """Explains batches with one model. Regression values are standardised inside it."""

    def __init__(self, manifest: Manifest, networks: Networks) -> None:
        self.manifest, self.networks = manifest, networks
        self.names, self._target = manifest.feature_names, manifest.target
        self.known_keys = {*networks.keys, *manifest.left_out}
        self.matters = np.array([feature.matters for feature in manifest.features])
        self._base = np.array(manifest.base)
        self.reason_items = ReasonItems(manifest, networks.names)
        self.agreement = Agreement(manifest)
        self.is_weak = bool(manifest.metrics and manifest.metrics.weak)

    def batch(self, instances: Any, predictions: Any = None, ids: Any = None) -> Batch:
        """From anything that `as_table_or_rows` takes: a frame, rows, or one row."""
        instances, keys = as_table_or_rows(instances), self.networks.keys
        batch = (
            instances.batch(keys) if isinstance(instances, Table) else from_rows(instances, keys)
        )
        if ids is not None:
            batch = replace(batch, ids=read_ids(ids, len(batch)))
        if predictions is None:
            return batch
        supplied, columns = gather(predictions, instances)
        surplus = [(at, set(extra).difference(columns)) for at, extra in batch.surplus]
        return replace(batch, surplus=surplus, supplied=supplied)

    def check(self, options: Options, with_predictions: bool = False) -> None:
        """Rejects what this model cannot do, whatever the instances."""
        if with_predictions and not self.networks.takes_predictions:
            raise predictions_error("only a model of tables or text takes them")
        if options.reasons and not self.manifest.abilities.reasons:
            detail = "this model was trained before there were reasons; retrain it to get them"
            raise InvalidInput([ErrorDetail(("reasons",), detail)])
        if options.attribution == "shap" and not self.manifest.abilities.shap:
            detail = "only a model of tables has SHAP values"
            if self.manifest.input.kind == "table":
                detail = "this model was trained before there were SHAP values; retrain it"
            raise InvalidInput([ErrorDetail(("attribution",), detail)])
        named_class(self._target, options.toward)

    def gives_shap(self, options: Options) -> bool:
        """Whether these options ask for reasons that are SHAP values."""
        return (
            bool(options.reasons) and (options.attribution or self.manifest.attribution) == "shap"
        )

    def explain(self, batch: Batch, options: Options) -> ExplanationBatch:
        self.check(options, batch.supplied is not None)
        check_count(batch.supplied, len(batch))
        supplied = (
            None if batch.supplied is None else read_predictions(self._target, batch.supplied)
        )
        warnings = unknown_key_warnings(batch, self.known_keys)
        encoded = self.networks.encode(batch, warnings)
        explanations = self.explain_encoded(
            encoded.inputs, options, encoded.user_outputs, supplied, encoded.values
        )
        explanations.details, explanations.describe = encoded.details, encoded.describe
        if encoded.describe_among:
            explanations.describe = encoded.describe_among(explanations.selected)
        explanations.warnings, explanations.values = warnings, encoded.values
        warnings.flag(explanations.selected.sum(1) == 0, "empty_selection")
        warnings.flag(explanations.extended, "extended")
        if self._reconciles(options) or supplied is not None:
            masked, full = (
                decide(self._target, p) for p in (explanations.masked, explanations.full)
            )
            warnings.flag(masked != full, "label_differs")
        if "mismatch" in explanations.disagreements:
            warnings.flag(explanations.disagreements["mismatch"], "prediction_mismatch")
        if self.is_weak:
            warnings.flag(np.ones(len(batch)), "weak_model")
        return explanations

    def explain_encoded(
        self,
        inputs: Inputs,
        options: Options,
        user_outputs: Floats | None = None,
        supplied: Floats | None = None,
        values: Any = None,
    ) -> ExplanationBatch:
        """Explains encoded instances. `user_outputs` and `values` are as in `Encoded`.

        `supplied` replaces the full prediction, but never the masked one.
        """
        target, rows = self._target, np.arange(len(inputs))
        threshold = options.threshold if self.manifest.abilities.any_threshold else 0.5
        limits = options.max_features, self.manifest.settings.max_features, inputs.shape[1]
        budget = min(limit for limit in limits if limit is not None)
        parts = self._in_chunks(
            len(inputs), lambda at: self.networks.select(inputs[at], threshold, budget)
        )
        probabilities = _join([part[0] for part in parts], len(self.names)).round(6)
        full = self._full([part[1] for part in parts], user_outputs)
        aim = (
            full
            if supplied is None
            else self._full([full], (supplied - target.centre) / target.scale)
        )
        selected = probabilities > threshold
        if budget < len(self.names):
            self._cut(inputs, probabilities, selected, budget)

        masked = self.masked(inputs, rows, selected, full if self._reconciles(options) else None)
        sizes = selected.sum(1)
        if self.extends(options):
            self.extend(budget, inputs, probabilities, selected, masked, full, aim)
        reasons = None
        if options.reasons:
            reasons = self.reasons(options, inputs, values, selected, masked, full, aim)
        reported = in_units(target, aim)
        if supplied is not None and target.task == "regression":
            # Standardising and back may change a value's last digit.
            reported[:, :1] = supplied
        reported_by_name = {"masked": in_units(target, masked)}
        disagreements = {}
        if supplied is None:
            # A supplied prediction has no interval, since its error is unknown.
            reported_by_name["full"] = reported
        else:
            disagreements = self.agreement.disagreements(supplied, in_units(target, full))
        return ExplanationBatch(
            self.manifest,
            self.networks.names[: inputs.shape[1]],
            probabilities,
            selected,
            reported_by_name["masked"],
            reported,
            divergence(target, aim, masked),
            self._contributions(inputs, selected, masked) * target.scale
            if options.contributions
            else None,
            selected.sum(1) > sizes,
            reasons,
            self.intervals(reported_by_name),
            lengths=self.networks.lengths(inputs),
            disagreements=disagreements,
        )

    def predict(
        self, batch: Batch, keep: Sequence[str] | None, on_read: Callable[[Any], None] | None = None
    ) -> tuple[JsonColumn, Warnings]:
        """Predictions as JSON, and their warnings. `on_read` gets the `values` of `Encoded`."""
        kept = None if keep is None else self._mask_of(keep)
        warnings = unknown_key_warnings(batch, self.known_keys)
        encoded = self.networks.encode(batch, warnings)
        if on_read:
            on_read(encoded.values)
        inputs = encoded.inputs
        abilities, everyone = self.manifest.abilities, np.ones(len(batch))
        if self.is_weak:
            warnings.flag(everyone, "weak_model")
        if kept is None or (abilities.reasons and (kept >= self.matters).all()):
            parts = self._in_chunks(len(inputs), lambda at: self.networks.full(inputs[at]))
            name, predictions = "full", self._full(parts, encoded.user_outputs)
        else:
            masks = np.tile(kept[: inputs.shape[1]], (len(inputs), 1))
            name, predictions = "masked", self.masked(inputs, np.arange(len(inputs)), masks)
        if kept is not None and not abilities.any_mask:
            warnings.flag(everyone, "untrained_mask")
        reported = in_units(self._target, predictions)
        bounds = self.intervals({name: reported}).get(name)
        return prediction_texts(self._target, reported, bounds), warnings

    def intervals(self, predictions: dict[str, Floats]) -> dict[str, Floats]:
        return {
            name: intervals(self._target, calibration, predictions[name])
            for name, calibration in self.manifest.intervals.items()
            if name in predictions
        }

    def extends(self, options: Options) -> bool:
        if options.until_agreed is None:
            return bool(options.reasons) and not self.gives_shap(options)
        return options.until_agreed

    def _reconciles(self, options: Options) -> bool:
        """A bundle without reasons keeps its results unchanged, unless `until_agreed` is on."""
        return self.manifest.abilities.reasons or self.extends(options)

    def masked(
        self, inputs: Inputs, rows: Indices, masks: Mask, full: Floats | None = None
    ) -> Floats:
        """Mask i is of inputs[rows[i]]. Given `full`, that is used where all is shown."""
        masked = self._predictions(
            self._in_chunks(len(rows), lambda at: self.networks.masked(inputs[rows[at]], masks[at]))
        )
        if len(self._base):
            masked[~masks.any(1), : len(self._base)] = self._base
        if full is not None:
            whole = (masks >= self.matters).all(1)
            masked[whole] = full[whole]
        return masked

    def extend(self, budget: int, *state: Any) -> None:
        """`until_agreed`. The `state` is that of a `Search`, from its `inputs` on."""
        self.networks.extend(Search(self._target, self.masked, self.matters, budget, *state))

    def reasons(
        self,
        options: Options,
        inputs: Inputs,
        values: Any,
        selected: Mask,
        masked: Floats,
        full: Floats,
        aim: Floats,
    ) -> BatchReasons:
        """`aim` is the supplied prediction, or else `full`."""
        target, rows = self._target, np.arange(len(inputs))
        named = named_class(target, options.toward)
        toward = decide(target, aim) if named is None else np.full(len(inputs), named)
        if self.gives_shap(options) and len(inputs):
            shap = self.networks.shap(inputs, values, full, toward)
            reasons = shap_reasons(self.reason_items, shap, self.matters, toward, full, aim)
        else:
            estimates = self._in_chunks(
                len(inputs),
                lambda at: self.networks.effects(inputs[at], selected[at], masked[at], toward[at]),
            )
            base, reached = self._base[toward], masked[rows, toward]
            effects = adding_up(_join(estimates, len(self.names)), selected, reached - base)
            rest = aim[rows, toward] - reached
            reasons = BatchReasons(toward, base, effects, rest, self.reason_items, selected)
        return reasons.limited(options.max_reasons, options.direction).in_units(target)

    def _full(self, parts: list[Floats], user_outputs: Floats | None) -> Floats:
        """The user model replaces the baseline, which still gives the standard deviation."""
        full = _join(parts, len(self._target.classes) or 2)
        if user_outputs is not None:
            full[:, : user_outputs.shape[1]] = user_outputs
        return self._predictions([full])

    def _predictions(self, parts: list[Floats]) -> Floats:
        classes = len(self._target.classes)
        joined = _join(parts, classes or 2)
        return np.maximum(joined, MIN_PROBABILITY) if classes else joined

    def _in_chunks(self, count: int, run: Callable[[slice], Any]) -> list[Any]:
        size = self.networks.chunk_rows
        return [run(slice(start, start + size)) for start in range(0, count, size)]

    def _mask_of(self, keep: Sequence[str]) -> Mask:
        names = self.networks.names
        known = set(names)
        for index, name in enumerate(keep):
            if name not in known:
                hint = suggest(str(name), self.names)
                if self.networks.variable_length:
                    hint = f" Features are named by position, from {names[0]} to {names[-1]}."
                detail = f"{quote(name)} is not a feature.{hint}"
                raise InvalidInput([ErrorDetail(("keep", index), detail)])
        wanted = set(keep)
        return np.array([name in wanted for name in names])

    def _contributions(self, inputs: Inputs, selected: Mask, masked: Floats) -> Floats:
        """How much the masked prediction falls when each selected feature is hidden too."""
        rows, features = selected.nonzero()

        def without(pairs: slice) -> Floats:
            masks = selected[rows[pairs]]
            masks[np.arange(len(masks)), features[pairs]] = False
            return self.masked(inputs, rows[pairs], masks)

        lessened = self._predictions(self._in_chunks(len(rows), without))
        watched = decide(self._target, masked)[rows]
        contributions = np.zeros(selected.shape)
        contributions[rows, features] = (
            masked[rows, watched] - lessened[np.arange(len(rows)), watched]
        )
        return contributions

    def _cut(self, inputs: Inputs, probabilities: Floats, selected: Mask, budget: int) -> None:
        """Keeps a selector's first steps or, if it has none, the features that move most."""
        over = (selected.sum(1) > budget).nonzero()[0]
        if not len(over):
            return
        masks, worth = selected[over], probabilities[over]
        if not self.manifest.abilities.in_steps:
            contributions = self._contributions(
                inputs[over], masks, self.masked(inputs, over, masks)
            )
            worth = np.where(masks, abs(contributions), -1)
        selected[over[:, None], np.argsort(-worth, axis=1, kind="stable")[:, budget:]] = False


def _join(parts: list[Floats], width: int) -> Floats:
    if len(parts) == 1:
        return parts[0].astype(np.float64)
    return np.concatenate(parts, dtype=np.float64) if parts else np.empty((0, width))
