"""From a batch to arrays of answers: the logic that every protocol, file and the audit share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from invase_service.bundle.manifest import Manifest
from invase_service.core.agreement import Extender, Predict, gaps_between, limited
from invase_service.core.answers import Answers
from invase_service.core.batch import Batch, from_rows
from invase_service.core.intervals import intervals
from invase_service.core.json_texts import Texts
from invase_service.core.listing import Listing
from invase_service.core.networks import Floats, Indices, Inputs, Mask, Networks, Phrasing
from invase_service.core.notices import Warnings, unknown_key_warnings
from invase_service.core.options import Options
from invase_service.core.predictions import (
    decide,
    divergence,
    in_units,
    named_class,
    prediction_texts,
)
from invase_service.core.reasons import BatchReasons, adding_up
from invase_service.core.sent import check_count, gather, read_sent, refusal
from invase_service.core.tables import Table, understood
from invase_service.errors import Fault, InvalidInput, quote, suggest

# No class is ever given probability 0, so that every divergence is finite.
_LEAST_PROBABILITY = 2.0**-30


class Engine:
    """Inside it, a number's predictions are standardised. They leave in the target's units."""

    def __init__(self, manifest: Manifest, networks: Networks) -> None:
        self.manifest, self.networks = manifest, networks
        self.names, self._target = manifest.feature_names, manifest.target
        self._phrasing = networks if isinstance(networks, Phrasing) else None
        self._known_keys = {*networks.keys, *manifest.left_out}
        self._matters = np.array([feature.matters for feature in manifest.features])
        self._base, self._listing = np.array(manifest.base), Listing(manifest)
        self._is_weak = bool(manifest.metrics and manifest.metrics.weak)

    def batch(self, instances: Any, predictions: Any = None) -> Batch:
        """From anything that `understood` takes: a frame, rows, or one row."""
        instances, keys = understood(instances), self.networks.keys
        batch = (
            instances.batch(keys) if isinstance(instances, Table) else from_rows(instances, keys)
        )
        if predictions is None:
            return batch
        sent, columns = gather(predictions, instances)
        surplus = [(at, set(extra).difference(columns)) for at, extra in batch.surplus]
        return replace(batch, surplus=surplus, sent=sent)

    def check(self, options: Options, with_predictions: bool = False) -> None:
        """Refuses what this model cannot do, whatever the instances."""
        if with_predictions and not self.networks.takes_predictions:
            raise refusal("only a model of tables or text takes them")
        if options.reasons and not self.manifest.abilities.reasons:
            detail = "this model was trained before there were reasons; retrain it to get them"
            raise InvalidInput([Fault(("reasons",), detail)])
        named_class(self._target, options.toward)

    def explain(self, batch: Batch, options: Options, most_passes: int | None = None) -> Answers:
        """Raises `LongSearch` if `until_agreed` needs over `most_passes` through the predictor."""
        self.check(options, batch.sent is not None)
        check_count(batch.sent, len(batch))
        sent = None if batch.sent is None else read_sent(self._target, batch.sent)
        warnings = unknown_key_warnings(batch, self._known_keys)
        encoded = self.networks.encode(batch, warnings)
        answers = self.answer(encoded.inputs, options, encoded.own, sent, most_passes)
        answers.details, answers.describe = encoded.details, encoded.describe
        if encoded.describe_among:
            answers.describe = encoded.describe_among(answers.selected)
        answers.warnings, answers.values = warnings, encoded.values
        warnings.flag(answers.selected.sum(1) == 0, "empty_selection")
        warnings.flag(answers.extended, "extended")
        if self._reconciles(options) or sent is not None:
            masked, full = (decide(self._target, p) for p in (answers.masked, answers.full))
            warnings.flag(masked != full, "label_differs")
        if self._is_weak:
            warnings.flag(np.ones(len(batch)), "weak_model")
        return answers

    def answer(
        self,
        inputs: Inputs,
        options: Options,
        own: Floats | None = None,
        sent: Floats | None = None,
        most_passes: int | None = None,
    ) -> Answers:
        """Explain instances that are already encoded. `own` is as in `Encoded`.

        `sent` stands in for the full prediction, but is never the masked one.
        """
        target, rows = self._target, np.arange(len(inputs))
        threshold = options.threshold if self.manifest.abilities.any_threshold else 0.5
        limits = options.max_features, self.manifest.settings.max_features, inputs.shape[1]
        budget = min(limit for limit in limits if limit is not None)
        looks = self._in_chunks(len(inputs), lambda at: self._look(inputs[at], threshold, budget))
        probabilities = _join([look[0] for look in looks], len(self.names)).round(6)
        full = self._full([look[1] for look in looks], own)
        aim = full if sent is None else self._full([full], (sent - target.centre) / target.scale)
        selected = probabilities > threshold
        if budget < len(self.names):
            self._cut(inputs, probabilities, selected, budget)

        masked = self._masked(inputs, rows, selected, full if self._reconciles(options) else None)
        sizes = selected.sum(1)
        if options.extends and self._phrasing:
            apart = np.flatnonzero(gaps_between(target, masked, aim) > 1)
            if len(apart):
                before = inputs[apart], selected[apart], full[apart], aim[apart]
                selected[apart] = self._phrasing.extended(*before, budget)
                masked[apart] = self._masked(inputs, apart, selected[apart])
        elif options.extends:
            candidates = self.networks.max_candidates
            predict: Predict = self._masked
            if most_passes is not None:
                predict = limited(predict, most_passes)
            extender = Extender(target, predict, self._matters, budget, candidates)
            if self.networks.follows_ranking:
                extender.follow_ranking(inputs, probabilities, selected, masked, full)
            else:
                extender.extend(inputs, probabilities, selected, masked, full, aim)
        reported = in_units(target, aim)
        if sent is not None and target.task == "regression":
            # Standardising and back may change a value's last digit.
            reported[:, :1] = sent
        said = {"masked": in_units(target, masked)}
        if sent is None:
            # Nothing is known of how far a prediction that was sent may err.
            said["full"] = reported
        return Answers(
            self.manifest,
            probabilities,
            selected,
            said["masked"],
            reported,
            divergence(target, aim, masked),
            self._falls(inputs, selected, masked) * target.scale if options.contributions else None,
            selected.sum(1) > sizes,
            self._reasons(inputs, selected, masked, aim, options) if options.reasons else None,
            self._intervals(said),
            lengths=self._phrasing.lengths(inputs) if self._phrasing else None,
        )

    def predict(
        self, batch: Batch, keep: Sequence[str] | None, on_read: Callable[[Any], None] | None = None
    ) -> tuple[Texts, Warnings]:
        """Predictions as JSON, and their warnings. `on_read` gets the `values` of `Encoded`."""
        kept = None if keep is None else self._mask_of(keep)
        warnings = unknown_key_warnings(batch, self._known_keys)
        encoded = self.networks.encode(batch, warnings)
        if on_read:
            on_read(encoded.values)
        inputs = encoded.inputs
        abilities, everyone = self.manifest.abilities, np.ones(len(batch))
        if self._is_weak:
            warnings.flag(everyone, "weak_model")
        if kept is None or (abilities.reasons and (kept >= self._matters).all()):
            parts = self._in_chunks(len(inputs), lambda at: self.networks.full(inputs[at]))
            name, predictions = "full", self._full(parts, encoded.own)
        else:
            masks = np.tile(kept[: inputs.shape[1]], (len(inputs), 1))
            name, predictions = "masked", self._masked(inputs, np.arange(len(inputs)), masks)
        if kept is not None and not abilities.any_mask:
            warnings.flag(everyone, "untrained_mask")
        said = in_units(self._target, predictions)
        bounds = self._intervals({name: said}).get(name)
        return prediction_texts(self._target, said, bounds), warnings

    def _look(self, inputs: Inputs, threshold: float, budget: int) -> tuple[Floats, Floats]:
        if self._phrasing:
            return self._phrasing.look_within(inputs, threshold, budget)
        return self.networks.look(inputs, threshold)

    def _intervals(self, predictions: dict[str, Floats]) -> dict[str, Floats]:
        return {
            name: intervals(self._target, calibration, predictions[name])
            for name, calibration in self.manifest.intervals.items()
            if name in predictions
        }

    def _reconciles(self, options: Options) -> bool:
        """A model from before there were reasons answers as it always did, unless asked not to."""
        return self.manifest.abilities.reasons or options.extends

    def _masked(
        self, inputs: Inputs, rows: Indices, masks: Mask, full: Floats | None = None
    ) -> Floats:
        """Mask i is of inputs[rows[i]]. Given `full`, that is the answer where all is shown."""
        masked = self._predictions(
            self._in_chunks(len(rows), lambda at: self.networks.masked(inputs[rows[at]], masks[at]))
        )
        if len(self._base):
            masked[~masks.any(1), : len(self._base)] = self._base
        if full is not None:
            whole = (masks >= self._matters).all(1)
            masked[whole] = full[whole]
        return masked

    def _reasons(
        self, inputs: Inputs, selected: Mask, masked: Floats, full: Floats, options: Options
    ) -> BatchReasons:
        target, rows = self._target, np.arange(len(inputs))
        named = named_class(target, options.toward)
        toward = decide(target, full) if named is None else np.full(len(inputs), named)
        estimates = self._in_chunks(
            len(inputs),
            lambda at: self.networks.effects(inputs[at], selected[at], masked[at], toward[at]),
        )
        base, reached = self._base[toward], masked[rows, toward]
        effects = adding_up(_join(estimates, len(self.names)), selected, reached - base)
        rest = full[rows, toward] - reached
        scale = target.scale
        base = base * scale + target.centre
        return BatchReasons(toward, base, effects * scale, rest * scale, self._listing)

    def _full(self, parts: list[Floats], own: Floats | None) -> Floats:
        """A caller's own model overrules the baseline, which still gives a number's spread."""
        full = _join(parts, len(self._target.classes) or 2)
        if own is not None:
            full[:, : own.shape[1]] = own
        return self._predictions([full])

    def _predictions(self, parts: list[Floats]) -> Floats:
        classes = len(self._target.classes)
        joined = _join(parts, classes or 2)
        return np.maximum(joined, _LEAST_PROBABILITY) if classes else joined

    def _in_chunks(self, count: int, run: Callable[[slice], Any]) -> list[Any]:
        size = self.networks.chunk_rows
        return [run(slice(start, start + size)) for start in range(0, count, size)]

    def _mask_of(self, keep: Sequence[str]) -> Mask:
        names = self.manifest.selectable()
        known = set(names)
        for index, name in enumerate(keep):
            if name not in known:
                hint = suggest(str(name), self.names)
                if self._phrasing:
                    hint = f" Words are named by their place, from {names[0]} to {names[-1]}."
                detail = f"{quote(name)} is not a feature.{hint}"
                raise InvalidInput([Fault(("keep", index), detail)])
        wanted = set(keep)
        return np.array([name in wanted for name in names])

    def _falls(self, inputs: Inputs, selected: Mask, masked: Floats) -> Floats:
        """How much the masked prediction falls when each selected feature is hidden too."""
        rows, features = selected.nonzero()

        def without(pairs: slice) -> Floats:
            masks = selected[rows[pairs]]
            masks[np.arange(len(masks)), features[pairs]] = False
            return self._masked(inputs, rows[pairs], masks)

        lessened = self._predictions(self._in_chunks(len(rows), without))
        watched = decide(self._target, masked)[rows]
        falls = np.zeros(selected.shape)
        falls[rows, features] = masked[rows, watched] - lessened[np.arange(len(rows)), watched]
        return falls

    def _cut(self, inputs: Inputs, probabilities: Floats, selected: Mask, budget: int) -> None:
        """Keeps a selector's first steps or, if it has none, the features that move most."""
        over = (selected.sum(1) > budget).nonzero()[0]
        if not len(over):
            return
        masks, worth = selected[over], probabilities[over]
        if not self.manifest.abilities.in_steps:
            falls = self._falls(inputs[over], masks, self._masked(inputs, over, masks))
            worth = np.where(masks, abs(falls), -1)
        selected[over[:, None], np.argsort(-worth, axis=1, kind="stable")[:, budget:]] = False


def _join(parts: list[Floats], width: int) -> Floats:
    if len(parts) == 1:
        return parts[0].astype(np.float64)
    return np.concatenate(parts, dtype=np.float64) if parts else np.empty((0, width))
