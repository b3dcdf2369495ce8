"""English negations, which are always selected together with the word that they modify.

Other phrases are learnt. But a few thousand texts may not show that "not" reverses "delicious", and
that word alone would mislead a reader.
"""

from collections.abc import Sequence

import numpy as np

from invase_service.arrays import Mask
from invase_service.modalities.text.vocabulary import FIRST_KNOWN, Codes

_VERBS = "ai are ca could did do does had has have is must should was were wo would"
NEGATIONS = [
    *["not", "no", "never", "nor", "without", "hardly", "barely", "cannot", "n't"],
    *(f"{verb}{ending}" for verb in _VERBS.split() for ending in ("n't", "nt")),
]
# Degree modifiers. A negation's scope extends past one, as in "not very good".
DEGREE_MODIFIERS = [
    "very",
    "so",
    "too",
    "that",
    "as",
    "a",
    "really",
    "quite",
    "particularly",
    "especially",
]


class Negations:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` is the vocabulary, which always holds both lists."""
        self._negates, self._is_modifier = (
            np.array([False] * FIRST_KNOWN + [word in listed for word in words])
            for listed in ({*NEGATIONS}, {*DEGREE_MODIFIERS})
        )

    def bound(self, codes: Codes) -> Mask:
        """Whether each word of a text must be selected together with the word before it."""
        negates, is_modifier = self._negates[codes[:, 0]], self._is_modifier[codes[:, 0]]
        bound = np.zeros(len(codes), dtype=bool)
        bound[1:] = negates[:-1]
        bound[2:] |= negates[:-2] & is_modifier[1:-1]
        bound[negates] = False
        return bound
