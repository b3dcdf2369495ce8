"""Which items a list of reasons can hold, a feature or a group of features, and their words."""

from typing import Any

import numpy as np

from invase_service.arrays import Floats, Indices, Mask, Objects
from invase_service.bundle.manifest import Feature, FeatureGroup, Manifest
from invase_service.engine.networks import Describe
from invase_service.engine.predictions import positive_class


class ReasonItems:
    """An item has its feature's column in every array. A group's has that of its first member."""

    def __init__(self, manifest: Manifest, names: list[str]) -> None:
        features = manifest.features
        self.names, self.keys = names, list(names)
        by_name = {feature.name: feature for feature in features}
        self.labels = [by_name[name].label if name in by_name else None for name in names]
        self.codes = [by_name[name].code if name in by_name else None for name in names]
        self.withheld = [at for at, feature in enumerate(features) if not feature.shown]
        self.groups: dict[int, list[int]] = {}
        self._worded: dict[int, Feature | FeatureGroup] = {
            at: feature for at, feature in enumerate(features) if feature.raises or feature.lowers
        }
        places = {feature.name: at for at, feature in enumerate(features) if feature.shown}
        for key, group in manifest.groups.items():
            if members := [places[name] for name in group.features if name in places]:
                first = members[0]
                self.groups[first], self._worded[first] = members, group
                self.keys[first], self.codes[first], self.labels[first] = key, key, group.label
        self._special = [set(map(feature.sentence_for, feature.special)) for feature in features]
        self._positive = positive_class(manifest.target) or 0
        self.is_plain = not (self._worded or self.withheld)
        """Whether each feature is an item of its own, with its usual sentence."""
        self._extras = {
            at: {key: text for key, text in [("code", code), ("label", label)] if text}
            for at, (code, label) in enumerate(zip(self.codes, self.labels, strict=True))
            if code or label
        }

    @property
    def titles(self) -> list[str]:
        return [label or key for label, key in zip(self.labels, self.keys, strict=True)]

    def fold(self, effects: Floats, selected: Mask) -> tuple[Floats, Mask]:
        """From the features' effects and selections to the items'."""
        if not (self.groups or self.withheld):
            return effects, selected
        folded, listed = effects.copy(), selected.copy()
        folded[:, self.withheld], listed[:, self.withheld] = 0, False
        for first, members in self.groups.items():
            folded[:, members], listed[:, members] = 0, False
            folded[:, first], listed[:, first] = (
                effects[:, members].sum(1),
                selected[:, members].any(1),
            )
        return folded, listed

    def unfold(self, items: Mask) -> Mask:
        """The features of these items, and the withheld ones."""
        features = items.copy()
        for first, members in self.groups.items():
            features[:, members] = items[:, first, None]
        features[:, self.withheld] = True
        return features

    def describe(
        self, describe: Describe, rows: Indices, items: Indices, effects: Floats, toward: Indices
    ) -> tuple[Objects | None, Objects]:
        """Each item's value and sentence. `effects` are the features', for the classes `toward`."""
        values, texts = describe(rows, items)
        for item in self._worded.keys() & items.tolist() if self._worded else ():
            at, words = np.flatnonzero(items == item), self._worded[item]
            members = np.array(self.groups.get(item, [item]))
            parts = effects[rows[at, None], members]
            signs = np.sign(parts.sum(1))
            # The member that does most to move the prediction in the item's direction.
            drivers = members[(parts * signs[:, None]).argmax(1)]
            read, sentences = describe(rows[at], drivers)
            plain = np.full(len(at), words.label, object) if item in self.groups else sentences
            raising = np.where(toward[rows[at]] == self._positive, signs, -signs)
            is_missing = np.array(
                [value is None for value in (sentences if read is None else read)]
            )
            chosen = plain.copy()
            for text, side in [(words.raises, raising > 0), (words.lowers, raising < 0)]:
                # A directional text speaks of a value, so it is not true of a missing one.
                if text:
                    chosen[side] = np.where(is_missing[side], sentences[side], text)
            is_special = [
                one in self._special[f] for one, f in zip(sentences, drivers, strict=True)
            ]
            texts[at] = np.where(is_special, sentences, chosen)
            if item in self.groups and values is not None:
                values[at] = None
        return values, texts

    def to_json(
        self,
        items: list[int],
        values: Objects | None,
        texts: Objects,
        effects: list[float],
        raw_effects: list[float] | None,
    ) -> list[dict[str, Any]]:
        """An object for each of these items."""
        keys = self.keys
        columns = items, (texts if values is None else values).tolist(), effects, texts.tolist()
        found = [
            {"feature": keys[item], "value": value, "effect": effect, "text": text}
            for item, value, effect, text in zip(*columns, strict=True)
        ]
        for fields, raw in zip(found, raw_effects or (), strict=False):
            fields["raw_effect"] = raw
        for fields in found if values is None else ():
            del fields["value"]
        for fields, item in zip(found, items if self._extras else (), strict=False):
            fields |= self._extras.get(item, {})
        return found

    def members(self, item: int, selected: Mask, effects: Floats) -> list[str]:
        """A group's listed features in one row, largest effect first."""
        chosen = np.array([member for member in self.groups[item] if selected[member]])
        return [self.names[at] for at in chosen[np.argsort(-abs(effects[chosen]), kind="stable")]]
