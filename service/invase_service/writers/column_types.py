"""Infer one output type for each column. The type is final only after the last row."""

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
from invase_service.runtime.cancellation import checkpoint
from invase_service.writers.sheet import Columns
from invase_service.writers.values import as_texts, is_numeric

# Spreadsheets keep 15 significant digits, so longer integers are written as text.
MAX_EXACT_INTEGER = 10**15 - 1
# Excludes codes such as 007, +44 20 and 12E3.
_UNAMBIGUOUS_NUMBER = re.compile(r"-?(0|[1-9][0-9.,]*|0?[.,][0-9]+)([eE][+-][0-9]+)?")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_PARSED_BETWEEN_CHECKS = 256


class ColumnType:
    """Infers a column's type from all of its chunks, and then converts them to that type.

    With a `spelling`, text is converted to numbers or dates if every value parses. `kind` is the
    feature's kind, if the column is a feature.
    """

    def __init__(self, spelling: Spelling | None = None, kind: str | None = None) -> None:
        self._spelling, self._kind = spelling or Spelling(), kind
        self._parsers: list[Callable[[str], Any]] = [self._number, self._date] if spelling else []
        self._raw_type = self._parsed_type = pa.null()
        self.has_times = self._has_large_integers = False

    @property
    def arrow(self) -> Any:
        kind = self._parsed_type if self._converts else self._raw_type
        if self._converts and pa.types.is_timestamp(kind) and not self.has_times:
            return pa.date32()
        would_round = self._has_large_integers and pa.types.is_floating(kind)
        return pa.string() if would_round or pa.types.is_null(kind) else kind

    def update(self, values: Values) -> None:
        """Update the inferred type with one chunk of the column."""
        checkpoint()
        self._raw_type = _common_type(self._raw_type, values)
        while self._parsers:
            try:
                values = self._parse(values)
            except (cells.ParseError, OverflowError):
                # Try dates next, unless earlier chunks have already parsed as numbers.
                self._parsers = self._parsers[1:] if pa.types.is_null(self._parsed_type) else []
            else:
                self._parsed_type = _common_type(self._parsed_type, values)
                break
        kinds = set() if is_numeric(values) else set(map(type, values))
        if any(issubclass(kind, datetime) for kind in kinds):
            self.has_times |= any(isinstance(v, datetime) and v.time() != time() for v in values)
        if int in kinds:
            self._has_large_integers |= any(type(v) is int and abs(v) > 2**53 for v in values)

    def to_cells(self, values: Values) -> list[Any]:
        checkpoint()
        return listed(self._parse(values) if self._converts else values)

    def to_arrow(self, values: Values) -> Any:
        kind, values = self.arrow, self._parse(values) if self._converts else values
        values = as_texts(values) if kind == pa.string() else values
        return pa.array(values, kind, from_pandas=True)

    @property
    def _converts(self) -> bool:
        return bool(self._parsers) and self._parsed_type not in (pa.null(), pa.string())

    def _parse(self, values: Values) -> Values:
        if is_numeric(values):
            return values
        read, missing_words = self._parsers[0], {*cells.MISSING_WORDS}
        if self._kind in ("number", "date"):
            missing_words |= cells.MISSING_NUMBER_WORDS | {*map(cells.fold, self._spelling.missing)}
        parsed = {}
        for index, text in enumerate({value for value in values if isinstance(value, str)}):
            if index % _PARSED_BETWEEN_CHECKS == 0:
                checkpoint()
            parsed[text] = None if cells.fold(text) in missing_words else read(cells.tidy(text))
        return [parsed[value] if isinstance(value, str) else value for value in values]

    def _number(self, text: str) -> float:
        if len(text) <= 15 and _INTEGER.fullmatch(text):
            return int(text)
        # As categories, 1.10 and 1.1 may differ.
        if self._kind == "number" or (self._kind is None and _UNAMBIGUOUS_NUMBER.fullmatch(text)):
            number, unit = cells.read_number(text, self._spelling.decimal)
            is_integer = text.lstrip("-").isdigit()
            if not unit and not (is_integer and abs(number) > MAX_EXACT_INTEGER):
                return int(number) if is_integer else number
        raise cells.ParseError("would lose something as a number")

    def _date(self, text: str) -> datetime:
        if self._kind != "date" and len(text) <= len("2024-01"):
            raise cells.ParseError("may be a code")
        seconds = cells.read_date(text, self._spelling.day_first)
        return datetime(1970, 1, 1) + timedelta(seconds=seconds)


@contextmanager
def spooled(tables: Iterable[Columns]) -> Iterator[Iterator[Columns]]:
    """Spool all chunks to a temporary file, so that their types are final, and replay them."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for table in tables:
            pickle.dump(table, file)
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))


def _common_type(kind: Any, values: Values) -> Any:
    """The Arrow type that holds both `kind` and `values`, or string if there is none."""
    if kind == pa.string() or (isinstance(values, np.ndarray) and values.dtype.kind == "U"):
        return pa.string()
    try:
        found = pa.array(values, from_pandas=True).type
        schemas = [pa.schema({"": kind}), pa.schema({"": found})]
        both = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.string()
    return pa.string() if pa.types.is_nested(both) else both
