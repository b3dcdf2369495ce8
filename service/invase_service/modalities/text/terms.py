"""A text's score is a sum of terms: one for each word, and one for each two that lie close.

So the prediction from any set of words needs only the sum of that set's terms.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.modalities.text.vocabulary import Codes

# Two words share a term if they are at most this far apart, as in "not at all good".
REACH = 3
SLOTS = 1 + REACH + 2
# Effects are exact for up to five words, and are else averaged over this many orders.
ORDERS = 120

WordTerms = Floats
"""[words, 1 + REACH, scores]: a word's own term, then that with each word before it."""
Read = Callable[[Codes], Floats]
"""From a line of words to [words, SLOTS, scores]: their terms, then two guesses. Those are what
a word usually shares with the word before it, and with the word after it."""
Predict = Callable[[Floats, Floats], Floats]
"""From sums of terms, and for each its counts of shown words and of all words, to predictions."""


class Shown(NamedTuple):
    """The shown words of some texts in one line, with blanks where words are hidden."""

    terms: WordTerms
    places: Indices
    """Where the words are in the line."""
    rows: Indices
    """The text that each of the line's places belongs to."""

    def sums(self, texts: int) -> tuple[Floats, Indices]:
        """For each text, the sum of its terms and its number of shown words."""
        sums = [np.bincount(self.rows, score, texts) for score in self.terms.sum(1).T]
        return np.stack(sums, 1), np.bincount(self.rows[self.places], minlength=texts)


def lengths_of(inputs: Inputs) -> Indices:
    lengths: Indices = (inputs[..., 0] > 0).sum(1)
    return lengths


def read_shown(read: Read, inputs: Inputs, mask: Mask) -> Shown:
    """No hidden word goes into `read`, and no more blanks than it takes to part two words."""
    lengths = lengths_of(inputs)
    rows, words = (mask & (inputs[..., 0] > 0)).nonzero()
    steps = rows * (mask.shape[1] + REACH) + words + 1
    steps[1:] -= steps[:-1].copy()
    steps = np.minimum(steps, REACH + 1)
    places = steps.cumsum() - 1
    line = np.zeros((steps.sum(), inputs.shape[2]), np.int32)
    line[places] = inputs[rows, words]
    neighbours = np.zeros((len(line), 2, 1), dtype=bool)
    neighbours[places, 0, 0], neighbours[places, 1, 0] = words > 0, words < lengths[rows] - 1
    return Shown(_with_guesses(read(line), line[:, :1] > 0, neighbours), places, rows.repeat(steps))


def read_whole(read: Read, codes: Codes) -> WordTerms:
    """`read_shown`, for all the words of one text."""
    neighbours = np.ones((len(codes), 2, 1), dtype=bool)
    neighbours[:1, 0] = neighbours[-1:, 1] = False
    return _with_guesses(read(codes), codes[:, :1] > 0, neighbours)


def _with_guesses(found: Floats, shown: Mask, neighbours: Mask) -> WordTerms:
    """Beside a hidden word, "good" is less sure than beside one that is seen not to be "not".

    So a word's own term takes in its guesses, and a neighbour's term with it takes them out again.
    """
    terms, guesses = found[:, : 1 + REACH], found[:, 1 + REACH :] * neighbours
    terms[:, 0] += guesses[:, 0] + guesses[:, 1]
    terms[1:, 1] -= guesses[1:, 0] * shown[:-1] + guesses[:-1, 1] * shown[1:]
    return terms


def predicted(predict: Predict, sums: Floats, shown: Indices | int, words: Indices | int) -> Floats:
    counts = np.empty((len(sums), 2), np.float32)
    counts[:, 0], counts[:, 1] = shown, words
    return predict(sums.astype(np.float32), counts)


def shapley_values(
    predict: Predict, terms: WordTerms, shown: Indices, words: int, toward: int, orders: int
) -> Floats:
    """For the words at the places `shown` in a line: what each adds when it comes, on average."""
    comers, turns = _orders(len(shown), orders)
    turn_at = np.zeros((len(turns), len(terms), 1), np.intp)
    turn_at[:, shown, 0] = turns
    # A pair's term arrives with the later of its two words.
    gains = np.tile(terms[:, 0], (len(turns), 1, 1))
    for gap in range(1, REACH + 1):
        with_second = terms[gap:, gap] * (turn_at[:, gap:] > turn_at[:, :-gap])
        gains[:, gap:] += with_second
        gains[:, :-gap] += terms[gap:, gap] - with_second
    each = np.arange(len(turns))[:, None]
    sums = np.zeros((len(turns), len(shown) + 1, terms.shape[2]), np.float32)
    gains[each, shown[comers]].cumsum(1, out=sums[:, 1:])
    sizes = np.tile(np.arange(len(shown) + 1), len(turns))
    values = predicted(predict, sums.reshape(len(sizes), -1), sizes, words)[:, toward]
    effects: Floats = np.diff(values.reshape(len(turns), -1))[each, turns].mean(0)
    return effects


@lru_cache(32)
def _orders(players: int, most: int) -> tuple[Indices, Indices]:
    """Who comes at each turn of each order, and each player's turn. They are always the same.

    Where there are too many to list, a few are rotated and reversed, so that each player comes
    early as often as late. That matters, because the first word gets most of the credit.
    """
    if np.log(np.arange(1, players + 1)).sum() <= np.log(most + 0.5):
        comers = np.array(list(permutations(range(players))))
    else:
        random, shifts = np.random.RandomState(0), min(players, most // 2)
        rotations = np.arange(players) + np.arange(shifts)[:, None] * players // shifts
        shuffles = [random.permutation(players) for _ in range(most // 2 // shifts)]
        forward = np.concatenate([shuffle[rotations % players] for shuffle in shuffles])
        comers = np.concatenate([forward, forward[:, ::-1]])
    return comers, comers.argsort(1)
