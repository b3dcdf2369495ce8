"""The selector for text. It sees every word, and takes one phrase at a time."""

from dataclasses import dataclass

import numpy as np

from invase_service.arrays import Floats, Indices, Mask
from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import decide, divergence
from invase_service.engine.until_agreed import MIN_IMPROVEMENT, disagreement
from invase_service.modalities.text.terms import REACH, Predict, WordTerms, predicted

# A phrase's worth is what it says alone, less this many times what the words around it undo.
UNDOING = 2.0
# In nats: what a selection is charged for giving another label than the whole text does.
WRONG_LABEL = 0.1
# Of two phrases that both close a gap and are equally long, the closer wins.
_TIE_BREAK = 1e-3


class PhraseSelection:
    """One text's phrases, which are all its runs of up to 1 + REACH words, and those shown."""

    def __init__(self, terms: WordTerms, bound: Mask, predict: Predict, budget: int) -> None:
        """`bound` marks the words that must not be parted from the word before."""
        words, _, width = terms.shape
        self._terms, self._predict, self._budget = terms, predict, budget
        self.shown, self.size = np.zeros(words, dtype=bool), 0
        self._sum = np.zeros(width)
        # For each word, its terms with the words from REACH before it to REACH after it.
        self._bonds = np.zeros((words, 2 * REACH + 1, width))
        for gap in range(1, REACH + 1):
            self._bonds[gap:, REACH - gap] = self._bonds[:-gap, REACH + gap] = terms[gap:, gap]
        self._with_shown = np.zeros((REACH + words + REACH, width))

        extra, self.starts = (np.arange(1 + REACH)[:, None] < words - np.arange(words)).nonzero()
        self.lengths, self.ends = extra + 1, self.starts + extra + 1
        backward = terms.cumsum(1)
        alone = [backward[:, 0]]
        for gap in range(1, REACH + 1):
            alone.append(alone[-1][:-1] + backward[gap:, gap])
        self._alone = np.concatenate(alone)
        # What is left of all its words' terms is what it shares with words outside it.
        self._cut = self._over_phrases(2 * terms[:, 0] + self._bonds.sum(1)) - 2 * self._alone
        parts = np.append(bound, False)
        self.open = (self.lengths <= budget) & ~parts[self.starts] & ~parts[self.ends]

    def worths(self, direction: Floats) -> Floats:
        """How far each phrase pushes that way, for each of its words.

        "cheap" is no praise in "looks cheap", so there it has no worth as praise.
        """
        pushes = self._alone @ direction + UNDOING * np.minimum(self._cut @ direction, 0)
        return np.where(self.open, pushes / self.lengths, -np.inf)

    def standing_alone(self) -> Mask:
        """The open phrases that the words around them do not undo."""
        said, changed = (self._alone**2).sum(1), (self._alone * self._cut).sum(1)
        standing: Mask = self.open & (said + UNDOING * changed > 0)
        return standing

    def show(self, start: int, end: int) -> None:
        for word in range(start, end):
            self._sum += self._terms[word, 0] + self._with_shown[REACH + word]
            self._with_shown[word : word + 2 * REACH + 1] += self._bonds[word]
        self.shown[start:end] = True
        self.size += end - start
        self.open &= (self.ends <= start) | (self.starts >= end)
        self.open &= self.lengths <= self._budget - self.size

    def prediction(self) -> Floats:
        return predicted(self._predict, self._sum[None], self.size, len(self.shown))

    def with_everything(self) -> Floats:
        words = len(self.shown)
        return predicted(self._predict, self._terms.sum((0, 1))[None], words, words)

    def predictions_with(self, phrases: Indices) -> Floats:
        joined = self._over_phrases(self._with_shown[REACH:-REACH])
        sums = self._sum + (self._alone + joined)[phrases]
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


def walk(
    selection: PhraseSelection, target: Target, full: Floats, price: float
) -> list[PhraseStep]:
    """Takes the strongest phrase in the direction that is lacking, while a later stop may pay."""
    steps: list[PhraseStep] = []
    width, label = len(target.classes) or 1, decide(target, full)[0]
    masked, best = selection.prediction(), np.inf
    while selection.open.any() and price * (selection.size + 1) < best:
        worths = selection.worths((full - masked)[0, :width])
        phrase = worths.argmax()
        if steps and worths[phrase] <= 0:
            break
        start, end = int(selection.starts[phrase]), int(selection.ends[phrase])
        selection.show(start, end)
        masked = selection.prediction()
        nats = float(divergence(target, full, masked)[0])
        loss = nats + WRONG_LABEL * bool(decide(target, masked)[0] != label)
        steps.append(PhraseStep(start, end, selection.size, nats, loss))
        best = min(best, loss + price * selection.size)
    return steps


def penalties(steps: list[PhraseStep]) -> list[float]:
    """For each step, the price of a word under which it is taken. The first always is."""
    found = [np.inf] * bool(steps)
    while len(found) < len(steps):
        last = steps[len(found) - 1]
        falls = [(last.loss - s.loss) / (s.size - last.size) for s in steps[len(found) :]]
        found += [max(0.0, *falls)] * (1 + falls.index(max(falls)))
    return found


def extend(selection: PhraseSelection, target: Target, full: Floats, aim: Floats) -> None:
    """Adds the phrases that best close the gap to `aim`, for each of their words, until agreed."""
    gap = disagreement(target, selection.prediction(), aim)[0]
    with_everything = disagreement(target, full, aim)[0]
    while gap > 1 and selection.open.any():
        # Phrases that their neighbours undo are a last resort.
        for allowed in (selection.standing_alone(), selection.open):
            if not len(phrases := allowed.nonzero()[0]):
                continue
            left = disagreement(target, selection.predictions_with(phrases), aim)
            closed = gap - np.maximum(left, 1) + _TIE_BREAK * (gap - left)
            best = (closed / selection.lengths[phrases]).argmax()
            if left[best] < gap:
                break
        # If none helps much alone, several must where showing all would agree, or come far closer.
        if left[best] > gap - MIN_IMPROVEMENT and with_everything > max(1, gap - 1):
            return
        selection.show(selection.starts[phrases[best]], selection.ends[phrases[best]])
        gap = left[best]
