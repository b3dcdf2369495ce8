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
_CACHED_WORDS = 50_000


def normalised(word: str) -> str:
    """A word's Unicode-normalised, case-folded form."""
    return unicodedata.normalize("NFKC", word[:MAX_CHARACTERS]).casefold().replace("\u2019", "'")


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
        self._indices = {word: index for index, word in enumerate(words, FIRST_KNOWN)}
        self._padded_pairs = np.append(self.pairs, -1)
        self._codes_of = lru_cache(_CACHED_WORDS)(self._look_up)

    @classmethod
    def load(cls, tokenizer: bytes, content: bytes) -> "Vocabulary":
        return cls(tokenizer, **orjson.loads(content))

    def dump(self) -> bytes:
        return orjson.dumps({"words": self.words, "pairs": self.pairs.tolist()})

    def codes(self, words: Sequence[str]) -> Codes:
        content = b"".join([self._codes_of(word[:MAX_CHARACTERS]) for word in words])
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
        plain = unicodedata.normalize("NFKC", word).replace("\u2019", "'")
        subwords = self._tokenizer.encode(plain, add_special_tokens=False).ids[:MAX_SUBWORDS]
        codes = [
            self._indices.get(normalised(word), UNKNOWN),
            *(subword + 1 for subword in subwords),
        ]
        return np.array(codes + [0] * (MAX_SUBWORDS - len(subwords)), np.int32).tobytes()
