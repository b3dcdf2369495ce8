"""A few bins for each feature, in which later rows can be compared with the training rows."""

import math
import sys
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from invase_service.arrays import Floats, Indices
from invase_service.bundle.manifest import Feature, Histogram
from invase_service.data.batch import Values
from invase_service.errors import quote
from invase_service.modalities.table.encoding import (
    FIRST_VALUE,
    MISSING,
    UNSEEN,
    EncodedTable,
    code_count,
)
from invase_service.parsing import durations

MOST_BINS = 10
# A rarer category shares a bin with the others. Its own count would be mostly luck.
FEWEST_ROWS = 15
# A value that was stored in 32 bits stays in the bin of the value that it stands for.
ROUNDING = 2.0**-23


class Bins:
    """One feature's bins: MISSING, UNSEEN, and then those of its values.

    A number outside the training range is unseen, but a later date is in the last bin. A text is
    binned as the common text that it resembles, or by its length where most resemble none. A
    feature that has no histogram gets one bin for all of its values.
    """

    def __init__(self, feature: Feature) -> None:
        self.feature, histogram = feature, feature.histogram or Histogram()
        self._by_code: Indices | None = None
        if _is_categorical(feature):
            places = {name: place for place, name in enumerate(histogram.categories, FIRST_VALUE)}
            others = FIRST_VALUE + len(places)
            named = [places.get(name, others) for name in feature.categories or []]
            self._by_code, self.size = np.array([MISSING, UNSEEN, *named]), others + 1
            return
        low, high = feature.range or (0.0, math.inf)
        states = [float(special.value) for special in feature.special if feature.range]
        low, high = min([low, *states]), max([high, *states])
        tops = [
            min(top + abs(top) * ROUNDING, sys.float_info.max) for top in (*histogram.edges, high)
        ]
        bottom = math.nextafter(low - abs(low) * ROUNDING, -math.inf)
        # One search finds the bin, values outside the range, and NaN, which sorts last.
        self._edges = np.array([bottom, *tops, math.inf])
        self.size = FIRST_VALUE + len(tops)
        above = self.size - 1 if feature.kind == "date" else UNSEEN
        self._by_place = np.array([UNSEEN, *range(FIRST_VALUE, self.size), above, MISSING])

    def count(self, codes: Indices, read: Values) -> Indices:
        """How many rows are in each bin, from one column of an `EncodedTable`."""
        if self._by_code is not None:
            places = self._by_code[codes % len(self._by_code)]
        else:
            places = self._by_place[self._edges.searchsorted(_sizes(self.feature, codes, read))]
        return np.bincount(places, minlength=self.size)

    def count_parts(self, codes: Indices, tables: Sequence[EncodedTable], column: int) -> Indices:
        """As `count`, for the same column of several tables, whose codes are already joined."""
        if self._by_code is not None:
            return self.count(codes, ())
        parts = [table.read[column] for table in tables]
        return self.count(codes, np.concatenate(parts) if self.feature.range else [*chain(*parts)])


def bin_names(feature: Feature) -> list[str]:
    """Each of a feature's `Bins` in words."""
    histogram = feature.histogram or Histogram()
    if _is_categorical(feature):
        last = "another category" if histogram.categories else "a known category"
        return ["missing", "a new category", *map(quote, histogram.categories), last]
    tops = [_written(feature, edge) for edge in histogram.edges]
    between = [f"over {low}, up to {high}" for low, high in pairwise(tops)]
    names = [f"up to {tops[0]}", *between, f"over {tops[-1]}"] if tops else ["within the range"]
    return ["missing", "outside the training range", *names]


def make_histogram(feature: Feature, codes: Indices, read: Values) -> Histogram:
    """From one column of the training table."""
    lone = np.zeros(len(codes), dtype=bool)
    names, codes = feature.categories or [], codes % code_count(feature)
    rows = np.bincount(codes, minlength=code_count(feature))
    commonest = np.argsort(-rows[FIRST_VALUE:][: len(names)], kind="stable")[:MOST_BINS]
    kept = [names[i] for i in commonest if rows[FIRST_VALUE + i] >= FEWEST_ROWS]
    if _is_categorical(feature) or (kept and rows[UNSEEN] < rows[FIRST_VALUE:].sum()):
        empty = Histogram(categories=kept)
        # As many later rows will have a new category as these have one of their own (Good-Turing).
        lone = (rows[codes] == 1) & (codes >= FIRST_VALUE)
    else:
        empty = Histogram(edges=_deciles(_sizes(feature, codes, read)))
    bins = Bins(feature.model_copy(update={"histogram": empty}))
    counts = bins.count(np.where(lone, UNSEEN, codes), read)
    return empty.model_copy(update={"counts": counts.tolist()})


def _is_categorical(feature: Feature) -> bool:
    has_categories = bool(feature.histogram and feature.histogram.categories)
    return has_categories or feature.kind in ("category", "boolean")


def _written(feature: Feature, edge: float) -> str:
    if feature.kind == "date":
        return str(np.datetime64(int(edge), "s").astype("datetime64[D]"))
    if feature.kind in durations.READERS:
        return durations.written(feature.kind, edge)[1]
    return f"{edge:.6g}" if feature.range else f"{edge:.0f} characters"


def _sizes(feature: Feature, codes: Indices, read: Values) -> Floats:
    if feature.range:
        return np.asarray(read)
    return np.where(codes == MISSING, np.nan, [len(str(text).strip()) for text in read])


def _deciles(numbers: Floats) -> list[float]:
    """The greatest value in each bin but the last. A value that fills a bin has it to itself."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    tops = np.arange(len(distinct) - 1)
    if len(distinct) > MOST_BINS:
        step = counts.sum() / MOST_BINS
        by_rank = counts.cumsum().searchsorted(step * np.arange(1, MOST_BINS))
        tops = np.intersect1d(tops, [*by_rank, *(np.flatnonzero(counts >= step) - 1)])
    edges: list[float] = distinct[tops].tolist()
    return edges
