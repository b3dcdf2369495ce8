"""A text by its pieces, which are its runs of two and of three characters.

Bundles depend on how a piece finds its bucket, so none of the numbers here may change.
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
# Only so many characters are read, which bounds the cost of a text.
LONGEST = 400
# From this cosine between their pieces on, a text is taken for a spelling of a common one.
LEAST_LIKENESS = 0.6
# 2⁶⁴ over the golden ratio. Python's own hash differs from one process to the next.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SEPARATORS = re.compile(r"[\s!-/:-@\[-`{-~]+")
_STORED = "<f2"


def buckets(text: str) -> Indices:
    """Where a text's pieces fall, each bucket once. Case and punctuation make no difference."""
    words = _SEPARATORS.sub(" ", fold(text[:LONGEST])).strip()
    letters = np.frombuffer(f" {words} ".encode("utf-32-le", "surrogatepass"), "<u4")
    pairs = (letters[:-1] * _MIXER + letters[1:]) * _MIXER
    hashes = np.concatenate([pairs, (pairs[:-1] + letters[2:]) * _MIXER])
    return np.unique(hashes >> (64 - BUCKET_BITS)).astype(np.intp)


def weighted(weights: Floats, found: Indices) -> Floats:
    """The weights of a text's buckets, as a vector of length 1."""
    own = weights[found]
    unit: Floats = own / np.sqrt(own @ own)
    return unit


def table_to_text(table: Floats) -> str:
    return base64.b64encode(table.astype(_STORED).tobytes()).decode()


def table_from_text(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), _STORED).reshape(BUCKETS, -1).astype(np.float64)


class TextSpace:
    """Where a text lies among those of one column."""

    def __init__(self, pieces: NgramEmbedding, common: Sequence[str]) -> None:
        table = table_from_text(pieces.table)
        self._weights, self._axes = table[:, 0], table[:, 1:]
        self._edges = np.full((self._axes.shape[1], max(map(len, pieces.edges))), np.inf)
        for padded, edges in zip(self._edges, pieces.edges, strict=True):
            padded[: len(edges)] = edges

        # The common texts that have each bucket, so that a search meets only those that share one.
        found = [buckets(text) for text in common]
        every = np.concatenate([np.empty(0, np.intp), *found])
        order = every.argsort(kind="stable")
        shares = np.concatenate([[], *(weighted(self._weights, own) for own in found)])
        self._holders = np.repeat(np.arange(len(found)), [*map(len, found)] or 0)[order]
        self._shares, self._starts = shares[order], every[order].searchsorted(range(BUCKETS + 1))
        self.common_levels = [self.levels(own) for own in found]

    def levels(self, found: Indices) -> NDArray[np.int64]:
        """The bin of each of a text's coordinates."""
        coordinates = weighted(self._weights, found) @ self._axes[found]
        levels: NDArray[np.int64] = (coordinates[:, None] > self._edges).sum(1)
        return levels

    def relative(self, found: Indices) -> int | None:
        """The index of the common text that is most like this one, if any is like it."""
        starts = self._starts[found]
        lengths = self._starts[found + 1] - starts
        at = np.arange(lengths.sum()) + np.repeat(starts + lengths - lengths.cumsum(), lengths)
        products = self._shares[at] * np.repeat(weighted(self._weights, found), lengths)
        likeness = np.bincount(self._holders[at], products, minlength=1)
        return int(likeness.argmax()) if likeness.max() >= LEAST_LIKENESS else None
