"""Words as the codes that the networks take. A word's codes depend on that word alone."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import orjson
from numpy.typing import NDArray
from tokenizers import Tokenizer

TOKENIZER_FILE, VOCABULARY_FILE = "tokenizer.json", "vocabulary.json"
Codes = NDArray[np.int32]
"""For each word: its place in the vocabulary, then its pretrained pieces. A blank is all zeros."""
UNKNOWN, FIRST_KNOWN = 1, 2
# The networks read this many of a word's pieces, from this many of its characters.
PIECES, CHARACTERS = 6, 64
_REMEMBERED_WORDS = 50_000


def folded(word: str) -> str:
    """What the spellings of one word share."""
    return unicodedata.normalize("NFKC", word[:CHARACTERS]).casefold().replace("\u2019", "'")


def pair_keys(words: NDArray[np.integer]) -> NDArray[np.int64]:
    """One number for each word's code with the code before it."""
    keys = words.astype(np.int64)
    keys[1:] += keys[:-1] << 32
    return keys


class Vocabulary:
    """The words that training met often enough, and the pairs of them, by their `pair_keys`."""

    def __init__(self, tokenizer: bytes, words: list[str], pairs: Sequence[int]) -> None:
        self.words, self.pairs = words, np.array(pairs, dtype=np.int64)
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self._tokenizer.no_padding()
        self._places = {word: place for place, word in enumerate(words, FIRST_KNOWN)}
        self._padded_pairs = np.append(self.pairs, -1)
        self._codes_of = lru_cache(_REMEMBERED_WORDS)(self._look_up)

    @classmethod
    def load(cls, tokenizer: bytes, content: bytes) -> "Vocabulary":
        return cls(tokenizer, **orjson.loads(content))

    def dump(self) -> bytes:
        return orjson.dumps({"words": self.words, "pairs": self.pairs.tolist()})

    def codes(self, words: Sequence[str]) -> Codes:
        content = b"".join([self._codes_of(word[:CHARACTERS]) for word in words])
        return np.frombuffer(content, np.int32).reshape(len(words), 1 + PIECES)

    def padded(self, texts: Sequence[Codes]) -> Codes:
        """[texts, words, codes]. Shorter texts end in blanks."""
        inputs = np.zeros((len(texts), max([1, *map(len, texts)]), 1 + PIECES), np.int32)
        for row, codes in enumerate(texts):
            inputs[row, : len(codes)] = codes
        return inputs

    def pair_codes(self, words: NDArray[np.integer]) -> NDArray[np.int64]:
        """For each word in a line, the place of the pair that it ends, from 1, or else 0."""
        keys = pair_keys(words)
        places = self.pairs.searchsorted(keys)
        return np.where(self._padded_pairs[places] == keys, places + 1, 0)

    def _look_up(self, word: str) -> bytes:
        plain = unicodedata.normalize("NFKC", word).replace("\u2019", "'")
        pieces = self._tokenizer.encode(plain, add_special_tokens=False).ids[:PIECES]
        codes = [self._places.get(folded(word), UNKNOWN), *(piece + 1 for piece in pieces)]
        return np.array(codes + [0] * (PIECES - len(pieces)), np.int32).tobytes()
