"""One type for each column of a sheet. Only a column's last row settles which."""

import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import Values, listed
from invase_service.parsing import cells
from invase_service.writers.sheet import Columns
from invase_service.writers.values import as_text, is_numeric

# A spreadsheet keeps 15 digits, so a longer whole number is an id that it would spoil.
LARGEST_WHOLE = 10**15 - 1
# Not 007, +44 20 or 12E3, which are codes.
_SURELY_NUMBER = re.compile(r"-?(0|[1-9][0-9.,]*|0?[.,][0-9]+)([eE][+-][0-9]+)?")
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")


class ColumnType:
    """Sees all of a column, and then converts it.

    With a `spelling`, text becomes numbers or dates if all of it can. `kind` is the feature's, if
    the column is one.
    """

    def __init__(self, spelling: Spelling | None = None, kind: str | None = None) -> None:
        self._spelling, self._kind = spelling or Spelling(), kind
        self._readers: list[Callable[[str], Any]] = [self._number, self._date] if spelling else []
        self._as_given = self._as_read = pa.null()
        self.has_times = self._has_long_wholes = False

    @property
    def arrow(self) -> Any:
        kind = self._as_read if self._converts else self._as_given
        if self._converts and pa.types.is_timestamp(kind) and not self.has_times:
            return pa.date32()
        would_round = self._has_long_wholes and pa.types.is_floating(kind)
        return pa.string() if would_round or pa.types.is_null(kind) else kind

    def see(self, values: Values) -> None:
        self._as_given = _widened(self._as_given, values)
        while self._readers:
            try:
                values = self._read(values)
            except (cells.Unreadable, OverflowError):
                # What was read as a number cannot be a date as well.
                self._readers = self._readers[1:] if pa.types.is_null(self._as_read) else []
            else:
                self._as_read = _widened(self._as_read, values)
                break
        if not is_numeric(values):
            self.has_times |= any(isinstance(v, datetime) and v.time() != time() for v in values)
            self._has_long_wholes |= any(type(v) is int and abs(v) > 2**53 for v in values)

    def to_cells(self, values: Values) -> list[Any]:
        return listed(self._read(values) if self._converts else values)

    def to_arrow(self, values: Values) -> Any:
        kind, values = self.arrow, self._read(values) if self._converts else values
        if kind == pa.string():
            values = [None if cells.is_null(v) else as_text(v) for v in listed(values)]
        return pa.array(values, kind, from_pandas=True)

    @property
    def _converts(self) -> bool:
        return bool(self._readers) and self._as_read not in (pa.null(), pa.string())

    def _read(self, values: Values) -> Values:
        if is_numeric(values):
            return values
        read, gaps = self._readers[0], {*cells.MISSING_WORDS}
        if self._kind in ("number", "date"):
            gaps |= cells.MISSING_NUMBER_WORDS | {*map(cells.fold, self._spelling.missing)}
        meanings = {
            text: None if cells.fold(text) in gaps else read(cells.tidy(text))
            for text in {value for value in values if isinstance(value, str)}
        }
        return [meanings[value] if isinstance(value, str) else value for value in values]

    def _number(self, text: str) -> float:
        if len(text) <= 15 and _WHOLE.fullmatch(text):
            return int(text)
        # As categories, 1.10 and 1.1 may differ.
        if self._kind == "number" or (self._kind is None and _SURELY_NUMBER.fullmatch(text)):
            number, unit = cells.read_number(text, self._spelling.decimal)
            is_whole = text.lstrip("-").isdigit()
            if not unit and not (is_whole and abs(number) > LARGEST_WHOLE):
                return int(number) if is_whole else number
        raise cells.Unreadable("would lose something as a number")

    def _date(self, text: str) -> datetime:
        if self._kind != "date" and len(text) <= len("2024-01"):
            raise cells.Unreadable("may be a code")
        seconds = cells.read_date(text, self._spelling.day_first)
        return datetime(1970, 1, 1) + timedelta(seconds=seconds)


@contextmanager
def held_on_disk(tables: Iterable[Columns]) -> Iterator[Iterator[Columns]]:
    """Uses the tables up, so that their types are settled, and then gives them again."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for table in tables:
            pickle.dump(table, file)
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))


def _widened(kind: Any, values: Values) -> Any:
    """The type that holds both, and failing that, text."""
    if kind == pa.string() or (isinstance(values, np.ndarray) and values.dtype.kind == "U"):
        return pa.string()
    try:
        found = pa.array(values, from_pandas=True).type
        schemas = [pa.schema({"": kind}), pa.schema({"": found})]
        both = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.string()
    return pa.string() if pa.types.is_nested(both) else both
