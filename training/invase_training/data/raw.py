"""A whole table in memory, as it was written, from a file or a frame."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from invase_service.arrays import Indices
from invase_service.bundle.manifest import Spelling
from invase_service.data.batch import Values, match_columns
from invase_service.data.dtypes import is_categorical
from invase_service.errors import InvalidInput, InvaseError, quote, suggest
from invase_service.evaluation.model_summary import quote_list
from invase_service.readers.formats import open_table
from invase_service.readers.source import ReadOptions, chunk_rows, spellings_of
from invase_training.data.column_names import in_memory

_PADDED = re.compile(r"0[0-9]+")


@dataclass
class RawTable:
    parts: dict[str, list[Values]]
    places: Values
    place: str
    spellings: dict[str, Spelling]
    notes: list[str]
    is_typed: bool = True
    """Whether text is known to be text. In a CSV, numbers are text too."""
    test_rows: int = 0
    """How many of the last rows came from --test."""
    test_place: str = "row"
    not_in_test: Sequence[str] = ()
    categorical: set[str] = field(default_factory=set)
    """The columns whose type says that they hold categories."""

    @classmethod
    def of(cls, columns: dict[str, Values], options: ReadOptions | None = None) -> Self:
        places = range(1, max(map(len, columns.values()), default=0) + 1)
        spellings = spellings_of(columns, None, options or ReadOptions())
        return cls(
            {name: [values] for name, values in columns.items()}, places, "row", spellings, []
        )

    def values(self, name: str) -> Values:
        parts = self.parts[name]
        if all(isinstance(part, np.ndarray) and part.dtype.kind in "iuf" for part in parts):
            return np.concatenate(parts)
        values: list[Any] = []
        for part in parts:
            values += part.tolist() if isinstance(part, np.ndarray) else part
        return values

    @property
    def train_row_count(self) -> int:
        return len(self.places) - self.test_rows

    def where(self, row: int) -> str:
        if row >= self.train_row_count:
            return f"{self.test_place} {self.places[row]} of the test table"
        return f"{self.place} {self.places[row]}"

    def holds_codes(self, name: str, values: Values) -> bool:
        """Whether the column is categorical by dtype, or is zero-padded text such as 02134."""
        if name in self.categorical:
            return True
        is_text = self.is_typed and not isinstance(values, np.ndarray)
        return is_text and any(type(v) is str and _PADDED.fullmatch(v) for v in values)

    def column(self, name: str, option: str) -> str:
        """The column that an option names."""
        try:
            return match_columns([name], list(self.parts))[0]
        except InvalidInput:
            shown = quote_list(list(self.parts), 8)
            hint = suggest(name, self.parts) or f" The columns are {shown}."
            raise InvaseError(f"{option}: there is no column {quote(name)}.{hint}") from None


def take(values: Values, rows: Indices) -> Values:
    """`rows` are in rising order."""
    if len(rows) == len(values):
        return values
    return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]


def load_table(
    data: Any,
    wanted: Sequence[str],
    options: ReadOptions,
    check_start: Callable[[RawTable], None] | None = None,
) -> RawTable:
    """Reads a table. `check_start` gets a long file's first chunk, and may raise to stop early."""
    if not isinstance(data, str | os.PathLike):
        return _from_frame(data, options)
    source = open_table(Path(data), wanted, options)
    parts: dict[str, list[Values]] = {}
    places: list[Values] = []
    spellings: dict[str, Spelling] = {}
    categorical: set[str] = set()

    def so_far() -> RawTable:
        return RawTable(
            parts,
            np.concatenate(places),
            source.place,
            spellings,
            source.notes,
            not source.separator,
            categorical=categorical,
        )

    for chunk in source.chunks:
        if check_start and len(places) == 1:
            check_start(so_far())
        categorical.update(chunk.categorical)
        if chunk.columns.keys() - spellings.keys():
            spellings = spellings_of(chunk.columns, source.separator, options) | spellings
        for name, values in chunk.columns.items():
            if name not in parts:
                parts[name] = [[None] * len(earlier) for earlier in places]
            parts[name].append(_compact(values))
        places.append(np.array(chunk.places, dtype=np.int64))
    return so_far()


def _from_frame(frame: Any, options: ReadOptions) -> RawTable:
    given = in_memory(frame)
    names = given.names
    chunk_rows(len(names))
    for name, count in Counter(names).items():
        if count > 1:
            raise InvaseError(f"{count} columns are named {quote(name)}. Rename all but one.")
    table = RawTable.of({name: given.values(index) for index, name in enumerate(names)}, options)
    table.categorical = {
        name for index, name in enumerate(names) if is_categorical(given.column(index))
    }
    return table


def _compact(values: Values) -> Values:
    """Text takes a quarter of the memory in an array."""
    if not isinstance(values, np.ndarray) and set(map(type, values)) == {str}:
        return np.array(values, dtype=np.dtypes.StringDType())
    return values
