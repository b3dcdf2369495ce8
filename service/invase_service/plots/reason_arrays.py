"""Many explanations' reasons as arrays, all pushing toward one class."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Label, label_text
from invase_service.errors import InvaseError, quote, suggest
from invase_service.parsing import durations
from invase_service.plots.summaries import FeatureEffects
from invase_service.results.explanation import Explanation
from invase_service.results.types import ClassPrediction, Reason, Reasons

_ISO_CLOCKS = {"time": re.compile(r"\d\d:\d\d:[\d.]+"), "duration": re.compile(r"-?P[\dT][\w.]+")}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d)?")


def reasons_of(explanation: Explanation) -> Reasons:
    if not isinstance(explanation, Explanation):
        raise InvaseError("Expected one explanation, such as explain(..., reasons=True)[0].")
    if explanation.reasons is None:
        raise InvaseError("This explanation has no reasons. Pass reasons=True to explain.")
    return explanation.reasons


class ReasonArrays:
    def __init__(self, explanations: Iterable[Explanation]) -> None:
        listed = [explanations] if isinstance(explanations, Explanation) else list(explanations)
        reasons = [reasons_of(explanation) for explanation in listed]
        if not listed:
            raise InvaseError("There are no explanations to show.")
        if listed[0].spans is not None:
            raise InvaseError("Texts share no features, so only `waterfall` can show one of them.")
        if len({(*e.selection_probabilities, None, *_classes(e)) for e in listed}) > 1:
            raise InvaseError("These explanations come from different models. Show each apart.")
        items = [item for of_row in reasons for item in of_row.items]
        grouped = {name for item in items for name in item.members or []}
        features = [name for name in listed[0].selection_probabilities if name not in grouped]
        self.names = list(dict.fromkeys(features + [item.feature for item in items]))
        labels = {item.feature: item.label for item in items}
        self.titles = [labels.get(name) or name for name in self.names]
        self.groups = {item.feature for item in items if item.members}
        self.attributions = {of_row.attribution for of_row in reasons}
        self.are_patches = listed[0].boxes is not None
        self.toward = _shared_class(reasons, _classes(listed[0]))

        # Of two classes, what one gains the other loses.
        flipped = np.array([_toward(r) != self.toward for r in reasons])
        signs, bases = np.where(flipped, -1, 1), np.array([r.base for r in reasons])
        self.base = np.where(flipped, 1 - bases, bases)
        self.rest = signs * np.array([r.rest + (r.withheld or 0) for r in reasons])
        self.effects = np.zeros((len(listed), len(self.names)))
        self.selected = np.zeros(self.effects.shape, dtype=bool)
        self._items: dict[str, list[Reason]] = {name: [] for name in self.names}
        places = {name: place for place, name in enumerate(self.names)}
        for row, of_row in enumerate(reasons):
            for item in of_row.items:
                self.effects[row, places[item.feature]] = signs[row] * item.effect
                self.selected[row, places[item.feature]] = True
                self._items[item.feature].append(item)

    def column(self, name: str) -> FeatureEffects:
        """One feature, in the instances where it is a reason."""
        if self.are_patches:
            raise InvaseError("A patch of an image has no value to plot its effect against.")
        if name not in self._items and name in self.titles:
            name = self.names[self.titles.index(name)]
        if name in self.groups:
            raise InvaseError(f"{quote(name)} is a group, and has no value to plot against.")
        if name not in self._items:
            raise InvaseError(f"{quote(name)} is not a feature.{suggest(str(name), self.names)}")
        items, place = self._items[name], self.names.index(name)
        if not items:
            raise InvaseError(f"{quote(name)} is not a reason in any of these explanations.")
        effects, name = self.effects[self.selected[:, place], place], self.titles[place]
        # Only a special value's sentence has a colon after the name.
        states = [item.text.partition(f"{name}: ") for item in items]
        special = [state if colon and not before else None for before, colon, state in states]
        values = [None if state else item.value for item, state in zip(items, special, strict=True)]
        return replace(self._column(name, items, values, effects), special=special)

    @staticmethod
    def _column(
        name: str, items: list[Reason], values: list[Any], effects: Floats
    ) -> FeatureEffects:
        known = [value for value in values if value is not None]
        # A category may look like a number or a date, but its sentence ends with the bare value.
        if not any(item.text.endswith(f" is {item.value}") for item in items):
            if all(type(value) in (int, float) for value in known):
                return FeatureEffects(name, np.array(values, dtype=float), effects)
            if all(_ISO_DATE.fullmatch(str(value)) for value in known):
                moments = np.array(values, dtype="datetime64[s]")
                seconds = np.where(np.isnat(moments), np.nan, moments.astype(float))
                return FeatureEffects(name, seconds, effects, is_date=True)
            for kind, pattern in _ISO_CLOCKS.items():
                if all(pattern.fullmatch(str(value)) for value in known):
                    read = [np.nan if v is None else durations.READERS[kind](v) for v in values]
                    return FeatureEffects(
                        *durations.axis_values(kind, name, np.array(read)), effects
                    )
        texts = [None if value is None else label_text(value) for value in values]
        categories = sorted({text for text in texts if text is not None})
        codes: dict[str | None, int] = {text: code for code, text in enumerate(categories)}
        return FeatureEffects(
            name, np.array([codes.get(t, np.nan) for t in texts]), effects, categories
        )


def _classes(explanation: Explanation) -> list[str]:
    prediction = explanation.full_prediction
    return list(prediction.probabilities) if isinstance(prediction, ClassPrediction) else []


def _toward(reasons: Reasons) -> str | None:
    return None if reasons.toward is None else label_text(reasons.toward)


def _shared_class(reasons: list[Reasons], classes: list[str]) -> Label | None:
    named = {_toward(r) for r in reasons}
    if len(named) == 1:
        return named.pop()
    if len(classes) == 2:
        return classes[1]
    raise InvaseError(
        "These reasons push toward different classes, so their effects cannot be compared. "
        f"Name one when you explain, such as toward={quote(reasons[0].toward)}."
    )
