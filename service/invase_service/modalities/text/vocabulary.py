"""Encoding words as the networks' input. A word's codes depend on that word alone."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import orjson
from numpy.typing import NDArray
from tokenizers import Tokenizer

TOKENIZER_FILE, VOCABULARY_FILE = "tokenizer.json", "vocabulary.json"
Codes = NDArray[np.int32]
"""For each word: its vocabulary index, then its pretrained subword ids. Padding is all zeros."""
UNKNOWN, FIRST_KNOWN = 1, 2
# The networks read at most this many subwords of a word, from this many of its characters.
MAX_SUBWORDS, MAX_CHARACTERS = 6, 64
# Decomposed, a character is up to four code points.
_MAX_CODE_POINTS = 4 * MAX_CHARACTERS
_CACHED_WORDS = 50_000
# Soft hyphens, and the selectors that only choose between an emoji's two styles.
_IGNORED = str.maketrans("", "", "\xad\ufe0e\ufe0f")
# What entities, tags and escaped line breaks leave behind when they are split into words.
_MARKUP_WORDS = {"amp", "br", "href", "nbsp", "quot", "x27"}
_MARKUP_PAIRS = [("39", "s"), ("39", "t"), ("8217", "s"), ("n", "nthe"), ("n", "ni")]


def normalised(word: str) -> str:
    """A word's Unicode-normalised, case-folded form."""
    return _cased_form(word).casefold()


def _cased_form(word: str) -> str:
    composed = unicodedata.normalize("NFKC", word[:_MAX_CODE_POINTS].translate(_IGNORED))
    return composed[:MAX_CHARACTERS].replace("\u2019", "'")


def pair_keys(words: NDArray[np.integer]) -> NDArray[np.int64]:
    """One integer key for each bigram: a word's code with the previous word's."""
    keys = words.astype(np.int64)
    keys[1:] += keys[:-1] << 32
    return keys


class Vocabulary:
    """The words and bigrams that were frequent enough in training. Bigrams are `pair_keys`."""

    def __init__(self, tokenizer: bytes, words: list[str], pairs: Sequence[int]) -> None:
        self.words, self.pairs = words, np.array(pairs, dtype=np.int64)
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self._tokenizer.no_padding()
        # An older bundle may list a word in two forms. The commoner one comes first, and wins.
        self._indices: dict[str, int] = {}
        for index, word in enumerate(words, FIRST_KNOWN):
            self._indices.setdefault(word.translate(_IGNORED), index)
        self._padded_pairs = np.append(self.pairs, -1)
        self._codes_of = lru_cache(_CACHED_WORDS)(self._look_up)

    @classmethod
    def load(cls, tokenizer: bytes, content: bytes) -> "Vocabulary":
        return cls(tokenizer, **orjson.loads(content))

    def dump(self) -> bytes:
        return orjson.dumps({"words": self.words, "pairs": self.pairs.tolist()})

    def has_markup(self) -> bool:
        """Whether markup in the training texts seems to have been learnt as words."""
        pairs = np.array([self._indices.get(word, 0) for pair in _MARKUP_PAIRS for word in pair])
        return bool(_MARKUP_WORDS & self._indices.keys() or self.pair_codes(pairs)[1::2].any())

    def codes(self, words: Sequence[str]) -> Codes:
        content = b"".join([self._codes_of(word[:_MAX_CODE_POINTS]) for word in words])
        return np.frombuffer(content, np.int32).reshape(len(words), 1 + MAX_SUBWORDS)

    def padded(self, texts: Sequence[Codes]) -> Codes:
        """[texts, words, codes]. Shorter texts are padded with zeros."""
        inputs = np.zeros((len(texts), max([1, *map(len, texts)]), 1 + MAX_SUBWORDS), np.int32)
        for row, codes in enumerate(texts):
            inputs[row, : len(codes)] = codes
        return inputs

    def pair_codes(self, words: NDArray[np.integer]) -> NDArray[np.int64]:
        """For each word, the 1-based index of the bigram that it ends, or 0 if that is unknown."""
        keys = pair_keys(words)
        indices = self.pairs.searchsorted(keys)
        return np.where(self._padded_pairs[indices] == keys, indices + 1, 0)

    def _look_up(self, word: str) -> bytes:
        plain = _cased_form(word)
        subwords = self._tokenizer.encode(plain, add_special_tokens=False).ids[:MAX_SUBWORDS]
        codes = [
            self._indices.get(normalised(word), UNKNOWN),
            *(subword + 1 for subword in subwords),
        ]
        return np.array(codes + [0] * (MAX_SUBWORDS - len(subwords)), np.int32).tobytes()
