"""Raw values to integer codes. Training and serving both come through here, so cannot drift.

A code is MISSING, UNSEEN, or FIRST_VALUE plus the index of a category or of a number's bin.
A date or a text packs further digits of that form above this first one: its rhythms or coordinates.
A special value is no quantity: its first digit is MISSING, and a last digit says which it is.
Hiding is not a code: it is the mask that the predictor takes beside them.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Feature, Special
from invase_service.data.batch import Batch, Dialect, Values
from invase_service.engine.warnings import Warnings
from invase_service.errors import ErrorDetail, InvalidInput, quote
from invase_service.modalities.table.cyclical import CYCLES
from invase_service.modalities.table.ngrams import TextSpace, buckets
from invase_service.modalities.table.plausible_range import plausible_range
from invase_service.modalities.table.values import CellErrors, OrderedReader, is_missing
from invase_service.parsing import cells
from invase_service.parsing.cells import Unreadable

MISSING, UNSEEN, FIRST_VALUE = 0, 1, 2


def code_count(feature: Feature) -> int:
    """How many values the first digit can take. A code modulo this is its category or bin."""
    values = len(feature.edges) + 1 if feature.categories is None else len(feature.categories)
    return FIRST_VALUE + values


def digit_sizes(feature: Feature) -> list[int]:
    """How many values each digit of a code can take, the lowest first."""
    further = [len(CYCLES[name].phrases) for name in feature.rhythms or []]
    further += [len(edges) + 1 for edges in feature.pieces.edges] if feature.pieces else []
    further += [len(feature.special)] if has_states(feature) else []
    return [code_count(feature), *(FIRST_VALUE + values for values in further)]


def has_states(feature: Feature) -> bool:
    """Whether it has special values that are not categories already."""
    return bool(feature.special) and feature.categories is None


def state_codes(feature: Feature) -> list[tuple[Special, int]]:
    """Those special values, each with its code."""
    states = enumerate(feature.special if has_states(feature) else [], FIRST_VALUE)
    return [(special, digit * int(_strides(feature)[-1])) for digit, special in states]


def is_special(numbers: NDArray[np.float64], special: Special) -> NDArray[np.bool_]:
    """A value that was stored in 32 bits still counts."""
    with np.errstate(over="ignore"):
        return np.isin(numbers, [float(special.value), float(np.float32(special.value))])


def _strides(feature: Feature) -> NDArray[np.int64]:
    """What each further digit is multiplied by."""
    return np.cumprod(digit_sizes(feature)[:-1], dtype=np.int64)


class OrderedEncoder:
    def __init__(self, feature: Feature) -> None:
        self.feature = feature
        self.reader = OrderedReader(feature.name, feature.kind, feature.spelling)
        # One search finds the bin, values far outside the range, and NaN, which sorts last.
        low, high = plausible_range(feature)
        self.edges = np.array([math.nextafter(low, -math.inf), *feature.edges, high, math.inf])
        last = FIRST_VALUE + len(feature.edges)
        self.codes = np.array([FIRST_VALUE, *range(FIRST_VALUE, last + 1), last, MISSING])
        self.far = np.zeros(len(self.codes), dtype=bool)
        # Time moves on, so a later date is no surprise.
        self.far[[0, -2]] = True, feature.rhythms is None
        rhythms = [CYCLES[name] for name in feature.rhythms or []]
        self.rhythms = list(zip(rhythms, _strides(feature), strict=False))
        self.states = state_codes(feature)

    def encode(
        self, values: Values, dialect: Dialect, faults: CellErrors, warnings: Warnings
    ) -> tuple[Values, Values]:
        """The codes, and the numbers that they stand for."""
        numbers = self.reader.read(values, dialect, faults)
        return self.bin(numbers, warnings), numbers

    def bin(self, numbers: NDArray[np.float64], warnings: Warnings) -> NDArray[np.int64]:
        states = [(is_special(numbers, special), code) for special, code in self.states]
        for rows, _ in states:
            numbers = np.where(rows, np.nan, numbers)
        places = self.edges.searchsorted(numbers)
        if far := self.far[places].nonzero()[0].tolist():
            message = "Far outside the range seen in training; taken as the nearest end of it."
            warnings.add(far, "out_of_range", message, self.feature.name)
        codes: NDArray[np.int64] = self.codes[places]
        for rhythm, stride in self.rhythms:
            known = codes != MISSING
            codes[known] += (FIRST_VALUE + rhythm.beats(numbers[known])) * stride
        for rows, code in states:
            codes[rows] = code
        return codes


class CategoryEncoder:
    def __init__(self, feature: Feature, max_text: int | None = None) -> None:
        self.feature, self.max_text = feature, max_text
        categories = feature.categories or []
        self.codes: dict[Any, int] = {None: MISSING, "": MISSING}
        self.codes |= dict.fromkeys(feature.spelling.missing, MISSING)
        self.codes |= {text: code for code, text in enumerate(categories, FIRST_VALUE)}
        self.folded = {cells.fold(text): self.codes[text] for text in feature.spelling.missing}
        if not feature.spelling.case_sensitive:
            self.folded |= {cells.loose_category(text): self.codes[text] for text in categories}
        self.only_words = all(text[:1].isalpha() for text in categories)
        self.only_words &= not {"true", "false"} & set(categories)

    def encode(
        self, values: Values, dialect: Dialect, faults: CellErrors, warnings: Warnings
    ) -> tuple[Values, Values]:
        """The codes, and the values as they came."""
        if isinstance(values, np.ndarray):
            values = values.tolist()
        try:
            return np.fromiter(map(self.codes.__getitem__, values), np.int64, len(values)), values
        except (KeyError, TypeError):
            return self._looked_at_closely(values, dialect, faults, warnings), values

    def _looked_at_closely(
        self, values: Values, dialect: Dialect, faults: CellErrors, warnings: Warnings
    ) -> NDArray[np.int64]:
        try:
            codes = np.fromiter(map(self.codes.get, values, repeat(-1)), np.int64, len(values))
        except TypeError:
            codes = np.full(len(values), -1)
        seen: dict[tuple[type, Any], int] = {}
        for row in np.flatnonzero(codes < 0).tolist():
            value = values[row]
            try:
                if type(value) not in (str, int, float, bool):
                    codes[row] = self._code(value, dialect)
                elif (code := seen.get((type(value), value))) is None:
                    codes[row] = seen[type(value), value] = self._code(value, dialect)
                else:
                    codes[row] = code
            except Unreadable as error:
                codes[row], faults[row] = MISSING, f"{quote(value)} {error}"
            if codes[row] == UNSEEN:
                message = f"{quote(value)} was not seen in training; taken as a typical category."
                warnings.add([row], "unseen_category", message, self.feature.name)
        return codes

    def _code(self, value: Any, dialect: Dialect) -> int:
        if is_missing(value, dialect):
            return MISSING
        if self.max_text and isinstance(value, str) and len(value) > self.max_text:
            raise Unreadable(f"is longer than the limit of {self.max_text:,} characters")
        text = cells.category_text(value)
        if self.feature.kind == "boolean":
            text = {"1": "true", "0": "false"}.get(text, text)
        code = self.codes.get(text, self.folded.get(cells.loose_category(text)))
        if code is not None:
            return code
        if not dialect.strict and text.casefold() in cells.MISSING_WORDS:
            return MISSING
        if self.feature.kind == "boolean" and text not in ("true", "false"):
            raise Unreadable("is not true or false")
        if dialect.strict and self.only_words and not isinstance(value, str):
            raise Unreadable("is not text, as this feature's categories are")
        return UNSEEN


class TextEncoder:
    """The first digit is a common text's category, or that of the common text most like it."""

    def __init__(self, feature: Feature, max_text: int | None = None) -> None:
        assert feature.pieces
        self.feature, self.is_open = feature, feature.pieces.is_open
        self.exact, self.strides = CategoryEncoder(feature, max_text), _strides(feature)
        self.exact.only_words = False
        self.space = TextSpace(feature.pieces, feature.categories or [])
        common = enumerate(self.space.common_levels, FIRST_VALUE)
        self.codes = np.array([MISSING, UNSEEN, *(self._packed(*digits) for digits in common)])

    def encode(
        self, values: Values, dialect: Dialect, faults: CellErrors, warnings: Warnings
    ) -> tuple[Values, Values]:
        """The codes, and the values as they came."""
        categories, values = self.exact.encode(values, dialect, faults, Warnings())
        codes, seen = self.codes[np.array(categories, dtype=np.intp)], {}
        for row in [] if faults else np.flatnonzero(codes == UNSEEN).tolist():
            text = cells.category_text(values[row])
            if text not in seen:
                seen[text] = self._place(text)
            codes[row], is_strange = seen[text]
            if is_strange:
                message = f"{quote(text)} is like no text that was common in training."
                warnings.add([row], "unseen_category", message, self.feature.name)
        return codes, values

    def _place(self, text: str) -> tuple[int, bool]:
        """Its code, and whether it deserves a warning."""
        found = buckets(text)
        relative = self.space.relative(found)
        first = UNSEEN if relative is None else FIRST_VALUE + relative
        return self._packed(first, self.space.levels(found)), first == UNSEEN and not self.is_open

    def _packed(self, first: int, levels: NDArray[np.int64]) -> int:
        return first + int((FIRST_VALUE + levels) @ self.strides)


class EncodedTable(NamedTuple):
    codes: NDArray[np.int64]
    """[rows, features]"""
    read: list[Values]
    """For each feature, an array of numbers or Unix seconds, or else its values as they came."""


class TableEncoder:
    def __init__(self, features: Sequence[Feature], max_text: int | None = None) -> None:
        self.features = features
        self.columns = [
            OrderedEncoder(feature)
            if feature.categories is None
            else (TextEncoder if feature.pieces else CategoryEncoder)(feature, max_text)
            for feature in features
        ]
        self.never_missing = np.array([not feature.has_missing for feature in features])

    def encode(self, batch: Batch, warnings: Warnings) -> EncodedTable:
        codes = np.empty((len(batch), len(self.columns)), dtype=np.int64)
        faults: list[ErrorDetail] = []
        read: list[Values] = [()] * len(self.columns)
        for index, (column, values) in enumerate(zip(self.columns, batch.columns, strict=True)):
            details: CellErrors = {}
            codes[:, index], read[index] = column.encode(values, batch.dialect, details, warnings)
            if details:
                name = column.feature.name
                faults += [
                    ErrorDetail(("instances", row, name), text) for row, text in details.items()
                ]
        if faults:
            raise InvalidInput(sorted(faults, key=lambda fault: int(fault.path[1])))
        if not codes.all():
            message = "Missing here, but never in training; taken as a typical value."
            for row, index in np.argwhere((codes == MISSING) & self.never_missing).tolist():
                warnings.add([row], "unexpected_missing", message, self.features[index].name)
        return EncodedTable(codes, read)
