"""Embed short texts by their hashed character n-grams (bigrams and trigrams).

Saved bundles depend on the hash function, so its constants must not change.
"""

import base64
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import NgramEmbedding
from invase_service.parsing.cells import fold

BUCKET_BITS = 12
BUCKETS = 2**BUCKET_BITS
# Texts are truncated to this many characters, which bounds their cost.
LONGEST = 400
# At this cosine similarity or above, a text counts as a variant spelling of a common text.
MIN_SIMILARITY = 0.6
# Fibonacci hashing: 2⁶⁴ over the golden ratio. Python's hash() differs between processes.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SEPARATORS = re.compile(r"[\s!-/:-@\[-`{-~]+")
_FLOAT16 = "<f2"


def buckets(text: str) -> Indices:
    """The distinct hash buckets of a text's n-grams, ignoring letter case and punctuation."""
    words = _SEPARATORS.sub(" ", fold(text[:LONGEST])).strip()
    letters = np.frombuffer(f" {words} ".encode("utf-32-le", "surrogatepass"), "<u4")
    pairs = (letters[:-1] * _HASH_MULTIPLIER + letters[1:]) * _HASH_MULTIPLIER
    hashes = np.concatenate([pairs, (pairs[:-1] + letters[2:]) * _HASH_MULTIPLIER])
    return np.unique(hashes >> (64 - BUCKET_BITS)).astype(np.intp)


def weighted(weights: Floats, found: Indices) -> Floats:
    """The weights of a text's buckets, normalised to unit length."""
    vector = weights[found]
    unit: Floats = vector / np.sqrt(vector @ vector)
    return unit


def table_to_text(table: Floats) -> str:
    """Serialise an embedding table for the manifest, as float16 in base64."""
    return base64.b64encode(table.astype(_FLOAT16).tobytes()).decode()


def table_from_text(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), _FLOAT16).reshape(BUCKETS, -1).astype(np.float64)


class TextSpace:
    """One column's n-gram embedding, with nearest-neighbour search over its common texts."""

    def __init__(self, embedding: NgramEmbedding, common: Sequence[str]) -> None:
        table = table_from_text(embedding.table)
        self._weights, self._axes = table[:, 0], table[:, 1:]
        self._edges = np.full((self._axes.shape[1], max(map(len, embedding.edges))), np.inf)
        for padded, edges in zip(self._edges, embedding.edges, strict=True):
            padded[: len(edges)] = edges

        # An inverted index from each bucket to the common texts that contain it.
        found = [buckets(text) for text in common]
        all_buckets = np.concatenate([np.empty(0, np.intp), *found])
        order = all_buckets.argsort(kind="stable")
        weights = np.concatenate([[], *(weighted(self._weights, ids) for ids in found)])
        self._posting_texts = np.repeat(np.arange(len(found)), [*map(len, found)] or 0)[order]
        self._posting_weights = weights[order]
        self._starts = all_buckets[order].searchsorted(range(BUCKETS + 1))
        self.common_levels = [self.levels(ids) for ids in found]

    def levels(self, found: Indices) -> NDArray[np.int64]:
        """The bin of each of a text's coordinates."""
        coordinates = weighted(self._weights, found) @ self._axes[found]
        levels: NDArray[np.int64] = (coordinates[:, None] > self._edges).sum(1)
        return levels

    def nearest(self, found: Indices) -> int | None:
        """The index of the most similar common text, or None if none is similar enough."""
        starts = self._starts[found]
        lengths = self._starts[found + 1] - starts
        at = np.arange(lengths.sum()) + np.repeat(starts + lengths - lengths.cumsum(), lengths)
        products = self._posting_weights[at] * np.repeat(weighted(self._weights, found), lengths)
        similarity = np.bincount(self._posting_texts[at], products, minlength=1)
        return int(similarity.argmax()) if similarity.max() >= MIN_SIMILARITY else None
