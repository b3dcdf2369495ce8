"""Coarse histograms of each feature, for measuring drift from the training rows."""

import math
import sys
from bisect import bisect_right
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
from invase_service.modalities.table.formatting import format_number
from invase_service.modalities.table.plausible_range import plausible_range

MAX_BINS = 10
# Categories with fewer rows share one bin, because their own counts would be mostly noise.
MIN_CATEGORY_ROWS = 15
# Bin edges are widened by float32's precision, so that rounding does not change a value's bin.
ROUNDING = 2.0**-23
# A change of this fraction of a feature's interquartile range is negligible.
NEGLIGIBLE = 0.01
# A value in this share of rows is a tie, which a negligible change must not move to another bin.
MIN_TIE_SHARE = 0.025


class Bins:
    """One feature's histogram bins: MISSING, UNSEEN, and then the bins of its values.

    A number far outside the training range is UNSEEN, but a later date falls in the last bin. A
    text is binned by the common text that it resembles, or by its length if most resemble none.
    A feature with no histogram gets a single bin for all of its values.
    """

    def __init__(self, feature: Feature) -> None:
        self.feature, histogram = feature, feature.histogram or Histogram()
        self._by_code: Indices | None = None
        if _is_categorical(feature):
            bins = {name: index for index, name in enumerate(histogram.categories, FIRST_VALUE)}
            others = FIRST_VALUE + len(bins)
            named = [bins.get(name, others) for name in feature.categories or []]
            self._by_code, self.size = np.array([MISSING, UNSEEN, *named]), others + 1
            return
        low, *tops = _boundaries(feature, histogram.edges)
        uppers = [min(top + abs(top) * ROUNDING, sys.float_info.max) for top in tops]
        bottom = math.nextafter(low - abs(low) * ROUNDING, -math.inf)
        # One search finds the bin, values outside the range, and NaN, which sorts last.
        self._edges = np.array([bottom, *uppers, math.inf])
        self.size = FIRST_VALUE + len(uppers)
        above = self.size - 1 if feature.kind == "date" else UNSEEN
        self._by_interval = np.array([UNSEEN, *range(FIRST_VALUE, self.size), above, MISSING])

    def count(self, codes: Indices, read: Values) -> Indices:
        """How many rows are in each bin, from one column of an `EncodedTable`."""
        if self._by_code is not None:
            bins = self._by_code[codes % len(self._by_code)]
        else:
            bins = self._by_interval[
                self._edges.searchsorted(_magnitudes(self.feature, codes, read))
            ]
        return np.bincount(bins, minlength=self.size)

    def count_parts(self, codes: Indices, tables: Sequence[EncodedTable], column: int) -> Indices:
        """Like `count`, for one column of several tables whose codes are already concatenated."""
        if self._by_code is not None:
            return self.count(codes, ())
        parts = [table.read[column] for table in tables]
        return self.count(codes, np.concatenate(parts) if self.feature.range else [*chain(*parts)])


def bin_names(feature: Feature) -> list[str]:
    """A readable label for each of a feature's `Bins`."""
    histogram = feature.histogram or Histogram()
    if _is_categorical(feature):
        last = "another category" if histogram.categories else "a known category"
        return ["missing", "a new category", *map(quote, histogram.categories), last]
    uppers = [_format_edge(feature, edge) for edge in _boundaries(feature, histogram.edges)[1:-1]]
    between = [f"over {low}, up to {high}" for low, high in pairwise(uppers)]
    names = (
        [f"up to {uppers[0]}", *between, f"over {uppers[-1]}"] if uppers else ["within the range"]
    )
    return ["missing", "far outside the training range", *names]


def make_histogram(feature: Feature, codes: Indices, read: Values) -> Histogram:
    """Build a feature's reference histogram from its column of the training table."""
    is_singleton = np.zeros(len(codes), dtype=bool)
    names, codes = feature.categories or [], codes % code_count(feature)
    rows = np.bincount(codes, minlength=code_count(feature))
    most_common = np.argsort(-rows[FIRST_VALUE:][: len(names)], kind="stable")[:MAX_BINS]
    kept = [names[i] for i in most_common if rows[FIRST_VALUE + i] >= MIN_CATEGORY_ROWS]
    if _is_categorical(feature) or (kept and rows[UNSEEN] < rows[FIRST_VALUE:].sum()):
        empty = Histogram(categories=kept)
        # Good-Turing: the share of singleton categories estimates the share of unseen ones.
        is_singleton = (rows[codes] == 1) & (codes >= FIRST_VALUE)
    else:
        empty = Histogram(edges=_deciles(_magnitudes(feature, codes, read), _tolerance(feature)))
    bins = Bins(feature.model_copy(update={"histogram": empty}))
    counts = bins.count(np.where(is_singleton, UNSEEN, codes), read)
    return empty.model_copy(update={"counts": counts.tolist()})


def _is_categorical(feature: Feature) -> bool:
    has_categories = bool(feature.histogram and feature.histogram.categories)
    return has_categories or feature.kind in ("category", "boolean")


def _format_edge(feature: Feature, edge: float) -> str:
    return format_number(feature, edge) if feature.range else f"{edge:.0f} characters"


def _tolerance(feature: Feature) -> float:
    """The size of a negligible change. Ties count once, so that they cannot shrink it to zero."""
    distinct = sorted(set(feature.percentiles))
    if len(distinct) < 2:
        distinct = list(feature.range or [0.0])
    quarter = len(distinct) // 4
    return NEGLIGIBLE * distinct[-1 - quarter] - NEGLIGIBLE * distinct[quarter]


def _boundaries(feature: Feature, edges: list[float]) -> list[float]:
    """The lowest value that is not UNSEEN, and then the top of each bin.

    An edge is a training value, often a tied one. Its bin reaches halfway to the next value that
    the manifest records. The percentiles are among those, so it gains under 1% of training rows.
    """
    if not feature.range:
        return [0.0, *edges, math.inf]
    specials = [float(special.value) for special in feature.special]
    known = sorted({*feature.range, *feature.percentiles, *specials, *edges})
    following = [known[min(bisect_right(known, edge), len(known) - 1)] for edge in edges]
    tops = [edge / 2 + above / 2 for edge, above in zip(edges, following, strict=True)]
    (low, high), tolerance = plausible_range(feature), _tolerance(feature)
    return [min(low, known[0] - tolerance), *tops, max(high, known[-1] + tolerance)]


def _magnitudes(feature: Feature, codes: Indices, read: Values) -> Floats:
    """The quantity that is binned: a number itself, or the length of a text."""
    if feature.range:
        return np.asarray(read)
    return np.where(codes == MISSING, np.nan, [len(str(text).strip()) for text in read])


def _deciles(numbers: Floats, tolerance: float) -> list[float]:
    """The upper edge of each bin but the last. A value frequent enough to fill a bin gets one."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    uppers = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_BINS:
        step = counts.sum() / MAX_BINS
        by_rank = counts.cumsum().searchsorted(step * np.arange(1, MAX_BINS))
        uppers = np.intersect1d(uppers, [*by_rank, *(np.flatnonzero(counts >= step) - 1)])
    # A tie's bin also takes its close neighbours, which keeps the boundaries away from it.
    for tie in np.flatnonzero(counts >= MIN_TIE_SHARE * counts.sum()):
        reach = [float(distinct[tie]) + side * 2 * tolerance for side in (-1, 1)]
        below, top = distinct.searchsorted(reach[0]) - 1, bisect_right(distinct, reach[1]) - 1
        is_inside = (below < uppers) & (uppers < top)
        uppers = np.where(is_inside, np.where(uppers < tie, below, top), uppers)
    edges: list[float] = distinct[np.intersect1d(uppers, np.arange(len(distinct) - 1))].tolist()
    return edges
