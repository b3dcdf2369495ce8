"""A reason's value and sentence. A sentence says what a value is, and never a cause or advice."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Indices, Objects
from invase_service.bundle.manifest import Feature, Special
from invase_service.data.batch import Values
from invase_service.errors import printable
from invase_service.modalities.table.cyclical import CYCLES, MONTHS, WEEKDAYS
from invase_service.modalities.table.encoding import (
    FIRST_VALUE,
    UNSEEN,
    EncodedTable,
    code_count,
    is_special,
)
from invase_service.parsing import durations
from invase_service.parsing.cells import CURRENCY_CODES, category_text, loose_category

# The most characters of a name or a category in a sentence.
LONGEST = 120
CURRENCIES = "$€£¥₹"
_EARLIER, _LOWER = ("earlier", "later"), ("lower", "higher")
_COMPARATIVES = {"date": _EARLIER, "time": _EARLIER, "duration": ("shorter", "longer")}
# A part of a date is named if it pulls this many times as hard as the other parts together.
CLEAR_LEAD = 1.5


class Sentences:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._columns = [_column(feature) for feature in features]

    def describe(
        self, table: EncodedTable, rows: Indices, features: Indices
    ) -> tuple[Objects, Objects]:
        values, texts = np.empty((2, len(rows)), dtype=object)
        for feature in np.unique(features).tolist():
            at = np.flatnonzero(features == feature)
            values[at], texts[at] = self._columns[feature].describe(
                table.read[feature], table.codes[:, feature], rows[at]
            )
        return values, texts


class _Categories:
    def __init__(self, feature: Feature) -> None:
        self.name, categories = printable(feature.title, LONGEST), feature.categories or []
        values = (
            [text == "true" for text in categories] if feature.kind == "boolean" else categories
        )
        self.values = np.array([None] * FIRST_VALUE + [*values], dtype=object)
        texts = [f"{self.name} is {printable(text, LONGEST)}" for text in categories]
        for special in feature.special:
            texts[categories.index(str(special.value))] = _state(feature, special)
        self.texts = np.array([_missing(feature)] * FIRST_VALUE + texts, dtype=object)
        self.is_boolean = feature.kind == "boolean"
        self.may_be_numbers = not all(text[:1].isalpha() for text in categories)

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        codes = codes[rows]
        values, texts = self.values[codes], self.texts[codes]
        for at in np.flatnonzero(codes == UNSEEN).tolist():
            text = category_text(read[rows[at]])
            values[at] = text in ("true", "1") if self.is_boolean else text
            texts[at] = f"{self.name} is {printable(text, LONGEST)}, which training never saw"
        if self.may_be_numbers:
            # A code that came as the number 2 goes back as 2, and not as "2".
            for at, row in enumerate(rows.tolist()):
                if type(read[row]) in (int, float) and abs(read[row]) < 2**53:
                    values[at] = read[row]
        return values, texts


class _Texts(_Categories):
    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        self.size = code_count(feature)

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        codes = codes[rows] % self.size
        values, texts = self.values[codes], self.texts[codes]
        for at in np.flatnonzero(codes).tolist():
            text, common = category_text(read[rows[at]]), values[at]
            if common is None or loose_category(text) != loose_category(common):
                likeness = f", which resembles {printable(common, LONGEST)}" if common else ""
                values[at], texts[at] = text, f"{self.name} is {printable(text, LONGEST)}{likeness}"
        return values, texts


class _Ordered:
    def __init__(self, feature: Feature) -> None:
        self.name, self.missing = printable(feature.title, LONGEST), _missing(feature)
        self.kind, self.unit = feature.kind, feature.spelling.unit
        self.less, self.more = _COMPARATIVES.get(feature.kind, _LOWER)
        self.percentiles, self.range = np.array(feature.percentiles), feature.range or (0.0, 0.0)

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        distinct, places = np.unique(np.asarray(read)[rows], return_inverse=True)
        below, up_to = (self.percentiles.searchsorted(distinct, side) for side in ("left", "right"))
        values, texts = np.empty((2, len(distinct)), dtype=object)
        standings = zip(distinct.tolist(), below.tolist(), (100 - up_to).tolist(), strict=True)
        for at, (number, lower, higher) in enumerate(standings):
            if math.isnan(number):
                texts[at] = self.missing
                continue
            values[at], shown = self._written(number)
            texts[at] = f"{self.name} is {shown}, {self._standing(number, lower, higher)}"
        return values[places], texts[places]

    def _written(self, number: float) -> tuple[float | str, str]:
        if self.kind in durations.READERS:
            return durations.written(self.kind, number)
        return _date(number) if self.kind == "date" else _amount(number, self.unit)

    def _standing(self, number: float, lower: int, higher: int) -> str:
        """`lower` and `higher` are the percentages of training rows on either side of it."""
        if not self.range[0] <= number <= self.range[1]:
            return f"{self.less if number < self.range[0] else self.more} than any case in training"
        same = 100 - lower - higher
        if same > max(lower, higher):
            return f"as in {min(same, 99)}% of cases"
        word, share = (self.more, lower) if lower > higher else (self.less, higher)
        return f"{word} than {min(share, 99)}% of cases"


class _Dates(_Ordered):
    """A date with rhythms. Its sentence names the part that mattered, where one stands out."""

    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        self.edges, self.rhythms = np.array(feature.edges), feature.rhythms or []
        self.pulls = [np.array(feature.pulls[part]) for part in ["time", *self.rhythms]]

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        distinct, places = np.unique(np.asarray(read)[rows], return_inverse=True)
        seconds = distinct[~np.isnan(distinct)]
        beats = [CYCLES[name].beats(seconds) for name in self.rhythms]
        parts = zip(self.pulls, [self.edges.searchsorted(seconds), *beats], strict=True)
        pulls = np.array([table[at] for table, at in parts])
        is_clear = pulls.max(0) > CLEAR_LEAD * (pulls.sum(0) - pulls.max(0))
        below, up_to = (self.percentiles.searchsorted(seconds, side) for side in ("left", "right"))
        values, texts = np.full(len(distinct), None), np.full(len(distinct), self.missing, object)
        for at, (number, part) in enumerate(zip(seconds.tolist(), pulls.argmax(0), strict=True)):
            values[at], texts[at] = _date(number)[0], f"{self.name} is {_calendar_date(number)}"
            if is_clear[at] and part:
                texts[at] += f", {CYCLES[self.rhythms[part - 1]].phrases[beats[part - 1][at]]}"
            elif is_clear[at]:
                texts[at] += f", {self._standing(number, int(below[at]), 100 - int(up_to[at]))}"
        return values[places], texts[places]


class _WithStates:
    """An ordered feature whose special values have sentences of their own."""

    def __init__(self, feature: Feature, ordered: _Ordered) -> None:
        self.ordered = ordered
        self.states = [(special, _state(feature, special)) for special in feature.special]

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        values, texts = self.ordered.describe(read, codes, rows)
        for special, text in self.states:
            texts[is_special(np.asarray(read)[rows], special)] = text
        return values, texts


def _column(feature: Feature) -> _Categories | _Ordered | _WithStates:
    if feature.categories is None:
        ordered = _Dates(feature) if feature.pulls else _Ordered(feature)
        return _WithStates(feature, ordered) if feature.special else ordered
    return _Texts(feature) if feature.pieces else _Categories(feature)


def _state(feature: Feature, special: Special) -> str:
    return f"{printable(feature.title, LONGEST)}: {special.text}"


def _missing(feature: Feature) -> str:
    remark = "" if feature.has_missing else ", which it never was in training"
    return f"{printable(feature.title, LONGEST)} is missing{remark}"


def _date(seconds: float) -> tuple[str, str]:
    """In ISO 8601 and in a sentence. Both are UTC, and have a time only if it is not midnight."""
    moment = str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00")
    return moment, moment.replace("T", " ").removesuffix(":00")


def _calendar_date(seconds: float) -> str:
    """Such as Sat 14 Mar 2026 18:00."""
    whole = math.floor(seconds)
    day, _, time = _date(whole)[1].partition(" ")
    year, month, date = day.rsplit("-", 2)
    weekday = WEEKDAYS[CYCLES["weekday"].count(np.array(whole)) % len(WEEKDAYS)]
    return f"{weekday[:3]} {int(date)} {MONTHS[int(month) - 1][:3]} {year} {time}".rstrip()


def _amount(number: float, unit: str) -> tuple[float, str]:
    size = abs(number)
    # Years and codes of four digits read better without a comma.
    digits = f"{size:,.2f}".removesuffix(".00") if 1e4 <= size < 1e15 else f"{size:.6g}"
    if unit in CURRENCY_CODES or (unit and unit in CURRENCIES):
        sign = f"{unit} " if unit in CURRENCY_CODES else unit
        digits = sign + (f"{size:,.2f}" if round(size, 2) == size and size % 1 else digits)
    elif unit:
        digits += unit if unit == "%" else f" {unit}"
    value = int(number) if size < 2**53 and number.is_integer() else number
    return value, "-" * (number < 0) + digits
