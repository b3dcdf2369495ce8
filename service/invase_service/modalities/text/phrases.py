"""The selector for text: a greedy search over phrases, which reads every word."""

from dataclasses import dataclass

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide, divergence
from invase_service.engine.until_agreed import MIN_IMPROVEMENT, disagreement
from invase_service.modalities.text.terms import WINDOW, Predict, WordTerms, predicted

# A phrase's score is its own contribution, less this many times what its context cancels.
CONTEXT_WEIGHT = 2.0
# In nats: the penalty for a selection whose label differs from the whole text's.
LABEL_PENALTY = 0.1
# Of two equally long phrases that both reach agreement, the one that gets closer wins.
_TIE_BREAK = 1e-3


class PhraseSelection:
    """One text's candidate phrases (n-grams of up to 1 + WINDOW words), and its selection."""

    def __init__(self, terms: WordTerms, bound: Mask, predict: Predict, budget: int) -> None:
        """`bound` marks the words that must be selected together with the word before."""
        words, _, width = terms.shape
        self._terms, self._predict, self._budget = terms, predict, budget
        self.shown, self.size = np.zeros(words, dtype=bool), 0
        self._sum = np.zeros(width)
        # For each word, its interaction terms with the WINDOW words on either side.
        self._interactions = np.zeros((words, 2 * WINDOW + 1, width))
        for offset in range(1, WINDOW + 1):
            self._interactions[offset:, WINDOW - offset] = self._interactions[
                :-offset, WINDOW + offset
            ] = terms[offset:, offset]
        self._with_shown = np.zeros((WINDOW + words + WINDOW, width))

        extra, self.starts = (np.arange(1 + WINDOW)[:, None] < words - np.arange(words)).nonzero()
        self.lengths, self.ends = extra + 1, self.starts + extra + 1
        backward = terms.cumsum(1)
        internal = [backward[:, 0]]
        for offset in range(1, WINDOW + 1):
            internal.append(internal[-1][:-1] + backward[offset:, offset])
        self._internal = np.concatenate(internal)
        # Each phrase's interaction terms with the words outside it.
        self._external = (
            self._over_phrases(2 * terms[:, 0] + self._interactions.sum(1)) - 2 * self._internal
        )
        parts = np.append(bound, False)
        self.available = (self.lengths <= budget) & ~parts[self.starts] & ~parts[self.ends]

    def scores(self, direction: Floats) -> Floats:
        """Each phrase's contribution along `direction`, per word.

        Context that cancels it counts against it: "cheap" is not positive in "looks cheap".
        """
        contributions = self._internal @ direction + CONTEXT_WEIGHT * np.minimum(
            self._external @ direction, 0
        )
        return np.where(self.available, contributions / self.lengths, -np.inf)

    def context_independent(self) -> Mask:
        """The available phrases whose contribution is not cancelled by their context."""
        own_norm, overlap = (self._internal**2).sum(1), (self._internal * self._external).sum(1)
        independent: Mask = self.available & (own_norm + CONTEXT_WEIGHT * overlap > 0)
        return independent

    def show(self, start: int, end: int) -> None:
        for word in range(start, end):
            self._sum += self._terms[word, 0] + self._with_shown[WINDOW + word]
            self._with_shown[word : word + 2 * WINDOW + 1] += self._interactions[word]
        self.shown[start:end] = True
        self.size += end - start
        self.available &= (self.ends <= start) | (self.starts >= end)
        self.available &= self.lengths <= self._budget - self.size

    def prediction(self) -> Floats:
        return predicted(self._predict, self._sum[None], self.size, len(self.shown))

    def full_prediction(self) -> Floats:
        words = len(self.shown)
        return predicted(self._predict, self._terms.sum((0, 1))[None], words, words)

    def predictions_with(self, phrases: Indices) -> Floats:
        joined = self._over_phrases(self._with_shown[WINDOW:-WINDOW])
        sums = self._sum + (self._internal + joined)[phrases]
        return predicted(self._predict, sums, self.size + self.lengths[phrases], len(self.shown))

    def _over_phrases(self, values: Floats) -> Floats:
        totals = np.zeros((len(values) + 1, values.shape[1]))
        values.cumsum(0, out=totals[1:])
        sums: Floats = totals[self.ends] - totals[self.starts]
        return sums


@dataclass
class PhraseStep:
    start: int
    end: int
    size: int
    """How many words are shown after it."""
    divergence: float
    loss: float


def greedy_search(
    selection: PhraseSelection, target: Target, full: Floats, penalty: float
) -> list[PhraseStep]:
    """Adds the phrase that best matches the residual, while the objective can still improve."""
    steps: list[PhraseStep] = []
    width, label = len(target.classes) or 1, decide(target, full)[0]
    masked, best = selection.prediction(), np.inf
    while selection.available.any() and penalty * (selection.size + 1) < best:
        scores = selection.scores((full - masked)[0, :width])
        phrase = scores.argmax()
        if steps and scores[phrase] <= 0:
            break
        start, end = int(selection.starts[phrase]), int(selection.ends[phrase])
        selection.show(start, end)
        masked = selection.prediction()
        nats = float(divergence(target, full, masked)[0])
        loss = nats + LABEL_PENALTY * bool(decide(target, masked)[0] != label)
        steps.append(PhraseStep(start, end, selection.size, nats, loss))
        best = min(best, loss + penalty * selection.size)
    return steps


def penalties(steps: list[PhraseStep]) -> list[float]:
    """For each step, the penalty per word below which it is taken. The first is always taken."""
    found = [np.inf] * bool(steps)
    while len(found) < len(steps):
        last = steps[len(found) - 1]
        slopes = [(last.loss - s.loss) / (s.size - last.size) for s in steps[len(found) :]]
        found += [max(0.0, *slopes)] * (1 + slopes.index(max(slopes)))
    return found


def extend(selection: PhraseSelection, target: Target, full: Floats, aim: Floats) -> None:
    """Greedily adds the phrase that most reduces disagreement with `aim` per word, until agreed."""
    distance = disagreement(target, selection.prediction(), aim)[0]
    full_distance = disagreement(target, full, aim)[0]
    while distance > 1 and selection.available.any():
        # Phrases that their context cancels are a last resort.
        for allowed in (selection.context_independent(), selection.available):
            if not len(phrases := allowed.nonzero()[0]):
                continue
            remaining = disagreement(target, selection.predictions_with(phrases), aim)
            reduction = distance - np.maximum(remaining, 1) + _TIE_BREAK * (distance - remaining)
            best = (reduction / selection.lengths[phrases]).argmax()
            if remaining[best] < distance:
                break
        # If no single phrase helps, go on only where the whole text agrees or is much closer.
        if remaining[best] > distance - MIN_IMPROVEMENT and full_distance > max(1, distance - 1):
            return
        selection.show(selection.starts[phrases[best]], selection.ends[phrases[best]])
        distance = remaining[best]
