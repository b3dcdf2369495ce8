"""The texts to train on, as codes, and the vocabulary that they give."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from invase_service.arrays import Floats, Indices, Mask
from invase_service.modalities.text.negations import DEGREE_MODIFIERS, NEGATIONS
from invase_service.modalities.text.terms import SLOTS, WINDOW
from invase_service.modalities.text.vocabulary import FIRST_KNOWN, Vocabulary, normalised, pair_keys
from invase_service.modalities.text.words import Text

# A word or bigram gets its own weight if its document frequency is at least this.
MIN_TEXTS = 2
# The maximum number of weights for words, and again for bigrams. The commonest are kept.
MAX_WEIGHTS = 1_000_000
# Random masks hide runs of words, which are this long on average.
RUN_WORDS = 2
EXAMPLE_WORDS = 2
# The example's words are in this many texts, and this share of them, so that they disclose none.
EXAMPLE_TEXTS, EXAMPLE_SHARE = 10, 0.01
# Shorter words are mostly function words, or remains of markup such as "br".
MIN_LETTERS = 3

WordIds = NDArray[np.int32]
"""One text, as an id for each word's surface form. The id 0 is padding."""


@dataclass(frozen=True)
class PackedTexts:
    """Several texts packed end to end, with padding between them and in place of hidden words."""

    form_ids: Tensor
    pairs: Tensor
    rows: Tensor
    """The text that each position belongs to."""
    used: Tensor
    """Which of each position's terms count. An expected interaction does beside a hidden word."""
    counts: Tensor
    """For each text, how many words are shown, and how many it has."""

    def sums(self, terms: Tensor) -> Tensor:
        each = (terms * self.used[..., None]).sum(1)
        return torch.zeros(len(self.counts), each.shape[1]).index_add(0, self.rows, each)


class Corpus:
    def __init__(self, values: Sequence[object], tokenizer: bytes, width: int) -> None:
        """`width` is how many weights each word has."""
        numbers: dict[str, int] = {}
        self.texts: list[WordIds] = []
        for text in map(Text.of, values):
            ids = [numbers.setdefault(word, len(numbers) + 1) for word in text.words]
            self.texts.append(np.array(ids, np.int32))
        self.vocabulary = self._vocabulary(list(numbers), tokenizer, MAX_WEIGHTS // width)
        codes = self.vocabulary.codes(list(numbers))
        self.codes = torch.from_numpy(np.pad(codes, [(1, 0), (0, 0)]))

    def line(
        self, texts: Sequence[WordIds], shares: NDArray[np.floating] | None = None
    ) -> PackedTexts:
        """Packs the texts. With `shares`, about that fraction of each is shown, at random."""
        padding, lengths = np.zeros(WINDOW, np.int32), np.array([len(text) for text in texts])
        form_ids = np.concatenate([part for text in texts for part in (text, padding)])
        rows = np.arange(len(texts)).repeat(lengths + WINDOW)
        used = np.ones((len(rows), SLOTS), np.float32)
        hidden = (form_ids > 0) & (False if shares is None else ~_random_runs(shares[rows]))
        form_ids[hidden], used[:, -2], used[:, -1] = 0, np.roll(hidden, 1), np.roll(hidden, -1)
        pairs = self.vocabulary.pair_codes(self.codes.numpy()[form_ids, 0])
        counts = np.stack([np.bincount(rows, form_ids > 0), lengths], 1).astype(np.float32)
        return PackedTexts(
            *map(torch.from_numpy, (form_ids.astype(np.int64), pairs, rows, used, counts))
        )

    def of(self, rows: Indices) -> list[WordIds]:
        return [self.texts[row] for row in rows]

    def example(self, targets: Floats) -> str:
        """A fixed sentence around the common words that correlate most with one target column.

        `targets` has a row for each text. No part of a text is used but those single words.
        """
        words, codes = self.vocabulary.words, self.codes[:, 0].numpy()
        counts = np.zeros(FIRST_KNOWN + len(words))
        sums = np.zeros((len(counts), targets.shape[1]))
        for text, deviation in zip(self.texts, targets - targets.mean(0), strict=True):
            held = np.unique(codes[text])
            counts[held] += 1
            sums[held] += deviation
        is_plain = np.array([word.isalpha() and len(word) >= MIN_LETTERS for word in words])
        counts, sums = counts[FIRST_KNOWN:], sums[FIRST_KNOWN:]
        is_common = counts >= max(EXAMPLE_TEXTS, EXAMPLE_SHARE * len(self.texts))
        scores = sums * ((is_plain & is_common) / np.sqrt(counts + 1))[:, None]
        column = scores[:, scores.max(0).argmax()]
        best = np.argsort(-column, stable=True)[:EXAMPLE_WORDS]
        chosen = [words[index] for index in best if column[index] > 0]
        if not chosen:
            return "Try a text of your own."
        return f"Try a text of your own, with words such as {' or '.join(chosen)}."

    def _vocabulary(self, form_ids: list[str], tokenizer: bytes, most: int) -> Vocabulary:
        keys = ["", *map(normalised, form_ids)]
        words = Counter(
            key for text in self.texts for key in dict.fromkeys(keys[s] for s in text.tolist())
        )
        known = [word for word, count in words.most_common(most) if count >= MIN_TEXTS]
        known = list(dict.fromkeys([*known, *NEGATIONS, *DEGREE_MODIFIERS]))
        indices = {word: place for place, word in enumerate(known, FIRST_KNOWN)}
        codes = np.array([indices.get(key, 0) for key in keys])
        seen = np.concatenate([np.unique(pair_keys(codes[text])) for text in self.texts])
        pairs, counts = np.unique(seen[np.all(np.divmod(seen, 2**32), 0)], return_counts=True)
        commonest = np.argsort(-counts, stable=True)[:most]
        kept = np.sort(pairs[commonest[counts[commonest] >= MIN_TEXTS]])
        return Vocabulary(tokenizer, known, kept.tolist())


def random_shares(count: int) -> NDArray[np.floating]:
    """Fractions of words to show: mostly small, as selections are."""
    return torch.rand(count).square().numpy()


def _random_runs(shares: NDArray[np.floating]) -> Mask:
    runs = (torch.rand(len(shares)) < 1 / RUN_WORDS).cumsum(0)
    shown: Mask = torch.rand(len(shares) + 1)[runs].numpy() < shares
    return shown
