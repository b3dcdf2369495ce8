"""Detects text columns, and fits their embedding: TF-IDF of n-grams, reduced by SVD."""

import re
from collections import Counter

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from invase_service.arrays import Floats
from invase_service.bundle.manifest import Feature, NgramEmbedding
from invase_service.data.batch import Values
from invase_service.modalities.table import ngrams
from invase_service.parsing import cells
from invase_training.data.ordered import FEW_VALUES, ParsedColumn

# Single words are a closed list, as countries are, unless this share of them occurs only once.
OPEN_SINGLES = 0.2
# A text with this many rows is common, and is also a category. Rarer ones are not in the bundle.
COMMON_ROWS, MAX_COMMON = 3, 5000
# The category and this many binned coordinates just fit in one 64-bit code.
COORDINATES, LEVELS = 12, 14
# The numbers of distinct texts used to classify a column and to fit its embedding.
SAMPLED_TEXTS, FITTED_TEXTS = 2000, 10_000
# If this share of rows resembles no common text, the vocabulary is open and new texts cause no
# warning.
OPEN_SHARE = 0.05
# The example value when every text is rare, since a real one would disclose a row.
ANY_TEXT = "any text"

# Digits and these marks belong to codes, addresses and paths.
_NO_WORD = re.compile(r"[\d@=\\]|://|^/")
# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{2}")


def is_text(reading: ParsedColumn) -> bool:
    """Whether its values are words, of which later rows will bring new spellings."""
    counts = reading.categories
    if reading.kind != "category" or len(counts) <= FEW_VALUES:
        return False
    sample = [_words(text) for text in list(counts)[:: 1 + len(counts) // SAMPLED_TEXTS]]
    # In "Customer 17" and "Customer 18" the words tell nothing.
    if len(set(sample)) <= FEW_VALUES:
        return False
    if np.mean([len(words) > 1 for words in sample]) > 0.5:
        return True
    singles = sum(count == 1 for count in counts.values())
    has_words = np.mean([any(len(word) > 3 for word in words) for words in sample]) > 0.5
    return bool(has_words) and OPEN_SINGLES * len(counts) <= singles <= counts.total() / 2


def text_feature(name: str, reading: ParsedColumn, fitted: Values) -> Feature:
    """Everything is learnt from the `fitted` values, so that the audit meets new texts too."""
    canonical = {cells.loose_category(text): text for text in reading.categories}
    given = Counter(cells.category_text(value) for value in fitted if not cells.is_null(value))
    counts: Counter[str] = Counter()
    for text, count in given.items():
        if known := canonical.get(cells.loose_category(text)):
            counts[known] += count
    counts = counts or Counter([ANY_TEXT])
    common = [text for text, count in counts.most_common(MAX_COMMON) if count >= COMMON_ROWS]
    texts = list(counts)[:FITTED_TEXTS]
    found, rows = [ngrams.buckets(text) for text in texts], np.array([counts[t] for t in texts])

    # Inverse document frequency of each n-gram bucket.
    document_counts = np.bincount(np.concatenate(found), minlength=ngrams.BUCKETS)
    weights = 1 + np.log((1 + len(texts)) / (1 + document_counts))
    shares = np.concatenate([ngrams.weighted(weights, text_buckets) for text_buckets in found])
    starts = np.cumsum([0, *map(len, found)])
    vectors = sparse.csr_array((shares, np.concatenate(found), starts), (len(texts), len(weights)))
    axes = randomized_svd(vectors * rows[:, None] ** 0.25, COORDINATES, random_state=0)[2].T
    embedding = NgramEmbedding(
        table=ngrams.table_to_text(np.column_stack([weights, axes])),
        edges=[_edges(coordinates, rows) for coordinates in (vectors @ axes).T],
    )

    space = ngrams.TextSpace(embedding, common)
    is_unmatched = [space.nearest(text_buckets) is None for text_buckets in found[:SAMPLED_TEXTS]]
    is_open = np.mean(is_unmatched) * len(counts) >= OPEN_SHARE * counts.total()
    return Feature(
        name=name,
        kind="text",
        categories=common,
        has_missing=reading.missing > 0,
        example=common[0] if common else ANY_TEXT,
        spelling=reading.spelling,
        pieces=embedding.model_copy(update={"is_open": bool(is_open)}),
    )


def _words(text: str) -> tuple[str, ...]:
    text = text[: ngrams.LONGEST].casefold()
    words = [word for word in text.split() if not _NO_WORD.search(word)]
    return *(word for word in words if sum(map(str.isalpha, word)) > 1), *_UNSPACED.findall(text)


def _edges(coordinates: Floats, rows: Floats) -> list[float]:
    """Quantiles of the rows. Each lies between two texts, so that rounding moves neither."""
    distinct, places = np.unique(coordinates.round(3), return_inverse=True)
    mass = np.bincount(places, np.minimum(rows, rows.sum() / LEVELS)).cumsum()
    cuts = np.unique(mass.searchsorted(mass[-1] * np.arange(1, LEVELS) / LEVELS))
    cuts = cuts[cuts < len(distinct) - 1]
    edges: list[float] = (distinct[cuts] / 2 + distinct[cuts + 1] / 2).round(4).tolist()
    return edges
