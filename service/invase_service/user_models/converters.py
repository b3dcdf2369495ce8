"""Converts a column's values to the input type of a user model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Mask
from invase_service.bundle.manifest import Feature
from invase_service.data.batch import Values, listed
from invase_service.parsing import cells
from invase_service.user_models.layout import InputType, ModelInput

_FLOATS: dict[str, type[np.floating[Any]]] = {"float": np.float32, "double": np.float64}
# Beyond 2⁵³, reading a whole number has already rounded it.
_WHOLE_RANGES = {"int64": (-(2**53), 2**53), "int32": (-(2**31), 2**31 - 1), "bool": (0, 1)}
# The tokens that ONNX converters use for a missing category, most likely first.
_NULL_WORDS = ["", "nan", "None", "<NA>"]
# pandas reads these as missing, so a model that lacks such a category was fitted without it.
_PANDAS_NULLS = {"NA", "N/A", "n/a", "NaN", "nan", "None", "NULL", "null", "<NA>", "#N/A"}
# For single rows, each column remembers the conversions of this many categories.
_CACHED_VALUES, _MAX_CACHED_LENGTH = 128, 200


class Converter(ABC):
    @property
    @abstractmethod
    def need(self) -> str:
        """What a value must be, for an error's message."""

    @abstractmethod
    def __call__(self, column: Values) -> tuple[NDArray[Any], Mask]:
        """Returns the input array, and a mask of the rows whose value does not fit its type."""

    def convert_one(self, value: Any) -> NDArray[Any] | None:
        """The input array for one row, or None if the value does not fit."""
        is_short = type(value) is str and len(value) <= _MAX_CACHED_LENGTH
        return self._cached(value) if is_short or type(value) is int else self._fitting(value)

    @cached_property
    def _cached(self) -> Callable[[Any], NDArray[Any] | None]:
        return lru_cache(_CACHED_VALUES)(self._fitting)

    def _fitting(self, value: Any) -> NDArray[Any] | None:
        converted, invalid = self([value])
        return None if invalid[0] else converted


class NumberConverter(Converter):
    def __init__(self, feature: Feature, input_type: InputType) -> None:
        self._feature, self._type = feature, input_type
        self._missing_tokens = _missing_tokens(feature)

    @property
    def need(self) -> str:
        if self._type in _FLOATS:
            return f"a number that fits in a {self._type}"
        return "0 or 1" if self._type == "bool" else f"a whole number that fits in an {self._type}"

    def __call__(self, column: Values) -> tuple[NDArray[Any], Mask]:
        if self._feature.categories is not None:
            column = _map_distinct(self._number, column)
        numbers = np.asarray(column, dtype=np.float64)
        if self._type in _FLOATS:
            dtype = _FLOATS[self._type]
            invalid = abs(numbers) > np.finfo(dtype).max
            return np.where(invalid, 0, numbers).astype(dtype), invalid
        low, high = _WHOLE_RANGES[self._type]
        invalid = ~((low <= numbers) & (numbers <= high) & (numbers == numbers.round()))
        return np.where(invalid, 0, numbers).astype(self._type), invalid

    def convert_one(self, value: Any) -> NDArray[Any] | None:
        if self._feature.categories is None and self._type in _FLOATS and not abs(value) > 1e38:
            return np.array((value,), _FLOATS[self._type])
        return super().convert_one(value)

    def _number(self, category: Any) -> float:
        """A non-numeric category becomes infinity, which no input type accepts."""
        text = "" if cells.is_null(category) else cells.category_text(category)
        if text.casefold() in self._missing_tokens:
            return math.nan
        if text in ("true", "false"):
            return float(text == "true")
        try:
            return cells.read_number(text, ".")[0]
        except cells.ParseError:
            return math.nan if text.casefold() in cells.MISSING_WORDS else math.inf


class TextConverter(Converter):
    """Maps text to the user model's exact spelling, since our reader ignores padding and case."""

    need = "text"

    def __init__(
        self, feature: Feature, vocabulary: Sequence[str], missing: str | None = None
    ) -> None:
        self._known, self._missing_tokens = set(vocabulary), _missing_tokens(feature)
        self._tidied = {cells.category_text(word): word for word in vocabulary}
        loose = {cells.loose_category(text): word for text, word in self._tidied.items()}
        self._loose = {} if feature.spelling.case_sensitive else loose
        self._categories = set(feature.categories or [])
        missing_words = [
            word for text, word in self._tidied.items() if text.casefold() in cells.MISSING_WORDS
        ]
        nulls = [word for word in [*_NULL_WORDS, *missing_words] if word in self._known]
        self.missing = next((w for w in nulls if cells.tidy(w) not in self._categories), "")
        if missing is not None:
            self.missing = missing

    def __call__(self, column: Values) -> tuple[NDArray[Any], Mask]:
        return np.array(_map_distinct(self.spell, column), object), np.zeros(len(column), bool)

    def spell(self, value: Any) -> str:
        if cells.is_null(value):
            return self.missing
        if isinstance(value, str) and value in self._known:
            return str(value)
        text = cells.category_text(value)
        if (word := self._tidied.get(text)) is not None:
            return word
        # pandas reads a code such as 02134 as a number.
        if text.isdecimal() and (word := self._tidied.get(text.lstrip("0") or "0")):
            return word
        if text.casefold() in self._missing_tokens and text not in self._categories:
            return self.missing
        if self._known and text in _PANDAS_NULLS:
            return self.missing
        as_given = str(value) if isinstance(value, str) else text
        return self._loose.get(cells.loose_category(text), as_given)


class CodeConverter(Converter):
    """Maps a category to its code. As in LightGBM, an unknown category is a missing value."""

    need = "one of its categories"

    def __init__(self, feature: Feature, categories: Sequence[str], input_type: InputType) -> None:
        self._text, self._type = TextConverter(feature, categories), input_type
        self._codes = {name: float(code) for code, name in enumerate(categories)}
        self._lacks_some = any(map(self._is_unknown, feature.categories or []))

    def __call__(self, column: Values) -> tuple[NDArray[Any], Mask]:
        codes = np.array(_map_distinct(self._code, column), _FLOATS.get(self._type, np.float64))
        if self._type in _FLOATS:
            return codes, np.zeros(len(codes), bool)
        return np.nan_to_num(codes).astype(self._type), np.isnan(codes)

    def unknown(self, column: Values) -> list[int]:
        """The rows with an unknown category, if the training table had any such category."""
        flags = _map_distinct(self._is_unknown, column) if self._lacks_some else []
        return [row for row, flag in enumerate(flags) if flag]

    def _code(self, value: Any) -> float:
        return self._codes.get(self._text.spell(value), math.nan)

    def _is_unknown(self, value: Any) -> bool:
        word = self._text.spell(value)
        return word not in self._codes and word != self._text.missing


def converter_for(
    feature: Feature, entry: ModelInput, categories: Sequence[str] | None
) -> Converter:
    if categories is not None:
        return CodeConverter(feature, categories, entry.type)
    if entry.type == "string":
        return TextConverter(feature, entry.vocabulary, entry.missing)
    return NumberConverter(feature, entry.type)


def _missing_tokens(feature: Feature) -> set[str]:
    return {"", *map(cells.fold, feature.spelling.missing)}


def _map_distinct(convert: Callable[[Any], Any], values: Values) -> list[Any]:
    # The type is part of the key, since True equals 1.
    items = listed(values)
    keys = list(zip(map(type, items), items, strict=True))
    converted = {key: convert(key[1]) for key in set(keys)}
    return list(map(converted.__getitem__, keys))
