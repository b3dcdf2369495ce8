"""`until_agreed`: showing hidden features until the masked and full predictions agree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide

# The difference that may remain: in any class's probability, or in standard deviations.
CLASS_TOLERANCE, NUMBER_TOLERANCE = 0.05, 0.1
# A feature helps if it closes this share of the tolerance. A smaller change may be noise.
MIN_IMPROVEMENT = 0.1
# The most cells in the masks that are tried at once, to bound memory.
MAX_CELLS = 4_000_000

Predict = Callable[[Inputs, Indices, Mask], Floats]
"""The masked predictions of some rows of some inputs, given one mask for each of those rows."""


def disagreement(target: Target, masked: Floats, full: Floats) -> Floats:
    """In tolerances. A different label counts as one more, so a row agrees at 1 or less."""
    if target.task == "regression":
        return abs(masked[:, 0] - full[:, 0]) / NUMBER_TOLERANCE
    differs = decide(target, masked) != decide(target, full)
    distance: Floats = abs(masked - full).max(1) / CLASS_TOLERANCE + differs * (1 + MIN_IMPROVEMENT)
    return distance


@dataclass(frozen=True)
class Search:
    """The state of `until_agreed` for a batch. `selected` and `masked` are changed in place."""

    target: Target
    predict: Predict
    matters: Mask
    """The features that the full prediction reacts to."""
    budget: int
    inputs: Inputs
    probabilities: Floats
    selected: Mask
    masked: Floats
    full: Floats
    aim: Floats
    """The supplied predictions if there are any, and otherwise `full`."""

    def disagreeing(self, rows: Indices | None = None) -> Indices:
        """Which of these rows, or of all, do not agree yet."""
        rows = np.arange(len(self.aim)) if rows is None else rows
        return rows[disagreement(self.target, self.masked[rows], self.aim[rows]) > 1]

    def with_room(self, rows: Indices) -> Indices:
        """Which of these rows can take another feature."""
        selected = self.selected[rows]
        has_room: Mask = (selected.sum(1) < self.budget) & (self.matters & ~selected).any(1)
        return rows[has_room]


def extend_greedily(search: Search) -> None:
    """Tries every hidden feature at each step, and shows the one that helps most."""
    disagreeing = search.disagreeing()
    at_once = max(1, MAX_CELLS // len(search.matters) ** 2)
    for start in range(0, len(disagreeing), at_once):
        rows = disagreeing[start : start + at_once]
        while len(rows := search.with_room(rows)):
            features, reached, helps = _best_additions(search, rows)
            rows = rows[helps]
            search.selected[rows, features[helps]], search.masked[rows] = True, reached[helps]
            rows = search.disagreeing(rows)


def _best_additions(search: Search, rows: Indices) -> tuple[Indices, Floats, Mask]:
    """For each row: the feature to show, the prediction with it, and whether it helps."""
    target, aim = search.target, search.aim
    candidates = search.matters & ~search.selected[rows]
    tried, distances = _flip_each(search, rows, search.selected[rows], candidates, aim)
    best = distances.argmin(1)
    now = disagreement(target, search.masked[rows], aim[rows])
    helps = distances.min(1) <= now - MIN_IMPROVEMENT
    # If no feature helps alone but showing all of them would, several must act together.
    with_all = disagreement(target, search.full[rows], aim[rows])
    stuck = ~helps & (with_all <= np.maximum(1, now - 1))
    if stuck.any():
        # One of an interacting pair does nothing alone, but hiding it alone changes the result.
        everything = np.tile(search.matters, (stuck.sum(), 1))
        _, missed = _flip_each(search, rows[stuck], everything, candidates[stuck], search.full)
        best[stuck] = np.where(candidates[stuck], missed, -1).argmax(1)
    places = candidates.cumsum().reshape(candidates.shape) - 1
    return best, tried[places[np.arange(len(rows)), best]], helps | stuck


def _flip_each(
    search: Search, rows: Indices, masks: Mask, candidates: Mask, aim: Floats
) -> tuple[Floats, Floats]:
    """The prediction with each candidate flipped in its row's mask, and its distance from `aim`."""
    which, features = candidates.nonzero()
    trials = masks[which]
    trials[np.arange(len(which)), features] ^= True
    predictions = search.predict(search.inputs, rows[which], trials)
    whole = (trials >= search.matters).all(1)
    predictions[whole] = search.full[rows[which[whole]]]
    distances = np.full(candidates.shape, np.inf)
    distances[which, features] = disagreement(search.target, predictions, aim[rows[which]])
    return predictions, distances
