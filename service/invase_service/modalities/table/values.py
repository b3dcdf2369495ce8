"""Reading raw values: which are missing, and what number a cell of an ordered column holds."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import Dialect, Values
from invase_service.errors import MAX_ERRORS, quote
from invase_service.parsing import cells, durations
from invase_service.parsing.cells import Unreadable

_ZIP_PLUS_FOUR = re.compile(r"([0-9]{5})[- ][0-9]{4}")
# Python and numpy count these among the whole numbers.
_NO_NUMBERS = (*cells.BOOLEAN_TYPES, np.timedelta64)

CellErrors = dict[int, str]
"""What is wrong with a column's values, by their rows."""


def plain_numbers(values: Values, decimal: str | None) -> NDArray[np.float64] | None:
    """The whole column at once, if nothing in it needs a closer look."""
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
        self.read_clock = durations.READERS.get(kind)
        self.gaps = {"", *map(cells.fold, spelling.missing)}

    def read(self, values: Values, dialect: Dialect, faults: CellErrors) -> NDArray[np.float64]:
        numbers = None
        if not (self.is_date or self.read_clock):
            numbers = plain_numbers(values, self._spelling(dialect).decimal)
        if numbers is None:
            numbers = np.full(len(values), np.nan)
        finite = np.isfinite(numbers)
        if finite.all():
            return numbers
        seen: dict[str, float] = {}
        for row in np.flatnonzero(~finite).tolist():
            value = values[row]
            try:
                if type(value) is not str:
                    numbers[row] = self.read_one(value, dialect)
                elif (number := seen.get(value)) is None:
                    numbers[row] = seen[value] = self.read_one(value, dialect)
                else:
                    numbers[row] = number
            except Unreadable as error:
                faults[row] = f"{quote(value)} {error}"
                if len(faults) >= MAX_ERRORS:
                    break
        return numbers

    def read_one(self, value: Any, dialect: Dialect) -> float:
        if is_missing(value, dialect):
            return math.nan
        if isinstance(value, str):
            folded = cells.fold(value)
            if folded in self.gaps or (not dialect.strict and folded in cells.MISSING_NUMBER_WORDS):
                return math.nan
        if self.is_date:
            return cells.read_date(value, self._spelling(dialect).day_first)
        if self.read_clock:
            return self.read_clock(value)
        if isinstance(value, str):
            read = self._postcode if self.spelling.postcodes else self._number_from_text
            return read(value, dialect)
        if isinstance(value, _NO_NUMBERS) or not isinstance(value, cells.NUMBER_TYPES):
            raise Unreadable("is not a number")
        if value.bit_length() < 1024 if isinstance(value, int) else math.isfinite(value):
            return float(value)
        if isinstance(value, float) and not dialect.strict and str(value) in self.gaps:
            return math.nan  # --numeric made infinity a gap.
        raise Unreadable("is not a finite number")

    def _spelling(self, dialect: Dialect) -> Spelling:
        return dialect.spellings.get(self.name, self.spelling)

    def _number_from_text(self, text: str, dialect: Dialect) -> float:
        own = dialect.spellings.get(self.name)
        number, unit = cells.read_number(text, own.decimal if own else self._mark_for(text))
        if unit and unit != self.spelling.unit:
            raise Unreadable("has a unit that the column did not have in training")
        return number

    def _postcode(self, text: str, dialect: Dialect) -> float:
        try:
            return self._number_from_text(text, dialect)
        except Unreadable:
            extended = _ZIP_PLUS_FOUR.fullmatch(text.strip())
            return float(extended[1]) if extended else math.nan

    def _mark_for(self, text: str) -> cells.DecimalMark | None:
        """A point is a decimal point, unless the training file put points between thousands."""
        if self.spelling.decimal == ".":
            return "."
        if self.spelling.thousands:
            return ","
        if "," in text:
            return cells.decimal_mark([text]) or self.spelling.decimal
        return None if self.spelling.thousands is None else "."


def is_missing(value: Any, dialect: Dialect) -> bool:
    if dialect.strict and isinstance(value, float | np.floating) and math.isnan(value):
        raise Unreadable("is not a finite number; send null for a missing value")
    return cells.is_null(value)
