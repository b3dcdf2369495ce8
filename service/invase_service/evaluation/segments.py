"""Splits rows into segments with similar effects, by a small multi-output regression tree.

The tree predicts each row's effects from its values. A leaf is a segment, and the conditions on
its path are its description, which is therefore true of all of its rows and of no others.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.evaluation.conditions import ColumnBins
from invase_service.plots.summaries import MIN_INSTANCES

# More segments, or more columns in one description, are hard to read.
MAX_SEGMENTS, MAX_CONDITIONS = 8, 3
# A segment holds this share of the rows, and a split explains this share of the effects' variance.
MIN_SHARE, MIN_GAIN = 0.02, 0.01
# Gains this close are tied, as those of two columns that say the same are. The earlier one wins.
_TIE = 1e-9


@dataclass
class Leaf:
    """A segment's rows, and for each column on its path the bins that it allows."""

    rows: Indices
    conditions: dict[ColumnBins, Mask]

    @property
    def description(self) -> str:
        parts = [
            column.describe(allowed, np.bincount(column.bins[self.rows], minlength=column.size) > 0)
            for column, allowed in self.conditions.items()
        ]
        if len(parts) < 2:
            return parts[0] if parts else "All rows"
        return f"{', '.join(parts[:-1])}, and {parts[-1]}"

    def where(self, column: ColumnBins, allowed: Mask) -> "Leaf":
        allowed = allowed & self.conditions.get(column, True)
        return Leaf(self.rows[allowed[column.bins[self.rows]]], self.conditions | {column: allowed})


class _Split(NamedTuple):
    gain: float
    children: list[Leaf]


def find_segments(columns: list[ColumnBins], effects: Floats) -> list[Leaf]:
    """Grows the tree, best split first. `effects` is [rows, reasons]."""
    effects = effects - effects.mean(0)
    fewest = max(MIN_INSTANCES, MIN_SHARE * len(effects))
    best_split = partial(_best_split, columns, effects, fewest, MIN_GAIN * (effects**2).sum())
    leaves = [Leaf(np.arange(len(effects)), {})]
    splits = [best_split(leaves[0])]
    while len(leaves) < MAX_SEGMENTS:
        at = int(np.argmax([split.gain for split in splits]))
        if not (children := splits[at].children):
            break
        leaves[at : at + 1], splits[at : at + 1] = children, map(best_split, children)
    return leaves


def _best_split(
    columns: list[ColumnBins], effects: Floats, fewest: float, min_gain: float, leaf: Leaf
) -> _Split:
    """The condition that most reduces the squared error of the leaf's effects, if any does."""
    centred, count = effects[leaf.rows] - effects[leaf.rows].mean(0), len(leaf.rows)
    best = _Split(0.0, [])
    for column in columns if len(leaf.conditions) < MAX_CONDITIONS else leaf.conditions:
        bins = column.bins[leaf.rows]
        counts = np.bincount(bins, minlength=column.size)
        sums = np.transpose([np.bincount(bins, effect, column.size) for effect in centred.T])
        present = np.flatnonzero(counts)
        order = present[np.argsort(sums[present].sum(1) / counts[present], kind="stable")]
        masks = np.array(list(column.conditions(order)))
        sizes = masks @ counts
        gains = ((masks @ sums) ** 2).sum(1) * count / np.maximum(sizes * (count - sizes), 1)
        gains[np.minimum(sizes, count - sizes) < fewest] = 0
        at = int((gains * (1 + _TIE) >= gains.max()).argmax())
        if gains[at] > max(best.gain * (1 + _TIE), min_gain):
            best = _Split(gains[at], [leaf.where(column, side) for side in (masks[at], ~masks[at])])
    return best
