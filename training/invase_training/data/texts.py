"""Telling words from categories and ids, and fitting the space in which a column's texts lie."""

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
from invase_training.data.ordered import FEW_VALUES, Reading

# Single words are a closed list, as countries are, unless this share of them occurs only once.
OPEN_SINGLES = 0.2
# A text with this many rows is common, and is also a category. Rarer ones are not in the bundle.
COMMON_ROWS, MAX_COMMON = 3, 5000
# With the category, so many coordinates of so many bins just fit into one 64-bit code.
COORDINATES, LEVELS = 12, 14
# So many distinct texts are enough to judge a column by, and to fit its space on.
JUDGED_TEXTS, FITTED_TEXTS = 2000, 10_000
# Where this share of the rows is like no common text, one more such text is no cause to warn.
OPEN_SHARE = 0.05
# An example for a column in which every text is rare, and so would give a row away.
ANY_TEXT = "any text"

# Digits and these marks belong to codes, addresses and paths.
_NO_WORD = re.compile(r"[\d@=\\]|://|^/")
# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{2}")


def is_text(reading: Reading) -> bool:
    """Whether its values are words, of which later rows will bring new spellings."""
    counts = reading.categories
    if reading.kind != "category" or len(counts) <= FEW_VALUES:
        return False
    judged = [_words(text) for text in list(counts)[:: 1 + len(counts) // JUDGED_TEXTS]]
    # In "Customer 17" and "Customer 18" the words tell nothing.
    if len(set(judged)) <= FEW_VALUES:
        return False
    if np.mean([len(words) > 1 for words in judged]) > 0.5:
        return True
    singles = sum(count == 1 for count in counts.values())
    has_words = np.mean([any(len(word) > 3 for word in words) for words in judged]) > 0.5
    return bool(has_words) and OPEN_SINGLES * len(counts) <= singles <= counts.total() / 2


def text_feature(name: str, reading: Reading, fitted: Values) -> Feature:
    """Everything is learnt from the `fitted` values, so that the audit meets new texts too."""
    spelt = {cells.loose_category(text): text for text in reading.categories}
    given = Counter(cells.category_text(value) for value in fitted if not cells.is_null(value))
    counts: Counter[str] = Counter()
    for text, count in given.items():
        if known := spelt.get(cells.loose_category(text)):
            counts[known] += count
    counts = counts or Counter([ANY_TEXT])
    common = [text for text, count in counts.most_common(MAX_COMMON) if count >= COMMON_ROWS]
    texts = list(counts)[:FITTED_TEXTS]
    found, rows = [ngrams.buckets(text) for text in texts], np.array([counts[t] for t in texts])

    # As in a search engine, a piece weighs more the fewer texts have it.
    holders = np.bincount(np.concatenate(found), minlength=ngrams.BUCKETS)
    weights = 1 + np.log((1 + len(texts)) / (1 + holders))
    shares = np.concatenate([ngrams.weighted(weights, own) for own in found])
    starts = np.cumsum([0, *map(len, found)])
    vectors = sparse.csr_array((shares, np.concatenate(found), starts), (len(texts), len(weights)))
    axes = randomized_svd(vectors * rows[:, None] ** 0.25, COORDINATES, random_state=0)[2].T
    learnt = NgramEmbedding(
        table=ngrams.table_to_text(np.column_stack([weights, axes])),
        edges=[_edges(coordinates, rows) for coordinates in (vectors @ axes).T],
    )

    space = ngrams.TextSpace(learnt, common)
    strangers = [space.relative(own) is None for own in found[:JUDGED_TEXTS]]
    is_open = np.mean(strangers) * len(counts) >= OPEN_SHARE * counts.total()
    return Feature(
        name=name,
        kind="text",
        categories=common,
        has_missing=reading.missing > 0,
        example=common[0] if common else ANY_TEXT,
        spelling=reading.spelling,
        pieces=learnt.model_copy(update={"is_open": bool(is_open)}),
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
