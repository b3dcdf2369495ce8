"""A text's score is additive: a term for each word, and an interaction for each nearby pair.

So the prediction from any subset of words needs only the sum of that subset's terms.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from invase_service.arrays import Floats, Indices, Inputs, Mask
from invase_service.modalities.text.vocabulary import Codes

# Two words interact if they are at most this far apart, as in "not at all good".
WINDOW = 3
SLOTS = 1 + WINDOW + 2
# Shapley values are exact for up to five words, and otherwise sampled from this many permutations.
PERMUTATIONS = 120

WordTerms = Floats
"""[words, 1 + WINDOW, scores]: a word's main effect, then its interaction with each before it."""
TermFunction = Callable[[Codes], Floats]
"""Maps a sequence of words to [words, SLOTS, scores]: their terms, then two expected interactions,
which are a word's mean interaction with the previous word and with the next.
"""
Predict = Callable[[Floats, Floats], Floats]
"""Maps sums of terms, and the counts of shown words and of all words, to predictions."""


class MaskedTerms(NamedTuple):
    """The shown words of several texts, packed into one sequence with padding for hidden words."""

    terms: WordTerms
    positions: Indices
    """The words' positions in the sequence."""
    rows: Indices
    """The text that each position belongs to."""

    def sums(self, texts: int) -> tuple[Floats, Indices]:
        """For each text, the sum of its terms and its number of shown words."""
        sums = [np.bincount(self.rows, score, texts) for score in self.terms.sum(1).T]
        return np.stack(sums, 1), np.bincount(self.rows[self.positions], minlength=texts)


def lengths_of(inputs: Inputs) -> Indices:
    lengths: Indices = (inputs[..., 0] > 0).sum(1)
    return lengths


def masked_terms(read: TermFunction, inputs: Inputs, mask: Mask) -> MaskedTerms:
    """Computes terms from the shown words only, with just enough padding to separate them."""
    lengths = lengths_of(inputs)
    rows, words = (mask & (inputs[..., 0] > 0)).nonzero()
    steps = rows * (mask.shape[1] + WINDOW) + words + 1
    steps[1:] -= steps[:-1].copy()
    steps = np.minimum(steps, WINDOW + 1)
    positions = steps.cumsum() - 1
    sequence = np.zeros((steps.sum(), inputs.shape[2]), np.int32)
    sequence[positions] = inputs[rows, words]
    neighbours = np.zeros((len(sequence), 2, 1), dtype=bool)
    neighbours[positions, 0, 0], neighbours[positions, 1, 0] = words > 0, words < lengths[rows] - 1
    return MaskedTerms(
        _with_expected_interactions(read(sequence), sequence[:, :1] > 0, neighbours),
        positions,
        rows.repeat(steps),
    )


def full_terms(read: TermFunction, codes: Codes) -> WordTerms:
    """`masked_terms`, for all the words of one text."""
    neighbours = np.ones((len(codes), 2, 1), dtype=bool)
    neighbours[:1, 0] = neighbours[-1:, 1] = False
    return _with_expected_interactions(read(codes), codes[:, :1] > 0, neighbours)


def _with_expected_interactions(found: Floats, shown: Mask, neighbours: Mask) -> WordTerms:
    """Imputes the interaction with a hidden neighbour: "good" may follow a hidden "not".

    A word's main effect includes its expected interactions. The interaction with a shown neighbour
    subtracts them again.
    """
    terms, expected = found[:, : 1 + WINDOW], found[:, 1 + WINDOW :] * neighbours
    terms[:, 0] += expected[:, 0] + expected[:, 1]
    terms[1:, 1] -= expected[1:, 0] * shown[:-1] + expected[:-1, 1] * shown[1:]
    return terms


def predicted(predict: Predict, sums: Floats, shown: Indices | int, words: Indices | int) -> Floats:
    counts = np.empty((len(sums), 2), np.float32)
    counts[:, 0], counts[:, 1] = shown, words
    return predict(sums.astype(np.float32), counts)


def shapley_values(
    predict: Predict,
    terms: WordTerms,
    shown: Indices,
    words: int,
    toward: int,
    max_permutations: int,
) -> Floats:
    """Permutation estimate of the Shapley values of the words at the positions `shown`."""
    arrivals, ranks = _permutations(len(shown), max_permutations)
    rank_at = np.zeros((len(ranks), len(terms), 1), np.intp)
    rank_at[:, shown, 0] = ranks
    # An interaction is credited to whichever of its two words comes later in the permutation.
    gains = np.tile(terms[:, 0], (len(ranks), 1, 1))
    for offset in range(1, WINDOW + 1):
        with_second = terms[offset:, offset] * (rank_at[:, offset:] > rank_at[:, :-offset])
        gains[:, offset:] += with_second
        gains[:, :-offset] += terms[offset:, offset] - with_second
    each = np.arange(len(ranks))[:, None]
    sums = np.zeros((len(ranks), len(shown) + 1, terms.shape[2]), np.float32)
    gains[each, shown[arrivals]].cumsum(1, out=sums[:, 1:])
    sizes = np.tile(np.arange(len(shown) + 1), len(ranks))
    values = predicted(predict, sums.reshape(len(sizes), -1), sizes, words)[:, toward]
    effects: Floats = np.diff(values.reshape(len(ranks), -1))[each, ranks].mean(0)
    return effects


@lru_cache(32)
def _permutations(players: int, limit: int) -> tuple[Indices, Indices]:
    """Deterministic permutations of the players, and their inverses.

    If there are too many to enumerate, a few are rotated and reversed (antithetic sampling), so
    that each player comes early as often as late. The first word gets most of the credit.
    """
    if np.log(np.arange(1, players + 1)).sum() <= np.log(limit + 0.5):
        arrivals = np.array(list(permutations(range(players))))
    else:
        random, shifts = np.random.RandomState(0), min(players, limit // 2)
        rotations = np.arange(players) + np.arange(shifts)[:, None] * players // shifts
        shuffles = [random.permutation(players) for _ in range(limit // 2 // shifts)]
        forward = np.concatenate([shuffle[rotations % players] for shuffle in shuffles])
        arrivals = np.concatenate([forward, forward[:, ::-1]])
    return arrivals, arrivals.argsort(1)
