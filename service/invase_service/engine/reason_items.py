"""Which items a list of reasons can hold: a feature, or a group of features as one."""

import numpy as np

from invase_service.arrays import Floats, Indices, Mask, Objects
from invase_service.bundle.manifest import Manifest
from invase_service.engine.networks import Describe


class ReasonItems:
    """An item has its feature's column in every array. A group's has that of its first member."""

    def __init__(self, manifest: Manifest, names: list[str]) -> None:
        features = manifest.features
        self.names, self.keys = names, list(names)
        labels = {feature.name: feature.label for feature in features}
        self.labels = [labels.get(name) for name in self.names]
        self.withheld = [at for at, feature in enumerate(features) if not feature.shown]
        self.groups: dict[int, list[int]] = {}
        places = {feature.name: at for at, feature in enumerate(features) if feature.shown}
        for key, group in manifest.groups.items():
            if members := [places[name] for name in group.features if name in places]:
                self.groups[members[0]] = members
                self.keys[members[0]], self.labels[members[0]] = key, group.label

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

    def describe(
        self, describe: Describe, rows: Indices, items: Indices
    ) -> tuple[Objects | None, Objects]:
        """A group has no value, and its label is its sentence."""
        values, texts = describe(rows, items)
        for first in self.groups:
            texts[items == first] = self.labels[first]
            if values is not None:
                values[items == first] = None
        return values, texts

    def members(self, item: int, selected: Mask, effects: Floats) -> list[str]:
        """A group's selected features in one row, largest effect first."""
        chosen = np.array([member for member in self.groups[item] if selected[member]])
        return [self.names[at] for at in chosen[np.argsort(-abs(effects[chosen]), kind="stable")]]
