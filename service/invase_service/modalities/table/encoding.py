"""Encode raw values as integer codes. Training and serving share this code, to avoid skew.

A code is a mixed-radix number. Its first digit is MISSING, UNSEEN, or FIRST_VALUE plus the index
of a category or of a numeric bin. Higher digits, of the same form, hold a date's cyclical features
or a text's binned n-gram coordinates. For a special value, the first digit is MISSING and the last
digit identifies it.

Unselected features have no code of their own: the predictor takes a separate mask.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Feature, Special
from invase_service.data.batch import LENIENT, Batch, Dialect, Values
from invase_service.engine.warnings import Warnings
from invase_service.errors import ErrorDetail, InvalidInput, quote
from invase_service.modalities.table import imputation
from invase_service.modalities.table.cyclical import CYCLES
from invase_service.modalities.table.ngrams import TextSpace, buckets
from invase_service.modalities.table.plausible_range import plausible_range
from invase_service.modalities.table.values import CellErrors, OrderedReader, is_missing
from invase_service.parsing import cells
from invase_service.parsing.cells import ParseError

MISSING, UNSEEN, FIRST_VALUE = 0, 1, 2


def code_count(feature: Feature) -> int:
    """How many values the first digit can take. A code modulo this is its category or bin."""
    values = len(feature.edges) + 1 if feature.categories is None else len(feature.categories)
    return FIRST_VALUE + values


def digit_sizes(feature: Feature) -> list[int]:
    """How many values each digit of a code can take, the lowest first."""
    higher = [len(CYCLES[name].phrases) for name in feature.rhythms or []]
    higher += [len(edges) + 1 for edges in feature.pieces.edges] if feature.pieces else []
    higher += [len(feature.special)] if has_special_digit(feature) else []
    return [code_count(feature), *(FIRST_VALUE + values for values in higher)]


def has_special_digit(feature: Feature) -> bool:
    """Whether an ordered feature has special values, which need a digit of their own."""
    return bool(feature.special) and feature.categories is None


def special_codes(feature: Feature) -> list[tuple[Special, int]]:
    """An ordered feature's special values, each with its code."""
    specials = enumerate(feature.special if has_special_digit(feature) else [], FIRST_VALUE)
    return [(special, digit * int(_strides(feature)[-1])) for digit, special in specials]


def is_special(numbers: NDArray[np.float64], special: Special) -> NDArray[np.bool_]:
    """Which numbers equal the special value, in float64 or after rounding to float32."""
    with np.errstate(over="ignore"):
        return np.isin(numbers, [float(special.value), float(np.float32(special.value))])


def _strides(feature: Feature) -> NDArray[np.int64]:
    """The place value of each digit after the first."""
    return np.cumprod(digit_sizes(feature)[:-1], dtype=np.int64)


class OrderedEncoder:
    """Encodes a column of numbers, dates, times or durations by binning it."""

    def __init__(self, feature: Feature, remark: str = "") -> None:
        self.feature, self.message = feature, imputation.out_of_range_message(feature) + remark
        self.reader = OrderedReader(feature.name, feature.kind, feature.spelling)
        # One search finds the bin, values far outside the range, and NaN, which sorts last.
        low, high = plausible_range(feature)
        self.edges = np.array([math.nextafter(low, -math.inf), *feature.edges, high, math.inf])
        last = FIRST_VALUE + len(feature.edges)
        self.codes = np.array([FIRST_VALUE, *range(FIRST_VALUE, last + 1), last, MISSING])
        self.out_of_range = np.zeros(len(self.codes), dtype=bool)
        # Dates after the training period are expected, so they get no warning.
        self.out_of_range[[0, -2]] = True, feature.rhythms is None
        cycles = [CYCLES[name] for name in feature.rhythms or []]
        self.cycles = list(zip(cycles, _strides(feature), strict=False))
        self.specials = special_codes(feature)
        self._low, self._high, self._edge_list = low, high, self.edges.tolist()
        self._is_plain = feature.kind == "number" and not self.specials

    def encode_one(self, value: Any, dialect: Dialect) -> tuple[int, Values] | None:
        """`encode` for one value, or None if it needs parsing or a warning."""
        if self._is_plain and type(value) in (float, int) and self._low <= value <= self._high:
            number = float(value)
            return FIRST_VALUE - 1 + bisect_left(self._edge_list, number), np.array((number,))
        return (MISSING, np.array((math.nan,))) if value is None else None

    def encode(
        self, values: Values, dialect: Dialect, errors: CellErrors, warnings: Warnings
    ) -> tuple[Values, Values]:
        """Return the codes and the parsed numbers. Invalid cells are added to `errors`."""
        numbers = self.reader.read(values, dialect, errors)
        return self.bin(numbers, warnings), numbers

    def bin(self, numbers: NDArray[np.float64], warnings: Warnings) -> NDArray[np.int64]:
        """Return the codes of parsed numbers, and warn about those far out of range."""
        specials = [(is_special(numbers, special), code) for special, code in self.specials]
        for rows, _ in specials:
            numbers = np.where(rows, np.nan, numbers)
        bins = self.edges.searchsorted(numbers)
        if outliers := self.out_of_range[bins].nonzero()[0].tolist():
            warnings.add(outliers, "out_of_range", self.message, self.feature.name)
        codes: NDArray[np.int64] = self.codes[bins]
        for cycle, stride in self.cycles:
            known = codes != MISSING
            codes[known] += (FIRST_VALUE + cycle.positions(numbers[known])) * stride
        for rows, code in specials:
            codes[rows] = code
        return codes


class CategoryEncoder:
    """Encodes a categorical or boolean column."""

    def __init__(self, feature: Feature, max_text: int | None = None, remark: str = "") -> None:
        self.feature, self.max_text, self.remark = feature, max_text, remark
        categories = feature.categories or []
        self.codes: dict[Any, int] = {None: MISSING, "": MISSING}
        self.codes |= dict.fromkeys(feature.spelling.missing, MISSING)
        self.codes |= {text: code for code, text in enumerate(categories, FIRST_VALUE)}
        self.folded = {cells.fold(text): self.codes[text] for text in feature.spelling.missing}
        if not feature.spelling.case_sensitive:
            self.folded |= {cells.loose_category(text): self.codes[text] for text in categories}
        self.all_alphabetic = all(text[:1].isalpha() for text in categories)
        self.all_alphabetic &= not {"true", "false"} & set(categories)

    def encode_one(self, value: Any, dialect: Dialect) -> tuple[int, Values] | None:
        """`encode` for one value, or None if it may need an error or a warning."""
        code = None
        if value is None or type(value) is str:
            code = self.codes.get(value)
        elif type(value) in (int, bool):
            with suppress(ParseError):
                code = self._code(value, dialect)
        return None if code is None or code == UNSEEN else (code, (value,))

    def encode(
        self, values: Values, dialect: Dialect, errors: CellErrors, warnings: Warnings
    ) -> tuple[Values, Values]:
        """Return the codes and the raw values. Invalid cells are added to `errors`."""
        if isinstance(values, np.ndarray):
            values = values.tolist()
        try:
            return np.fromiter(map(self.codes.__getitem__, values), np.int64, len(values)), values
        except (KeyError, TypeError):
            return self._encode_inexact(values, dialect, errors, warnings), values

    def _encode_inexact(
        self, values: Values, dialect: Dialect, errors: CellErrors, warnings: Warnings
    ) -> NDArray[np.int64]:
        """The slow path, for columns with values that do not match a category exactly."""
        try:
            codes = np.fromiter(map(self.codes.get, values, repeat(-1)), np.int64, len(values))
        except TypeError:
            codes = np.full(len(values), -1)
        cached = lru_cache(maxsize=None, typed=True)(lambda value: self._code(value, dialect))
        for row in np.flatnonzero(codes < 0).tolist():
            value = values[row]
            try:
                is_scalar = type(value) in (str, int, float, bool)
                codes[row] = cached(value) if is_scalar else self._code(value, dialect)
            except ParseError as error:
                codes[row], errors[row] = MISSING, f"{quote(value)} {error}"
            if codes[row] == UNSEEN:
                message = imputation.unseen_message(self.feature, value) + self.remark
                warnings.add([row], "unseen_category", message, self.feature.name)
        return codes

    def _code(self, value: Any, dialect: Dialect) -> int:
        if is_missing(value, dialect):
            return MISSING
        if self.max_text and isinstance(value, str) and len(value) > self.max_text:
            raise ParseError(f"is longer than the limit of {self.max_text:,} characters")
        text = cells.category_text(value)
        if self.feature.kind == "boolean":
            text = {"1": "true", "0": "false"}.get(text, text)
        code = self.codes.get(text, self.folded.get(cells.loose_category(text)))
        if code is not None:
            return code
        if not dialect.strict and text.casefold() in cells.MISSING_WORDS:
            return MISSING
        if self.feature.kind == "boolean" and text not in ("true", "false"):
            raise ParseError("is not true or false")
        if dialect.strict and self.all_alphabetic and not isinstance(value, str):
            raise ParseError("is not text, as this feature's categories are")
        return UNSEEN


class TextEncoder:
    """Encodes a short-text column. The first digit is the most similar common text, if any."""

    def __init__(self, feature: Feature, max_text: int | None = None) -> None:
        assert feature.pieces
        self.feature, self.is_open = feature, feature.pieces.is_open
        self.exact, self.strides = CategoryEncoder(feature, max_text), _strides(feature)
        self.exact.all_alphabetic = False
        self.space = TextSpace(feature.pieces, feature.categories or [])
        common = enumerate(self.space.common_levels, FIRST_VALUE)
        self.codes = np.array([MISSING, UNSEEN, *(self._pack(*digits) for digits in common)])

    def encode_one(self, value: Any, dialect: Dialect) -> tuple[int, Values] | None:
        """`encode` for one value, or None if it is not a common text."""
        found = self.exact.encode_one(value, dialect)
        return found and (self.codes.item(found[0]), found[1])

    def encode(
        self, values: Values, dialect: Dialect, errors: CellErrors, warnings: Warnings
    ) -> tuple[Values, Values]:
        """Return the codes and the raw values. Invalid cells are added to `errors`."""
        categories, values = self.exact.encode(values, dialect, errors, Warnings())
        codes, seen = self.codes[np.array(categories, dtype=np.intp)], {}
        for row in [] if errors else np.flatnonzero(codes == UNSEEN).tolist():
            text = cells.category_text(values[row])
            if text not in seen:
                seen[text] = self._encode_uncommon(text)
            codes[row], is_unfamiliar = seen[text]
            if is_unfamiliar:
                message = f"{quote(text)} is like no text that was common in training."
                warnings.add([row], "unseen_category", message, self.feature.name)
        return codes, values

    def _encode_uncommon(self, text: str) -> tuple[int, bool]:
        """The code of an uncommon text, and whether to warn that it is unlike any common one."""
        found = buckets(text)
        nearest = self.space.nearest(found)
        first = UNSEEN if nearest is None else FIRST_VALUE + nearest
        return self._pack(first, self.space.levels(found)), first == UNSEEN and not self.is_open

    def _pack(self, first: int, levels: NDArray[np.int64]) -> int:
        return first + int((FIRST_VALUE + levels) @ self.strides)


class EncodedTable(NamedTuple):
    codes: NDArray[np.int64]
    """[rows, features], before imputation, so that sentences and drift see what was sent."""
    read: list[Values]
    """For each feature, its parsed numbers or Unix seconds, or else its raw values."""


class TableEncoder:
    def __init__(
        self, features: Sequence[Feature], max_text: int | None = None, has_user_model: bool = False
    ) -> None:
        self.features = features
        remark = imputation.USER_MODEL_REMARK if has_user_model else ""
        self.columns = [
            OrderedEncoder(feature, remark)
            if feature.categories is None
            else TextEncoder(feature, max_text)
            if feature.pieces
            else CategoryEncoder(feature, max_text, remark)
            for feature in features
        ]
        self.never_missing = np.array([not feature.has_missing for feature in features])
        self._missing_messages = [imputation.missing_message(f) + remark for f in features]
        self._if_missing = self._codes_of([f.if_missing for f in features], MISSING)
        self._if_unseen = self._codes_of([f.if_unseen for f in features], UNSEEN)

    def impute(self, codes: NDArray[np.int64]) -> NDArray[np.int64]:
        """The networks' inputs: `codes`, with each feature's substitutes in place."""
        if not np.count_nonzero(codes < FIRST_VALUE):
            return codes
        known = np.where(codes == UNSEEN, self._if_unseen, codes)
        return np.where(codes == MISSING, self._if_missing, known)

    def _codes_of(self, row: Sequence[float | str | None], default: int) -> NDArray[np.int64]:
        codes = np.full(len(row), default, dtype=np.int64)
        for index, (column, value) in enumerate(zip(self.columns, row, strict=True)):
            if value is None:
                continue
            if isinstance(column, OrderedEncoder):
                codes[index] = column.bin(np.array([value], dtype=float), Warnings())[0]
            else:
                codes[index] = column.encode([value], LENIENT, {}, Warnings())[0][0]
        return codes

    def encode(self, batch: Batch, warnings: Warnings) -> EncodedTable:
        """Encode every column. Raises `InvalidInput` that lists the invalid cells by row."""
        codes = np.empty((len(batch), len(self.columns)), dtype=np.int64)
        first = codes.reshape(-1).data if len(codes) == 1 else None
        errors: list[ErrorDetail] = []
        read: list[Values] = [()] * len(self.columns)
        for index, (column, values) in enumerate(zip(self.columns, batch.columns, strict=True)):
            # For one row, numpy would take ten times as long.
            if first and (found := column.encode_one(values[0], batch.dialect)):
                first[index], read[index] = found
                continue
            details: CellErrors = {}
            codes[:, index], read[index] = column.encode(values, batch.dialect, details, warnings)
            if details:
                name = column.feature.name
                errors += [
                    ErrorDetail(("instances", row, name), text) for row, text in details.items()
                ]
        if errors:
            raise InvalidInput(sorted(errors, key=lambda error: int(error.path[1])))
        if np.count_nonzero(codes) < codes.size:
            for row, index in np.argwhere((codes == MISSING) & self.never_missing).tolist():
                message = self._missing_messages[index]
                warnings.add([row], "unexpected_missing", message, self.features[index].name)
        return EncodedTable(codes, read)
