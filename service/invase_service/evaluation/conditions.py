"""The conditions that can describe a segment: a column's bins, and the words for a set of them."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from invase_service.arrays import Floats, Indices, Mask, Objects
from invase_service.bundle.manifest import MAX_SENTENCE_PART, Feature
from invase_service.errors import printable
from invase_service.modalities.table.encoding import (
    FIRST_VALUE,
    EncodedTable,
    code_count,
    is_special,
)
from invase_service.modalities.table.formatting import format_number
from invase_service.modalities.table.sentences import format_amount

# A threshold is tried near each of this many quantiles.
QUANTILES = 32
# A condition names at most this many categories, of a column's commonest.
MAX_NAMED, MAX_CATEGORIES = 3, 50
# In seconds: a day, an hour, a minute and a second.
_CLOCK_STEPS = (86_400, 3600, 60, 1)
_BEFORE, _UNDER = ("before {}", "{} or later"), ("under {}", "{} or more")


def column_values(features: list[Feature], table: EncodedTable) -> Floats:
    """[rows, features]: each ordered value, and each category's code."""
    columns = [
        table.read[at] if feature.categories is None else table.codes[:, at] % code_count(feature)
        for at, feature in enumerate(features)
    ]
    return np.array(columns, dtype=float).T


class CategoryBins:
    """A bin for each category that occurs. A condition is a mask of the bins that it allows."""

    def __init__(self, feature: Feature, codes: Floats) -> None:
        self.title, is_text = printable(feature.title, MAX_SENTENCE_PART), bool(feature.pieces)
        special = {str(one.value): f"“{one.text}”" for one in feature.special}
        names = ["missing", "unlike any common text" if is_text else "a new category"]
        for category in (feature.categories or [])[:MAX_CATEGORIES]:
            names.append("like " * is_text + special.get(category, category))
        names.append("a rare category")
        present, self.bins = np.unique(
            codes.clip(max=FIRST_VALUE + MAX_CATEGORIES).astype(np.intp), return_inverse=True
        )
        self.size = len(present)
        self._names = np.array([printable(names[at], MAX_SENTENCE_PART) for at in present], object)

    def conditions(self, order: Indices) -> Iterator[Mask]:
        """`order` lists a segment's bins by mean effect, so that similar ones go together."""
        ends = [end[:count] for count in range(2, MAX_NAMED + 1) for end in (order, order[::-1])]
        for chosen in [*order, *ends]:
            yield np.isin(np.arange(self.size), chosen)

    def describe(self, allowed: Mask, present: Mask) -> str:
        """The condition in words. Of the `allowed` bins, only those `present` need a name."""
        if present.sum() <= max(2, (~allowed).sum()):
            return f"{self.title} is {' or '.join(self._names[present])}"
        return f"{self.title} is {_none_of(self._names[~allowed])}"


class OrderedBins:
    """Ranges between round thresholds, and then a bin for missing and for each special value."""

    def __init__(self, feature: Feature, values: Floats) -> None:
        self.title, self._feature = printable(feature.title, MAX_SENTENCE_PART), feature
        states = [("missing", np.isnan(values))]
        states += [
            (f"“{one.text}”", is_special(values.astype(float), one)) for one in feature.special
        ]
        states = [(name, rows) for name, rows in states if rows.any()]
        self._states = np.array([printable(name, MAX_SENTENCE_PART) for name, _ in states], object)
        self._known = values[~np.any([np.isnan(values), *(rows for _, rows in states)], 0)]
        marks = np.unique(self._known)
        if len(marks) > QUANTILES:
            marks = np.unique(
                np.quantile(self._known, np.linspace(0, 1, QUANTILES), method="lower")
            )
        found = (self._roundest(low, high) for low, high in pairwise(marks.tolist()))
        self._edges = np.array([edge for edge in found if edge is not None])
        self._ranges = len(self._edges) + 1
        self.bins, self.size = self._edges.searchsorted(values, "right"), self._ranges + len(states)
        for at, (_, rows) in enumerate(states, self._ranges):
            self.bins[rows] = at

    def conditions(self, order: Indices) -> Iterator[Mask]:
        """Each threshold, with the missing and special values on either side, and those alone."""
        bins = np.arange(self.size)
        for end in range(1, self._ranges + 1):
            yield bins < end
            yield (bins < end) | (bins >= self._ranges)
        yield from (bins == state for state in bins[self._ranges :])

    def describe(self, allowed: Mask, present: Mask) -> str:
        """The condition in words. Of the `allowed` states, only those `present` need a name."""
        ranges = np.flatnonzero(allowed[: self._ranges])
        states = " or ".join(self._states[present[self._ranges :]])
        if not present[: self._ranges].any():
            return f"{self.title} is {states}"
        if len(ranges) == self._ranges:
            return f"{self.title} is {_none_of(self._states[~allowed[self._ranges :]])}"
        extra = f" (or {states})" if states else ""
        return f"{self.title} is {self._range(ranges[0], ranges[-1])}{extra}"

    def _range(self, first: int, last: int) -> str:
        low, high = np.r_[-math.inf, self._edges, math.inf][[first, last + 1]].tolist()
        inside = np.unique(self._known[(low <= self._known) & (self._known < high)]).tolist()
        if (
            len(inside) == 1
            and self._roundest(math.nextafter(inside[0], -math.inf), inside[0]) is not None
        ):
            return self._text(inside[0])
        below, above = _BEFORE if self._feature.kind in ("date", "time") else _UNDER
        if math.isinf(low):
            return below.format(self._text(high))
        if math.isinf(high):
            return above.format(self._text(low))
        return f"from {self._text(low)} to {below.format(self._text(high))}"

    def _roundest(self, low: float, high: float) -> float | None:
        """The roundest value over `low` and up to `high`, of those that are written exactly."""
        if self._feature.kind == "number":
            # Rounding the largest floats overflows.
            low, high = np.clip([low, high], -1e300, 1e300).tolist()
            size = math.floor(math.log10(max(abs(low), abs(high))))
            # An amount is written with six digits, or from 10,000 with two decimals.
            places = range(-size - 1, 3 if 4 <= size < 15 else 6 - size)
            rounded = [
                round(near, place) for place in places for near in (high, low / 2 + high / 2)
            ]
        else:
            steps = _CLOCK_STEPS[:1] if self._feature.kind == "date" else _CLOCK_STEPS
            rounded = [high // step * step for step in steps]
        return next((value for value in rounded if low < value <= high), None)

    def _text(self, value: float) -> str:
        if self._feature.kind == "number":
            return format_amount(value, self._feature.spelling)[1]
        return format_number(self._feature, value)


def _none_of(names: Objects) -> str:
    return f"{'not' if len(names) == 1 else 'neither'} {' nor '.join(names)}"


ColumnBins = CategoryBins | OrderedBins


def column_bins(feature: Feature, values: Floats) -> ColumnBins:
    """`values` is a column of `column_values`."""
    return (OrderedBins if feature.categories is None else CategoryBins)(feature, values)
