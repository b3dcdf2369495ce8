"""The value and sentence of each reason. Sentences describe values, never causes or advice."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Indices, Objects
from invase_service.bundle.manifest import MAX_SENTENCE_PART, Feature, Spelling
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
from invase_service.parsing.cells import (
    CURRENCY_CODES,
    CURRENCY_SIGN,
    category_text,
    loose_category,
    shift_point,
)

_EARLIER, _LOWER = ("earlier", "later"), ("lower", "higher")
_COMPARATIVES = {"date": _EARLIER, "time": _EARLIER, "duration": ("shorter", "longer")}
# A sentence names a date part if its effect is this many times that of all other parts together.
DOMINANCE_RATIO = 1.5
# For each ordered feature. Counts, ages and the like have few values.
CACHED_SENTENCES = 128


class Sentences:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._describers = [_describer(feature) for feature in features]

    def describe(
        self, table: EncodedTable, rows: Indices, features: Indices
    ) -> tuple[Objects, Objects]:
        """The JSON value and the sentence for each (row, feature) pair."""
        values, texts = np.empty((2, len(rows)), dtype=object)
        if len(table.codes) == 1:
            codes = table.codes.tolist()[0]
            for at, feature in enumerate(features.tolist()):
                describer = self._describers[feature]
                values[at], texts[at] = describer.describe_one(table.read[feature], codes[feature])
            return values, texts
        for feature in np.bincount(features).nonzero()[0].tolist():
            pairs = (features == feature).nonzero()[0]
            values[pairs], texts[pairs] = self._describers[feature].describe(
                table.read[feature], table.codes[:, feature], rows[pairs]
            )
        return values, texts


class _Describer(ABC):
    @abstractmethod
    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        """The values and sentences of some rows of one column."""

    def describe_one(self, read: Values, code: int) -> tuple[Any, str]:
        """The same for a column of one row."""
        values, texts = self.describe(read, np.array([code]), np.zeros(1, np.intp))
        return values[0], texts[0]


class _Categories(_Describer):
    def __init__(self, feature: Feature) -> None:
        self.name, categories = (
            printable(feature.title, MAX_SENTENCE_PART),
            feature.categories or [],
        )
        values = (
            [text == "true" for text in categories] if feature.kind == "boolean" else categories
        )
        self.values = np.array([None] * FIRST_VALUE + [*values], dtype=object)
        texts = [f"{self.name} is {printable(text, MAX_SENTENCE_PART)}" for text in categories]
        for special in feature.special:
            texts[categories.index(str(special.value))] = feature.sentence_for(special)
        self.texts = np.array([_missing_text(feature)] * FIRST_VALUE + texts, dtype=object)
        self.is_boolean = feature.kind == "boolean"
        self.may_be_numbers = not all(text[:1].isalpha() for text in categories)

    def describe_one(self, read: Values, code: int) -> tuple[Any, str]:
        if code == UNSEEN or (self.may_be_numbers and type(read[0]) is not str):
            return super().describe_one(read, code)
        return self.values[code], self.texts[code]

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        codes = codes[rows]
        values, texts = self.values[codes], self.texts[codes]
        for at in np.flatnonzero(codes == UNSEEN).tolist():
            text = category_text(read[rows[at]])
            values[at] = text in ("true", "1") if self.is_boolean else text
            texts[at] = (
                f"{self.name} is {printable(text, MAX_SENTENCE_PART)}, which training never saw"
            )
        if self.may_be_numbers:
            # A category that was given as the number 2 is returned as 2, and not as "2".
            for at, row in enumerate(rows.tolist()):
                if type(read[row]) in (int, float) and abs(read[row]) < 2**53:
                    values[at] = read[row]
        return values, texts


class _Texts(_Categories):
    describe_one = _Describer.describe_one

    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        self.size = code_count(feature)

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        codes = codes[rows] % self.size
        values, texts = self.values[codes], self.texts[codes]
        for at in np.flatnonzero(codes).tolist():
            text, common = category_text(read[rows[at]]), values[at]
            if common is None or loose_category(text) != loose_category(common):
                remark = (
                    f", which resembles {printable(common, MAX_SENTENCE_PART)}" if common else ""
                )
                values[at], texts[at] = (
                    text,
                    f"{self.name} is {printable(text, MAX_SENTENCE_PART)}{remark}",
                )
        return values, texts


class _Ordered(_Describer):
    def __init__(self, feature: Feature) -> None:
        self.name, self.missing = (
            printable(feature.title, MAX_SENTENCE_PART),
            _missing_text(feature),
        )
        self.feature = feature
        self.less, self.more = _COMPARATIVES.get(feature.kind, _LOWER)
        self.percentiles, self.range = feature.percentiles, feature.range or (0.0, 0.0)
        self._of_number = lru_cache(CACHED_SENTENCES)(self._write)

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        distinct, inverse = np.unique(np.asarray(read)[rows], return_inverse=True)
        values, texts = np.empty((2, len(distinct)), dtype=object)
        for at, number in enumerate(distinct.tolist()):
            values[at], texts[at] = self._of_number(number)
        return values[inverse], texts[inverse]

    def describe_one(self, read: Values, code: int) -> tuple[Any, str]:
        return self._of_number(float(read[0]))

    def _write(self, number: float) -> tuple[Any, str]:
        if math.isnan(number):
            return None, self.missing
        value, shown = format_value(self.feature, number)
        return value, f"{self.name} is {shown}, {self._comparison(number)}"

    def _comparison(self, number: float) -> str:
        """Compare a value with the training rows."""
        if not self.range[0] <= number <= self.range[1]:
            return f"{self.less if number < self.range[0] else self.more} than any case in training"
        lower = bisect_left(self.percentiles, number)
        higher = 100 - bisect_right(self.percentiles, number)
        same = 100 - lower - higher
        if same > max(lower, higher):
            return f"as in {min(same, 99)}% of cases"
        word, share = (self.more, lower) if lower > higher else (self.less, higher)
        return f"{word} than {min(share, 99)}% of cases"


class _Dates(_Ordered):
    """A date with cyclical features. Its sentence names the dominant part, if there is one."""

    describe_one = _Describer.describe_one

    def __init__(self, feature: Feature) -> None:
        super().__init__(feature)
        self.edges, self.cycles = np.array(feature.edges), feature.rhythms or []
        self.part_effects = [np.array(feature.pulls[part]) for part in ["time", *self.cycles]]

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        distinct, inverse = np.unique(np.asarray(read)[rows], return_inverse=True)
        seconds = distinct[~np.isnan(distinct)]
        positions = [CYCLES[name].positions(seconds) for name in self.cycles]
        parts = zip(self.part_effects, [self.edges.searchsorted(seconds), *positions], strict=True)
        effects = np.array([table[at] for table, at in parts])
        strongest = effects.argmax(0)
        dominates = effects.max(0) > DOMINANCE_RATIO * (effects.sum(0) - effects.max(0))
        values, texts = np.full(len(distinct), None), np.full(len(distinct), self.missing, object)
        for at, (number, part) in enumerate(zip(seconds.tolist(), strongest, strict=True)):
            values[at] = _format_date(number)[0]
            texts[at] = f"{self.name} is {_format_calendar_date(number)}"
            if dominates[at] and part:
                position = positions[part - 1][at]
                texts[at] += f", {CYCLES[self.cycles[part - 1]].phrases[position]}"
            elif dominates[at]:
                texts[at] += f", {self._comparison(number)}"
        return values[inverse], texts[inverse]


class _WithSpecialValues(_Describer):
    """An ordered feature whose special values have their own sentences."""

    def __init__(self, feature: Feature, ordered: _Ordered) -> None:
        self.ordered = ordered
        self.specials = [(special, feature.sentence_for(special)) for special in feature.special]

    def describe(self, read: Values, codes: NDArray[Any], rows: Indices) -> tuple[Objects, Objects]:
        values, texts = self.ordered.describe(read, codes, rows)
        for special, text in self.specials:
            texts[is_special(np.asarray(read)[rows], special)] = text
        return values, texts


def _describer(feature: Feature) -> _Describer:
    if feature.categories is None:
        ordered = _Dates(feature) if feature.pulls else _Ordered(feature)
        return _WithSpecialValues(feature, ordered) if feature.special else ordered
    return _Texts(feature) if feature.pieces else _Categories(feature)


def format_value(feature: Feature, number: float) -> tuple[float | str, str]:
    """An ordered feature's value as JSON, and as a sentence shows it."""
    if feature.kind in durations.READERS:
        return durations.written(feature.kind, number)
    return (
        _format_date(number) if feature.kind == "date" else format_amount(number, feature.spelling)
    )


def _missing_text(feature: Feature) -> str:
    remark = "" if feature.has_missing else ", which it never was in training"
    return f"{printable(feature.title, MAX_SENTENCE_PART)} is missing{remark}"


def _format_date(seconds: float) -> tuple[str, str]:
    """Format a date in ISO 8601 and for a sentence. Both are in UTC, and omit midnight."""
    moment = str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00")
    return moment, moment.replace("T", " ").removesuffix(":00")


def _format_calendar_date(seconds: float) -> str:
    """Format a date as in "Sat 14 Mar 2026 18:00"."""
    whole = math.floor(seconds)
    day, _, time = _format_date(whole)[1].partition(" ")
    year, month, date = day.rsplit("-", 2)
    weekday = WEEKDAYS[CYCLES["weekday"].count(np.array(whole)) % len(WEEKDAYS)]
    return f"{weekday[:3]} {int(date)} {MONTHS[int(month) - 1][:3]} {year} {time}".rstrip()


def format_amount(number: float, spelling: Spelling) -> tuple[float, str]:
    size, unit = abs(shift_point(number, 2) if spelling.fractions else number), spelling.unit
    # Years and codes of four digits read better without a comma.
    digits = f"{size:,.2f}".removesuffix(".00") if 1e4 <= size < 1e15 else f"{size:.6g}"
    if unit and (unit in CURRENCY_CODES or CURRENCY_SIGN.fullmatch(unit)):
        sign = f"{unit} " if unit in CURRENCY_CODES else unit
        digits = sign + (f"{size:,.2f}" if round(size, 2) == size and size % 1 else digits)
    elif unit:
        digits += unit if unit == "%" else f" {unit}"
    value = int(number) if size < 2**53 and number.is_integer() else number
    return value, "-" * (number < 0) + digits
