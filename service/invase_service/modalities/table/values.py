"""Parse the raw values of an ordered column: numbers, dates, times or durations."""

import math
import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import Dialect, Values
from invase_service.errors import MAX_ERRORS, quote
from invase_service.parsing import cells, durations
from invase_service.parsing.cells import ParseError
from invase_service.parsing.workbook_cells import Percentage

_ZIP_PLUS_FOUR = re.compile(r"([0-9]{5})[- ][0-9]{4}")
# These are subclasses of integer types, but are not accepted as numbers.
_NOT_NUMBERS = (*cells.BOOLEAN_TYPES, np.timedelta64)

CellErrors = dict[int, str]
"""The error message for each invalid cell of a column, by row index."""


def plain_numbers(values: Values, decimal: str | None) -> NDArray[np.float64] | None:
    """The fast path: convert a whole column at once, or return None if it needs parsing."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return values.astype(np.float64)
    types = set(map(type, values))
    # float() would read 1_2 as twelve.
    is_text = types == {str} and decimal == "." and "_" not in "".join(values)
    if is_text or types <= {int, float, type(None)}:
        try:
            return np.array(values, dtype=np.float64)
        except (ValueError, OverflowError):
            pass
    return None


class OrderedReader:
    """Reads a column of numbers, dates, times or durations as floats, NaN where missing."""

    def __init__(self, name: str, kind: str, spelling: Spelling) -> None:
        self.name = name
        self.is_date, self.spelling = kind == "date", spelling
        self.read_seconds = durations.READERS.get(kind)
        self.missing_words = {"", *map(cells.fold, spelling.missing)}

    def read(self, values: Values, dialect: Dialect, errors: CellErrors) -> NDArray[np.float64]:
        """Parse a column. Invalid cells are added to `errors`."""
        numbers = None
        if not (self.is_date or self.read_seconds):
            numbers = plain_numbers(values, self._spelling(dialect).decimal)
        if numbers is None:
            numbers = np.full(len(values), np.nan)
        finite = np.isfinite(numbers)
        if finite.all():
            return numbers
        cached = cache(lambda text: self.read_one(text, dialect))
        for row in np.flatnonzero(~finite).tolist():
            value = values[row]
            try:
                is_text = type(value) is str
                numbers[row] = cached(value) if is_text else self.read_one(value, dialect)
            except ParseError as error:
                errors[row] = f"{quote(value)} {error}"
                if len(errors) >= MAX_ERRORS:
                    break
        return numbers

    def read_one(self, value: Any, dialect: Dialect) -> float:
        """Parse one value. Raises `ParseError` if it is invalid."""
        if is_missing(value, dialect):
            return math.nan
        if isinstance(value, str):
            folded = cells.fold(value)
            if folded in self.missing_words or (
                not dialect.strict and folded in cells.MISSING_NUMBER_WORDS
            ):
                return math.nan
        if self.is_date:
            return cells.read_date(value, self._spelling(dialect).day_first)
        if self.read_seconds:
            return self.read_seconds(value)
        if isinstance(value, str):
            read = self._postcode if self.spelling.postcodes else self._number_from_text
            return read(value, dialect)
        if type(value) is Percentage and self.spelling.unit == "%" and not self.spelling.fractions:
            return cells.shift_point(value, 2)
        if isinstance(value, _NOT_NUMBERS) or not isinstance(value, cells.NUMBER_TYPES):
            raise ParseError("is not a number")
        if value.bit_length() < 1024 if isinstance(value, int) else math.isfinite(value):
            return float(value)
        if isinstance(value, float) and not dialect.strict and str(value) in self.missing_words:
            return math.nan  # --numeric recorded infinity as a missing value.
        raise ParseError("is not a finite number")

    def _spelling(self, dialect: Dialect) -> Spelling:
        return dialect.spellings.get(self.name, self.spelling)

    def _number_from_text(self, text: str, dialect: Dialect) -> float:
        in_file = dialect.spellings.get(self.name)
        number, unit = cells.read_number(text, in_file.decimal if in_file else self._mark_for(text))
        if unit and unit != self.spelling.unit:
            raise ParseError("has a unit that the column did not have in training")
        return cells.shift_point(number, -2) if unit and self.spelling.fractions else number

    def _postcode(self, text: str, dialect: Dialect) -> float:
        try:
            return self._number_from_text(text, dialect)
        except ParseError:
            extended = _ZIP_PLUS_FOUR.fullmatch(text.strip())
            return float(extended[1]) if extended else math.nan

    def _mark_for(self, text: str) -> cells.DecimalMark | None:
        """The decimal mark of a text that came without a file, inferred from the training file."""
        if self.spelling.decimal == ".":
            return "."
        if self.spelling.thousands:
            return ","
        if "," in text:
            return cells.decimal_mark([text]) or self.spelling.decimal
        return None if self.spelling.thousands is None else "."


def is_missing(value: Any, dialect: Dialect) -> bool:
    """Whether a value is null. In a strict dialect, NaN raises `ParseError`."""
    if dialect.strict and isinstance(value, float | np.floating) and math.isnan(value):
        raise ParseError("is not a finite number; send null for a missing value")
    return cells.is_null(value)
