"""A column's values, as a caller's own ONNX model takes them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from invase_service.arrays import Mask
from invase_service.bundle.manifest import Feature
from invase_service.data.batch import Values, listed
from invase_service.parsing import cells

InputType = Literal["string", "float", "double", "int64", "int32", "bool"]
_FLOATS: dict[str, type[np.floating[Any]]] = {"float": np.float32, "double": np.float64}
# Beyond 2⁵³, reading a whole number has already rounded it.
_WHOLE_RANGES = {"int64": (-(2**53), 2**53), "int32": (-(2**31), 2**31 - 1), "bool": (0, 1)}
# What converters write for a missing category, likeliest first.
_NULL_WORDS = ["", "nan", "None", "<NA>"]


class NumberFeed:
    def __init__(self, feature: Feature, kind: InputType) -> None:
        self._feature, self._kind = feature, kind
        self._gaps = _gaps(feature)

    @property
    def need(self) -> str:
        if self._kind in _FLOATS:
            return f"a number that fits in a {self._kind}"
        return "0 or 1" if self._kind == "bool" else f"a whole number that fits in an {self._kind}"

    def __call__(self, read: Values) -> tuple[NDArray[Any], Mask]:
        """Also gives the rows whose value the input cannot hold."""
        if self._feature.categories is not None:
            read = _each_distinct(self._number, read)
        numbers = np.asarray(read, dtype=np.float64)
        if self._kind in _FLOATS:
            dtype = _FLOATS[self._kind]
            unfit = abs(numbers) > np.finfo(dtype).max
            return np.where(unfit, 0, numbers).astype(dtype), unfit
        low, high = _WHOLE_RANGES[self._kind]
        unfit = ~((low <= numbers) & (numbers <= high) & (numbers == numbers.round()))
        return np.where(unfit, 0, numbers).astype(self._kind), unfit

    def _number(self, category: Any) -> float:
        """Infinity stands for a category that is no number, since no input can hold it."""
        text = "" if cells.is_null(category) else cells.category_text(category)
        if text.casefold() in self._gaps:
            return math.nan
        if text in ("true", "false"):
            return float(text == "true")
        try:
            return cells.read_number(text, ".")[0]
        except cells.Unreadable:
            return math.nan if text.casefold() in cells.MISSING_WORDS else math.inf


class TextFeed:
    """Our reader overlooks padding and case, and theirs does not, so it gets its own spelling."""

    need = "text"

    def __init__(self, feature: Feature, vocabulary: Sequence[str]) -> None:
        self._known, self._gaps = set(vocabulary), _gaps(feature)
        self._tidied = {cells.category_text(word): word for word in vocabulary}
        loose = {cells.loose_category(text): word for text, word in self._tidied.items()}
        self._loose = {} if feature.spelling.case_sensitive else loose
        self._categories = set(feature.categories or [])
        gaps = [
            word for text, word in self._tidied.items() if text.casefold() in cells.MISSING_WORDS
        ]
        nulls = [word for word in [*_NULL_WORDS, *gaps] if word in self._known]
        self.missing = next((w for w in nulls if cells.tidy(w) not in self._categories), "")

    def __call__(self, read: Values) -> tuple[NDArray[Any], Mask]:
        return np.array(_each_distinct(self.spell, read), object), np.zeros(len(read), bool)

    def spell(self, value: Any) -> str:
        if cells.is_null(value):
            return self.missing
        if isinstance(value, str) and value in self._known:
            return str(value)
        text = cells.category_text(value)
        if (word := self._tidied.get(text)) is not None:
            return word
        if text.casefold() in self._gaps and text not in self._categories:
            return self.missing
        as_given = str(value) if isinstance(value, str) else text
        return self._loose.get(cells.loose_category(text), as_given)


def _gaps(feature: Feature) -> set[str]:
    return {"", *map(cells.fold, feature.spelling.missing)}


def _each_distinct(convert: Callable[[Any], Any], values: Values) -> list[Any]:
    # The type is part of the key, since True equals 1.
    items = listed(values)
    keys = list(zip(map(type, items), items, strict=True))
    converted = {key: convert(key[1]) for key in set(keys)}
    return list(map(converted.__getitem__, keys))
