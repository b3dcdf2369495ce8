"""A batch's reasons: signed effects that add up, and the words for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from invase_service.bundle.manifest import Manifest
from invase_service.core.networks import Describe, Floats, Indices, Mask

# In the networks' units. Where every estimate is far under this, they share the total evenly.
_LEAST_WEIGHT = 1e-6


@dataclass
class BatchReasons:
    """All numbers are in probability of each row's class `toward`, or in the target's units."""

    toward: Indices
    """Each row's class, by its index; 0 for a number."""
    base: Floats
    effects: Floats
    """[rows, features], and zero where a feature is not selected."""
    rest: Floats

    def ranked(self, listed: Mask, most: int | None = None) -> tuple[Indices, Indices, Indices]:
        """The row, rank and feature of each `listed` effect, row by row and largest first."""
        order = np.argsort(np.where(listed, -abs(self.effects), 1), axis=1, kind="stable")[:, :most]
        rows, ranks = np.take_along_axis(listed, order, 1).nonzero()
        return rows, ranks, order[rows, ranks]

    def to_json(
        self, manifest: Manifest, selected: Mask, describe: Describe
    ) -> list[dict[str, Any]]:
        names, classes = manifest.feature_names, manifest.target.classes
        totals = zip(self.toward.tolist(), self.base.tolist(), self.rest.tolist(), strict=True)
        reasons: list[dict[str, Any]] = [
            {
                "toward": classes[toward] if classes else None,
                "base": base,
                "rest": rest,
                "items": [],
            }
            for toward, base, rest in totals
        ]
        rows, _, features = self.ranked(selected)
        values, texts = describe(rows, features)
        effects = self.effects[rows, features].tolist()
        for at, (row, feature) in enumerate(zip(rows.tolist(), features.tolist(), strict=True)):
            item = {"feature": names[feature]}
            if values is not None:
                item["value"] = values[at]
            item["effect"], item["text"] = effects[at], texts[at]
            reasons[row]["items"].append(item)
        return reasons


def adding_up(estimates: Floats, selected: Mask, totals: Floats) -> Floats:
    """The estimates, moved so that each row's add up to its total.

    Each takes a share of the shortfall by its size, so a feature that does nothing stays at zero.
    """
    estimates = estimates * selected
    weights = (abs(estimates) + _LEAST_WEIGHT) * selected
    shares = weights / np.maximum(weights.sum(1, keepdims=True), _LEAST_WEIGHT)
    effects: Floats = estimates + (totals - estimates.sum(1))[:, None] * shares
    return effects
