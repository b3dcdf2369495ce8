"""`until_agreed`: showing hidden features, one at a time, until the two predictions agree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from invase_service.bundle.manifest import Target
from invase_service.core.networks import Floats, Indices, Inputs, Mask
from invase_service.core.predictions import decide

# The gap that may be left: in any class's probability, or in the target's standard deviations.
CLASS_TOLERANCE, NUMBER_TOLERANCE = 0.05, 0.1
# A feature helps if it closes this share of the tolerance. Less is as likely to be a ripple.
LEAST_HELP = 0.1
# Along a ranking, a selection grows by this share at each step, so a long one takes few steps.
GROWTH = 1 / 3
# The most cells in the masks that are tried at once, to bound memory.
MAX_CELLS = 4_000_000


Predict = Callable[[Inputs, Indices, Mask], Floats]


class LongSearch(Exception):
    """A search needs more passes through the predictor than it was allowed."""


def limited(predict: Predict, passes: int) -> Predict:
    """Raises `LongSearch` in place of the call that would take it past so many rows in all."""

    def counting(inputs: Inputs, rows: Indices, masks: Mask) -> Floats:
        nonlocal passes
        passes -= len(rows)
        if passes < 0:
            raise LongSearch
        return predict(inputs, rows, masks)

    return counting


@dataclass(frozen=True)
class Extender:
    target: Target
    predict: Predict
    """The masked predictions of some rows of some inputs."""
    matters: Mask
    """The features that the full prediction reacts to."""
    budget: int
    max_candidates: int
    """How many hidden features to try at each step, most probable first."""

    def extend(
        self,
        inputs: Inputs,
        probabilities: Floats,
        selected: Mask,
        masked: Floats,
        full: Floats,
        sent: Floats | None = None,
    ) -> None:
        """Changes `selected` and `masked` in place. Aims at `sent` if given, and else at `full`."""
        aim = full if sent is None else sent
        rows = np.flatnonzero(self._gaps(masked, aim) > 1)
        at_once = max(1, MAX_CELLS // (len(self.matters) * self.max_candidates))
        for start in range(0, len(rows), at_once):
            some = rows[start : start + at_once]
            while len(some := some[self._has_room(selected[some])]):
                candidates = self._likeliest(self.matters & ~selected[some], probabilities[some])
                features, reached, helps = self._best(
                    inputs, some, candidates, selected, masked, full, aim
                )
                some = some[helps]
                selected[some, features[helps]], masked[some] = True, reached[helps]
                some = some[self._gaps(masked[some], aim[some]) > 1]

    def follow_ranking(
        self, inputs: Inputs, probabilities: Floats, selected: Mask, masked: Floats, full: Floats
    ) -> None:
        """As `extend`, where each prediction is costly. The most probable features go in first."""
        for row in range(len(inputs)):
            one = slice(row, row + 1)
            ranking = np.argsort(-probabilities[row], kind="stable")
            while self._gaps(masked[one], full[one])[0] > 1 and self._has_room(selected[one])[0]:
                size = int(selected[row].sum())
                step = min(max(1, int(GROWTH * size)), self.budget - size)
                selected[row, ranking[(self.matters & ~selected[row])[ranking]][:step]] = True
                is_whole = (selected[row] >= self.matters).all()
                masked[one] = (
                    full[one] if is_whole else self.predict(inputs, np.array([row]), selected[one])
                )

    def _has_room(self, selected: Mask) -> Mask:
        room: Mask = (selected.sum(1) < self.budget) & (self.matters & ~selected).any(1)
        return room

    def _likeliest(self, hidden: Mask, probabilities: Floats) -> Mask:
        if self.max_candidates >= len(self.matters):
            return hidden
        ranks = np.argsort(np.where(hidden, -probabilities, 1), axis=1, kind="stable").argsort(1)
        likeliest: Mask = hidden & (ranks < self.max_candidates)
        return likeliest

    def _best(
        self,
        inputs: Inputs,
        rows: Indices,
        candidates: Mask,
        selected: Mask,
        masked: Floats,
        full: Floats,
        aim: Floats,
    ) -> tuple[Indices, Floats, Mask]:
        """For each of `rows`, the candidate to show, the prediction with it, and if it helps."""
        tried, gaps = self._flipped(inputs, rows, selected[rows], candidates, full, aim)
        best = gaps.argmin(1)
        gap = self._gaps(masked[rows], aim[rows])
        helps = gaps.min(1) <= gap - LEAST_HELP
        # If none helps alone, several must where showing all would agree, or come much closer.
        stuck = ~helps & (self._gaps(full[rows], aim[rows]) <= np.maximum(1, gap - 1))
        if stuck.any():
            # Half of a pair does nothing alone, but is missed when it alone is hidden.
            everything = np.tile(self.matters, (stuck.sum(), 1))
            _, missed = self._flipped(
                inputs, rows[stuck], everything, candidates[stuck], full, full
            )
            best[stuck] = np.where(candidates[stuck], missed, -1).argmax(1)
        places = candidates.cumsum().reshape(candidates.shape) - 1
        return best, tried[places[np.arange(len(rows)), best]], helps | stuck

    def _flipped(
        self,
        inputs: Inputs,
        rows: Indices,
        masks: Mask,
        candidates: Mask,
        full: Floats,
        aim: Floats,
    ) -> tuple[Floats, Floats]:
        """The prediction with each candidate flipped in its row's mask, and a table of the gaps."""
        which, features = candidates.nonzero()
        trials = masks[which]
        trials[np.arange(len(which)), features] ^= True
        predictions = self.predict(inputs, rows[which], trials)
        whole = (trials >= self.matters).all(1)
        predictions[whole] = full[rows[which[whole]]]
        gaps = np.full(candidates.shape, np.inf)
        gaps[which, features] = self._gaps(predictions, aim[rows[which]])
        return predictions, gaps

    def _gaps(self, masked: Floats, full: Floats) -> Floats:
        return gaps_between(self.target, masked, full)


def gaps_between(target: Target, masked: Floats, full: Floats) -> Floats:
    """In tolerances. Another label counts as one more, so a row agrees at 1 or less."""
    if target.task == "regression":
        return abs(masked[:, 0] - full[:, 0]) / NUMBER_TOLERANCE
    differs = decide(target, masked) != decide(target, full)
    gaps: Floats = abs(masked - full).max(1) / CLASS_TOLERANCE + differs * (1 + LEAST_HELP)
    return gaps
