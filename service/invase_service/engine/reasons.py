"""A batch's reasons: signed effects that add up, and the words for them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from invase_service.arrays import Floats, Indices, Mask, Objects, row_sums
from invase_service.bundle.manifest import Attribution, Manifest, Target
from invase_service.engine.networks import Describe, ShapValues
from invase_service.engine.options import Direction
from invase_service.engine.reason_items import ReasonItems

# In the networks' units. Where every estimate is far under this, they share the total evenly.
MIN_WEIGHT = 1e-6


class Ranked(NamedTuple):
    """An entry for each item of a batch, row by row and largest effect first."""

    rows: Indices
    ranks: Indices
    items: Indices
    effects: Floats
    values: Objects | None
    texts: Objects


@dataclass
class BatchReasons:
    """All numbers are in probability of each row's class `toward`, or in the target's units."""

    toward: Indices
    """Each row's class, by its index; 0 for a number."""
    base: Floats
    effects: Floats
    """[rows, features], and zero where a feature is not listed."""
    rest: Floats
    listing: ReasonItems
    listed: Mask
    """The features that are reasons: the selected ones, or for SHAP all that the model uses."""
    attribution: Attribution = "selection"
    raw_base: Floats | None = None
    raw_effects: Floats | None = None

    def in_units(self, target: Target) -> Self:
        """From the networks' standardised units to the target's."""
        base, scale = self.base * target.scale + target.centre, target.scale
        return replace(self, base=base, effects=self.effects * scale, rest=self.rest * scale)

    @property
    def withheld(self) -> Floats:
        """The summed effects of the features that are never shown."""
        withheld: Floats = self.effects[:, self.listing.withheld].sum(1)
        return withheld

    def limited(self, most: int | None, direction: Direction | None) -> Self:
        """Only the `most` largest items in this direction. The others' effects move to `rest`."""
        if most is None and direction is None:
            return self
        effects, kept = self.listing.fold(self.effects, self.listed)
        if direction:
            kept = kept & (effects > 0 if direction == "raises" else effects < 0)
        ranks = _largest_first(effects, kept).argsort(1)
        listed = self.listed & self.listing.unfold(kept & (ranks < (most or ranks.shape[1])))
        rest = self.rest + row_sums(np.where(listed, 0, self.effects))
        return replace(self, effects=np.where(listed, self.effects, 0), rest=rest, listed=listed)

    def ranked(self, describe: Describe) -> Ranked:
        effects, listed = self.listing.fold(self.effects, self.listed)
        order = _largest_first(effects, listed)
        rows, ranks = np.take_along_axis(listed, order, 1).nonzero()
        items = order[rows, ranks]
        values, texts = self.listing.describe(describe, rows, items, self.effects, self.toward)
        return Ranked(rows, ranks, items, effects[rows, items], values, texts)

    def to_json(self, manifest: Manifest, describe: Describe) -> list[dict[str, Any]]:
        listing, classes = self.listing, manifest.target.classes
        rows, _, places, effects, values, texts = self.ranked(describe)
        raw = None
        if self.raw_effects is not None:
            raw = listing.fold(self.raw_effects, self.listed)[0][rows, places].tolist()
        items = listing.to_json(places.tolist(), values, texts, effects.tolist(), raw)
        for at in np.flatnonzero(np.isin(places, list(listing.groups))) if listing.groups else ():
            row = rows[at]
            items[at]["members"] = listing.members(places[at], self.listed[row], self.effects[row])
        bounds = pairwise(rows.searchsorted(np.arange(len(self.base) + 1)).tolist())
        totals = self.toward.tolist(), self.base.tolist(), self.rest.tolist(), bounds
        reasons: list[dict[str, Any]] = [
            {
                "attribution": self.attribution,
                "exact": raw is not None,
                "toward": classes[toward] if classes else None,
                "base": base,
                "rest": rest,
                "items": items[start:end],
            }
            for toward, base, rest, (start, end) in zip(*totals, strict=True)
        ]
        withheld = self.withheld if listing.withheld else None
        for key, numbers in {"withheld": withheld, "raw_base": self.raw_base}.items():
            if numbers is not None:
                for of_row, number in zip(reasons, numbers.tolist(), strict=True):
                    of_row[key] = number
        return reasons


def _largest_first(effects: Floats, listed: Mask) -> Indices:
    return np.argsort(np.where(listed, -abs(effects), 1), axis=1, kind="stable")


def shap_reasons(
    items: ReasonItems, shap: ShapValues, matters: Mask, toward: Indices, full: Floats, aim: Floats
) -> BatchReasons:
    """Effects that add up to the `full` prediction. `rest` is how far a supplied `aim` differs."""
    rows, acting = (
        np.arange(len(toward)),
        (shap.effects != 0) & (matters | (shap.raw_effects is not None)),
    )
    effects = adding_up(shap.effects, acting, full[rows, toward] - shap.base)
    rest = aim[rows, toward] - np.where(acting.any(1), full[rows, toward], shap.base)
    listed, raw = acting | matters, (shap.raw_base, shap.raw_effects)
    return BatchReasons(toward, shap.base, effects, rest, items, listed, "shap", *raw)


def adding_up(estimates: Floats, selected: Mask, totals: Floats) -> Floats:
    """The estimates, moved so that each row's add up to its total.

    Each takes a share of the shortfall by its size, so a feature that does nothing stays at zero.
    """
    estimates = estimates * selected
    weights = (abs(estimates) + MIN_WEIGHT) * selected
    shares = weights / np.maximum(row_sums(weights)[:, None], MIN_WEIGHT)
    effects: Floats = estimates + (totals - row_sums(estimates))[:, None] * shares
    return effects + 0.0  # Turns -0.0 into 0.0.
