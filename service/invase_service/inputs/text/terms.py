"""A text's score is a sum of terms: one for each word, and one for each two that lie close.

So the prediction from any set of words needs only the sum of that set's terms.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import permutations

import numpy as np

from invase_service.core.networks import Floats, Indices, Inputs, Mask
from invase_service.inputs.text.vocabulary import Codes

# Two words share a term if they are at most this far apart, as in "not at all good".
REACH = 3
# Effects are exact for up to five words, and are else averaged over this many orders.
ORDERS = 120

Terms = Floats
"""[words, 1 + REACH, scores]: a word's own term, then that with each word before it."""
Predict = Callable[[Floats, Floats], Floats]
"""From sums of terms, and for each its counts of shown words and of all words, to predictions."""


def lined_up(inputs: Inputs, mask: Mask) -> tuple[Codes, Indices]:
    """The shown words of all texts in one line, and the text that each place belongs to.

    Hidden words become blanks, and no more blanks are kept than it takes to part two words.
    """
    rows, places = (mask & (inputs[..., 0] > 0)).nonzero()
    steps = np.minimum(np.diff(rows * (mask.shape[1] + REACH) + places, prepend=-1), REACH + 1)
    ends = steps.cumsum()
    line = np.zeros((ends[-1] if len(ends) else 0, inputs.shape[2]), np.int32)
    line[ends - 1] = inputs[rows, places]
    return line, rows.repeat(steps)


def predicted(predict: Predict, sums: Floats, shown: Indices | int, words: Indices | int) -> Floats:
    counts = np.empty((len(sums), 2), np.float32)
    counts[:, 0], counts[:, 1] = shown, words
    return predict(sums.astype(np.float32), counts)


def shapley_values(
    predict: Predict, terms: Terms, shown: Indices, words: int, toward: int, orders: int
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
